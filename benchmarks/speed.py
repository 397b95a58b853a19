"""Time bayesfilter and the other filters that are installed. Every repeat runs all of them."""

import argparse
import math
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median, quantiles

from bayesfilter.cli.output import print_table
from bayesfilter.model.counts import LABEL_NAMES
from benchmarks.corpus import read_corpus, to_wire_format
from benchmarks.loads import (
    CLIENT_COUNT,
    measure_added_delays,
    measure_milter_rate,
    measure_relay_rate,
    measure_rspamd_rate,
    measure_spamd_rate,
)
from benchmarks.measuring import get_memory_mib, measure_interleaved, measure_server_rate, run_command
from benchmarks.peers import Bogofilter, Rspamd
from benchmarks.shapes import SHAPES
from tests.support.installation import InstallationDriver, write_spool_file
from tests.support.sink import Sink, wait_until

BULK_BYTES = 150_000_000
MIN_RELAYED_MESSAGES = 1000
SCALE_FACTOR = 10


class Benchmark:
    """A corpus, an installation under `directory`, and the measurements taken on them."""

    def __init__(self, index, directory):
        self.labeled_messages = [(LABEL_NAMES[label], raw) for label, raw in read_corpus(index)]
        self.wire_messages = [to_wire_format(raw) for _, raw in self.labeled_messages]
        self.wire_messages *= max(1, MIN_RELAYED_MESSAGES // len(self.labeled_messages))
        self.directory = directory
        self.installation = InstallationDriver(directory / "installation")
        self.bogofilter = Bogofilter(directory / "bogofilter")
        self.installation.configure(workers=None)
        self.directories_by_label = {
            name: self.installation.save_messages(*(raw for label, raw in self.labeled_messages if label == name))
            for name in LABEL_NAMES
        }
        self.measurements = defaultdict(list)
        self.baselines = {}

    def record(self, name, value, *, baseline_for=()):
        """Append `value` to the measurement `name`, which is the baseline for the measurements `baseline_for`."""
        self.measurements[name].append(value)
        for subject_name in baseline_for:
            self.baselines.setdefault(subject_name, {})[name] = True

    def time_command(self, *arguments, installation=None, stdin=b""):
        installation = installation or self.installation
        return run_command([*installation.program, *arguments], stdin, env=installation.environment)

    def measure_training(self):
        shutil.rmtree(self.installation.state, ignore_errors=True)
        cpu_seconds, _ = self.time_command(
            "train", "--spam", self.directories_by_label["spam"], "--ham", self.directories_by_label["ham"]
        )
        self.record("train /s", len(self.labeled_messages) / cpu_seconds)
        if Bogofilter.is_installed:
            cpu_seconds = self.bogofilter.train(
                *(sorted(self.directories_by_label[name].iterdir()) for name in ("spam", "ham"))
            )
            self.record("bogofilter train /s", len(self.labeled_messages) / cpu_seconds, baseline_for=["train /s"])

    def measure_classification(self, directories, name="classify"):
        paths = [path for directory in directories for path in sorted(directory.iterdir())]
        cpu_seconds, wall_seconds = self.time_command("classify", "--json", *directories)
        self.record(f"{name} /s", len(paths) / cpu_seconds)
        if name == "classify":
            self.record("classify, wall clock /s", len(paths) / wall_seconds)
        if Bogofilter.is_installed:
            self.record(
                f"bogofilter {name} /s", len(paths) / self.bogofilter.classify(paths), baseline_for=[f"{name} /s"]
            )

    def measure_bulk_classification(self):
        copy_count = math.ceil(BULK_BYTES / sum(map(len, self.wire_messages)))
        self.measure_classification(list(self.directories_by_label.values()) * copy_count)

    def measure_daemon(self):
        with Sink() as sink, self.installation:
            daemon = self.installation.serve(sink, workers=1)
            for reuse in (True, False):
                measure_relay_rate(daemon, sink, self.wire_messages, reuse=reuse)
            delays = measure_added_delays(daemon, sink, self.wire_messages[::3])
            self.record("added delay, median ms", median(delays))
            self.record("added delay, 99th percentile ms", quantiles(delays, n=100)[-1])
            one_worker_mib = get_memory_mib(daemon.process.pid)
            self.record("memory, one worker MiB", one_worker_mib)
            daemon.stop()
            daemon = self.installation.serve(sink, workers=2)
            measure_relay_rate(daemon, sink, self.wire_messages[::3], reuse=False)
            self.record("memory, a further worker MiB", get_memory_mib(daemon.process.pid) - one_worker_mib)
            daemon.stop()
            spool = self.installation.directory / "spool"
            spool.mkdir(exist_ok=True)
            daemon = self.installation.serve(sink, workers=1, spool_dir="spool")
            measure_relay_rate(daemon, sink, self.wire_messages, reuse=True)
            for number, (label, raw) in enumerate(self.labeled_messages[:20]):
                write_spool_file(
                    spool, number, f"{label} ann@example.net\nMessage-ID: <{number}@example.org>\n".encode() + raw
                )
            wait_until(lambda: not any(spool.iterdir()))
            self.record("memory, one worker and the control process training MiB", get_memory_mib(daemon.process.pid))
            time.sleep(15)
            self.record("memory, 15 s later MiB", get_memory_mib(daemon.process.pid))
            self.installation.configure(workers=None, spool_dir=None)

    def measure_frontends(self):
        with Sink() as sink, self.installation:
            smtp_daemon = self.installation.serve(sink, milter="127.0.0.1:0")
            lmtp_daemon = self.installation.serve(sink, milter=None, lmtp=True, spamd="127.0.0.1:0")
            self.installation.configure(lmtp=None, spamd=None)
            loads = {
                "relay, connections reused": partial(measure_relay_rate, smtp_daemon, sink, reuse=True),
                "relay, a connection each": partial(measure_relay_rate, smtp_daemon, sink, reuse=False),
                "milter, connections reused": partial(measure_milter_rate, smtp_daemon, reuse=True),
                "milter, a connection each": partial(measure_milter_rate, smtp_daemon, reuse=False),
                "relay, LMTP": partial(measure_relay_rate, lmtp_daemon, sink, reuse=True, greeting=b"LHLO"),
                "spamd CHECK": partial(measure_spamd_rate, lmtp_daemon),
            }
            concurrent_loads = {f"{name} /s": load for name, load in loads.items()}
            single_client_loads = {
                f"{name}, one client /s": partial(load, client_count=1) for name, load in loads.items()
            }
            if Rspamd.is_installed:
                rspamd = self.start_trained_rspamd()
                for loads, name, client_count in (
                    (concurrent_loads, "Rspamd scan /s", CLIENT_COUNT),
                    (single_client_loads, "Rspamd, one client /s", 1),
                ):
                    self.baselines |= {subject_name: {name: True} for subject_name in loads}
                    loads[name] = partial(measure_rspamd_rate, rspamd, client_count=client_count)
            for name, rate in measure_interleaved(concurrent_loads | single_client_loads, self.wire_messages).items():
                self.record(name, rate)
            if Rspamd.is_installed:
                self.record(
                    "Rspamd with Redis MiB", get_memory_mib(*rspamd.pids), baseline_for=["memory, one worker MiB"]
                )

    def start_trained_rspamd(self):
        """Return a trained Rspamd, which stops when the installation is closed."""
        rspamd = self.installation.enter_context(Rspamd(self.directory / "rspamd"))
        rate = measure_server_rate(
            rspamd.pids, len(self.labeled_messages), lambda: rspamd.learn(self.labeled_messages, CLIENT_COUNT)
        )
        self.record("Rspamd learn /s", rate, baseline_for=["train /s"])
        assert rspamd.scan(self.wire_messages[:20], 1)
        return rspamd

    def measure_single_commands(self, installation=None, suffix=""):
        installation = installation or self.installation
        message_directory = installation.save_messages(self.labeled_messages[0][1] + str(time.time()).encode())
        for name, arguments in (
            ("classify one", ("classify", message_directory)),
            ("train one", ("train", "--ham", message_directory)),
        ):
            self.record(f"{name}{suffix} s", self.time_command(*arguments, installation=installation).wall_seconds)
        self.record(
            f"quarantine list{suffix} s",
            self.time_command("quarantine", "list", installation=installation).wall_seconds,
        )
        if not suffix:
            self.record("filter one s", self.time_command("filter", stdin=self.labeled_messages[0][1]).wall_seconds)
            self.record("--help s", self.time_command("--help").wall_seconds)

    def measure_shapes(self, repeats):
        for name, (make_message, count) in SHAPES.items():
            messages = [make_message(number) for number in range(count)]
            directory = self.installation.save_messages(*messages)
            for _ in range(repeats):
                self.measure_classification([directory], f"{name}: classify")
                with (
                    InstallationDriver(self.directory / "shape") as empty_installation,
                    Sink() as sink,
                    self.installation,
                ):
                    empty_installation.configure(workers=None)
                    times = self.time_command("train", "--ham", directory, installation=empty_installation)
                    self.record(f"{name}: train /s", count / times.cpu_seconds)
                    shutil.rmtree(empty_installation.state)
                    daemon = self.installation.serve(sink, workers=1)
                    self.record(f"{name}: relay /s", measure_relay_rate(daemon, sink, messages, reuse=True))
                    if len(messages[0]) > 10_000_000:
                        self.record(
                            "added delay beside 25 MB mail, worst ms",
                            self.measure_delay_during_transfer(daemon, sink, messages[0]),
                        )
                    self.installation.configure(workers=None)
            shutil.rmtree(directory)

    def measure_delay_during_transfer(self, daemon, sink, large_message):
        delays = []
        with daemon.open_raw_client() as client:
            client.begin()
            sender = threading.Thread(target=client.exchange, args=(large_message + b".\r\n",))
            sender.start()
            while sender.is_alive():
                delays += measure_added_delays(daemon, sink, self.wire_messages[:5])
        return max(delays)

    def build_scaled_training_arguments(self, installation):
        """Return arguments for `train` with `SCALE_FACTOR` copies of the corpus, under distinct Message-IDs."""
        arguments = []
        for name, copy_index in product(LABEL_NAMES, range(SCALE_FACTOR)):
            originals = [raw for label, raw in self.labeled_messages if label == name]
            copies = [
                b"Message-ID: <%d.%d@example.org>\n%s" % (copy_index, index, raw) for index, raw in enumerate(originals)
            ]
            arguments += [f"--{name}", installation.save_messages(*copies)]
        return arguments

    def measure_scaling(self, repeats):
        large_installation = InstallationDriver(self.directory / "large")
        large_installation.configure(workers=None)
        arguments = self.build_scaled_training_arguments(large_installation)
        times = self.time_command("train", *arguments, installation=large_installation)
        self.record(f"train, {SCALE_FACTOR}x /s", SCALE_FACTOR * len(self.labeled_messages) / times.cpu_seconds)
        for _ in range(repeats):
            for installation, suffix in ((self.installation, ", 1x"), (large_installation, f", {SCALE_FACTOR}x")):
                self.measure_single_commands(installation, suffix)
                cpu_seconds, _ = self.time_command(
                    "classify", *list(self.directories_by_label.values()) * 2, installation=installation
                )
                self.record(f"classify{suffix} /s", 2 * len(self.labeled_messages) / cpu_seconds)
        for name in [name for name in self.measurements if ", 1x" in name]:
            self.baselines[name.replace(", 1x", f", {SCALE_FACTOR}x")] = {name: True}

    def format_ratio(self, name, baseline):
        """Return the median ratio of the measurement `name` to `baseline`, followed by the baseline's median."""
        baseline_values = self.measurements[baseline]
        pairs = zip(self.measurements[name], baseline_values, strict=True)
        ratio = median(value / baseline_value for value, baseline_value in pairs)
        return f"{ratio:.2f}x {baseline} ({median(baseline_values):.4g})"

    def iter_rows(self):
        baseline_names = {name for baselines in self.baselines.values() for name in baselines}
        for name, values in self.measurements.items():
            if name not in baseline_names:
                ratios = [self.format_ratio(name, baseline) for baseline in self.baselines.get(name, ())]
                yield name, f"{median(values):.4g}", f"{min(values):.4g} to {max(values):.4g}", "; ".join(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shapes", action="store_true", help="also notes, newsletters, CJK text and attachments")
    parser.add_argument("--scale", action="store_true", help=f"also {SCALE_FACTOR} times the training examples")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = Benchmark(arguments.index, Path(directory))
        for _ in range(arguments.repeats):
            benchmark.measure_training()
            benchmark.measure_bulk_classification()
            benchmark.measure_daemon()
            benchmark.measure_frontends()
            benchmark.measure_single_commands()
        if arguments.shapes:
            benchmark.measure_shapes(arguments.repeats)
        if arguments.scale:
            benchmark.measure_scaling(arguments.repeats)
    print("/s is messages per CPU-second, unless it says wall clock.\n")
    print_table(("", "median", "range", "ratio to"), benchmark.iter_rows())


if __name__ == "__main__":
    main()
