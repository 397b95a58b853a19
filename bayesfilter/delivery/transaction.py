"""One message's SMTP or LMTP transaction with the next hop.

MAIL and RCPT are forwarded as they arrive, so that the client receives the next hop's replies. While the transaction
waits for the client, its connection may go stale or be reclaimed by the pool; the envelope is then replayed on another
connection. There is no retry, and `NextHopError` is raised, if the replay is not accepted as the original was, or if
the failure occurs after the final dot may have been sent.
"""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence

from bayesfilter.delivery.client import Connection, NextHopError, NextHopTimeoutError, UnknownOutcomeError
from bayesfilter.delivery.pool import ConnectionPool
from bayesfilter.delivery.replies import NEXT_HOP_UNAVAILABLE, Reply

_SIZE_PARAMETER = re.compile(r" +SIZE=\d+(?=[^>]*$)", re.IGNORECASE)
_MAX_XFORWARD_CHARACTERS = 500


class Transaction:
    """MAIL, RCPT and DATA for one message, on a pooled connection."""

    def __init__(
        self, pool: ConnectionPool, timeout_seconds: float, mail_argument: str, xforward_attributes: Mapping[str, str]
    ) -> None:
        self.mail_argument = mail_argument
        self.accepted_rcpt_arguments: list[str] = []
        self.is_open = False
        """Whether the next hop has accepted MAIL."""
        self.has_failed = False
        self._pool = pool
        self._timeout_seconds = timeout_seconds
        self._xforward_attributes = xforward_attributes

    def count_in_transit(self) -> int:
        """Return the number of transactions in the pool whose messages are being received or classified."""
        return self._pool.parked_count

    def compute_deadline(self) -> float:
        """Return the event loop time at which an operation that starts now times out."""
        return asyncio.get_running_loop().time() + self._timeout_seconds

    async def send_envelope(self, rcpt_arguments: Sequence[str]) -> list[Reply]:
        """Send a RCPT for each of `rcpt_arguments`, preceded by MAIL on the first call, and return the replies.

        If MAIL is refused, only its reply is returned. Raises NextHopError if the next hop fails.
        """
        commands = [f"RCPT TO:{argument}" for argument in rcpt_arguments]
        connection, replies = await self._send_with_retry(commands, self.compute_deadline())
        self.is_open = self.is_open or replies[0].is_success
        self._pool.park(self, connection)
        if not self.is_open:
            self.abort()
            return replies[:1]
        rcpt_replies = replies[len(replies) - len(rcpt_arguments) :]
        for argument, reply in zip(rcpt_arguments, rcpt_replies, strict=True):
            if reply.is_success:
                self.accepted_rcpt_arguments.append(argument)
        return replies

    async def deliver(self, chunks: Iterable[bytes], deadline: float) -> list[Reply]:
        """Send DATA and the encoded `chunks`, and return a reply for each accepted recipient.

        Raises NextHopError if the next hop fails or `deadline` passes, or its subclass UnknownOutcomeError if that
        happens after the content has begun to be sent.
        """
        connection, (data_reply,) = await self._send_with_retry(["DATA"], deadline)
        recipient_count = len(self.accepted_rcpt_arguments)
        reply_count = recipient_count if self._pool.next_hop.lmtp else 1
        try:
            if data_reply.code == 354:
                try:
                    replies = await connection.send_content(chunks, reply_count, deadline)
                except NextHopError as error:
                    raise UnknownOutcomeError(str(error)) from error
                replies += [NEXT_HOP_UNAVAILABLE] * (reply_count - len(replies))
            elif data_reply.code < 400:
                raise NextHopError(f"the next hop answered DATA with {data_reply}")
            else:
                replies = [data_reply] * reply_count
            for reply in replies:
                if 300 <= reply.code < 400:
                    raise NextHopError(f"the next hop answered the message with {reply}")
            if not replies[0].is_success:
                connection.reset()
            return replies * (recipient_count // reply_count)  # SMTP's single reply applies to every recipient
        except BaseException:
            connection.abort()
            raise
        finally:
            self._pool.release(connection)

    async def deliver_separately(self, rcpt_arguments: Sequence[str], chunks: Iterable[bytes]) -> list[Reply]:
        """Abort this transaction, and deliver `chunks` to `rcpt_arguments` in a new one from the same sender.

        Returns a reply for each of `rcpt_arguments`. Raises the same errors as `deliver`.
        """
        self.abort()
        transaction = Transaction(self._pool, self._timeout_seconds, self.mail_argument, self._xforward_attributes)
        try:
            mail_reply, *rcpt_replies = await transaction.send_envelope(rcpt_arguments)
            if not mail_reply.is_success:
                return [mail_reply] * len(rcpt_arguments)
            if not transaction.accepted_rcpt_arguments:
                return rcpt_replies
            data_replies = iter(await transaction.deliver(chunks, self.compute_deadline()))
            return [next(data_replies) if reply.is_success else reply for reply in rcpt_replies]
        finally:
            transaction.abort()

    def abort(self) -> None:
        """Reset this transaction's parked connection, if it has one, and return it to the pool."""
        if connection := self._pool.unpark(self):
            connection.reset()
            self._pool.release(connection)

    async def _send_with_retry(self, commands: list[str], deadline: float) -> tuple[Connection, list[Reply]]:
        """Send `commands`. If a reused connection fails other than by timeout, retry once on a new connection."""
        if self.has_failed:
            raise NextHopError("the next hop failed earlier in this transaction")
        self.has_failed = True  # until the commands succeed
        connection = self._pool.unpark(self)
        may_be_stale = True
        is_retry = False
        while True:
            needs_envelope = connection is None
            if connection is None:
                connection, may_be_stale = await self._pool.acquire(deadline, force_new=is_retry)
            try:
                if needs_envelope:
                    replies = await self._send_after_envelope(connection, commands, deadline)
                else:
                    replies = await connection.send_commands(commands, deadline)
                if may_be_stale and replies[-1].code == 421:
                    raise NextHopError(str(replies[-1]))
                self.has_failed = False
                return connection, replies
            except BaseException as error:
                connection.abort()
                self._pool.release(connection)
                is_retryable = isinstance(error, NextHopError) and not isinstance(error, NextHopTimeoutError)
                if not (may_be_stale and is_retryable):
                    raise
            connection = None
            is_retry = True

    async def _send_after_envelope(self, connection: Connection, commands: list[str], deadline: float) -> list[Reply]:
        """Send XFORWARD, MAIL, the accepted RCPTs and `commands`.

        Returns the replies to `commands`, preceded by the reply to MAIL unless this is a replay.
        """
        mail_argument = self.mail_argument
        if "SIZE" not in connection.extensions:  # the SMTP server advertises SIZE even if the next hop does not
            mail_argument = _SIZE_PARAMETER.sub("", mail_argument)
        xforward_commands = self._build_xforward_commands(connection.extensions.get("XFORWARD", []))
        envelope_commands = [f"MAIL FROM:{mail_argument}"]
        envelope_commands += [f"RCPT TO:{argument}" for argument in self.accepted_rcpt_arguments]
        all_replies = await connection.send_commands(xforward_commands + envelope_commands + commands, deadline)
        replies = all_replies[len(xforward_commands) :]
        if not self.is_open:
            return replies
        for reply in replies[: len(envelope_commands)]:
            if not reply.is_success:
                raise NextHopError(f"the next hop first accepted the envelope, and then answered {reply}")
        return replies[len(envelope_commands) :]

    def _build_xforward_commands(self, supported_names: list[str]) -> list[str]:
        commands: list[str] = []
        for name, value in self._xforward_attributes.items():
            if name in supported_names:
                if not commands or len(commands[-1]) + len(name) + len(value) > _MAX_XFORWARD_CHARACTERS:
                    commands.append("XFORWARD")
                commands[-1] += f" {name}={value}"
        return commands
