"""Collects concurrent messages into batches, which numpy scores much faster than single messages."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from bayesfilter.features.hashing import MAX_BATCH_SIZE

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WAIT_SECONDS = 0.003  # for messages that are still being received
_MAX_WAITING_ITEM_BYTES = 64 * 1024  # a larger item flushes the batch immediately
_ACCEPT_LOOP_ITERATIONS = 4  # the event loop needs this many to accept a client that has just connected


class Batcher(Generic[Item, Result]):
    """Calls `process_batch` with the items that were submitted at about the same time."""

    def __init__(self, process_batch: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        self._process_batch = process_batch
        self._loop = asyncio.get_running_loop()
        self._items: list[Item] = []
        self._futures: list[asyncio.Future[Result]] = []
        self._flush_timer: asyncio.Handle | None = None

    async def submit(self, item: Item, size_bytes: int, count_expected: Callable[[], int]) -> Result:
        """Add `item` to the batch, and return its result or raise the exception of `process_batch`.

        Unless the batch is full or `size_bytes` is large, it waits briefly until it has `count_expected()` items.
        """
        future: asyncio.Future[Result] = self._loop.create_future()
        self._items.append(item)
        self._futures.append(future)
        if len(self._items) == MAX_BATCH_SIZE or size_bytes > _MAX_WAITING_ITEM_BYTES:
            self._flush()
        else:
            await self._flush_or_schedule(future, count_expected)
        return await future

    async def _flush_or_schedule(self, future: asyncio.Future[Result], count_expected: Callable[[], int]) -> None:
        """Start the flush timer if more items are expected, or else flush."""
        for _ in range(_ACCEPT_LOOP_ITERATIONS):
            if len(self._items) < count_expected():
                if not self._flush_timer:
                    self._flush_timer = self._loop.call_later(_MAX_WAIT_SECONDS, self._flush)
                return
            await asyncio.sleep(0)
            if not self._futures or self._futures[-1] is not future:
                return  # the batch was flushed, or a later submission is now responsible for that
        self._flush()

    def _flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        self._flush_timer = None
        items, self._items = self._items, []
        futures, self._futures = self._futures, []
        try:
            for future, result in zip(futures, self._process_batch(items), strict=True):
                future.set_result(result)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)
