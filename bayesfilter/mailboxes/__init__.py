"""Readers for stored mail: files, mboxes, Maildirs, archives and IMAP accounts."""
