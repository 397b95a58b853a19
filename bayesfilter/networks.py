"""Listening and client-address helpers that the frontends share."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address

LISTEN_BACKLOG = 4096


def get_peer_host(peer: object) -> str | None:
    """Return the IP address in the socket peer name `peer`: "" for a Unix socket, None if it has disconnected."""
    if peer is None:
        return None
    return peer[0] if isinstance(peer, tuple) else ""


def is_in_networks(host: str, networks: Iterable[IPv4Network | IPv6Network]) -> bool:
    """Return whether the IP address `host` is in one of `networks`.

    An empty `host` always matches: it is a Unix socket client, which the socket's permissions have authorized.
    """
    if not host:
        return True
    address = ip_address(host)
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return any(address in network for network in networks)
