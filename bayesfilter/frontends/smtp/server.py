"""The state that a worker's SMTP sessions share: the connection pool, connection and memory limits, and shutdown."""

import asyncio
import math

from bayesfilter.config import Settings
from bayesfilter.delivery import replies, tls
from bayesfilter.delivery.client import NextHop
from bayesfilter.delivery.framing import DataDecoder
from bayesfilter.delivery.pool import ConnectionPool
from bayesfilter.delivery.replies import Reply
from bayesfilter.frontends.backend import Backend
from bayesfilter.frontends.server import ACCEPT_GRACE_SECONDS, DRAIN_POLL_SECONDS, FrontendServer
from bayesfilter.frontends.smtp.aiosmtpd_adapter import disable_command_logging
from bayesfilter.frontends.smtp.relay import Relay
from bayesfilter.frontends.smtp.session import Session

_MIRRORED_EXTENSIONS = ("8BITMIME", "SMTPUTF8", "DSN")
_MIN_IDLE_SECONDS_FOR_EVICTION = 1


class SmtpServer(FrontendServer[Session]):
    """A worker's SMTP or LMTP listeners and their sessions. Implements `SessionManager`."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        super().__init__(settings, backend)
        self.relay = Relay(settings, backend)
        self.tls_context = tls.create_server_context(settings)
        connections_per_worker = max(1, settings.relay_connections // settings.workers)
        self.pool = ConnectionPool(NextHop.from_settings(settings), connections_per_worker)
        disable_command_logging()

    def create_client(self) -> Session:
        return Session(self)

    async def list_extensions(self) -> list[str]:
        """Return the EHLO extensions that do not depend on the client.

        They mirror the next hop's, so that the client converts a message that the next hop could not accept. Until
        the next hop has been reached, all are advertised.
        """
        if self.pool.extensions is None:
            await self.pool.probe_extensions()
        size_limit_bytes = self.settings.max_message_size
        if self.pool.size_limit_bytes:
            size_limit_bytes = min(size_limit_bytes, self.pool.size_limit_bytes)
        extensions = ["PIPELINING", f"SIZE {size_limit_bytes}"]
        for keyword in _MIRRORED_EXTENSIONS:
            if self.pool.extensions is None or keyword in self.pool.extensions:
                extensions.append(keyword)
        return extensions

    def register_session(self, session: Session) -> Reply | None:
        """Add `session` to the clients and return None, or return the reply that refuses its connection."""
        if not (session.is_trusted or self.settings.domains):
            return replies.NO_SERVICE
        if self.is_draining:
            return replies.SHUTTING_DOWN
        if len(self.clients) >= self.settings.max_connections and not self._evict_idle_session():
            return replies.TOO_MANY_CONNECTIONS
        self.clients.add(session)
        return None

    def _evict_idle_session(self) -> bool:
        """Close the longest-idle session, so that idle connections cannot block mail. Return False if none is idle."""
        session = min(self.clients, key=lambda client: client.deadline or math.inf)
        max_deadline = self.loop.time() + self.settings.client_timeout - _MIN_IDLE_SECONDS_FOR_EVICTION
        if not session.deadline or session.deadline > max_deadline:
            return False
        session.close(replies.TOO_MANY_CONNECTIONS)
        self.remove_session(session)
        return True

    def remove_session(self, session: Session) -> None:
        """Remove `session` from the clients, if it is registered."""
        self.clients.discard(session)

    def reserve_memory(self, upload: DataDecoder) -> None:
        """Count the current size of `upload` against `max_buffered`, and discard it above `max_message_size`.

        Above `max_buffered`, the largest upload in progress is discarded, so that small messages still pass.
        """
        if not upload.is_discarded:
            self.backend.buffered_bytes += upload.size_bytes - upload.reserved_bytes
            upload.reserved_bytes = upload.size_bytes
        if upload.size_bytes > self.settings.max_message_size:
            self._discard_upload(upload)
        elif self.backend.buffered_bytes > self.settings.max_buffered:
            uploads = [upload] + [session.upload for session in self.clients if session.upload]
            self._discard_upload(max(uploads, key=lambda candidate: candidate.reserved_bytes))

    def release_memory(self, upload: DataDecoder) -> None:
        """Stop counting `upload` against `max_buffered`."""
        self.backend.buffered_bytes -= upload.reserved_bytes
        upload.reserved_bytes = 0

    def _discard_upload(self, upload: DataDecoder) -> None:
        self.release_memory(upload)
        upload.discard()

    def close_expired_connections(self) -> None:
        """Close the sessions that have timed out, and the idle connections to the next hop."""
        now = self.loop.time()
        for session in list(self.clients):
            if session.deadline and session.deadline < now:
                session.close(replies.CLIENT_TIMEOUT)
        self.pool.close_idle()

    @property
    def is_draining(self) -> bool:
        """Whether new messages are refused, because the worker is shutting down."""
        return self.loop.time() >= self.drain_at

    async def drain(self, timeout_seconds: float) -> None:
        """Close each session when it has no transaction, or after `timeout_seconds`, but never before a due reply."""
        await asyncio.sleep(ACCEPT_GRACE_SECONDS)
        while self.clients:
            has_timed_out = self.loop.time() > self.drain_at + timeout_seconds
            if self.is_draining:
                for session in list(self.clients):
                    if session.deadline and (has_timed_out or not session.transaction):
                        session.close(replies.SHUTTING_DOWN)
            await asyncio.sleep(DRAIN_POLL_SECONDS)
        self.pool.close_idle(max_idle_seconds=0)
