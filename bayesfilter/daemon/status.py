"""Shared memory in which a process publishes its heartbeat, its running plugin and its counters.

The supervisor allocates it before forking. It outlives the process, so the counters continue when that is replaced.
"""

import mmap
import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence

from bayesfilter.classification.executor import DEFERRED, DELIVERED, QUARANTINED, REFUSED
from bayesfilter.mail.stages import Stage
from bayesfilter.model.classification import Verdict

ACTIONS = (DELIVERED, QUARANTINED, DEFERRED, REFUSED, "checked")
LATENCY_BOUNDS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0)

# The counters. Each has one cell per label.
PLUGIN_NANOSECONDS = "plugin_nanoseconds"  # by plugin name
PLUGIN_ERRORS = "plugin_errors"  # by plugin name
STAGE_ERRORS = "stage_errors"  # by parsing stage
VERDICT_COUNTS = "verdicts"  # by verdict
ACTION_COUNTS = "actions"  # by action
LATENCY_BUCKETS = "latency"  # by bucket index
LATENCY_NANOSECONDS = "latency_nanoseconds"  # has only NO_LABEL
NO_LABEL = ""

_MAX_HEARTBEAT_AGE_SECONDS = 3.5
_NO_PLUGIN = -1

# The memory is an array of signed 64-bit cells, with these indexes.
_CELL_BYTES = 8
_HEARTBEAT = 0
_RUNNING_PLUGIN = 1
_SUSPENDED_PLUGIN_MASK = 2
_UPGRADE_DUE = 3
_FAULTED = 4
_SPOOL_FILE_HASH = 5
_FIRST_COUNTER = 6


class ProcessStatus:
    """The shared status of one worker or control process."""

    def __init__(self, plugin_names: Sequence[str]) -> None:
        self._plugin_names = plugin_names
        labels_by_counter: dict[str, Iterable[object]] = {
            PLUGIN_NANOSECONDS: plugin_names,  # must be first: `set_running_plugin` indexes it directly
            PLUGIN_ERRORS: plugin_names,
            STAGE_ERRORS: Stage,
            VERDICT_COUNTS: Verdict,
            ACTION_COUNTS: ACTIONS,
            LATENCY_BUCKETS: range(len(LATENCY_BOUNDS_SECONDS) + 1),
            LATENCY_NANOSECONDS: [NO_LABEL],
        }
        self._cell_indexes: dict[tuple[str, object], int] = {}
        cell_count = _FIRST_COUNTER
        for counter, labels in labels_by_counter.items():
            for label in labels:
                self._cell_indexes[counter, label] = cell_count
                cell_count += 1
        self._cells = memoryview(mmap.mmap(-1, _CELL_BYTES * cell_count)).cast("q")
        self._plugin_started_at_ns = 0
        self.reset()

    def reset(self) -> None:
        """Mark the process as not started. The counters and flags are kept."""
        self._cells[_HEARTBEAT] = 0
        self._cells[_RUNNING_PLUGIN] = _NO_PLUGIN

    def record_heartbeat(self) -> None:
        """Record that the process is responsive now."""
        self._cells[_HEARTBEAT] = time.monotonic_ns()

    def set_running_plugin(self, plugin_index: int) -> None:
        """Record a heartbeat and the start of plugin `plugin_index` (-1 for none), and count the last one's time."""
        cells = self._cells
        now_ns = time.monotonic_ns()
        previous_index = cells[_RUNNING_PLUGIN]
        if previous_index >= 0:
            cells[_FIRST_COUNTER + previous_index] += now_ns - self._plugin_started_at_ns
        cells[_RUNNING_PLUGIN] = plugin_index
        cells[_HEARTBEAT] = now_ns
        self._plugin_started_at_ns = now_ns

    def increment(self, counter: str, label: object, amount: int = 1) -> None:
        """Add `amount` to the value of `counter` for `label`."""
        self._cells[self._cell_indexes[counter, label]] += amount

    def record_latency(self, latency_seconds: float) -> None:
        """Add `latency_seconds` to the latency histogram."""
        self.increment(LATENCY_BUCKETS, bisect_left(LATENCY_BOUNDS_SECONDS, latency_seconds))
        self.increment(LATENCY_NANOSECONDS, NO_LABEL, int(1e9 * latency_seconds))

    def get_count(self, counter: str, label: object) -> int:
        """Return the value of `counter` for `label`."""
        return self._cells[self._cell_indexes[counter, label]]

    @property
    def is_ready(self) -> bool:
        """Whether the process has recorded its first heartbeat."""
        return self._cells[_HEARTBEAT] > 0

    @property
    def heartbeat_age_seconds(self) -> float:
        """The time since the last heartbeat, or 0 before the first."""
        return (time.monotonic_ns() - self._cells[_HEARTBEAT]) / 1e9 if self.is_ready else 0.0

    @property
    def is_unresponsive(self) -> bool:
        """Whether the last heartbeat is older than `_MAX_HEARTBEAT_AGE_SECONDS`."""
        return self.heartbeat_age_seconds > _MAX_HEARTBEAT_AGE_SECONDS

    @property
    def running_plugin(self) -> str | None:
        """The name of the plugin that the process is running, or None."""
        plugin_index = self._cells[_RUNNING_PLUGIN]
        return self._plugin_names[plugin_index] if plugin_index >= 0 else None

    @property
    def is_upgrade_due(self) -> bool:
        """Set by the primary worker. The supervisor then starts the upgrade process."""
        return bool(self._cells[_UPGRADE_DUE])

    @is_upgrade_due.setter
    def is_upgrade_due(self, value: bool) -> None:
        self._cells[_UPGRADE_DUE] = value

    @property
    def suspended_plugins(self) -> list[str]:
        """The names of the plugins that the worker must skip. Set by the supervisor."""
        mask = self._cells[_SUSPENDED_PLUGIN_MASK]
        if not mask:
            return []
        return [name for index, name in enumerate(self._plugin_names) if mask >> index & 1]

    @suspended_plugins.setter
    def suspended_plugins(self, names: Iterable[str]) -> None:
        self._cells[_SUSPENDED_PLUGIN_MASK] = sum(1 << self._plugin_names.index(name) for name in names)

    @property
    def has_faulted(self) -> bool:
        """Set by the supervisor after a hang or crash that had no external cause. The replacement process clears it."""
        return bool(self._cells[_FAULTED])

    @has_faulted.setter
    def has_faulted(self, value: bool) -> None:
        self._cells[_FAULTED] = value

    @property
    def spool_file_hash(self) -> int:
        """The path hash of the spool file that is being trained on in isolation, or 0."""
        return self._cells[_SPOOL_FILE_HASH]

    @spool_file_hash.setter
    def spool_file_hash(self, value: int) -> None:
        self._cells[_SPOOL_FILE_HASH] = value
