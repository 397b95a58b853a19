"""The quarantine store: quarantined messages, the trash, and the console's shared credentials."""
