from bayesfilter.daemon.backoff import Backoff


def test_delay_doubles_up_to_maximum():
    backoff = Backoff(max_delay_seconds=2)
    assert [backoff.compute_delay(1) for _ in range(6)] == [0, 0.25, 0.5, 1, 2, 2]


def test_delay_resets_after_long_uptime():
    backoff = Backoff(max_delay_seconds=2)
    for _ in range(6):
        backoff.compute_delay(1)
    assert [backoff.compute_delay(uptime) for uptime in (100, 1)] == [0, 0.25]
