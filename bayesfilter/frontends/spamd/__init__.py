"""The spamd frontend, for spamc, Exim and other SpamAssassin clients."""
