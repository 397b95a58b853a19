"""Interoperability tests with Postfix, Dovecot, spamc, PostgreSQL, Chromium, systemd and older releases."""
