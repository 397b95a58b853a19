"""A bounded pool of connections to the next hop.

An open connection is in use, idle or parked. A parked connection belongs to a transaction that is waiting for its
client; when the pool is exhausted, it is reset and reclaimed for another transaction.
"""

import asyncio
from collections import deque
from contextlib import suppress

from bayesfilter.delivery.client import Connection, NextHop, NextHopError, NextHopTimeoutError

_MAX_IDLE_SECONDS = 5.0
_MIN_PARKED_SECONDS = 0.05  # before a parked connection can be reclaimed
_PROBE_TIMEOUT_SECONDS = 2.0


class ConnectionPool:
    """Shares at most `max_connections` connections to `next_hop` among a worker's transactions."""

    def __init__(self, next_hop: NextHop, max_connections: int) -> None:
        self.next_hop = next_hop
        self.extensions: dict[str, list[str]] | None = None
        """The extensions advertised on the most recent connection, or None before the first."""
        self.size_limit_bytes = 0
        self._free_slot_count = max_connections
        self._loop = asyncio.get_running_loop()
        self._idle_since: dict[Connection, float] = {}
        self._parked: dict[object, tuple[Connection, float]] = {}  # owner -> (connection, parked_at), oldest first
        self._waiters: deque[asyncio.Event] = deque()

    async def acquire(self, deadline: float, *, force_new: bool = False) -> tuple[Connection, bool]:
        """Return a connection, and whether it is reused and so may be stale. `force_new` rules out reuse.

        Raises NextHopError if none is available or can be opened before `deadline`.
        """
        if self._waiters or not (self._idle_since or self._free_slot_count):
            await self._wait_for_capacity(deadline)
        while self._idle_since:
            connection, _ = self._idle_since.popitem()
            if not (connection.is_closed or force_new):
                return connection, True
            connection.quit()
            self._free_slot_count += 1
        self._free_slot_count -= 1
        try:
            connection = await Connection.open(self.next_hop, deadline)
        except BaseException:
            self._free_slot_count += 1
            self._notify_first_waiter()
            raise
        self.extensions = connection.extensions
        self.size_limit_bytes = connection.size_limit_bytes
        return connection, False

    async def _wait_for_capacity(self, deadline: float) -> None:
        """Wait, in FIFO order, until there is an idle connection or a free slot."""
        waiter = asyncio.Event()
        self._waiters.append(waiter)
        try:
            while True:
                is_first = self._waiters[0] is waiter
                if is_first and (self._idle_since or self._free_slot_count or self._try_reclaim_parked()):
                    return
                if self._loop.time() >= deadline:
                    raise NextHopTimeoutError("all relay_connections were in use until the timeout")
                waiter.clear()
                # The first waiter polls, because no event signals that a parked connection has become reclaimable.
                retry_at = self._loop.time() + _MIN_PARKED_SECONDS / 2 if is_first else deadline
                timer = self._loop.call_at(retry_at, waiter.set)
                await waiter.wait()
                timer.cancel()
        finally:
            self._waiters.remove(waiter)
            self._notify_first_waiter()

    def _notify_first_waiter(self) -> None:
        if self._waiters:
            self._waiters[0].set()

    def _try_reclaim_parked(self) -> bool:
        """Make the oldest parked connection idle. Return False if none has been parked for long enough."""
        if not self._parked:
            return False
        owner = next(iter(self._parked))
        connection, parked_at = self._parked[owner]
        if self._loop.time() - parked_at < _MIN_PARKED_SECONDS:
            return False
        del self._parked[owner]
        connection.reset()
        self._idle_since[connection] = self._loop.time()
        return True

    def release(self, connection: Connection) -> None:
        """Return `connection` to the pool, or free its slot if it is closed."""
        if connection.is_closed:
            self._free_slot_count += 1
        else:
            self._idle_since[connection] = self._loop.time()
        self._notify_first_waiter()

    def park(self, owner: object, connection: Connection) -> None:
        """Reserve `connection`, which is in mid-transaction, for `owner` until it is unparked or reclaimed."""
        self._parked[owner] = (connection, self._loop.time())

    @property
    def parked_count(self) -> int:
        """The number of parked connections."""
        return len(self._parked)

    def unpark(self, owner: object) -> Connection | None:
        """Return the connection that `owner` parked, or None if there is none or it was reclaimed."""
        if owner not in self._parked:
            return None
        connection, _ = self._parked.pop(owner)
        return connection

    async def probe_extensions(self) -> None:
        """Connect to the next hop in order to set `extensions`. Errors and timeouts are ignored."""
        with suppress(NextHopError):
            connection, _ = await self.acquire(self._loop.time() + _PROBE_TIMEOUT_SECONDS)
            self.release(connection)

    def close_idle(self, max_idle_seconds: float = _MAX_IDLE_SECONDS) -> None:
        """Close the connections that have been idle for `max_idle_seconds` or longer."""
        for connection, idle_since in list(self._idle_since.items()):
            if self._loop.time() - idle_since >= max_idle_seconds:
                del self._idle_since[connection]
                connection.quit()
                self.release(connection)
