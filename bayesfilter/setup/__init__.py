"""Generate and check the configuration of Postfix, Dovecot and systemd. Nothing here modifies the system."""
