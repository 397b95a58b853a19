"""LMTP on both sides of the relay: one reply per recipient, one transaction per verdict."""

import os

import pytest

from tests.support import mail
from tests.support.sink import HANG_UP

ANN, BOB, CY = ALL_RECIPIENTS = [f"{name}@example.net" for name in ("ann", "bob", "cy")]


def send_lmtp(daemon, message, recipients=ALL_RECIPIENTS):
    with daemon.open_raw_client(greet=False) as client:
        assert client.exchange(b"EHLO client\r\nLHLO client\r\n", 3) == [220, 500, 250]
        accepted_count = client.begin(recipients).count(250) - 1
        codes = [client.finish(message), *(client.read_reply() for _ in range(accepted_count - 1))]
        assert client.exchange(b"QUIT\r\n") == [221]
        return codes


def summarize_deliveries(sink):
    return [
        (mail.get_verdict(delivery.content), b"".join(delivery.recipients).count(b"@"), delivery.recipients[0])
        for delivery in sink.deliveries
    ]


@pytest.mark.parametrize(
    ("second_reply", "expected"),
    [("450 later", [250, 450, 550]), (HANG_UP, [250, 451, 451])],
    ids=["replies", "disconnects"],
)
def test_next_hop_reply_is_forwarded_per_recipient(installation, sink, second_reply, expected):
    replies = {f"<{BOB}>".encode(): second_reply, f"<{CY}>".encode(): "550 no"}
    sink.script = lambda stage, line: replies.get(line) if stage == "FOR" else None
    assert send_lmtp(installation.serve(sink, lmtp=True), mail.make_ham()) == expected
    assert len(sink.deliveries) == 1


def test_rejected_recipient_gets_no_data_reply(installation, sink):
    sink.set_reply("RCPT", "550 unknown", b"bob")
    assert send_lmtp(installation.serve(sink, lmtp=True, max_message_size="100KB"), mail.make_ham()) == [250, 250]
    assert send_lmtp(installation.serve(sink), b"x" * 200_000 + b"\r\n") == [552, 552]


def test_recipients_are_grouped_into_transactions_by_verdict(installation, sink):
    installation.train("spam", mail.make_ham(), user=BOB)
    assert send_lmtp(installation.serve(sink, lmtp=True), mail.make_ham()) == [250, 250, 250]
    assert summarize_deliveries(sink) == [("ham", 2, b"<ann@example.net>"), ("spam", 1, b"<bob@example.net>")]
    assert all(mail.strip_verdict_headers(delivery.content) == mail.make_ham() for delivery in sink.deliveries)
    assert send_lmtp(installation.serve(sink, reject_above=0.9), mail.make_ham()) == [250, 550, 250]


def test_message_quarantined_for_one_recipient_is_released_over_lmtp(installation, sink):
    installation.train("spam", mail.make_ham(), user=BOB)
    assert send_lmtp(installation.serve(sink, lmtp=True, quarantine_above=0.9), mail.make_ham()) == [250, 250, 250]
    (entry,) = installation.list_quarantine()
    assert entry["recipients"] == [BOB]
    installation.configure(lmtp=None, relay=None)
    installation.run("quarantine", "release", entry["id"])
    assert summarize_deliveries(sink)[1:] == [("released", 1, b"<bob@example.net>")]
    assert not any(command.startswith(b"EHLO") for command in sink.commands)


def test_doctor_reports_next_hop_without_lmtp(installation, sink):
    sink.set_reply("LHLO", "500 what")
    installation.configure(lmtp=True, relay=sink.address)
    assert "must speak LMTP" in installation.run("doctor", status=os.EX_CONFIG).out
