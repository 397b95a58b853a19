"""Compute values in a background thread, where that can take longer than a page may wait."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from bayesfilter.log import describe_exception, get_logger

Value = TypeVar("Value")

_TIMEOUT_SECONDS = 0.08
_FIRST_TIMEOUT_SECONDS = 1.0  # while there is no earlier value
_COOLDOWN_FACTOR = 20  # after a slow computation, the next is delayed by this multiple of its duration
_MAX_COOLDOWN_SECONDS = 60.0


class BackgroundValue(Generic[Value]):
    """The cached result of `compute`: fresh if it finishes within the timeout, otherwise as of `computed_at`."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self.computed_at = 0.0
        self._compute = compute
        self._value: Value | None = None
        self._cooldown_until = 0.0
        self._deadline = 0.0
        self._running_lock = threading.Lock()

    def refresh(self) -> None:
        """Start a computation, unless one is running or the cooldown has not elapsed."""
        if time.monotonic() >= self._cooldown_until and self._running_lock.acquire(blocking=False):
            self._deadline = time.monotonic() + (_TIMEOUT_SECONDS if self.computed_at else _FIRST_TIMEOUT_SECONDS)
            threading.Thread(target=self._run, daemon=True).start()

    def get_value(self) -> Value | None:
        """Wait up to the timeout, and return the latest value: None if there is none yet or its computation failed."""
        if self._running_lock.acquire(timeout=max(0.0, self._deadline - time.monotonic())):
            self._running_lock.release()
        return self._value

    def _run(self) -> None:
        started_at = time.monotonic()
        try:
            self._value = self._compute()
            self.computed_at = time.time()
        except Exception as error:
            self._value = None
            get_logger().error("http_failed", problem=describe_exception(error))
        elapsed_seconds = time.monotonic() - started_at
        if elapsed_seconds > 2 * _TIMEOUT_SECONDS:
            self._cooldown_until = time.monotonic() + min(_MAX_COOLDOWN_SECONDS, _COOLDOWN_FACTOR * elapsed_seconds)
        self._running_lock.release()
