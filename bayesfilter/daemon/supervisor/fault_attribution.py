"""Determines whether an unresponsive process hung by itself or was stalled by an external cause."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MIN_BUSY_CPU_SECONDS = 1.0

# Indexes of the fields of /proc/PID/stat that follow the command name; see proc(5).
_STATE_INDEX = 0
_USER_TICKS_INDEX = 11
_SYSTEM_TICKS_INDEX = 12

_SLEEPING_STATE = "S"
_STOPPED_STATES = "Tt"


class ProcessState(NamedTuple):
    """A sample of a process's scheduling state and total CPU time."""

    state_code: str
    cpu_seconds: float

    @classmethod
    def read(cls, pid: int) -> "ProcessState":
        """Return the current state of process `pid`, with the code "?" if it cannot be read."""
        with suppress(OSError):
            _, _, after_command_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
            fields = after_command_name.split()
            cpu_ticks = int(fields[_USER_TICKS_INDEX]) + int(fields[_SYSTEM_TICKS_INDEX])
            return cls(fields[_STATE_INDEX], cpu_ticks / os.sysconf("SC_CLK_TCK"))
        return cls("?", 0.0)


def is_hung(samples: list[ProcessState]) -> bool:
    """Return whether `samples`, taken while a process made no progress, show that it hung by itself.

    It did if it consumed CPU time or slept throughout. It did not if it was stopped, swapped out or starved of CPU.
    """
    if not samples or any(sample.state_code in _STOPPED_STATES for sample in samples):
        return False
    was_busy = samples[-1].cpu_seconds - samples[0].cpu_seconds >= _MIN_BUSY_CPU_SECONDS
    return was_busy or all(sample.state_code == _SLEEPING_STATE for sample in samples)
