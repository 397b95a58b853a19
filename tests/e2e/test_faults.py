"""Next-hop and client failures at every SMTP stage. Only delivered messages are acknowledged."""

import socket
import struct
import threading
import time

import pytest

from tests.support import mail
from tests.support.mail import strip_verdict_headers
from tests.support.ports import reserve_port
from tests.support.sink import HANG_UP, STALL, Sink, wait_until
from tests.support.tcp import wait_until_received


def assert_delivery_succeeds(daemon, sink):
    sink.reset_replies()
    sink.deliveries.clear()
    assert daemon.send(mail.make_ham(7), ["next@x"]) == 250
    assert [(delivery.recipients, strip_verdict_headers(delivery.content)) for delivery in sink.deliveries] == [
        ([b"<next@x>"], mail.make_ham(7))
    ]


@pytest.mark.parametrize("stage", ["MAIL", "RCPT", "DATA", "END"])
def test_next_hop_rejection_is_forwarded_to_client(daemon, sink, stage):
    for reply in ("451 4.3.0 not now", "554 5.7.1 never", "421 4.3.2 closing"):
        sink.set_reply(stage, reply)
        with daemon.open_smtp_client() as client, pytest.raises(OSError, match=reply[4:]) as error_info:
            client.sendmail("ann@example.org", ["bob@example.net"], mail.make_ham())
        assert reply[:3] in str(error_info.value)
        assert sink.deliveries == []
    assert_delivery_succeeds(daemon, sink)


@pytest.mark.parametrize("stage", ["CONNECT", "EHLO", "MAIL", "RCPT", "DATA", "END", "STORED"])
def test_next_hop_protocol_failure_returns_451(installation, sink, stage):
    daemon = installation.serve(sink, relay_timeout="0.7s", relay_connections=1)
    for fault in (HANG_UP, STALL, "what?"):
        sink.set_reply(stage, fault)
        assert daemon.send(mail.make_ham()) == 451
    assert len(sink.deliveries) == 3 * (stage == "STORED")  # the relay never retries
    assert_delivery_succeeds(daemon, sink)


@pytest.mark.parametrize(("stage", "reply"), [("CONNECT", "554 no service"), ("DATA", "250 fine"), ("END", "354 more")])
def test_out_of_sequence_reply_returns_451(daemon, sink, stage, reply):
    sink.set_reply(stage, reply)
    assert daemon.send(mail.make_ham()) == 451


def test_extra_250_is_not_used_as_next_reply(daemon, sink):
    sink.set_reply("STORED", "250 ok\r\n250 ok again")
    assert daemon.send(mail.make_ham()) == 250
    sink.set_reply("END", "451 not now")
    assert daemon.send(mail.make_ham()) == 451


def test_unreachable_next_hop_returns_451_until_recovery(installation):
    port = reserve_port()
    daemon = installation.serve(relay=f"127.0.0.1:{port}")
    assert daemon.send(mail.make_ham()) == 451
    assert "Connection refused" in daemon.log
    with Sink(("127.0.0.1", port)) as sink:
        assert_delivery_succeeds(daemon, sink)


def test_envelope_is_replayed_after_stale_connection(daemon, sink):
    sink.set_reply("RCPT", "550 no", b"gone")
    with daemon.open_raw_client() as client:
        assert client.begin(["a@x", "gone@x"]) == [250, 250, 550, 354]
        sink.drop_connections()
        assert client.finish(mail.make_ham()) == 250
        sink.drop_connections()
        assert client.send(mail.make_ham(), ["b@x"]) == 250
    assert [delivery.recipients for delivery in sink.deliveries] == [[b"<a@x>"], [b"<b@x>"]]


@pytest.mark.parametrize("replies_change", [False, True])
def test_slow_client_loses_its_pooled_connection(installation, sink, replies_change):
    daemon = installation.serve(sink, relay_connections=1)
    with daemon.open_raw_client() as slow_client:
        assert slow_client.begin(["a@x", "b@x"])[-1] == 354
        assert_delivery_succeeds(daemon, sink)
        sink.set_reply("RCPT", "550 gone now" if replies_change else None, b"b@x")
        assert slow_client.finish(mail.make_ham()) == (451 if replies_change else 250)
    assert [delivery.recipients for delivery in sink.deliveries[1:]] == (
        [] if replies_change else [[b"<a@x>", b"<b@x>"]]
    )


def test_disconnect_before_end_of_data_delivers_nothing(installation, sink):
    daemon = installation.serve(sink, relay_connections=1)
    conversation = b"MAIL FROM:<a@x>\r\nRCPT TO:<b@x>\r\nDATA\r\nSubject: x\r\n\r\nhalf\r\n.\r\n"
    for length in range(len(conversation)):
        with daemon.open_raw_client() as client:
            client.socket.sendall(conversation[:length])
            wait_until_received(client.socket)
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", length % 2, 0))
    assert b"DATA" not in sink.commands
    assert_delivery_succeeds(daemon, sink)
    assert "level=error" not in daemon.log


def test_disconnect_after_end_of_data_completes_delivery(daemon, sink):
    client_disconnected = threading.Event()
    sink.script = lambda stage, _line: stage == "DATA" and not client_disconnected.wait()
    with daemon.open_raw_client() as client:
        client.begin()
        client.socket.sendall(mail.make_ham() + b".\r\n")
        wait_until(lambda: b"DATA" in sink.commands)
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    daemon.open_raw_client().close()  # a round trip through the event loop, which has then handled the reset
    client_disconnected.set()
    daemon.wait_for_log("action=delivered")
    assert strip_verdict_headers(sink.last_content) == mail.make_ham()


def test_failed_transaction_does_not_leak_recipients(daemon, sink):
    with daemon.open_raw_client() as client:
        sink.set_reply("END", HANG_UP)
        assert client.send(mail.make_ham(), ["first@x"]) == 451
        sink.reset_replies()
        assert client.send(mail.make_ham(), ["second@x"]) == 250
    assert [delivery.recipients for delivery in sink.deliveries] == [[b"<second@x>"]]


def test_client_timeout_applies_only_to_idle_clients(installation, sink):
    daemon = installation.serve(sink, client_timeout="1s")
    sink.script = lambda stage, _line: time.sleep(1.5) if stage == "END" else None
    with daemon.open_raw_client() as idle_client, daemon.open_raw_client() as slow_client:
        slow_client.begin()
        for _ in range(10):
            slow_client.socket.sendall(b"x" * 2000 + b"\r\n")
            time.sleep(0.2)
        assert slow_client.finish(b"") == 250
        assert idle_client.read_reply() == 421
        assert idle_client.read_reply() == 0


def test_relay_loop_defers_message(installation):
    port = reserve_port()
    daemon = installation.serve(listen=f"127.0.0.1:{port}", relay=f"localhost:{port}")
    assert daemon.send(mail.make_ham()) == 451
    assert "mail loop" in daemon.log


def test_message_exceeding_hop_limit_is_rejected(daemon):
    received_header = b"Received: by somewhere\r\n"
    assert daemon.send(received_header * 100 + mail.make_ham()) == 250
    assert daemon.send(received_header * 101 + mail.make_ham()) == 554
