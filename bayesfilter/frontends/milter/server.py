"""The milter's connections: I/O, access control and memory limits.

An internal error is answered with a 4xx reply, except that trial and outgoing messages continue. If the connection is
lost, the MTA applies its configured default action.
"""

import asyncio
import socket

from bayesfilter.config import Settings
from bayesfilter.delivery import replies
from bayesfilter.frontends.backend import Backend
from bayesfilter.frontends.milter import protocol
from bayesfilter.frontends.milter.processor import MessageProcessor
from bayesfilter.frontends.milter.protocol import Connection, ProtocolError
from bayesfilter.frontends.milter.transaction import MilterTransaction
from bayesfilter.frontends.server import ACCEPT_GRACE_SECONDS, DRAIN_POLL_SECONDS, ClientConnection, FrontendServer
from bayesfilter.log import get_logger

# The connection is idle while the MTA receives a message, however long that takes.
_MIN_IDLE_TIMEOUT_SECONDS = 2 * 3600


class MilterServer(FrontendServer["_MilterClient"]):
    """A worker's milter listeners and their clients."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        super().__init__(settings, backend)
        # A connection lasts as long as an SMTP session, which usually carries a message.
        self.processor = MessageProcessor(settings, backend, count_in_transit=lambda: len(self.clients))

    def create_client(self) -> "_MilterClient":
        return _MilterClient(self)

    async def drain(self, timeout_seconds: float) -> None:
        """Close each connection when it has no transaction, or after `timeout_seconds`, unless a response is due."""
        await asyncio.sleep(ACCEPT_GRACE_SECONDS)
        while self.clients:
            draining_seconds = self.loop.time() - self.drain_at
            if draining_seconds >= 0:
                has_timed_out = draining_seconds > timeout_seconds
                for client in list(self.clients):
                    connection = client.connection
                    if not connection.is_message_complete and (has_timed_out or not connection.transaction):
                        client.transport.abort()
            await asyncio.sleep(DRAIN_POLL_SECONDS)


class _MilterClient(ClientConnection):
    def __init__(self, server: MilterServer) -> None:
        super().__init__(server, max(_MIN_IDLE_TIMEOUT_SECONDS, server.settings.client_timeout))
        self.connection = Connection()
        self._processor = server.processor

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if not self.is_trusted:
            self._refuse_connection("its address is not in trusted_networks")

    def data_received(self, data: bytes) -> None:
        connection = self.connection
        was_message_complete = connection.is_message_complete
        self.extend_deadline()
        try:
            responses = connection.receive(data)
        except ProtocolError as error:
            self._refuse_connection(str(error))
            return
        self._write(responses)
        transaction = connection.transaction
        if connection.has_quit:
            self.transport.close()
        elif transaction is None:
            self.release_memory()
        elif not was_message_complete:
            self._limit_memory(transaction)
            if connection.is_message_complete:
                # The reference prevents garbage collection of the task.
                self._task = self._server.loop.create_task(self._finish_message(transaction))
            elif not responses:
                self._send_tcp_ack()

    def _send_tcp_ack(self) -> None:
        """Without a response to carry the ACK, Linux delays it by 40 ms, and Postfix waits for it before sending."""
        if self.host:  # empty for a Unix socket
            self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def pause_writing(self) -> None:
        self._refuse_connection("the client does not read the responses")

    def _limit_memory(self, transaction: MilterTransaction) -> None:
        """Discard the content of `transaction` if it exceeds `max_message_size` or `max_buffered`."""
        if transaction.is_discarded:
            return
        is_too_large = transaction.size_bytes > self._server.settings.max_message_size
        if is_too_large or not self.reserve_memory(transaction.size_bytes):
            transaction.discard()
            self.release_memory()

    async def _finish_message(self, transaction: MilterTransaction) -> None:
        try:
            response = await self._processor.process_message(self.connection, transaction)
        except Exception:
            get_logger().exception("milter_failed", client=self.host)
            if self._server.settings.trial or transaction.login:
                response = protocol.CONTINUE
            else:
                response = protocol.encode_smtp_reply(str(replies.LOCAL_ERROR))
        self._write(response)
        self.connection.end_message()
        if not self.transport.is_closing():
            self.data_received(b"")  # parse the input that was buffered meanwhile

    def _write(self, data: bytes) -> None:
        if data and not self.transport.is_closing():
            self.transport.write(data)

    def _refuse_connection(self, problem: str) -> None:
        get_logger().warning("milter_refused", client=self.host, problem=problem)
        self.transport.abort()
