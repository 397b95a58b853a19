"""One SMTP or LMTP connection to the next hop. It pipelines commands, and sends commands and content unmodified.

Every `deadline` is a time on the event loop's clock.
"""

import asyncio
import base64
import re
import secrets
import ssl
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, cast

from bayesfilter.config import Address, Settings
from bayesfilter.delivery import tls
from bayesfilter.delivery.replies import Reply
from bayesfilter.errors import TemporaryError

# Part of the SMTP server's greeting, so that a worker can detect that the next hop is its own daemon.
INSTANCE_ID = f"bayesfilter {secrets.token_hex(4)}"

_REPLY_LINE = re.compile(rb"(?P<code>[2-5]\d\d)(?:(?P<separator>[ -])[^\r\0]*)?")
_MAX_REPLY_BYTES = 64 * 1024
_MAX_PIPELINED_COMMANDS = 100
_MAX_SIZE_DIGITS = 18


class NextHopError(TemporaryError):
    """The next hop gave no usable reply."""


class UnknownOutcomeError(NextHopError):
    """The message was sent, but no reply was received, so it may have been delivered."""


class NextHopTimeoutError(NextHopError):
    """The deadline passed before the next hop replied."""


class Credentials(NamedTuple):
    """The login for SMTP AUTH."""

    username: str
    password: str


@dataclass(frozen=True)
class NextHop:
    """The next hop's address and connection parameters."""

    address: Address
    helo_name: str
    tls_mode: str = "none"
    tls_context: ssl.SSLContext | None = None
    credentials: Credentials | None = None
    lmtp: bool = False

    @classmethod
    def from_settings(cls, settings: Settings, address: Address | None = None, lmtp: bool | None = None) -> "NextHop":
        """Return the next hop in `settings`, overridden by `address` and `lmtp` unless they are None.

        Raises ConfigError if `relay_ca_file` cannot be loaded.
        """
        credentials = None
        if settings.relay_username and settings.relay_password:
            credentials = Credentials(settings.relay_username, settings.relay_password.get_secret_value())
        return cls(
            address=address or settings.relay,
            helo_name=settings.hostname,
            tls_mode=settings.relay_tls,
            tls_context=tls.create_client_context(settings),
            credentials=credentials,
            lmtp=settings.lmtp if lmtp is None else lmtp,
        )


def _encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class Connection(asyncio.Protocol):
    """An SMTP or LMTP client connection."""

    def __init__(self) -> None:
        self.extensions: dict[str, list[str]] = {}
        """The parameters of each EHLO keyword that the next hop advertises."""
        self.is_closed = False
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport
        self._partial_line = b""
        self._partial_reply = b""
        self._replies: deque[Reply] = deque()
        self._pending_reply_count = 1  # the greeting
        self._is_reset_pending = False
        self._is_writing_paused = False
        self._waiter: asyncio.Future[None] | None = None

    @classmethod
    async def open(cls, next_hop: NextHop, deadline: float) -> "Connection":
        """Return a connection to `next_hop` that is ready for MAIL.

        Raises NextHopError if the connection, TLS or authentication fails, or if `deadline` passes.
        """
        connection = cls()
        loop = connection._loop
        address = next_hop.address
        server_hostname = address.host or "localhost"
        tls_context = next_hop.tls_context if next_hop.tls_mode == "implicit" else None
        tls_options = {"ssl": tls_context, "server_hostname": server_hostname} if tls_context else {}
        try:
            async with asyncio.timeout_at(deadline):
                if address.path:
                    await loop.create_unix_connection(lambda: connection, address.path, **tls_options)  # type: ignore[arg-type]
                else:
                    await loop.create_connection(lambda: connection, address.host, address.port, **tls_options)  # type: ignore[call-overload]
                await connection._run_handshake(next_hop, server_hostname, deadline)
        except BaseException as error:
            connection.abort()
            if isinstance(error, OSError):
                raise NextHopError(f"cannot connect to {address}: {str(error) or 'timed out'}") from error
            raise
        return connection

    @property
    def size_limit_bytes(self) -> int:
        """The next hop's SIZE limit (RFC 1870), or 0 if it advertises none."""
        parameters = self.extensions.get("SIZE")
        if parameters and parameters[0].isdecimal():
            return int(parameters[0][:_MAX_SIZE_DIGITS])
        return 0

    async def _run_handshake(self, next_hop: NextHop, server_hostname: str, deadline: float) -> None:
        greeting = await self._read_reply(deadline)
        if greeting.code != 220:
            raise NextHopError(f"{next_hop.address} greeted with {greeting}")
        if INSTANCE_ID.encode() in greeting.wire:
            raise NextHopError(f"mail loop: {next_hop.address} is this daemon's address; change the relay setting")
        await self._send_hello(next_hop, deadline)
        if next_hop.tls_mode == "starttls" and next_hop.tls_context:
            await self._expect_reply(220, "STARTTLS", deadline)
            self._partial_line = self._partial_reply = b""  # RFC 3207 §4.2: discard input received before TLS
            tls_transport = await self._loop.start_tls(
                self._transport, self, next_hop.tls_context, server_hostname=server_hostname
            )
            self._transport = cast(asyncio.Transport, tls_transport)
            await self._send_hello(next_hop, deadline)
        if next_hop.credentials:
            await self._authenticate(next_hop.credentials, deadline)

    async def _send_hello(self, next_hop: NextHop, deadline: float) -> None:
        """Send LHLO or EHLO and record the extensions. SMTP falls back to HELO."""
        verb = "LHLO" if next_hop.lmtp else "EHLO"
        (reply,) = await self.send_commands([f"{verb} {next_hop.helo_name}"], deadline)
        self.extensions = {}
        if reply.is_success:
            for line in reply.lines[1:]:
                if words := line.upper().split():
                    keyword, *parameters = words
                    self.extensions[keyword] = parameters
        elif next_hop.lmtp:
            raise NextHopError(f"{next_hop.address} answered LHLO with {reply}; with lmtp on, it must speak LMTP")
        else:
            await self._expect_reply(250, f"HELO {next_hop.helo_name}", deadline)

    async def _authenticate(self, credentials: Credentials, deadline: float) -> None:
        if "PLAIN" in self.extensions.get("AUTH", ["PLAIN"]):
            response = _encode_base64(f"\0{credentials.username}\0{credentials.password}")
            await self._expect_reply(235, f"AUTH PLAIN {response}", deadline, display_name="AUTH")
        else:
            await self._expect_reply(334, "AUTH LOGIN", deadline, display_name="AUTH")
            await self._expect_reply(334, _encode_base64(credentials.username), deadline, display_name="AUTH")
            await self._expect_reply(235, _encode_base64(credentials.password), deadline, display_name="AUTH")

    async def _expect_reply(self, expected_code: int, command: str, deadline: float, display_name: str = "") -> None:
        """Send `command`. In the error message, `display_name` replaces a command that contains a secret."""
        (reply,) = await self.send_commands([command], deadline)
        if reply.code != expected_code:
            raise NextHopError(f"the next hop answered {display_name or command} with {reply}")

    async def send_commands(self, commands: Sequence[str], deadline: float) -> list[Reply]:
        """Send `commands`, pipelined if the next hop supports it, and return one reply per command.

        A 421 closes the connection, so it is also the reply to the remaining commands. Raises NextHopError if the
        connection is lost, a pending RSET is refused, or `deadline` passes.
        """
        if self._is_reset_pending:
            self._is_reset_pending = False
            reply = await self._read_reply(deadline)
            if not reply.is_success:
                raise NextHopError(f"the next hop answered RSET with {reply}")
        batch_size = _MAX_PIPELINED_COMMANDS if "PIPELINING" in self.extensions else 1
        replies: list[Reply] = []
        for start in range(0, len(commands), batch_size):
            batch = commands[start : start + batch_size]
            lines = "\r\n".join(batch) + "\r\n"
            self._write(lines.encode(errors="surrogateescape"), len(batch))
            for _ in batch:
                reply = self._replies.popleft() if self._replies else await self._read_reply(deadline)
                replies.append(reply)
                if reply.code == 421:
                    self.abort()
                    return replies + [reply] * (len(commands) - len(replies))
        return replies

    async def send_content(self, chunks: Iterable[bytes], reply_count: int, deadline: float) -> list[Reply]:
        """Send the DATA-encoded `chunks`, and return between 1 and `reply_count` replies.

        If there are fewer than `reply_count`, the connection is closed. Raises NextHopError if no valid reply
        arrives before `deadline`.
        """
        self._pending_reply_count += reply_count
        for chunk in chunks:
            while self._is_writing_paused and not (self._replies or self.is_closed):
                await self._wait_for_event(deadline)
            if self._replies:  # only a refusal is valid before the end of the message
                self.abort()
                early_reply = self._replies[0]
                if early_reply.code < 400:
                    raise NextHopError(f"the next hop answered {early_reply} in the middle of the message")
                return [early_reply]
            self._write(chunk, 0)
        replies = [await self._read_reply(deadline)]
        with suppress(NextHopError):  # keep the replies so far, or those recipients would get the message twice
            while len(replies) < reply_count:
                replies.append(await self._read_reply(deadline))
        return replies

    def reset(self) -> None:
        """Send RSET to end the transaction. The next `send_commands` reads the reply."""
        if not (self.is_closed or self._is_reset_pending):
            self._write(b"RSET\r\n", 1)
            self._is_reset_pending = True

    def quit(self) -> None:
        """Send QUIT and close the connection, without waiting for the reply."""
        if not self.is_closed:
            self._write(b"QUIT\r\n", 1)
            self.is_closed = True
            self._transport.close()

    def abort(self) -> None:
        """Close the connection immediately, discarding unsent data."""
        if not self.is_closed and hasattr(self, "_transport"):
            self._transport.abort()
        self.is_closed = True
        self._notify_waiter()

    def _write(self, data: bytes, reply_count: int) -> None:
        self._pending_reply_count += reply_count
        if not (self.is_closed or self._transport.is_closing()):
            self._transport.write(data)

    async def _read_reply(self, deadline: float) -> Reply:
        while not self._replies:
            if self.is_closed:
                raise NextHopError("the next hop closed the connection, or sent an invalid SMTP reply")
            await self._wait_for_event(deadline)
        return self._replies.popleft()

    async def _wait_for_event(self, deadline: float) -> None:
        """Wait until data arrives, writing resumes, the connection closes or `deadline` is reached."""
        if self._loop.time() >= deadline:
            self.abort()
            raise NextHopTimeoutError("the next hop did not answer within relay_timeout")
        self._waiter = self._loop.create_future()
        timer = self._loop.call_at(deadline, self._notify_waiter)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _notify_waiter(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    # asyncio.Protocol callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        lines = (self._partial_line + data).split(b"\n")
        self._partial_line = lines.pop()
        for line in lines:
            match = _REPLY_LINE.fullmatch(line.rstrip(b"\r"))
            # An unsolicited reply would be mistaken for the reply to the next message.
            if not match or not self._pending_reply_count or len(self._partial_reply) > _MAX_REPLY_BYTES:
                self.abort()
                return
            self._partial_reply += match.group() + b"\r\n"
            if match["separator"] != b"-":
                self._replies.append(Reply(int(match["code"]), self._partial_reply))
                self._partial_reply = b""
                self._pending_reply_count -= 1
        if len(self._partial_line) > _MAX_REPLY_BYTES:
            self.abort()
        self._notify_waiter()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_closed = True
        self._notify_waiter()

    def pause_writing(self) -> None:
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        self._notify_waiter()
