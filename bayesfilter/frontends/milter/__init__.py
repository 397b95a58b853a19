"""The milter frontend, for Postfix and other MTAs that implement Sendmail's filter protocol."""
