"""Whether a DNS list such as a blocklist has the client's address (RFC 5782).

Copy this file into `plugin_dir`, install dnspython beside bayesfilter, and set `plugins.dns_list.zone`.
"""

from collections.abc import Iterator
from ipaddress import ip_address

import dns.asyncresolver
import dns.resolver
from pydantic import BaseModel

from bayesfilter import Message, hookimpl

DEADLINE = 1.5


class Settings(BaseModel):
    """This plugin's settings. Without a zone it asks nobody."""

    zone: str = ""
    nameserver: str = ""
    port: int = 53


@hookimpl
def load(settings: Settings) -> dns.asyncresolver.Resolver:
    resolver = dns.asyncresolver.Resolver(configure=bool(settings.zone and not settings.nameserver))
    resolver.port = settings.port
    if settings.nameserver:
        resolver.nameservers = [settings.nameserver]
    return resolver


@hookimpl
async def look_up(message: Message, settings: Settings, loaded: dns.asyncresolver.Resolver) -> list[str] | None:
    if not (settings.zone and message.envelope and message.envelope.client):
        return None
    reversed_address = ip_address(message.envelope.client).reverse_pointer.rsplit(".", 2)[0]
    try:
        answer = await loaded.resolve(f"{reversed_address}.{settings.zone.rstrip('.')}.", "A")
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
        return []
    return sorted(map(str, answer))


@hookimpl
def extract_features(found: list[str] | None) -> Iterator[str]:
    if found is not None:
        yield from [f"listed as {code}" for code in found] or ["not listed"]
