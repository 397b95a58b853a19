"""The milter compared with the relay, each behind a real Postfix that receives one message per SMTP session."""

import argparse
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from bayesfilter.cli.output import print_table
from benchmarks.loads import CLIENT_COUNT
from benchmarks.measuring import measure_interleaved, measure_server_rate
from benchmarks.speed import Benchmark
from tests.support.postfix import Postfix
from tests.support.sink import Sink, wait_until

MODES = {"relay": "after-queue", "milter": "before-queue"}


def measure_postfix_rate(postfix, daemon, sink, client_count, seconds_per_message, messages):
    """Return messages per CPU-second of `daemon`, and append the wall-clock time to `seconds_per_message`."""

    def send_messages():
        start_time = time.perf_counter()
        with ThreadPoolExecutor(client_count) as pool:
            accepted_count = list(pool.map(partial(postfix.send, postfix.filtered), messages)).count(250)
        wait_until(lambda: len(sink.deliveries) >= accepted_count, 60)
        seconds_per_message.append((time.perf_counter() - start_time) / len(messages))

    sink.deliveries.clear()
    return measure_server_rate([daemon.process.pid], len(messages), send_messages)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--clients", type=int, default=CLIENT_COUNT)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Sink() as sink:
        benchmark = Benchmark(arguments.index, Path(directory))
        benchmark.measure_training()
        loads = {}
        seconds_per_message = {frontend: [] for frontend in MODES}
        with benchmark.installation as installation:
            for frontend, mode in MODES.items():
                postfix = installation.enter_context(Postfix(shutil.which("postfix", path="/usr/sbin"), sink))
                postfix.connect(installation, mode).start()
                loads[frontend] = partial(
                    measure_postfix_rate,
                    postfix,
                    installation.serve(workers=1),
                    sink,
                    arguments.clients,
                    seconds_per_message[frontend],
                )
            runs = [measure_interleaved(loads, benchmark.wire_messages) for _ in range(arguments.repeats)]
    rows = [
        (
            frontend,
            f"{median(run[frontend] for run in runs):.0f}",
            " ".join(f"{run[frontend] / run['relay']:.2f}" for run in runs),
            f"{1 / median(seconds_per_message[frontend]):.0f}",
        )
        for frontend in MODES
    ]
    print_table(("", "per CPU-second", "ratio to the relay in each run", "delivered per second"), rows)


if __name__ == "__main__":
    main()
