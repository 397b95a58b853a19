"""CPU time and memory of whole process trees, from Linux's /proc."""

import os
import resource
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

_HISTORY_FLUSH_SECONDS = 0.3
_ROUND_COUNT = 6


class CommandTimes(NamedTuple):
    cpu_seconds: float
    wall_seconds: float


def _list_process_tree(*root_pids):
    pids = list(root_pids)
    for pid in root_pids:
        for path in Path(f"/proc/{pid}/task").glob("*/children"):
            pids += _list_process_tree(*path.read_text().split())
    return pids


def get_cpu_seconds(*root_pids):
    """Return the user and system time of `root_pids` and their running descendants."""
    ticks = 0
    for pid in _list_process_tree(*root_pids):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks, system_ticks = fields[11:13]
        ticks += int(user_ticks) + int(system_ticks)
    return ticks / os.sysconf("SC_CLK_TCK")


def get_memory_mib(*root_pids):
    """Return the proportional set size of `root_pids` and their descendants, which counts a shared page once."""
    reports = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in _list_process_tree(*root_pids)]
    return sum(int(report.partition("\nPss:")[2].split()[0]) for report in reports) / 1024


def measure_server_rate(pids, message_count, workload):
    """Return `message_count` divided by the CPU seconds that the servers `pids` use during `workload()`."""
    initial_cpu_seconds = get_cpu_seconds(*pids)
    workload()
    time.sleep(_HISTORY_FLUSH_SECONDS)
    return message_count / max(get_cpu_seconds(*pids) - initial_cpu_seconds, 0.01)


def measure_interleaved(loads, messages):
    """Return the rate of each of `loads` over `messages`. They are interleaved, so that machine noise affects all."""
    seconds_by_name = dict.fromkeys(loads, 0.0)
    for round_index in range(_ROUND_COUNT):
        batch = messages[round_index::_ROUND_COUNT]
        for name, measure_rate in loads.items():
            seconds_by_name[name] += len(batch) / measure_rate(batch)
    return {name: len(messages) / seconds for name, seconds in seconds_by_name.items()}


def measure_milliseconds(workload):
    start_time = time.perf_counter()
    workload()
    return 1000 * (time.perf_counter() - start_time)


def run_command(command, stdin=b"", *, check=True, **options):
    """Run `command`, and return its CPU time, including that of its children, and its wall-clock time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start_time = time.perf_counter()
    result = subprocess.run(command, input=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options)
    wall_seconds = time.perf_counter() - start_time
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if check and result.returncode:
        raise RuntimeError(f"{command[:5]} exited with status {result.returncode}: {result.stderr.decode()}")
    return CommandTimes(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, wall_seconds)
