"""Observe a loopback TCP connection through /proc/net/tcp, for protocol steps that get no reply."""

import select
from pathlib import Path
from typing import NamedTuple

from tests.support.sink import wait_until

_ESTABLISHED = "01"


class _Endpoint(NamedTuple):
    unacknowledged_bytes: int
    unread_bytes: int
    is_accepted: bool


def _read_endpoints():
    """Return each established IPv4 socket, by its local and remote ports."""
    endpoints = {}
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, state, queues, _, _, _, _, inode, *_ = line.split()
        if state == _ESTABLISHED:
            ports = tuple(int(address.partition(":")[2], 16) for address in (local, remote))
            send_queue, receive_queue = (int(size, 16) for size in queues.split(":"))
            endpoints[ports] = _Endpoint(send_queue, receive_queue, is_accepted=inode != "0")
    return endpoints


def wait_until_received(connection):
    """Wait until the server has accepted `connection` and has read everything that was sent on it."""
    client_port, server_port = connection.getsockname()[1], connection.getpeername()[1]

    def is_sent():
        client = _read_endpoints().get((client_port, server_port))
        return client and client.unacknowledged_bytes == 0

    def is_read():
        server = _read_endpoints().get((server_port, client_port))
        return server and server.is_accepted and server.unread_bytes == 0

    wait_until(is_sent)
    wait_until(is_read)


def assert_stays_open(connection, seconds):
    """Assert that the server neither responds on nor closes `connection` for `seconds`."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    assert not poller.poll(1000 * seconds), f"the server sent {connection.recv(1000)!r}"
