"""Attribution of hangs and crashes to plugins, and the resulting suspensions."""

import signal
import time

import pytest

from bayesfilter.daemon.supervisor.fault_attribution import ProcessState, is_hung
from bayesfilter.daemon.supervisor.suspensions import PluginSuspensions
from bayesfilter.isolation.monitor import is_crash


@pytest.mark.parametrize(
    ("state_codes", "cpu_seconds", "expected"),
    [("RRR", 3, True), ("SSS", 0, True), ("TTT", 0, False), ("RRT", 2, False), ("RRR", 0.1, False), ("DDD", 0, False)],
    ids=["loops", "sleeps", "stopped", "stopped later", "starved", "swapped out"],
)
def test_hang_is_detected_from_process_states(state_codes, cpu_seconds, expected):
    states = [ProcessState(code, index * cpu_seconds / 2) for index, code in enumerate(state_codes)]
    assert is_hung(states) == expected


def test_external_signal_is_not_a_crash():
    assert list(map(is_crash, (-signal.SIGSEGV, 1, -signal.SIGKILL, -signal.SIGQUIT))) == [True, True, False, False]


def test_suspension_period_backs_off_exponentially(monkeypatch):
    now = 1e9
    monkeypatch.setattr(time, "time", lambda: now)
    suspensions = PluginSuspensions()
    periods = []
    for fault_free_seconds in (0, 0, 5000, 0):
        periods.append(suspensions.suspend("slow"))
        assert suspensions.expire() == []
        now += periods[-1] + fault_free_seconds
        assert suspensions.expire() == ["slow"]
    assert periods == [30, 60, 120, 30]
