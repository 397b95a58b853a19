"""A node on PostgreSQL compared with one on SQLite: relay rate, training rate and startup time."""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from glob import glob
from pathlib import Path
from statistics import median

from bayesfilter import Message
from bayesfilter.config import load_settings
from bayesfilter.installation import Installation
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.training.service import TrainingService
from bayesfilter.users import OPERATOR
from benchmarks.corpus import prepend_message_id
from benchmarks.loads import measure_relay_rate
from benchmarks.speed import Benchmark
from tests.support.installation import InstallationDriver
from tests.support.postgres import Postgres
from tests.support.sink import Sink

EXAMPLE_COUNT = 300
REPEAT_COUNT = 7


def train_individually(config, labeled_messages):
    """Train one message per call. Return the times at which the first call, which loads the model, and the last end."""
    live_installation = Installation(load_settings(config))
    end_times = []
    for label, raw in labeled_messages:
        message = Message(prepend_message_id(raw, time.time_ns()))
        TrainingService(live_installation).train_feedback([message], LABEL_NAMES.index(label), OPERATOR)
        end_times.append(time.monotonic())
    return end_times[0], end_times[-1]


def measure_training_rate(installation, labeled_messages, process_count):
    """Return the examples per second that `process_count` concurrent processes train."""
    partitions = [labeled_messages[start::7][: EXAMPLE_COUNT + 1] for start in range(process_count)]
    with ProcessPoolExecutor(process_count) as pool:
        intervals = list(pool.map(train_individually, [installation.config] * process_count, partitions))
    start_times, end_times = zip(*intervals, strict=True)
    timed_count = sum(len(partition) - 1 for partition in partitions)
    return timed_count / (max(end_times) - min(start_times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    index = parser.parse_args().index
    initdb = max(glob("/usr/lib/postgresql/*/bin/initdb"))
    with tempfile.TemporaryDirectory() as directory, Postgres(initdb) as server, Sink() as sink:
        benchmark = Benchmark(index, Path(directory))
        url = server.create_database()
        with (
            benchmark.installation as sqlite_node,
            InstallationDriver(Path(directory, "node")) as postgres_node,
            InstallationDriver(Path(directory, "new")) as new_node,
        ):
            for installation in (postgres_node, new_node):
                installation.configure(database_url=url)
            sqlite_node.run("train", *benchmark.build_scaled_training_arguments(sqlite_node))
            sqlite_node.run("backup", Path(directory, "backup"))
            postgres_node.run("restore", Path(directory, "backup"))
            start_time = time.monotonic()
            new_node.serve(sink)
            print(f"a new node listens after {time.monotonic() - start_time:.1f} s, with {new_node.count_examples()}")
            new_node.close()
            daemons = [installation.serve(sink, workers=1) for installation in (sqlite_node, postgres_node)]
            rates = [
                [measure_relay_rate(daemon, sink, benchmark.wire_messages[::2], reuse=True) for daemon in daemons]
                for _ in range(REPEAT_COUNT)
            ]
            ratio = median(postgres_rate / sqlite_rate for sqlite_rate, postgres_rate in rates)
            print(f"relaying on PostgreSQL: {ratio:.2f}x SQLite")
            for name, installation, process_count in (
                ("SQLite", sqlite_node, 1),
                ("PostgreSQL", postgres_node, 1),
                ("PostgreSQL", postgres_node, 3),
            ):
                rate = measure_training_rate(installation, benchmark.labeled_messages, process_count)
                print(f"{name}, {process_count} training: {rate:.0f} examples/s")


if __name__ == "__main__":
    main()
