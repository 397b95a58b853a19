"""Base classes of the frontends' servers: listeners, shutdown, and the limits on connections, time and memory."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar, cast

from bayesfilter.config import Settings
from bayesfilter.frontends.backend import Backend
from bayesfilter.networks import LISTEN_BACKLOG, get_peer_host, is_in_networks

ACCEPT_GRACE_SECONDS = 0.05  # at shutdown, the time for connections that were just accepted to register as clients
DRAIN_POLL_SECONDS = 0.02

Client = TypeVar("Client")


class FrontendServer(ABC, Generic[Client]):
    """A worker's listeners for one protocol, and their clients."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings = settings
        self.backend = backend
        self.loop = asyncio.get_running_loop()
        self._is_in_trusted_networks = lru_cache(1024)(partial(is_in_networks, networks=settings.trusted_networks))
        self.clients: set[Client] = set()
        self.drain_at = float("inf")
        """The event loop time from which no new message may begin."""
        self._listeners: list[asyncio.Server] = []

    @abstractmethod
    def create_client(self) -> asyncio.Protocol:
        """Return the protocol object for a new connection."""

    def is_trusted_client(self, host: str | None) -> bool:
        """Return whether `trusted_networks` allows the peer address `host`. An unknown peer (None) is untrusted."""
        return host is not None and self._is_in_trusted_networks(host)

    def close_expired_connections(self) -> None:
        """Close the connections that have timed out. Called a few times a second, instead of per-client timers."""
        for client in list(self.clients):
            cast(ClientConnection, client).close_if_expired()

    @abstractmethod
    async def drain(self, timeout_seconds: float) -> None:
        """After `stop_accepting`, wait up to `timeout_seconds` for the clients to finish.

        A message that has been received completely is always processed.
        """

    async def listen(self, sockets: Sequence[socket.socket]) -> None:
        """Start accepting connections on the listening `sockets`."""
        for listening_socket in sockets:
            listener = await self.loop.create_server(self.create_client, sock=listening_socket, backlog=LISTEN_BACKLOG)
            self._listeners.append(listener)

    def stop_accepting(self, grace_seconds: float) -> None:
        """Close the listeners. Connected clients may begin new messages for `grace_seconds`."""
        for listener in self._listeners:
            listener.close()
        self.drain_at = min(self.drain_at, self.loop.time() + grace_seconds)


class ClientConnection(asyncio.Protocol):
    """A spamd or milter connection, whose buffered bytes count against `max_buffered`."""

    def __init__(self, server: FrontendServer[Any], timeout_seconds: float) -> None:
        self._server = server
        self._timeout_seconds = timeout_seconds
        self._reserved_bytes = 0
        self.extend_deadline()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Register with the server. Above `max_connections`, the client with the earliest deadline is evicted."""
        server = self._server
        host = get_peer_host(transport.get_extra_info("peername"))
        self.transport = cast(asyncio.Transport, transport)
        self.host = host or ""
        self.is_trusted = server.is_trusted_client(host)
        server.clients.add(self)
        if len(server.clients) > server.settings.max_connections:
            evicted_client = min(server.clients, key=lambda client: client.deadline)
            evicted_client.transport.abort()

    def extend_deadline(self) -> None:
        """Restart the timeout."""
        self.deadline = self._server.loop.time() + self._timeout_seconds

    def close_if_expired(self) -> None:
        """Abort the connection if its deadline has passed."""
        if self.deadline < self._server.loop.time():
            self.transport.abort()

    def reserve_memory(self, size_bytes: int) -> bool:
        """Set this client's reservation to `size_bytes`. Return False if the worker now exceeds `max_buffered`."""
        backend = self._server.backend
        backend.buffered_bytes += size_bytes - self._reserved_bytes
        self._reserved_bytes = size_bytes
        return backend.buffered_bytes <= self._server.settings.max_buffered

    def release_memory(self) -> None:
        """Cancel this client's reservation."""
        self._server.backend.buffered_bytes -= self._reserved_bytes
        self._reserved_bytes = 0

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.clients.discard(self)
        self.release_memory()
