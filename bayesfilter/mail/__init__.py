"""Parse one message: headers, MIME and HTML. All input is untrusted."""

PARSER_VERSION = 5
"""Increment it when any message would give different tokens, or a bundled plugin is added. Models are then rebuilt."""
