"""Quarantining, listing, releasing and deleting messages."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.conftest import both_databases
from tests.support import mail
from tests.support.mail import get_verdict, strip_verdict_headers
from tests.support.sink import HANG_UP, Sink, wait_until

RELEASED_HEADER = b"X-Bayesfilter: released\r\n"
SPAM_MESSAGE = mail.make_spam() + "приз\r\n.\r\n..x\r\n".encode("windows-1251")
RECIPIENTS = ["<bob@example.net> NOTIFY=NEVER", "<zoë@example.net>"]


@pytest.fixture
def quarantine_daemon(installation, sink):
    return installation.serve(sink, quarantine_above=0.9)


@pytest.fixture
def message_id(installation, quarantine_daemon):
    with quarantine_daemon.open_raw_client() as client:
        assert client.send(SPAM_MESSAGE, RECIPIENTS, "<> BODY=8BITMIME") == 250
    return installation.list_quarantine()[0]["id"]


@both_databases
def test_quarantined_message_is_released_intact_after_sigkill(installation, sink, quarantine_daemon, message_id):
    assert quarantine_daemon.send(mail.make_ham()) == 250
    quarantine_daemon.kill()
    assert [get_verdict(delivery.content) for delivery in sink.deliveries] == ["ham"]
    assert message_id in installation.run("quarantine", "list").out
    assert installation.run("quarantine", "show", message_id, "--raw").stdout == SPAM_MESSAGE
    assert installation.run_json("explain", message_id)[0]["verdict"] == "spam"

    installation.configure(relay=None)  # the release then uses the next hop stored with the message
    installation.run("quarantine", "release", message_id.lower())
    assert sink.deliveries[1:] == [
        (b"<> BODY=8BITMIME", [recipient.encode() for recipient in RECIPIENTS], RELEASED_HEADER + SPAM_MESSAGE, [])
    ]
    assert installation.count_examples() == {"spam": 40, "ham": 41}
    assert installation.train("ham", sink.last_content).startswith("0 learnt, 0 relabelled, 1 already known")
    assert installation.list_quarantine() == []


def test_only_accepted_recipients_are_stored(installation, sink, quarantine_daemon):
    sink.set_reply("RCPT", "550 no", b"gone")
    assert quarantine_daemon.send(SPAM_MESSAGE, ["gone@x", "bob@x"]) == 250
    assert installation.list_quarantine()[0]["recipients"] == ["bob@x"]
    wait_until(lambda: b"RSET" in sink.commands)


@pytest.mark.parametrize(
    ("stage", "reply"), [("MAIL", "550 no"), ("RCPT", "450 later"), ("END", "554 no"), ("END", HANG_UP)]
)
def test_failed_release_keeps_message_quarantined(installation, sink, message_id, stage, reply):
    sink.set_reply(stage, reply)
    assert "stays quarantined" in installation.run("quarantine", "release", message_id, status=os.EX_TEMPFAIL).err
    assert installation.count_examples()["ham"] == 40
    with Sink() as other_sink:
        installation.run("quarantine", "release", message_id, "--relay", other_sink.address)
        assert [len(delivery.recipients) for delivery in other_sink.deliveries] == [2]


@both_databases
def test_partial_releases_deliver_once_per_recipient(installation, sink, message_id):
    sink.set_reply("RCPT", "450 later", b"bob")
    installation.run("quarantine", "release", message_id, status=os.EX_TEMPFAIL)
    sink.reset_replies()
    installation.run("quarantine", "release", message_id)
    assert [delivery.recipients for delivery in sink.deliveries] == [
        [recipient.encode()] for recipient in reversed(RECIPIENTS)
    ]


@both_databases
def test_concurrent_releases_deliver_once(installation, sink, message_id):
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(installation.run, "quarantine", "release", message_id, status=None) for _ in range(4)]
    assert 0 in [future.result().returncode for future in futures]
    assert len(sink.deliveries) == 1


def test_release_delivers_once_despite_training_failure(installation, sink, message_id):
    installation.install_plugin("new", "yield 'x'")
    assert "not trained" in installation.run("quarantine", "release", message_id, status=os.EX_CONFIG).err
    installation.run("rebuild")
    installation.run("quarantine", "release", message_id)
    assert len(sink.deliveries) == 1
    assert installation.count_examples()["ham"] == 41


@both_databases
def test_deletion_commands_remove_selected_messages(installation, quarantine_daemon):
    for number in range(3):
        quarantine_daemon.send(mail.make_gtube(number))
    assert [entry["subject"] for entry in installation.list_quarantine()] == ["Test 2", "Test 1", "Test 0"]
    newest_id = installation.list_quarantine()[0]["id"]
    installation.run("quarantine", "delete", newest_id)
    assert "no message" in installation.run("quarantine", "show", newest_id, status=os.EX_NOINPUT).err
    installation.run("quarantine", "purge", status=os.EX_USAGE)
    assert installation.run("quarantine", "purge", "--older-than", "1h").out == "0 deleted\n"
    assert installation.run("quarantine", "purge", "--all").out == "2 deleted\n"


@both_databases
def test_messages_expire_after_retention(installation, sink):
    daemon = installation.serve(sink, quarantine_above=0.9, quarantine_retention="1s")
    daemon.send(SPAM_MESSAGE)
    daemon.wait_for_log("held_mail_expired")
    assert installation.list_quarantine() == []


@both_databases
def test_control_characters_are_escaped_in_output(installation, quarantine_daemon):
    quarantine_daemon.send(
        b"Subject: =?utf-8?q?=1B[2J=0Aforged=E2=80=AE?=\r\n" + mail.make_gtube() + b"\x1b]0;title\x07\r\n"
    )
    message_id = installation.list_quarantine()[0]["id"]
    for command in (("quarantine", "list"), ("quarantine", "show", message_id), ("explain", message_id)):
        lines = installation.run(*command).out.split("\n")
        assert all(line.isprintable() and not line.startswith("forged") for line in lines)


@both_databases
def test_full_quarantine_delivers_tagged_message(installation, sink):
    daemon = installation.serve(sink, quarantine_above=0.9, quarantine_size="200KB")
    large_message = mail.make_gtube() + b"x" * 120_000 + b"\r\n"
    assert daemon.send(large_message) == daemon.send(large_message) == 250
    assert len(installation.list_quarantine()) == 1
    assert get_verdict(sink.last_content) == "spam"
    assert strip_verdict_headers(sink.last_content) == large_message
    assert "quarantine is full" in daemon.log


def test_locked_quarantine_delivers_tagged_message(installation, sink, quarantine_daemon):
    with closing(sqlite3.connect(installation.state / "quarantine.sqlite")) as lock:
        lock.execute("BEGIN IMMEDIATE")
        with ThreadPoolExecutor() as pool:
            assert set(pool.map(quarantine_daemon.send, [SPAM_MESSAGE] * 5)) == {250}
    assert [get_verdict(delivery.content) for delivery in sink.deliveries] == ["spam"] * 5
    wait_until(lambda: installation.list_quarantine() == [])  # a write that completes after its timeout is reverted
