"""One client's SMTP or LMTP session: the commands and their replies.

aiosmtpd's command implementations are replaced, because they rewrite addresses, refuse long lines and DSN, and cancel a
delivery when the client disconnects. Here a completely received message is always processed and logged.
"""

import asyncio
import re
import ssl
from collections import deque
from email.utils import formatdate
from typing import Any, Protocol, cast

from bayesfilter.config import Settings
from bayesfilter.delivery import replies
from bayesfilter.delivery.client import INSTANCE_ID, NextHopError
from bayesfilter.delivery.framing import DataDecoder
from bayesfilter.delivery.pool import ConnectionPool
from bayesfilter.delivery.replies import Reply
from bayesfilter.delivery.transaction import Transaction
from bayesfilter.frontends.backend import Backend
from bayesfilter.frontends.smtp import access, arguments
from bayesfilter.frontends.smtp.aiosmtpd_adapter import AiosmtpdAdapter
from bayesfilter.frontends.smtp.relay import Relay
from bayesfilter.log import get_logger
from bayesfilter.mail.envelope import Envelope
from bayesfilter.networks import get_peer_host

_MAX_EXTRA_COMMANDS = 1000  # between two messages, in addition to `max_recipients`
_MIN_UPLOAD_BYTES_PER_SECOND = 1024  # averaged over the message
_PIPELINED_RCPT = re.compile(rb"(?i:RCPT) (?P<argument>[^\n]{1,2000})\n")


class SessionManager(Protocol):
    """The state and limits that a worker's sessions share. `SmtpServer` implements it and documents the methods."""

    settings: Settings
    backend: Backend
    loop: asyncio.AbstractEventLoop
    relay: Relay
    pool: ConnectionPool
    tls_context: ssl.SSLContext | None

    @property
    def is_draining(self) -> bool: ...

    async def list_extensions(self) -> list[str]: ...

    def register_session(self, session: "Session") -> Reply | None: ...

    def remove_session(self, session: "Session") -> None: ...

    def reserve_memory(self, upload: DataDecoder) -> None: ...

    def release_memory(self, upload: DataDecoder) -> None: ...

    def is_trusted_client(self, host: str | None) -> bool: ...


class Session(AiosmtpdAdapter):
    """The server side of one SMTP or LMTP connection."""

    def __init__(self, manager: SessionManager) -> None:
        self._manager = manager
        self._settings = settings = manager.settings
        self._protocol_name = "LMTP" if settings.lmtp else "ESMTP"
        super().__init__(settings.hostname, f"{self._protocol_name} {INSTANCE_ID}", manager.loop, lmtp=settings.lmtp)
        self.deadline: float | None = None
        """The event loop time at which the client times out, or None while it is waiting for a reply."""
        self.is_trusted = False
        self.transaction: Transaction | None = None
        self.upload: DataDecoder | None = None
        """The message that is being received."""
        self._client_address = ""
        self._helo_name = ""
        self._xforward_attributes: dict[str, str] = {}
        self._prefetched_rcpt_replies: deque[Reply] = deque()
        self._output_buffer = b""
        self._command_count = 0

    # The connection

    async def handle_connection(self) -> None:
        """Register with the manager, and serve commands unless it refuses the connection."""
        host = get_peer_host(self.session.peer if self.session else None)
        self._client_address = host or ""
        try:
            self.is_trusted = self._manager.is_trusted_client(host)
            if refusal := self._manager.register_session(self):
                self.close(refusal)
            else:
                await self.run_command_loop()
        except (ConnectionError, asyncio.CancelledError):
            pass
        finally:
            self._reset_transaction()
            self._manager.remove_session(self)

    def extend_deadline(self) -> None:
        """Restart `client_timeout`, which `SmtpServer.close_expired_connections` enforces."""
        self.deadline = self.loop.time() + self._settings.client_timeout

    def close(self, final_reply: Reply | None = None) -> None:
        """Close the connection, after sending the buffered replies and `final_reply` if that is not None."""
        transport = cast(asyncio.Transport | None, self.transport)
        if not transport:
            return
        self.transport = None
        if final_reply and not transport.is_closing():
            transport.write(self._output_buffer + final_reply.wire)
        if transport.get_write_buffer_size():
            transport.abort()  # close() would wait indefinitely for a client that does not read
        else:
            transport.close()

    async def push(self, status: Any) -> None:
        """Send the reply text `status`. aiosmtpd calls this for the greeting and for its own error replies."""
        self._send_reply(Reply.from_text(status))

    def _send_reply(self, reply: Reply, *, may_buffer: bool = False) -> None:
        """Send `reply`. With `may_buffer`, replies to pipelined commands are sent together (RFC 2920 §3.2)."""
        self._command_count += 1
        if self._command_count > self._settings.max_recipients + _MAX_EXTRA_COMMANDS:
            reply = replies.TOO_MANY_COMMANDS
        if reply.code in (221, 421):
            self.close(reply)
        elif may_buffer and b"\n" in self.input_buffer:
            self._output_buffer += reply.wire
        elif (transport := cast(asyncio.Transport | None, self.transport)) and not transport.is_closing():
            transport.write(self._output_buffer + reply.wire)
            self._output_buffer = b""
        self.extend_deadline()

    async def handle_exception(self, error: Exception) -> str:
        """Abort the transaction and return the reply text for `error`. aiosmtpd calls this when a command raises."""
        self._reset_transaction()
        if isinstance(error, asyncio.IncompleteReadError):
            self.close()
        else:
            get_logger().error("session_failed", client=self._client_address, exc_info=error)
        return str(replies.LOCAL_ERROR)

    def _reset_transaction(self) -> None:
        if self.transaction:
            self.transaction.abort()
        self.transaction = None
        self._xforward_attributes = {}
        self._prefetched_rcpt_replies.clear()

    # Commands outside a transaction. aiosmtpd passes the text after the verb, or None if there is none.

    async def smtp_HELO(self, hostname: str | None) -> None:
        if not hostname:
            self._send_reply(replies.SYNTAX_ERROR)
            return
        self._accept_hello(hostname)
        self._send_reply(Reply.from_text(f"250 {self.hostname}"))

    async def smtp_EHLO(self, hostname: str | None) -> None:
        if not hostname:
            self._send_reply(replies.SYNTAX_ERROR)
            return
        self._accept_hello(hostname)
        extensions = await self._manager.list_extensions()
        if self._manager.tls_context and not self.is_encrypted:
            extensions.append("STARTTLS")
        if self.is_trusted:
            extensions.append("XFORWARD " + " ".join(arguments.XFORWARD_ATTRIBUTES))
        continuation_lines = "".join([f"250-{text}\r\n" for text in (self.hostname, *extensions)])
        self._send_reply(Reply.from_text(continuation_lines + "250 ENHANCEDSTATUSCODES"))

    smtp_LHLO = smtp_EHLO

    def _accept_hello(self, hostname: str) -> None:
        self._reset_transaction()
        self._helo_name = arguments.sanitize_hostname(hostname)

    async def smtp_STARTTLS(self, argument: str | None) -> None:
        tls_context = self._manager.tls_context
        plain_transport = cast(asyncio.Transport, self.transport)
        if tls_context is None or self.is_encrypted:
            self._send_reply(replies.TLS_UNAVAILABLE)
            return
        self._send_reply(replies.START_TLS)
        # RFC 3207 §4.2: discard all state from before TLS.
        self._reset_transaction()
        self._helo_name = ""
        try:
            is_connected = await self.start_tls(plain_transport, tls_context)
        except (OSError, RuntimeError) as error:
            get_logger().info("tls_failed", client=self._client_address, problem=str(error))
            is_connected = False
        if not is_connected:
            self.close()

    async def smtp_XFORWARD(self, argument: str | None) -> None:
        attributes = arguments.parse_xforward_argument(argument)
        if not self.is_trusted:
            reply = replies.NOT_TRUSTED
        elif self.transaction:
            reply = replies.IN_TRANSACTION
        elif attributes is None:
            reply = replies.SYNTAX_ERROR
        else:
            self._xforward_attributes.update(attributes)
            reply = replies.OK
        self._send_reply(reply, may_buffer=True)

    async def smtp_RSET(self, argument: str | None) -> None:
        self._reset_transaction()
        self._send_reply(replies.OK)

    async def smtp_NOOP(self, argument: str | None) -> None:
        self._send_reply(replies.OK)

    async def smtp_VRFY(self, argument: str | None) -> None:
        self._send_reply(replies.CANNOT_VERIFY)

    async def smtp_QUIT(self, argument: str | None) -> None:
        self._send_reply(replies.BYE)

    # The envelope

    async def smtp_MAIL(self, argument: str | None) -> None:
        mail_argument = arguments.parse_path_argument(argument, "FROM:")
        if self._manager.is_draining and not self.transaction:
            reply = replies.SHUTTING_DOWN
        elif not self._helo_name:
            reply = replies.HELO_REQUIRED
        elif self.transaction:
            reply = replies.IN_TRANSACTION
        elif mail_argument is None:
            reply = replies.SYNTAX_ERROR
        elif arguments.get_declared_size(mail_argument) > self._settings.max_message_size:
            reply = replies.MESSAGE_TOO_LARGE
            self._manager.backend.report_refusal(Envelope(mail_argument, ()), reply)
        else:
            self.transaction = self._create_transaction(mail_argument)
            reply = await self._forward_command(self.transaction, [])
            if not reply.is_success:
                self._reset_transaction()
        self._send_reply(reply, may_buffer=True)

    def _create_transaction(self, mail_argument: str) -> Transaction:
        if self.is_trusted:
            xforward_attributes = self._xforward_attributes
        else:
            xforward_attributes = {"ADDR": self._address_literal, "HELO": self._helo_name}
        return Transaction(self._manager.pool, self._settings.relay_timeout, mail_argument, xforward_attributes)

    async def smtp_RCPT(self, argument: str | None) -> None:
        rcpt_argument = arguments.parse_path_argument(argument, "TO:")
        transaction = self.transaction
        if self._prefetched_rcpt_replies:
            reply = self._prefetched_rcpt_replies.popleft()
        elif not transaction:
            reply = replies.MAIL_REQUIRED
        elif rcpt_argument is None:
            reply = replies.SYNTAX_ERROR
        elif refusal := self._check_recipient(rcpt_argument, len(transaction.accepted_rcpt_arguments)):
            reply = refusal
            self._manager.backend.report_refusal(Envelope(transaction.mail_argument, (rcpt_argument,)), reply)
        else:
            reply = await self._forward_command(transaction, [rcpt_argument])
        self._send_reply(reply, may_buffer=True)

    def _check_recipient(self, rcpt_argument: str, previous_recipient_count: int) -> Reply | None:
        """Return the refusal for `rcpt_argument`, or None if it may be forwarded."""
        if not (self.is_trusted or access.is_local_recipient(rcpt_argument, self._settings)):
            return replies.RELAY_DENIED
        if previous_recipient_count >= self._settings.max_recipients:
            return replies.TOO_MANY_RECIPIENTS
        return None

    async def _forward_command(self, transaction: Transaction, rcpt_arguments: list[str]) -> Reply:
        """Forward MAIL (if `rcpt_arguments` is empty) or RCPT to the next hop, and return the reply.

        RCPT commands pipelined after it are forwarded too, which saves a round trip each. Their replies are queued in
        `_prefetched_rcpt_replies` until the command loop reaches them.
        """
        recipient_count = len(transaction.accepted_rcpt_arguments) + len(rcpt_arguments)
        rcpt_arguments = rcpt_arguments + self._scan_pipelined_recipients(recipient_count)
        # The recipients that each reply applies to. The reply to MAIL applies to all of them.
        recipients_by_reply: list[tuple[str, ...]] = [(argument,) for argument in rcpt_arguments]
        if not transaction.is_open:
            recipients_by_reply.insert(0, tuple(rcpt_arguments))
        self.deadline = None
        problem = ""
        try:
            next_hop_replies = await transaction.send_envelope(rcpt_arguments)
        except NextHopError as error:
            problem = str(error)
            get_logger().warning("next_hop_failed", client=self._client_address, problem=problem)
            next_hop_replies = [replies.NEXT_HOP_UNAVAILABLE]
        backend = self._manager.backend
        has_deferral = False
        # After a refused MAIL or a NextHopError there is only one reply.
        for reply, recipients in zip(next_hop_replies, recipients_by_reply, strict=False):
            if not reply.is_success:
                backend.report_refusal(Envelope(transaction.mail_argument, recipients), reply, problem)
                has_deferral |= 400 <= reply.code < 500
        if has_deferral:
            backend.count_deferral()
        self._prefetched_rcpt_replies.extend(next_hop_replies[1:])
        return next_hop_replies[0]

    def _scan_pipelined_recipients(self, previous_recipient_count: int) -> list[str]:
        """Return the arguments of the acceptable RCPT commands at the start of the input, without consuming them."""
        rcpt_arguments: list[str] = []
        offset = 0
        while match := _PIPELINED_RCPT.match(self.input_buffer, offset):
            argument = match["argument"].strip().decode(errors="surrogateescape")
            rcpt_argument = arguments.parse_path_argument(argument, "TO:")
            recipient_count = previous_recipient_count + len(rcpt_arguments)
            if rcpt_argument is None or self._check_recipient(rcpt_argument, recipient_count):
                break
            rcpt_arguments.append(rcpt_argument)
            offset = match.end()
        return rcpt_arguments

    # The message

    async def smtp_DATA(self, argument: str | None) -> None:
        transaction = self.transaction
        if not transaction:
            self._send_reply(replies.MAIL_REQUIRED)
            return
        if not transaction.accepted_rcpt_arguments:
            # If the recipients were only deferred, the client could mistake a 5xx for a permanent refusal.
            self._send_reply(replies.NEXT_HOP_UNAVAILABLE if transaction.has_failed else replies.NO_RECIPIENTS)
            return
        self._send_reply(replies.SEND_DATA)
        recipient_replies = await self._receive_and_relay(transaction)
        self._command_count = 0  # so that the command limit cannot replace these replies
        for reply in recipient_replies if self._settings.lmtp else recipient_replies[:1]:
            self._send_reply(reply)
        self._command_count = 0
        if self._manager.is_draining and not self.input_buffer:
            self.close(replies.SHUTTING_DOWN)

    async def _receive_and_relay(self, transaction: Transaction) -> list[Reply]:
        """Receive and relay the message, end the transaction, and return a reply for each accepted recipient."""
        upload = self.upload = DataDecoder()
        try:
            if not self.is_trusted:
                upload.feed(self._build_received_header())
            await self._receive_message(upload)
            self.upload = None
            self.deadline = None
            try:
                return await self._manager.relay.process_message(upload, transaction, self._build_envelope(transaction))
            except Exception:
                get_logger().exception("session_failed", client=self._client_address)
                return [replies.LOCAL_ERROR] * len(transaction.accepted_rcpt_arguments)
        finally:
            self.upload = None
            self._manager.release_memory(upload)
            self._reset_transaction()

    async def _receive_message(self, upload: DataDecoder) -> None:
        """Feed input to `upload` up to the terminator. Raises IncompleteReadError if the connection ends first."""
        started_at = self.loop.time()
        trailing_input = None
        while trailing_input is None:
            chunk = await self.read_chunk()
            if not chunk or self.transport is None:
                raise asyncio.IncompleteReadError(b"", None)
            trailing_input = upload.feed(chunk)
            self._manager.reserve_memory(upload)
            # A client that is slower than the minimum rate cannot postpone its deadline by sending a few bytes.
            expected_at_min_rate = started_at + upload.size_bytes / _MIN_UPLOAD_BYTES_PER_SECOND
            self.deadline = min(self.loop.time(), expected_at_min_rate) + self._settings.client_timeout
        self.input_buffer[:0] = trailing_input

    def _build_envelope(self, transaction: Transaction) -> Envelope:
        """A trusted client reports the original client with XFORWARD, and its login with AUTH= (RFC 4954 §5)."""
        forwarded = {
            name: "" if arguments.is_xforward_placeholder(value) else value
            for name, value in self._xforward_attributes.items()
        }
        client_address = forwarded.get("ADDR", self._client_address).removeprefix("IPv6:")
        helo_name = forwarded.get("HELO", "") if forwarded else self._helo_name
        login = arguments.get_mail_parameter(transaction.mail_argument, "AUTH=").strip("<>") if self.is_trusted else ""
        return Envelope(
            transaction.mail_argument,
            tuple(transaction.accepted_rcpt_arguments),
            client_address,
            arguments.decode_xtext(helo_name),
            arguments.decode_xtext(login),
        )

    @property
    def _address_literal(self) -> str:
        return f"IPv6:{self._client_address}" if ":" in self._client_address else self._client_address

    def _build_received_header(self) -> bytes:
        protocol_name = f"{self._protocol_name}S" if self.is_encrypted else self._protocol_name
        return (
            f"Received: from {self._helo_name} ([{self._address_literal}])\r\n"
            f"\tby {self.hostname} (bayesfilter) with {protocol_name};\r\n\t{formatdate(localtime=True)}\r\n"
        ).encode()
