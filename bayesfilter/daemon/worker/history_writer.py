"""Writes verdicts to the history in background batches. If the queue overflows, the oldest are dropped."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from functools import cached_property

from bayesfilter.config import Settings
from bayesfilter.daemon.failure_logger import FailureLogger
from bayesfilter.store.history.history_store import History
from bayesfilter.store.history.records import VerdictEvent
from bayesfilter.store.history.rows import EventRows, serialize_event

_FLUSH_INTERVAL_SECONDS = 0.25
_RETRY_INTERVAL_SECONDS = 2.0
_MAX_QUEUED_ROWS = 10_000
_MAX_QUEUED_ROWS_WITH_FEATURES = 3000  # the features are ten times as large as the rest of a row
_CONVERSION_BATCH_EVENTS = 32
_MAX_PURGE_INTERVAL_SECONDS = 600
_MAX_ROWS_BETWEEN_PURGES = 10_000


class HistoryWriter:
    """Queues events and writes them from a thread. It also purges expired rows, periodically if `is_primary`."""

    def __init__(self, settings: Settings, *, is_primary: bool) -> None:
        self._settings = settings
        self._is_primary = is_primary
        self._queued_events: list[VerdictEvent] = []
        self._queued_rows: deque[EventRows] = deque(maxlen=_MAX_QUEUED_ROWS)
        self._stop_requested = asyncio.Event()
        self._next_purge_at = 0.0
        self._row_count_since_purge = 0

    @cached_property
    def _history(self) -> History:
        """Opened on first use, which must be in a thread because it blocks."""
        return History(self._settings)

    def add(self, event: VerdictEvent) -> None:
        """Queue `event`, unless `history_retention` is 0."""
        if self._settings.history_retention:
            self._queued_events.append(event)
            if len(self._queued_events) == _CONVERSION_BATCH_EVENTS:
                asyncio.get_running_loop().call_soon(self._convert_events)

    def _convert_events(self) -> None:
        """Convert the queued events to rows, which are much smaller. That is faster in batches."""
        rows = [serialize_event(event, self._settings) for event in self._queued_events]
        if len(self._queued_rows) >= _MAX_QUEUED_ROWS_WITH_FEATURES:
            rows = [EventRows(row.verdict) for row in rows]
        self._queued_rows += rows
        self._queued_events.clear()

    async def run(self) -> None:
        """Write the queue periodically, until `stop` is called."""
        failure_logger = FailureLogger("history_not_written")
        is_last_iteration = False
        while not is_last_iteration:
            delay_seconds = _RETRY_INTERVAL_SECONDS if failure_logger.is_failing else _FLUSH_INTERVAL_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop_requested.wait(), delay_seconds)
            is_last_iteration = self._stop_requested.is_set()
            self._convert_events()
            if self._queued_rows or self._is_periodic_purge_due():
                with failure_logger:
                    await self._write_rows()
                    if self._is_periodic_purge_due() or self._row_count_since_purge > _MAX_ROWS_BETWEEN_PURGES:
                        await self._purge_expired_rows()

    def stop(self) -> None:
        """Make `run` return after a final batch."""
        self._stop_requested.set()

    async def _write_rows(self) -> None:
        rows = list(self._queued_rows)
        if not rows:
            return
        self._queued_rows.clear()
        try:
            await asyncio.to_thread(lambda: self._history.add(rows))
        except Exception:
            self._queued_rows = deque([*rows, *self._queued_rows], maxlen=_MAX_QUEUED_ROWS)
            raise
        self._row_count_since_purge += len(rows)

    def _is_periodic_purge_due(self) -> bool:
        return self._is_primary and time.monotonic() >= self._next_purge_at

    async def _purge_expired_rows(self) -> None:
        retention_seconds = self._settings.history_retention
        interval_seconds = min(_MAX_PURGE_INTERVAL_SECONDS, retention_seconds / 2 or _MAX_PURGE_INTERVAL_SECONDS)
        self._next_purge_at = time.monotonic() + interval_seconds
        self._row_count_since_purge = 0
        await asyncio.to_thread(lambda: self._history.purge(time.time() - retention_seconds))
