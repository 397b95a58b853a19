"""The only module that uses or overrides private attributes of aiosmtpd and its asyncio streams.

aiosmtpd is pinned for this reason: review this module before upgrading it. Only its command loop is used, which sends
the greeting, reads command lines and calls `smtp_<VERB>(argument)`. Unlike aiosmtpd, the adapter cancels nothing when
the client disconnects, and has no per-connection timer.
"""

import asyncio
import logging
import ssl
from abc import abstractmethod
from collections import defaultdict
from typing import cast

from aiosmtpd.smtp import SMTP

_MAX_COMMAND_BYTES = 2048
_MAX_READ_BYTES = 1024 * 1024

_COMMON_VERBS = ("STARTTLS", "XFORWARD", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "VRFY", "QUIT")
_SMTP_METHOD_NAMES = [f"smtp_{verb}" for verb in ("EHLO", "HELO", *_COMMON_VERBS)]
_LMTP_METHOD_NAMES = [f"smtp_{verb}" for verb in ("LHLO", *_COMMON_VERBS)]


def disable_command_logging() -> None:
    """Stop aiosmtpd from logging a line for each command."""
    logging.getLogger("mail.log").disabled = True


class _EmptyHandler:
    """A handler without attributes. aiosmtpd scans its handler on each connection, and even None has two dozen."""

    def __dir__(self) -> list[str]:
        return []


class AiosmtpdAdapter(SMTP):
    """aiosmtpd's command loop behind a public interface. A subclass implements the commands."""

    command_size_limit = _MAX_COMMAND_BYTES
    command_size_limits = defaultdict(lambda: _MAX_COMMAND_BYTES)  # noqa: RUF012
    line_length_limit = 32 * 1024  # also the size of the stream's buffer, through which DATA is read in bulk

    def __init__(self, hostname: str, ident: str, loop: asyncio.AbstractEventLoop, *, lmtp: bool) -> None:
        """`hostname` and `ident` form the greeting. With `lmtp`, LHLO replaces EHLO and HELO."""
        self._command_method_names = _LMTP_METHOD_NAMES if lmtp else _SMTP_METHOD_NAMES
        self.is_encrypted = False
        super().__init__(_EmptyHandler(), hostname=hostname, ident=ident, enable_SMTPUTF8=True, loop=loop)

    def __dir__(self) -> list[str]:
        # aiosmtpd scans dir(self) for commands on each connection. A short list is faster, and hides its other verbs.
        return self._command_method_names

    @abstractmethod
    async def handle_connection(self) -> None:
        """Serve a new connection, by calling `run_command_loop` or by closing it."""

    @abstractmethod
    def extend_deadline(self) -> None:
        """Restart the client's timeout. Called when it connects and before each command."""

    async def run_command_loop(self) -> None:
        """Send the greeting, and dispatch commands until `transport` is None."""
        await super()._handle_client()

    @property
    def input_buffer(self) -> bytearray:
        """The bytes that have been received but not yet read. The caller may modify them."""
        return self._reader._buffer  # type: ignore[attr-defined,no-any-return]

    async def read_chunk(self) -> bytes:
        """Wait for input and return it, or return b"" at the end of the stream."""
        return await self._reader.read(_MAX_READ_BYTES)

    async def start_tls(self, plain_transport: asyncio.BaseTransport, context: ssl.SSLContext) -> bool:
        """Upgrade `plain_transport` to TLS with `context`. Return False if the connection was closed meanwhile.

        Raises OSError or RuntimeError if the handshake fails.
        """
        self.input_buffer.clear()  # RFC 3207 §4.2: discard input received before TLS
        self.is_encrypted = True
        transport = await self.loop.start_tls(cast(asyncio.Transport, plain_transport), self, context, server_side=True)
        if self.transport is None or transport is None:
            return False
        self.transport = self._reader._transport = self._writer._transport = transport  # type: ignore[attr-defined]
        return True

    # Overrides of aiosmtpd's methods

    async def _handle_client(self) -> None:
        try:
            await self.handle_connection()
        finally:
            self._smtp_methods.clear()  # its bound methods form a reference cycle

    def _reset_timeout(self, duration: float | None = None) -> None:
        self.extend_deadline()

    def eof_received(self) -> bool:
        """Keep a half-closed connection open, so that the commands already received are answered. TLS cannot."""
        self._reader.feed_eof()
        return not self.is_encrypted

    def connection_lost(self, error: Exception | None) -> None:
        """Bypass aiosmtpd's implementation, which would cancel a delivery in progress."""
        asyncio.StreamReaderProtocol.connection_lost(self, None)
        self.transport = None
