"""Memory after 20,000 and 200,000 messages, and the delay that idle clients or a hung plugin cause for other mail."""

import argparse
import resource
import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from pathlib import Path

from benchmarks.loads import measure_relay_rate
from benchmarks.measuring import get_memory_mib
from benchmarks.speed import Benchmark
from tests.support import mail
from tests.support.sink import Sink

BATCH_SIZE = 10_000
CHECKPOINTS = (20_000, 200_000)


def time_until_accepted(daemon):
    start_time = time.perf_counter()
    while True:
        with suppress(OSError, AssertionError, StopIteration):
            if daemon.send(mail.make_ham()) == 250:
                return time.perf_counter() - start_time


def measure_delay_with_idle_clients(daemon):
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    with ExitStack() as stack:
        clients = [stack.enter_context(daemon.open_raw_client()) for _ in range(1000)]
        for client in clients[::2]:
            client.begin()
        delays = []
        for _ in range(20):
            for client in clients:
                client.socket.sendall(b"x")
            delays.append(time_until_accepted(daemon))
    return max(delays)


def measure_delay_with_hung_plugin(installation, sink):
    installation.install_plugin("hangs", 'while message.subject == "hang": pass')
    daemon = installation.serve(sink)
    with daemon.open_raw_client() as client:
        client.begin()
        client.socket.sendall(mail.compose_message("text", "hang") + b".\r\n")
        time.sleep(0.05)
        return time_until_accepted(daemon)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    with tempfile.TemporaryDirectory() as directory, Sink() as sink:
        benchmark = Benchmark(parser.parse_args().index, Path(directory))
        with benchmark.installation as installation:
            installation.run(
                "train",
                "--spam",
                benchmark.directories_by_label["spam"],
                "--ham",
                benchmark.directories_by_label["ham"],
            )
            daemon = installation.serve(sink, workers=1)
            messages = cycle(benchmark.wire_messages)
            for sent_count in range(BATCH_SIZE, CHECKPOINTS[-1] + 1, BATCH_SIZE):
                batch = [b"X-Number-%d: 1\r\n%s" % pair for pair in enumerate(islice(messages, BATCH_SIZE), sent_count)]
                measure_relay_rate(daemon, sink, batch, reuse=sent_count % (2 * BATCH_SIZE) > 0)
                sink.commands.clear()
                if sent_count in CHECKPOINTS:
                    print(f"after {sent_count:,} messages: {get_memory_mib(daemon.process.pid):.1f} MiB")
            max_delay = measure_delay_with_idle_clients(daemon)
            print(f"with 1,000 idle or slow clients: {max_delay:.3f} s at worst")
            print(f"with a hung plugin: {measure_delay_with_hung_plugin(installation, sink):.1f} s")


if __name__ == "__main__":
    main()
