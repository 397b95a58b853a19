"""Reserve loopback ports for servers that cannot bind port 0.

The ports are outside the kernel's ephemeral range, so neither an outgoing connection nor a bind to port 0 takes one.
Each is locked until this process exits, so no other xdist worker or pytest run takes it either. The lock is an abstract
Unix socket: it has the same scope as the port (the network namespace), and leaves no file behind.
"""

import random
import socket
from pathlib import Path

MIN_PORT = 12_000  # above the ports that mail servers and their filters conventionally use
MAX_PORT = 65_535

_locks = []


def get_ephemeral_range():
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    return range(first, last + 1)


def is_bindable(port):
    with socket.socket() as probe:  # without SO_REUSEADDR, so a port in TIME_WAIT is refused too
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def try_reserve_port(port):
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0bayesfilter-test-port-{port}")
    except OSError:
        lock.close()
        return False
    if not is_bindable(port):
        lock.close()
        return False
    _locks.append(lock)
    return True


def reserve_port():
    """Return an unused port that no other call returns, in any process, while this process runs."""
    ephemeral_range = get_ephemeral_range()
    candidates = [*range(MIN_PORT, ephemeral_range.start), *range(max(MIN_PORT, ephemeral_range.stop), MAX_PORT + 1)]
    start_index = random.SystemRandom().randrange(len(candidates)) if candidates else 0
    for port in candidates[start_index:] + candidates[:start_index]:
        if try_reserve_port(port):
            return port
    raise RuntimeError(f"no unused port from {MIN_PORT} to {MAX_PORT} is outside ip_local_port_range {ephemeral_range}")
