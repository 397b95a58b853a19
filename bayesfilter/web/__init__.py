"""The HTTP frontend (console, JSON API, metrics and health check), and the digests that link to the console."""
