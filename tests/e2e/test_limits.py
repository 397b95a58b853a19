"""A protocol limit causes one rejection. Beyond an analysis limit, a message is still scored and relayed unmodified."""

import resource
from contextlib import ExitStack

import pytest

from tests.support import mail
from tests.support.hostile import HOSTILE
from tests.support.mail import get_verdict, strip_verdict_headers
from tests.support.sink import wait_until
from tests.support.tcp import wait_until_received


def test_oversized_message_returns_552_without_ending_session(installation, sink):
    with installation.serve(sink, max_message_size="100KB").open_raw_client() as client:
        assert client.exchange(b"MAIL FROM:<a@x> SIZE=102401\r\n") == [552]
        assert client.send(b"x" * 102_399 + b"\r\n") == client.send(b"x" * 30_000_000 + b"\r\n") == 552
        assert client.send(b"x" * 102_398 + b"\r\n") == 250
    assert len(sink.deliveries) == 1


def test_recipients_beyond_limit_are_deferred(daemon, sink):
    with daemon.open_raw_client() as client:
        assert client.begin([f"{number}@x" for number in range(1002)]) == [250] * 1001 + [452, 452, 354]
        assert client.finish(mail.make_ham()) == 250
    assert len(sink.deliveries[0].recipients) == 1000


def test_command_length_is_limited_to_2048_bytes(daemon, sink):
    def make_rcpt_command(length):
        return b"RCPT TO:<" + b"a" * (length - 12) + b"@x>\r\n"

    with daemon.open_raw_client() as client:
        commands = (
            b"MAIL FROM:<a@x>\r\n"
            + make_rcpt_command(2049)
            + make_rcpt_command(2048)
            + make_rcpt_command(1_000_000)
            + b"DATA\r\n"
        )
        assert client.exchange(commands, 5) == [250, 500, 250, 500, 354]
        assert client.finish(mail.make_ham()) == 250
    assert len(sink.deliveries[0].recipients) == 1


def test_too_many_forged_verdict_headers_are_rejected(daemon):
    assert daemon.send(b"a:\r\nX-Spam-Flag: NO\r\n" * 10_001 + mail.make_ham()) == 552


def test_command_count_limit_closes_connection(daemon):
    with daemon.open_raw_client() as client:
        assert client.exchange(b"NOOP\r\n" * 3000, 1999)[-2:] == [250, 421]


def test_largest_upload_is_deferred_at_buffer_limit(installation, sink):
    daemon = installation.serve(sink, max_message_size="1MB", max_buffered="1MB")
    with daemon.open_raw_client() as large_client, daemon.open_raw_client() as small_client:
        large_client.begin()
        large_client.socket.sendall(b"x" * 900_000)
        wait_until_received(large_client.socket)
        assert small_client.send(b"y" * 300_000 + b"\r\n") == 250
        assert large_client.finish(b"\r\n") == 452
        assert large_client.send(b"x" * 900_000 + b"\r\n") == 250


def test_idle_client_is_evicted_at_connection_limit(installation, sink):
    daemon = installation.serve(sink, max_connections=2)
    with daemon.open_raw_client() as idle_client, daemon.open_raw_client() as active_client:
        with daemon.open_raw_client(greet=False) as third_client:
            assert third_client.read_reply() == 421

        def try_to_send():
            assert active_client.exchange(b"NOOP\r\n") == [250]
            with daemon.open_raw_client(greet=False) as client:
                if client.read_reply() == 421:
                    return None
                assert client.exchange(b"EHLO client.example\r\n") == [250]
                return client.send(mail.make_ham())

        assert wait_until(try_to_send) == 250
        assert idle_client.read_reply() == 421


def test_thousand_slow_connections_do_not_block_delivery(daemon, sink):
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    with ExitStack() as stack:
        clients = [stack.enter_context(daemon.open_raw_client()) for _ in range(1000)]
        for client in clients[::2]:
            client.socket.sendall(b"MAIL FROM:<a@x>\r\nRCPT TO:<b@x>\r\nDATA\r\n")
        for number in range(5):
            for client in clients:
                client.socket.sendall(b"x")
            assert daemon.send(mail.make_ham(number)) == 250
        assert [clients[0].read_reply() for _ in range(3)] == [250, 250, 354]
        assert clients[0].finish(b"\r\n") == 250
    assert len(sink.deliveries) == 6


@pytest.mark.slow(15)
@pytest.mark.parametrize("size_bytes", [60_000, pytest.param(900_000, marks=pytest.mark.long)])
def test_hostile_messages_are_relayed_intact_with_verdict(daemon, sink, size_bytes):
    with daemon.open_raw_client() as client:
        for name, make_message in HOSTILE.items():
            message = make_message(size_bytes)
            assert client.send(message) == 250, name
            assert get_verdict(sink.last_content) in ("ham", "unsure", "spam"), name
            assert strip_verdict_headers(sink.last_content) == message or name.startswith("framing"), name
    assert "level=error" not in daemon.log
