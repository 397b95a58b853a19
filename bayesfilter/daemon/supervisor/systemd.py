"""systemd notification, watchdog and socket activation, using the protocols of sd_notify(3) and sd_listen_fds(3)."""

import os
import socket
from contextlib import suppress

_FIRST_ACTIVATED_DESCRIPTOR = 3  # SD_LISTEN_FDS_START
_NOTIFICATIONS_PER_WATCHDOG_TIMEOUT = 3


def send_notification(*assignments: str) -> None:
    """Send `assignments`, such as "READY=1", to systemd if NOTIFY_SOCKET is set. Errors are ignored."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # the abstract namespace
        address = "\0" + address[1:]
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, address)


def get_watchdog_interval() -> float | None:
    """Return the seconds between watchdog notifications, or None if the watchdog is disabled."""
    timeout_microseconds = os.environ.get("WATCHDOG_USEC")
    if not timeout_microseconds:
        return None
    return int(timeout_microseconds) / (1e6 * _NOTIFICATIONS_PER_WATCHDOG_TIMEOUT)


def take_activated_sockets() -> list[socket.socket]:
    """Return the sockets that systemd passed to this process, and remove their variables from the environment."""
    if os.environ.pop("LISTEN_PID", "") != str(os.getpid()):
        return []
    socket_count = int(os.environ.pop("LISTEN_FDS", "0"))
    return [socket.socket(fileno=_FIRST_ACTIVATED_DESCRIPTOR + index) for index in range(socket_count)]
