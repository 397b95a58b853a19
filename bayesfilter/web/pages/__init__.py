"""The console's page handlers. Each takes an authorized `RequestContext`, runs in a thread and returns a response."""
