"""The socket over which a worker sends a training example to the control process: its format, and its client.

A connection carries one request, a JSON line followed by the message, and one response, a JSON line. The socket is in
Linux's abstract namespace and so has no file permissions; `control/training_server.py` checks the peer's user ID.
"""

import asyncio
import json
import socket
from contextlib import closing
from typing import Any, NamedTuple

from bayesfilter.errors import BayesfilterError, TemporaryError
from bayesfilter.networks import LISTEN_BACKLOG


def _encode_json_line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields).encode() + b"\n"


class TrainingRequest(NamedTuple):
    """The line that precedes the message."""

    label: int
    labeler: str
    size_bytes: int

    def to_line(self) -> bytes:
        """Return the request in wire format."""
        return _encode_json_line({"label": self.label, "labeler": self.labeler, "size_bytes": self.size_bytes})

    @classmethod
    def from_line(cls, line: bytes) -> "TrainingRequest":
        """Return the request in `line`. Raises ValueError if it is not JSON."""
        fields = json.loads(line)
        return cls(label=fields["label"], labeler=fields["labeler"], size_bytes=fields["size_bytes"])


class TrainingResponse(NamedTuple):
    """The result of a request. A nonzero `exit_status` means that it failed with `error_message`."""

    has_changed: bool = False
    exit_status: int = 0
    error_message: str = ""

    def to_line(self) -> bytes:
        """Return the response in wire format."""
        return _encode_json_line({"changed": self.has_changed, "status": self.exit_status, "error": self.error_message})

    @classmethod
    def from_line(cls, line: bytes) -> "TrainingResponse":
        """Return the response in `line`. Raises ValueError if it is not JSON."""
        fields = json.loads(line)
        return cls(has_changed=fields["changed"], exit_status=fields["status"], error_message=fields["error"])


def open_training_socket() -> socket.socket:
    """Return a listening Unix socket with a unique abstract address."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("")  # Linux assigns the address
    listener.listen(LISTEN_BACKLOG)
    return listener


async def send_example(address: bytes, content: bytes, label: int, labeler: str) -> bool:
    """Have the control process at `address` train on `content` with `label` from `labeler`.

    Returns whether anything changed. Raises TemporaryError if the control process is unreachable, and BayesfilterError
    with its exit status if training fails.
    """
    request = TrainingRequest(label, labeler, len(content))
    try:
        client_socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        client_socket.connect(address)  # succeeds immediately unless the backlog is full
        reader, writer = await asyncio.open_unix_connection(sock=client_socket)
        with closing(writer):
            writer.writelines([request.to_line(), content])
            response = TrainingResponse.from_line(await reader.readline())
    except (OSError, ValueError) as error:
        raise TemporaryError(
            "the training example could not be sent to the control process, try again later"
        ) from error
    if response.exit_status:
        training_error = BayesfilterError(response.error_message)
        training_error.exit_status = response.exit_status
        raise training_error
    return response.has_changed
