"""From a message's bytes to a score, a decision and its execution."""
