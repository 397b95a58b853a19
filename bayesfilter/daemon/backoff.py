"""Exponential backoff for restarting a process or reopening a connection."""

_MIN_STABLE_UPTIME_SECONDS = 30.0
_INITIAL_DELAY_SECONDS = 0.25


class Backoff:
    """No delay after the first failure, and then a delay that doubles up to `max_delay_seconds`."""

    def __init__(self, max_delay_seconds: float) -> None:
        self._max_delay_seconds = max_delay_seconds
        self._next_delay_seconds = 0.0

    def compute_delay(self, uptime_seconds: float) -> float:
        """Record a failure after `uptime_seconds`, and return the seconds to wait. A long uptime resets the delay."""
        was_stable = uptime_seconds > max(_MIN_STABLE_UPTIME_SECONDS, self._max_delay_seconds)
        delay_seconds = 0.0 if was_stable else self._next_delay_seconds
        self._next_delay_seconds = min(max(2 * delay_seconds, _INITIAL_DELAY_SECONDS), self._max_delay_seconds)
        return delay_seconds
