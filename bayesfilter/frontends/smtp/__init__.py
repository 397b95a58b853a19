"""The SMTP and LMTP frontend."""
