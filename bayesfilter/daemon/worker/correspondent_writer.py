"""Writes the correspondents of outgoing mail to the training store in the background, so that mail does not wait."""

import asyncio
from collections import deque

from bayesfilter.daemon.failure_logger import FailureLogger
from bayesfilter.store.training import senders
from bayesfilter.store.training.training_store import TrainingStore

_MAX_QUEUED_KEYS = 100_000
_FLUSH_INTERVAL_SECONDS = 0.25
_RETRY_INTERVAL_SECONDS = 2.0


class CorrespondentWriter:
    """Queues correspondent keys and writes them from a thread. They stay queued while the store is unavailable."""

    def __init__(self, training_store: TrainingStore) -> None:
        self._training_store = training_store
        self._queued_keys: deque[int] = deque(maxlen=_MAX_QUEUED_KEYS)
        self._failure_logger = FailureLogger("correspondents_not_noted")
        self.flush_task: asyncio.Task[None] | None = None
        """Runs until the queue is empty, and is then None."""

    def add(self, keys: list[int]) -> None:
        """Queue `keys` for writing. If the queue is full, the oldest are dropped."""
        self._queued_keys += keys
        if not self.flush_task:
            self.flush_task = asyncio.create_task(self._flush_until_empty())

    async def _flush_until_empty(self) -> None:
        while self._queued_keys:
            keys = list(self._queued_keys)
            self._queued_keys.clear()
            with self._failure_logger:
                await asyncio.to_thread(self._write, keys)
            if self._failure_logger.is_failing:
                self._queued_keys += keys
                await asyncio.sleep(_RETRY_INTERVAL_SECONDS)
            else:
                await asyncio.sleep(_FLUSH_INTERVAL_SECONDS)
        self.flush_task = None

    def _write(self, keys: list[int]) -> None:
        with self._training_store.begin_write() as transaction:
            senders.record_correspondents(transaction, keys)
