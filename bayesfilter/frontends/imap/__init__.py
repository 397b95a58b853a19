"""The IMAP frontend, which filters a hosted mailbox as one of its clients."""
