"""Persistent state: the training store, the history, the quarantine, the spool and backups."""
