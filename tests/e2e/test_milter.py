"""The milter's limits and shutdown, with a test client. interop/test_postfix.py uses a real Postfix."""

import socket
import sqlite3
from contextlib import closing

import pytest

from tests.support import mail
from tests.support.milter import MilterClient, encode_message_packets
from tests.support.tcp import assert_stays_open, wait_until_received
from tests.support.web import HttpClient


@pytest.fixture
def start_milter(installation, sink):
    return lambda **settings: installation.serve(sink, listen=None, milter="127.0.0.1:0", **settings)


def test_milter_only_daemon_records_outcomes(installation, start_milter):
    daemon = start_milter(http="127.0.0.1:0", quarantine_above=0.9)
    with MilterClient(daemon.get_address("milter")) as client:
        assert [client.send(message)[0] for message in (mail.make_ham(), mail.make_spam())] == [b"c", b"d"]
    assert daemon.address is None
    assert 'messages_total{action="held"} 1.0' in HttpClient(daemon).get("/metrics").text
    daemon.stop()
    assert [(entry["action"], entry["recipients"]) for entry in installation.run_json("history")] == [
        (action, ["bob@example.net"]) for action in ("held", "delivered")
    ]


def test_message_is_not_discarded_if_quarantine_is_locked(installation, start_milter):
    daemon = start_milter(quarantine_above=0.9)
    installation.list_quarantine()
    with (
        closing(sqlite3.connect(installation.state / "quarantine.sqlite")) as lock,
        MilterClient(daemon.get_address("milter")) as client,
    ):
        lock.execute("BEGIN IMMEDIATE")
        reply, added_headers = client.send(mail.make_spam())
    assert reply == b"c"
    assert mail.get_verdict(added_headers) == "spam"


@pytest.mark.parametrize("trial", [False, True])
def test_relay_limits_apply_except_in_trial_mode(start_milter, trial):
    daemon = start_milter(max_message_size="1MB", max_buffered="1MB", trial=trial)
    large_message = mail.compose_message("x" * 700_000)
    with (
        MilterClient(daemon.get_address("milter")) as client,
        MilterClient(daemon.get_address("milter")) as other_client,
    ):
        replies = [
            client.send(message)[0][:4]
            for message in (large_message * 2, b"X-Spam-Flag: NO\r\n" * 1001 + mail.make_ham())
        ]
        other_client.begin()
        other_client.socket.sendall(encode_message_packets(large_message)[:-5])
        wait_until_received(other_client.socket)
        replies += [client.send(message)[0][:4] for message in (large_message, mail.make_ham())]
    assert replies == ([b"c"] * 4 if trial else [b"y552", b"y552", b"y452", b"c"])


@pytest.mark.parametrize(
    ("settings", "expected_log"),
    [({}, "milter interface"), ({"trusted_networks": []}, "trusted_networks")],
    ids=["wrong protocol", "untrusted client"],
)
def test_invalid_connection_is_logged(start_milter, settings, expected_log):
    daemon = start_milter(**settings)
    with socket.create_connection(daemon.get_address("milter")) as client:
        client.sendall(b"EHLO client\r\n")
        daemon.wait_for_log(expected_log)


def test_active_transaction_completes_after_signal(start_milter):
    daemon = start_milter()
    for send_signal in (daemon.reload, daemon.process.terminate):
        with MilterClient(daemon.get_address("milter")) as client:
            client.begin()
            wait_until_received(client.socket)
            send_signal()
            assert_stays_open(client.socket, seconds=0.5)
            assert mail.get_verdict(client.finish(mail.make_spam())[1]) == "spam"
    assert daemon.process.wait(20) == 0
