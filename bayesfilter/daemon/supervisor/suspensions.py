"""Tracks the plugins that are suspended after a hang or crash, with exponential backoff."""

import time
from typing import NamedTuple

_MIN_SUSPENSION_SECONDS = 30.0
_MAX_SUSPENSION_SECONDS = 3600.0


class _Suspension(NamedTuple):
    duration_seconds: float
    ends_at: float


class PluginSuspensions:
    """The plugins that a worker group skips. A suspension doubles if the previous one ended within the last hour."""

    def __init__(self) -> None:
        self.end_times: dict[str, float] = {}
        """The Unix time at which each current suspension ends, by plugin name."""
        self._latest_suspensions: dict[str, _Suspension] = {}

    def suspend(self, plugin_name: str) -> float:
        """Suspend `plugin_name` unless it already is, and return the seconds until it resumes."""
        now = time.time()
        if plugin_name not in self.end_times:
            previous = self._latest_suspensions.get(plugin_name)
            if previous and now - previous.ends_at < _MAX_SUSPENSION_SECONDS:
                duration_seconds = min(2 * previous.duration_seconds, _MAX_SUSPENSION_SECONDS)
            else:
                duration_seconds = _MIN_SUSPENSION_SECONDS
            self.end_times[plugin_name] = now + duration_seconds
            self._latest_suspensions[plugin_name] = _Suspension(duration_seconds, now + duration_seconds)
        return round(self.end_times[plugin_name] - now)

    def expire(self) -> list[str]:
        """Remove the suspensions that have ended, and return their plugins' names."""
        resumed_plugins = [name for name, ends_at in self.end_times.items() if ends_at <= time.time()]
        for plugin_name in resumed_plugins:
            del self.end_times[plugin_name]
        return resumed_plugins
