"""Relaying through the daemon to a healthy next hop."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from tests.support import mail
from tests.support.mail import get_verdict, strip_verdict_headers

END_OF_DATA = b"\r\n.\r\n"


def test_relay_only_prepends_verdict_headers(daemon, sink):
    with daemon.open_smtp_client() as client:
        for message in (mail.make_ham(), mail.make_spam()):
            client.sendmail("ann@example.org", ["bob@example.net"], message)
    ham, spam = (delivery.content for delivery in sink.deliveries)
    assert strip_verdict_headers(ham) == mail.make_ham()
    assert strip_verdict_headers(spam) == mail.make_spam()
    assert re.match(
        rb"X-Bayesfilter: ham; probability=0\.0\d{3}; id=\w{26}\r\n"
        rb"X-Spam-Status: No, score=-[\d.]+ required=2\.2\r\nFrom",
        ham,
    )
    assert re.match(
        rb"X-Bayesfilter: spam; .*\r\nX-Spam-Status: Yes, score=[\d.]+ required=2\.2\r\nX-Spam-Flag: YES\r\n", spam
    )
    assert daemon.log.count("event=message") == 2


def test_untrained_filter_relays_with_missing_example_counts(empty_installation, sink):
    empty_installation.train("ham", *map(mail.make_ham, range(3)))
    daemon = empty_installation.serve(sink, quarantine_above=0.0001)
    assert daemon.send(mail.make_spam()) == 250
    assert get_verdict(sink.last_content) == "untrained"
    assert b"X-Spam-Flag" not in sink.last_content
    for report in (sink.last_content.decode(), daemon.log, empty_installation.run("status").out):
        assert "25 more spam and 22 more ham" in report


def test_gtube_is_spam_even_before_training(empty_installation, sink):
    empty_installation.serve(sink).send(mail.make_gtube())
    assert get_verdict(sink.last_content) == "spam"


def test_envelope_arguments_are_relayed_verbatim(daemon, sink):
    recipients = ['<"a..b"@example.net> NOTIFY=SUCCESS,DELAY ORCPT=rfc822;a+2Bb@example.net', "<zoë@bücher.example>"]
    for sender in (
        "<>",
        "<Ann@Example.ORG> RET=HDRS ENVID=x+3Dy AUTH=<> BODY=8BITMIME SIZE=400 SMTPUTF8",
        "<\udcff@x>",
    ):
        with daemon.open_raw_client() as client:
            assert client.send(mail.make_ham(), recipients, sender) == 250
        assert sink.deliveries[-1].mail == sender.encode(errors="surrogateescape")
        assert sink.deliveries[-1].recipients == [recipient.encode() for recipient in recipients]


def test_edge_case_content_is_relayed_verbatim(daemon, sink):
    bodies = [b".\n..x\n.y\n.", b"x" * 1_000_000, b"bare\rreturn\r", bytes(range(14, 256)) + b"\0", b"\n\n\n"]
    with daemon.open_raw_client() as client:
        for message in (*map(mail.compose_message, bodies), b"", b"no header\r\n", b"\r\nX-Spam-Flag: in the body\r\n"):
            assert client.send(message) == 250
            assert strip_verdict_headers(sink.last_content) == message


def test_sixty_megabyte_message_is_relayed(daemon, sink):
    message = mail.compose_message((b"A" * 998 + b"\n") * 60_000)
    assert daemon.send(message) == 250
    assert strip_verdict_headers(sink.last_content) == message


def test_incoming_verdict_headers_are_removed(daemon, sink):
    forged = b"X-SPAM-flag: YES\r\nx-bayesfilter: spam;\r\n\tfolded\r\nX-Spam-Status : Yes\r\nX-Spam-Flag: YES\r\n"
    kept = b"X-Spam-Level: ***\r\n"
    daemon.send(forged + kept + forged + mail.make_ham())
    assert strip_verdict_headers(sink.last_content) == kept + mail.make_ham()
    assert get_verdict(sink.last_content) == "ham"


def test_leading_whitespace_does_not_continue_verdict_header(daemon, sink):
    daemon.send(b" YES\r\n" + mail.make_ham())
    assert strip_verdict_headers(sink.last_content) == b"X-Bayesfilter-Leading-Text:\r\n YES\r\n" + mail.make_ham()


@pytest.mark.parametrize("has_pipelining", [True, False])
def test_next_hop_rcpt_replies_are_forwarded(installation, sink, has_pipelining):
    sink.extensions = ["PIPELINING"] * has_pipelining
    replies = {b"RCPT TO:<busy@x>": "450 4.2.1 busy", b"RCPT TO:<gone@x>": "550-5.1.1 no such\r\n550 5.1.1 user"}
    sink.script = lambda _stage, line: replies.get(line)
    daemon = installation.serve(sink)
    with daemon.open_raw_client() as client:
        assert client.begin(["a@x", "busy@x", "gone@x", "b@x"]) == [250, 250, 450, 550, 250, 354]
        assert client.finish(mail.make_ham()) == 250
        assert "queued by the sink" in client.text
    with daemon.open_smtp_client() as client:
        assert client.sendmail("a@x", ["gone@x", "c@x"], mail.make_ham()) == {
            "gone@x": (550, b"5.1.1 no such\n5.1.1 user")
        }
    assert [delivery.recipients for delivery in sink.deliveries] == [[b"<a@x>", b"<b@x>"], [b"<c@x>"]]


def test_ehlo_advertises_next_hop_extensions(daemon):
    with daemon.open_smtp_client() as client:
        client.ehlo()
        offered = set(client.esmtp_features)
    assert offered == {"pipelining", "size", "8bitmime", "smtputf8", "dsn", "xforward", "enhancedstatuscodes"}


def test_ehlo_omits_extensions_missing_at_next_hop(installation, sink):
    sink.extensions = ["SIZE 5000", "8BITMIME"]
    with installation.serve(sink).open_smtp_client() as client:
        client.ehlo()
        assert client.esmtp_features["size"] == "5000"
        assert {"dsn", "smtputf8"}.isdisjoint(client.esmtp_features)


def test_size_parameter_is_omitted_for_helo_only_next_hop(installation, sink):
    sink.set_reply("EHLO", "502 what?")
    with installation.serve(sink).open_smtp_client() as client:
        client.sendmail("ann@example.org", ["bob@example.net"], mail.make_ham())
    assert sink.deliveries[0].mail == b"<ann@example.org>"


def test_xforward_applies_to_one_message(daemon, sink):
    with daemon.open_raw_client() as client:
        commands = b"XFORWARD NAME=[UNAVAILABLE] ADDR=192.0.2.1 PORT=9\r\nXFORWARD HELO=far\r\n"
        assert client.exchange(commands, 2) == [250, 250]
        assert client.send(mail.make_ham()) == client.send(mail.make_ham()) == 250
    assert [delivery.xforward for delivery in sink.deliveries] == [
        [b"NAME=[UNAVAILABLE]", b"ADDR=192.0.2.1", b"HELO=far"],
        [],
    ]
    assert "client=192.0.2.1" in daemon.log


def test_pipelined_session_completes_after_half_close(daemon, sink):
    transaction = b"MAIL FROM:<a@x>\r\nRCPT TO:<b@x>\r\nDATA\r\n%s.\r\n"
    with daemon.open_raw_client() as client:
        client.socket.sendall(transaction % b"" + transaction % mail.make_ham() + b"QUIT\r\n")
        client.socket.shutdown(socket.SHUT_WR)
        assert [client.read_reply() for _ in range(10)] == [250, 250, 354, 250] * 2 + [221, 0]
    assert [strip_verdict_headers(delivery.content) for delivery in sink.deliveries] == [b"", mail.make_ham()]


def test_invalid_commands_are_rejected(daemon, sink):
    with daemon.open_raw_client(greet=False) as client:
        commands = b"MAIL FROM:<a@x>\r\nHELO\r\nHELO c\r\nRCPT TO:<b@x>\r\nDATA\r\n"
        assert client.exchange(commands, 6) == [220, 503, 501, 250, 503, 503]
        for command in (
            b"MAIL",
            b"MAIL FROM:",
            b"MAIL FROM:<a@x",
            b"MAIL FROM:<a@x>\rRSET",
            b"MAIL FROM:<a\0@x>",
            b"XFORWARD X",
        ):
            assert client.exchange(command + b"\r\n") == [501]
        commands = b"mail from:<a@x>\r\nMAIL FROM:<a@x>\r\nRCPT TO:<b\r@x>\r\nDATA\r\n"
        assert client.exchange(commands, 4) == [250, 503, 501, 554]
        assert client.exchange(b"AUTH PLAIN\r\nSTARTTLS\r\nVRFY x\r\nRSET\r\n", 4) == [500, 502, 252, 250]
        assert client.send(mail.make_ham()) == 250
    assert len(sink.deliveries) == 1


def test_concurrent_clients_share_connection_pool(installation, sink):
    daemon = installation.serve(sink, relay_connections=4, workers=2)
    with ThreadPoolExecutor(16) as pool:
        codes = set(pool.map(lambda number: daemon.send(mail.make_ham(number), [f"{number}@x"]), range(200)))
    assert codes == {250}
    delivered = sorted(
        (delivery.recipients[0], strip_verdict_headers(delivery.content)) for delivery in sink.deliveries
    )
    assert delivered == sorted((f"<{number}@x>".encode(), mail.make_ham(number)) for number in range(200))
    assert len(sink.connections) <= 4


def test_reject_above_rejects_only_spam(installation, sink):
    daemon = installation.serve(sink, reject_above=0.9)
    assert daemon.send(mail.make_spam()) == 550
    assert daemon.send(mail.make_ham()) == 250
    assert len(sink.deliveries) == 1


def test_message_cannot_inject_log_line(daemon):
    daemon.send(b'Message-ID: <a\x1b[2J" event=forged\rlevel=error>\r\n' + mail.make_ham())
    (line,) = [line for line in daemon.log.splitlines() if "forged" in line]
    assert line.isprintable()
    assert r'message_id="<a\x1b[2J\" event=forged\rlevel=error>"' in line


def test_feedback_is_applied_durably(installation, sink):
    daemon = installation.serve(sink)
    novel_message = mail.compose_message("quarterly llama digest for subscribers", "Llamas")

    def get_relayed_score(daemon):
        assert daemon.send(novel_message) == 250
        return mail.get_score(sink.last_content)

    original_score = get_relayed_score(daemon)
    installation.train("spam", novel_message)
    trained_score = get_relayed_score(daemon)
    assert float(trained_score[1]) > max(0, float(original_score[1]))
    daemon.kill()
    assert get_relayed_score(installation.serve(sink)) == trained_score


def test_bulk_training_reaches_a_running_daemon(empty_installation, sink):
    daemon = empty_installation.serve(sink)
    for label in ("ham", "spam"):
        empty_installation.train(label, *(mail.make_sample(label, number) for number in range(30)))
    daemon.wait_for_log("event=model_ready spam=30 ham=30")
    daemon.send(mail.make_spam())
    assert get_verdict(sink.last_content) == "spam"


def test_end_of_data_variants_cannot_smuggle_a_message(daemon, sink):
    line_breaks = [b"\r\n", b"\n", b"\r", b"\r\r\n", b"\n\r", b"\r\n\0", b"\0\r\n"]
    smuggled = b"MAIL FROM:<boss@example.org>\r\nRCPT TO:<victim@example.net>\r\nDATA\r\nsmuggled"
    candidates = [before + b"." + after for before, after in product(line_breaks, repeat=2)]
    variants = [candidate for candidate in candidates if END_OF_DATA not in candidate]
    with daemon.open_raw_client() as client:
        for variant in variants:
            assert client.begin()[-1] == 354
            assert client.exchange(mail.make_ham() + b"x" + variant + smuggled + END_OF_DATA) == [250]
    assert len(sink.deliveries) == len(variants) >= 40
    assert all(delivery.mail == b"<ann@example.org>" and smuggled in delivery.content for delivery in sink.deliveries)
