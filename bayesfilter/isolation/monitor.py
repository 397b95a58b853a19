"""Shared memory in which a child process records the parsing stages that it is running.

A stage key identifies one stage of one message. When the child dies, its parent adds the key of the running stage
to a skip list that all its children share. The kernel terminates a child that stays in a stage for
`STAGE_CPU_SECONDS`, even inside native code.
"""

import mmap
import signal
import threading
from collections import deque
from functools import cache

STAGE_CPU_SECONDS = 10.0
NO_STAGE = 0  # a key that is never skipped
_MAX_SKIPPED_STAGES = 255
_FAULT_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGPROF)


def is_crash(exit_code: int) -> bool:
    """Return whether the process itself caused `exit_code`. An external signal does not implicate the running code."""
    return exit_code >= 0 or -exit_code in _FAULT_SIGNALS


def _allocate_cells(count: int) -> memoryview:
    """Return zeroed integers that forked processes share."""
    return memoryview(mmap.mmap(-1, 8 * count)).cast("q")


class _SkipList:
    """A ring buffer of stage keys. Cell 0 counts the keys that were ever added."""

    def __init__(self) -> None:
        self._cells = _allocate_cells(1 + _MAX_SKIPPED_STAGES)

    def add(self, key: int) -> None:
        self._cells[1 + self._cells[0] % _MAX_SKIPPED_STAGES] = key
        self._cells[0] += 1

    def __contains__(self, key: int) -> bool:
        return self._cells[0] > 0 and key in self._cells[1:]


_get_skip_list = cache(_SkipList)


class StageMonitor:
    """Tracks one child's running stages. Create it in the parent before a fork, and call `install` in the child."""

    installed: "StageMonitor | None" = None

    def __init__(self) -> None:
        self._skip_list = _get_skip_list()
        self._newest_key = _allocate_cells(1)
        self._running_keys: list[int] = []  # stages nest, and several threads can parse at once
        self._lock = threading.Lock()
        self._suspected_keys: deque[int] = deque(maxlen=_MAX_SKIPPED_STAGES)

    def install(self) -> None:
        """Make this the process's monitor, and let the CPU timer's SIGPROF terminate the process."""
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        StageMonitor.installed = self

    def enter_stage(self, key: int) -> bool:
        """Record `key` as running. Return False instead if that stage must be skipped."""
        if key and key in self._skip_list:
            return False
        with self._lock:
            if not self._running_keys:
                signal.setitimer(signal.ITIMER_PROF, STAGE_CPU_SECONDS)
            self._running_keys.append(key)
            self._newest_key[0] = key
        return True

    def exit_stage(self, key: int) -> None:
        """Record that `key` has finished. The CPU timer stops when no stage is running."""
        with self._lock:
            self._running_keys.remove(key)
            self._newest_key[0] = self._running_keys[-1] if self._running_keys else NO_STAGE
            if not self._running_keys:
                signal.setitimer(signal.ITIMER_PROF, 0)

    def record_death(self, *, is_own_fault: bool) -> bool:
        """Call in the parent once the child is dead. Return whether it was running a stage.

        That stage is skipped from now on. If `is_own_fault` is false, as after a SIGKILL that may or may not be the
        out-of-memory killer's, it is skipped only after a second death in the same stage of the same message.
        """
        key, self._newest_key[0] = self._newest_key[0], NO_STAGE
        if key and (is_own_fault or key in self._suspected_keys):
            self._skip_list.add(key)
        elif key:
            self._suspected_keys.append(key)
        return key != NO_STAGE
