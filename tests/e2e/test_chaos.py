"""The chaos run: SIGKILL under load."""

import pytest

from tests import chaos


@pytest.mark.slow(10)
@pytest.mark.parametrize(
    ("message_count", "kill_count"),
    [(200, 2), pytest.param(2000, 8, marks=[pytest.mark.long, pytest.mark.new_interpreter])],
)
def test_chaos_run_loses_no_acknowledged_data(tmp_path, message_count, kill_count):
    statistics, faults = chaos.run(tmp_path, messages=message_count, kills=kill_count)
    assert faults == dict.fromkeys(faults, 0)
    assert statistics["acknowledged"] == message_count
    assert statistics["SIGKILLs"] == kill_count
    assert min(statistics["delivered"], statistics["held"], statistics["lessons acknowledged"]) > 0
