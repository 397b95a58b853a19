"""CPU time compared with another checkout. The runs are interleaved, as the machine's speed varies.

The other checkout is run only through its `bayesfilter` command, so its module names do not matter."""

import argparse
import math
import os
import shutil
import tempfile
from collections import defaultdict
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import median

from bayesfilter.cli.output import print_table
from bayesfilter.model.counts import LABEL_NAMES
from benchmarks.corpus import read_corpus, to_wire_format
from benchmarks.loads import measure_relay_rate
from benchmarks.measuring import measure_interleaved, run_command
from benchmarks.speed import BULK_BYTES, MIN_RELAYED_MESSAGES
from tests.support.installation import InstallationDriver
from tests.support.sink import Sink


def time_command(installation, *arguments, stdin=b""):
    cpu_seconds, _ = run_command([*installation.program, *arguments], stdin, env=installation.environment)
    return cpu_seconds


def time_training(installation, spam_directory, ham_directory):
    shutil.rmtree(installation.state, ignore_errors=True)
    return time_command(installation, "train", "--spam", spam_directory, "--ham", ham_directory)


def time_relays(installations, messages):
    """Return each installation's CPU seconds for relaying `messages`."""
    with Sink() as sink, installations[0], installations[1]:
        loads = {
            installation: partial(measure_relay_rate, installation.serve(sink), sink, reuse=True)
            for installation in installations
        }
        rates = measure_interleaved(loads, messages)
    return [len(messages) / rates[installation] for installation in installations]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("checkout", type=Path, help="with bayesfilter installed in its .venv")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    labeled_messages = [(LABEL_NAMES[label], raw) for label, raw in read_corpus(arguments.index)]
    messages = [to_wire_format(raw) for _, raw in labeled_messages]
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        installations = []
        for name, checkout in (("here", os.curdir), ("there", arguments.checkout)):
            installations.append(
                InstallationDriver(Path(directory, name), [Path(checkout, ".venv/bin/bayesfilter").absolute()])
            )
            installations[-1].configure(workers=None)
        directories = [
            installations[0].save_messages(*(raw for label, raw in labeled_messages if label == name))
            for name in ("spam", "ham")
        ]
        bulk_paths = directories * math.ceil(BULK_BYTES / sum(map(len, messages)))
        timers = {
            "train": lambda installation: time_training(installation, *directories),
            "classify, the corpus once": lambda installation: time_command(installation, "classify", *directories),
            "classify, in bulk": lambda installation: time_command(installation, "classify", *bulk_paths),
            "filter, one message": lambda installation: time_command(
                installation, "filter", stdin=labeled_messages[0][1]
            ),
            "rebuild": lambda installation: time_command(installation, "rebuild"),
        }
        for _ in range(arguments.repeats):
            for name, timer in timers.items():
                seconds[name].append([timer(installation) for installation in installations])
            seconds["relay"].append(
                time_relays(installations, messages * max(1, MIN_RELAYED_MESSAGES // len(messages)))
            )
    rows = []
    for name, pairs in seconds.items():
        current_times, other_times = zip(*pairs, strict=True)
        ratio = median(map(truediv, current_times, other_times))
        rows.append((name, f"{median(current_times):.2f}", f"{median(other_times):.2f}", f"{ratio:.2f}"))
    print_table(("Work", "CPU seconds here", "there", "ratio"), rows)


if __name__ == "__main__":
    main()
