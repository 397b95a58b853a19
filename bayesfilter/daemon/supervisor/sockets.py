"""Opens the listening sockets that the supervisor owns and its children accept connections from."""

import errno
import os
import socket
from pathlib import Path

from bayesfilter.config import Address
from bayesfilter.errors import ConfigError, TemporaryError
from bayesfilter.networks import LISTEN_BACKLOG


def open_listeners(address: Address, setting_name: str) -> list[socket.socket]:
    """Return a listening socket for each endpoint of `address`, the value of the setting `setting_name`.

    Raises TemporaryError if the address is not assigned or does not resolve, and ConfigError for other failures.
    """
    try:
        if address.path:
            return [_open_unix_listener(Path(address.path))]
        return _open_tcp_listeners(address)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        if error.errno == errno.EADDRNOTAVAIL or isinstance(error, socket.gaierror):  # common during boot
            message = f"cannot listen on {address} yet: {cause}. Check the {setting_name} setting."
            raise TemporaryError(message) from error
        message = f"cannot listen on {address}: {cause}. Free it, or change the {setting_name} setting."
        raise ConfigError(message) from error


def _open_tcp_listeners(address: Address) -> list[socket.socket]:
    address_infos = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    # Each distinct endpoint once, in order.
    family_by_endpoint = {endpoint: family for family, _type, _protocol, _name, endpoint in address_infos}
    has_ipv4_endpoint = socket.AF_INET in family_by_endpoint.values()
    is_dual_stack = address.host == "::"
    listeners = []
    for endpoint, family in family_by_endpoint.items():
        # A host without IPv6 support skips the IPv6 endpoints, unless there are no others.
        if family == socket.AF_INET or not has_ipv4_endpoint or socket.has_dualstack_ipv6():
            listeners.append(
                socket.create_server(endpoint, family=family, backlog=LISTEN_BACKLOG, dualstack_ipv6=is_dual_stack)
            )
    return listeners


def _open_unix_listener(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:  # a stale socket file from an earlier daemon
                path.unlink()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o660)  # clients of a Unix socket are trusted, so the file mode is the access control
    listener.listen(LISTEN_BACKLOG)
    return listener


def format_listener_address(listener: socket.socket) -> str:
    """Return the address that `listener` is bound to, in the syntax of the settings."""
    socket_name = listener.getsockname()
    if isinstance(socket_name, tuple):
        host, port = socket_name[:2]
        return str(Address(host, port))
    return str(socket_name)
