"""Extract text from formats other than plain text and HTML. Each library is imported when it is first needed."""
