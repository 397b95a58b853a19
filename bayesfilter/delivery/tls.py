"""Builds the TLS contexts of the SMTP server and of the next-hop client from the settings."""

import ssl

from bayesfilter.config import Settings
from bayesfilter.errors import ConfigError


def create_server_context(settings: Settings) -> ssl.SSLContext | None:
    """Return the context for STARTTLS, or None if `settings` has no `tls_certificate`.

    Raises ConfigError if the certificate or its key cannot be loaded.
    """
    if settings.tls_certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except OSError as error:
        raise ConfigError(
            f"{settings.get_origin('tls_certificate')}: cannot load {settings.tls_certificate} and its key "
            f"({error}). Both must be readable PEM files that match, and the key must have no passphrase. "
            "The service can read /etc/ssl/private after `usermod -aG ssl-cert bayesfilter`."
        ) from error
    return context


def create_client_context(settings: Settings) -> ssl.SSLContext | None:
    """Return the context for connections to the next hop, or None if `relay_tls` in `settings` is "none".

    Raises ConfigError if `relay_ca_file` cannot be loaded.
    """
    if settings.relay_tls == "none":
        return None
    try:
        return ssl.create_default_context(cafile=settings.relay_ca_file)
    except OSError as error:
        raise ConfigError(
            f"{settings.get_origin('relay_ca_file')}: cannot load {settings.relay_ca_file} ({error}). "
            "It must be a readable PEM file."
        ) from error
