"""The server end of the training socket. It serves only processes with the daemon's user ID."""

import asyncio
import os
import socket
import struct
from contextlib import closing, suppress

from bayesfilter.daemon.control.training_log import log_training
from bayesfilter.daemon.training_socket import TrainingRequest, TrainingResponse
from bayesfilter.errors import BayesfilterError
from bayesfilter.installation import Installation
from bayesfilter.mail.message import Message
from bayesfilter.mail.wrappers import find_originals, get_identities
from bayesfilter.model.counts import UNLABELED
from bayesfilter.training.service import TrainingService
from bayesfilter.users import OPERATOR

_PEER_CREDENTIALS = struct.Struct("iII")  # struct ucred


class TrainingServer:
    """Trains on, or forgets, the messages that workers send."""

    def __init__(self, installation: Installation) -> None:
        self._settings = installation.settings
        self._training = TrainingService(installation)
        self._lock = asyncio.Lock()  # so that only one message is in memory at a time

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Read one request from `reader` and respond on `writer`. An I/O error only closes the connection."""
        with closing(writer), suppress(OSError, EOFError, ValueError):
            if _get_peer_uid(writer) != os.geteuid():
                return
            request = TrainingRequest.from_line(await reader.readline())
            async with self._lock:
                content = await reader.readexactly(request.size_bytes)
                response = await asyncio.to_thread(self._execute_request, request, content)
                writer.write(response.to_line())

    async def drain(self) -> None:
        """Wait for the requests that are in progress or queued, and block all later ones."""
        await self._lock.acquire()

    def _execute_request(self, request: TrainingRequest, content: bytes) -> TrainingResponse:
        try:
            message = Message(content)
            if request.label == UNLABELED:
                return TrainingResponse(has_changed=self._forget_message(message, request.labeler))
            result = self._training.train_feedback([message], request.label, request.labeler, may_be_forwarded=True)
        except BayesfilterError as error:
            return TrainingResponse(exit_status=error.exit_status, error_message=str(error))
        log_training(request.label, request.labeler, result)
        return TrainingResponse(has_changed=not result.unchanged_count)

    def _forget_message(self, message: Message, labeler: str) -> bool:
        """Forget `message` and the originals that it wraps. Return whether any of them had been trained on."""
        originals = find_originals(message, self._settings, "spam")
        identities = get_identities([message, *originals])
        return bool(self._training.forget_messages(identities, None if labeler == OPERATOR else labeler))


def _get_peer_uid(writer: asyncio.StreamWriter) -> int:
    peer_socket = writer.get_extra_info("socket")
    credentials = peer_socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    _pid, uid, _gid = _PEER_CREDENTIALS.unpack(credentials)
    return int(uid)
