"""Survive a message that crashes or hangs a process: find the stage that was running, and skip it at the retry."""
