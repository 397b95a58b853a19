"""Load generators. A rate is the number of messages per CPU-second of the server."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measuring import measure_server_rate
from tests.support.installation import RawSmtpClient
from tests.support.milter import MilterClient

CLIENT_COUNT = 10


def _measure_concurrent_rate(daemon, send_on_connection, messages, reuse, client_count):
    """Divide `messages` among `client_count` threads. With `reuse`, a thread opens only one connection."""

    def send_partition(partition):
        batches = [partition] if reuse else [[message] for message in partition]
        for batch in batches:
            send_on_connection(batch)

    partitions = [messages[start::client_count] for start in range(client_count)]
    with ThreadPoolExecutor(client_count) as pool:
        return measure_server_rate(
            [daemon.process.pid], len(messages), lambda: list(pool.map(send_partition, partitions))
        )


def measure_relay_rate(daemon, sink, messages, *, reuse, client_count=CLIENT_COUNT, greeting=b"EHLO"):
    def send_on_connection(batch):
        with daemon.open_raw_client(greet=False) as client:
            client.exchange(greeting + b" client.example\r\n", 2)
            assert {client.send(message) for message in batch} <= {250}
            client.exchange(b"QUIT\r\n")

    rate = _measure_concurrent_rate(daemon, send_on_connection, messages, reuse, client_count)
    assert len(sink.deliveries) == len(messages)
    sink.deliveries.clear()
    return rate


def measure_milter_rate(daemon, messages, *, reuse, client_count=CLIENT_COUNT):
    def send_on_connection(batch):
        with MilterClient(daemon.get_address("milter")) as client:
            assert {client.send(message)[0] for message in batch} <= {b"c"}

    return _measure_concurrent_rate(daemon, send_on_connection, messages, reuse, client_count)


def measure_added_delays(daemon, sink, messages):
    """Return, per message, the milliseconds to send it through `daemon` minus those to send it directly to `sink`."""

    def time_delivery(client, message):
        start_time = time.perf_counter()
        assert client.send(message) == 250
        return time.perf_counter() - start_time

    delays = []
    with daemon.open_raw_client() as relay_client, RawSmtpClient(sink.server_address) as direct_client:
        direct_client.exchange(b"EHLO c\r\n", 2)
        for message in messages:
            direct_seconds = time_delivery(direct_client, message)
            relayed_seconds = time_delivery(relay_client, message)
            delays.append(1000 * (relayed_seconds - direct_seconds))
    sink.deliveries.clear()
    return delays


def measure_spamd_rate(daemon, messages, client_count=CLIENT_COUNT):
    address = daemon.get_address("spamd")

    def send_check(message):
        with socket.create_connection(address) as client, client.makefile("rb") as response:
            client.sendall(b"CHECK SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s" % (len(message), message))
            assert b"\nSpam: " in response.read()

    with ThreadPoolExecutor(client_count) as pool:
        return measure_server_rate([daemon.process.pid], len(messages), lambda: list(pool.map(send_check, messages)))


def measure_rspamd_rate(rspamd, messages, client_count):
    return measure_server_rate(rspamd.pids, len(messages), lambda: rspamd.scan(messages, client_count))
