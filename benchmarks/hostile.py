"""The CPU time and memory that the daemon uses for each hostile message."""

import argparse
import tempfile
from pathlib import Path

from bayesfilter.cli.output import print_table
from benchmarks.measuring import get_cpu_seconds
from tests.support import mail
from tests.support.hostile import HOSTILE
from tests.support.installation import InstallationDriver
from tests.support.sink import Sink

SIZES = (990_000, 63 * 1024 * 1024)


def read_status_mb(pid, field):
    """Return `field` of /proc/`pid`/status in megabytes."""
    kibibytes = int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0])
    return kibibytes * 1024 / 1e6


def measure_cost(daemon, message):
    """Return the CPU milliseconds for `message`, and the peak megabytes in excess of three times its size."""
    (worker,) = daemon.workers
    Path(f"/proc/{worker}/clear_refs").write_text("5")  # resets VmHWM
    initial_mb = read_status_mb(worker, "VmRSS")
    initial_cpu_seconds = get_cpu_seconds(worker)
    assert daemon.send(message) == 250
    cpu_milliseconds = 1000 * (get_cpu_seconds(worker) - initial_cpu_seconds)
    excess_mb = read_status_mb(worker, "VmHWM") - initial_mb - 3e-6 * len(message)
    return round(cpu_milliseconds), round(excess_mb)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(HOSTILE))
    rows = []
    with tempfile.TemporaryDirectory() as directory, InstallationDriver(directory) as installation, Sink() as sink:
        for label in ("ham", "spam"):
            installation.train(label, *(mail.make_sample(label, number) for number in range(30)))
        daemon = installation.serve(sink)
        daemon.send(mail.make_ham())
        for name in parser.parse_args().names:
            rows.append((name, *(value for size in SIZES for value in measure_cost(daemon, HOSTILE[name](size)))))
            sink.deliveries.clear()
        assert "level=error" not in daemon.log, daemon.log
    _names, *columns = zip(*rows, strict=True)
    rows.append(("worst", *map(max, columns)))
    print_table(("", "1 MB: ms", "MB over 3x", "63 MiB: ms", "MB over 3x"), rows)


if __name__ == "__main__":
    main()
