"""spamd connections, each of which carries one request. The client keeps its message, so an error cannot lose mail."""

import asyncio
import io
import os
import socket
from collections.abc import Sequence
from enum import Enum, auto

from bayesfilter.config import Settings
from bayesfilter.errors import BayesfilterError
from bayesfilter.frontends.backend import Backend
from bayesfilter.frontends.server import ACCEPT_GRACE_SECONDS, DRAIN_POLL_SECONDS, ClientConnection, FrontendServer
from bayesfilter.frontends.spamd import protocol
from bayesfilter.frontends.spamd.commands import CommandHandler
from bayesfilter.frontends.spamd.protocol import Request, RequestError
from bayesfilter.log import get_logger
from bayesfilter.mail.verdict_headers import get_header_length

_FIRST_BYTE_TIMEOUT_SECONDS = 2.0  # at shutdown, for clients that have connected but sent nothing


class _State(Enum):
    CONNECTED = auto()
    READING = auto()
    PROCESSING = auto()
    RESPONDED = auto()


class SpamdServer(FrontendServer["_SpamdClient"]):
    """A worker's spamd listeners and their clients."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        super().__init__(settings, backend)
        self.command_handler = CommandHandler(settings, backend, count_in_transit=lambda: len(self.clients))

    def create_client(self) -> "_SpamdClient":
        return _SpamdClient(self)

    async def listen(self, sockets: Sequence[socket.socket]) -> None:
        for listening_socket in sockets:
            if listening_socket.family != socket.AF_UNIX:
                # Connections inherit this option, which sends the response and the FIN in one packet.
                listening_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        await super().listen(sockets)

    async def drain(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for the clients, and then answer the remaining ones with EX_TEMPFAIL."""
        started_at = self.loop.time()
        await asyncio.sleep(ACCEPT_GRACE_SECONDS)
        while self.clients:
            elapsed_seconds = self.loop.time() - started_at
            are_all_idle = all(client.state is _State.CONNECTED for client in self.clients)
            if elapsed_seconds >= timeout_seconds or (are_all_idle and elapsed_seconds > _FIRST_BYTE_TIMEOUT_SECONDS):
                break
            await asyncio.sleep(DRAIN_POLL_SECONDS)
        for client in list(self.clients):
            if client.state is not _State.RESPONDED:
                client.send_error(RequestError(os.EX_TEMPFAIL, "Shutting down, try again shortly"))


class _SpamdClient(ClientConnection):
    def __init__(self, server: SpamdServer) -> None:
        super().__init__(server, server.settings.client_timeout)
        self.state = _State.CONNECTED
        self._command_handler = server.command_handler
        self._partial_head = b""
        self._request: Request | None = None
        self._content_length: int | None = None
        self._body = io.BytesIO()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if not self.is_trusted:
            self.send_error(RequestError(os.EX_NOPERM, "Your address is not in trusted_networks"))

    def data_received(self, data: bytes) -> None:
        if self.state in (_State.PROCESSING, _State.RESPONDED):
            return
        self.state = _State.READING
        try:
            if self._request is None:
                data = self._parse_head(self._partial_head + data)
            self._body.write(data)
            received_bytes = self._body.tell()
            protocol.check_size(max(received_bytes, self._content_length or 0), self._server.settings.max_message_size)
            if not self.reserve_memory(received_bytes):
                raise RequestError(os.EX_TEMPFAIL, "Too much mail in transit, try again later")
        except RequestError as error:
            self.send_error(error)
            return
        if self._request and self._content_length is not None and received_bytes >= self._content_length:
            self._start_processing(self._request)

    def _parse_head(self, data: bytes) -> bytes:
        """Parse the head in `data` if it is complete, or else buffer it. Return the bytes that belong to the body."""
        head_end = get_header_length(data[: protocol.MAX_HEAD_BYTES])
        if head_end >= protocol.MAX_HEAD_BYTES:
            raise RequestError(os.EX_PROTOCOL, "The request's headers are too long")
        # PING is complete without a blank line.
        if head_end == len(data) and not (data.startswith(b"PING ") and data.endswith(b"\n")):
            self._partial_head = data
            return b""
        self._request = Request.parse(data[:head_end])
        self._content_length = self._request.get_content_length()
        blank_line_end = data.find(b"\n", head_end)
        return b"" if blank_line_end < 0 else data[blank_line_end + 1 :]

    def eof_received(self) -> bool:
        """End a body that has no Content-length. Keep the connection open only if a response is pending."""
        if self.state is _State.READING:
            if self._request and self._content_length is None:
                self._start_processing(self._request)
            else:
                self.send_error(RequestError(os.EX_PROTOCOL, "The request is truncated"))
        return self.state is _State.PROCESSING

    def _start_processing(self, request: Request) -> None:
        self.state = _State.PROCESSING
        self.extend_deadline()
        body = self._body.getvalue()[: self._content_length]
        self._body = io.BytesIO()
        # The reference prevents garbage collection of the task.
        self._task = self._server.loop.create_task(self._process_request(request, body))

    async def _process_request(self, request: Request, body: bytes) -> None:
        try:
            self._send_response(await self._command_handler.handle_request(request, body, self.host))
        except RequestError as error:
            self.send_error(error)
        except BayesfilterError as error:
            self.send_error(RequestError(error.exit_status, str(error)))
        except Exception:
            get_logger().exception("spamd_failed", client=self.host)
            self.send_error(RequestError(os.EX_TEMPFAIL, "The filter failed, try again later"))
        self.transport.close()

    def send_error(self, error: RequestError) -> None:
        """Log and send `error`. Further input is read and discarded, because closing now could lose the response."""
        get_logger().warning("spamd_refused", client=self.host, problem=str(error))
        self._body = io.BytesIO()
        self.release_memory()
        if self._send_response(error.wire):
            self.transport.write_eof()

    def _send_response(self, response: bytes) -> bool:
        """Send `response`. Return False instead if a response was already sent or the connection is closing."""
        can_send = self.state is not _State.RESPONDED and not self.transport.is_closing()
        if can_send:
            self.transport.write(response)
        self.state = _State.RESPONDED
        return can_send
