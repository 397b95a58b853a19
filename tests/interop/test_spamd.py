"""The spamd frontend, with spamc and with raw requests."""

import os
import re
import signal
import socket
import subprocess
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

import pytest

from tests.conftest import both_databases
from tests.support import mail
from tests.support.sink import wait_until
from tests.support.tcp import assert_stays_open, wait_until_received

HAM = mail.make_ham().replace(b"\r\n", b"\n")
SPAM = mail.make_spam().replace(b"\r\n", b"\n")
MODEL_CHANGED = (0, b"Message successfully un/learned\n")
MODEL_UNCHANGED = (0, b"Message was already un/learned\n")


class SpamcResult(NamedTuple):
    status: int
    output: bytes


@pytest.fixture
def daemon(installation, sink):
    return installation.serve(sink, spamd="127.0.0.1:0")


@pytest.fixture
def spamc(require):
    def run_spamc(daemon, message, *flags):
        address = daemon.get_address("spamd")
        address_flags = ["-U", address] if isinstance(address, str) else ["-d", address[0], "-p", str(address[1])]
        command = [require("spamc"), *address_flags, "-u", "root", *flags]
        process = subprocess.run(command, input=message, capture_output=True)
        return SpamcResult(process.returncode, process.stdout)

    return run_spamc


def send_request(daemon, request):
    with socket.create_connection(daemon.get_address("spamd"), 30) as client:
        client.sendall(request)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


def test_spamc_query_modes_report_verdict(installation, daemon, spamc):
    ham_score_line, spam_score_line = (b"%.1f/2.2\n" % score for score in installation.get_scores(HAM, SPAM))
    assert spamc(daemon, HAM, "-c") == (0, ham_score_line)
    assert spamc(daemon, SPAM, "-c") == (1, spam_score_line)
    status, report = spamc(daemon, SPAM, "-R")
    assert status == 0
    assert report.startswith(spam_score_line + b"bayesfilter: spam")
    assert b"Strongest tokens" in report
    assert spamc(daemon, HAM, "-r") == (0, b"")
    assert spamc(daemon, SPAM, "-r").output.startswith(spam_score_line)
    assert spamc(daemon, SPAM, "-y") == (0, b"BAYESFILTER_SPAM")
    assert spamc(daemon, b"", "-K").status == 0


@pytest.mark.parametrize("flags", [(), ("--headers",)], ids=["PROCESS", "HEADERS"])
def test_verdict_headers_use_message_line_endings(daemon, spamc, flags):
    for message, line_ending in ((SPAM, b"\n"), (mail.make_spam(), b"\r\n")):
        status, output = spamc(daemon, b"X-Spam-Flag: NO" + line_ending + message, "-x", *flags)
        header_patterns = (b"X-Bayesfilter: spam;[^\r\n]*", b"X-Spam-Status: Yes[^\r\n]*", b"X-Spam-Flag: YES")
        assert status == 0
        assert re.sub(line_ending.join(header_patterns) + line_ending, b"", output) == message
        assert output.count(b"X-Spam-Flag") == 1
    assert spamc(daemon, SPAM, "-E", *flags).status == 1


def test_learn_requests_update_training_examples(installation, daemon, spamc):
    for learn_type, expected_result, expected_counts in (
        ("spam", MODEL_CHANGED, {"spam": 41, "ham": 40}),
        ("spam", MODEL_UNCHANGED, {"spam": 41, "ham": 40}),
        ("ham", MODEL_CHANGED, {"spam": 40, "ham": 41}),
        ("forget", MODEL_CHANGED, {"spam": 40, "ham": 40}),
        ("forget", MODEL_UNCHANGED, {"spam": 40, "ham": 40}),
    ):
        assert spamc(daemon, mail.make_bulletin(1), "-L", learn_type) == expected_result
        assert installation.count_examples() == expected_counts
    assert spamc(daemon, HAM, "-L", "spam", "-u", "Ann") == MODEL_CHANGED
    assert spamc(daemon, HAM, "-c", "-u", "ann").status == 1
    assert spamc(daemon, HAM, "-c", "-u", "bob").status == 0


def test_client_outside_teaching_networks_cannot_train(installation, sink, spamc):
    daemon = installation.serve(sink, spamd="127.0.0.1:0", teaching_networks=[])
    assert spamc(daemon, HAM, "-L", "spam").status != 0
    assert spamc(daemon, SPAM, "-c").status == 1
    assert installation.count_examples()["spam"] == 40


def test_client_outside_trusted_networks_cannot_classify(installation, sink, spamc):
    daemon = installation.serve(sink, spamd="127.0.0.1:0", teaching_networks=[], trusted_networks=[])
    assert spamc(daemon, SPAM) == (0, SPAM)
    assert spamc(daemon, SPAM, "-x").status != 0


def test_untrained_model_scores_zero_over_unix_socket(empty_installation, sink, spamc, tmp_path_factory):
    daemon = empty_installation.serve(sink, spamd=str(tmp_path_factory.mktemp("s") / "s"))
    assert spamc(daemon, SPAM, "-L", "spam").status == 0
    assert spamc(daemon, SPAM, "-c") == (0, b"0.0/2.2\n")


def test_request_variants_of_other_clients_are_accepted(daemon):
    exim_request = b"REPORT SPAMC/1.2\r\nUser: nobody\r\nContent-length: %d\r\n\r\n%s" % (len(SPAM), SPAM)
    response = send_request(daemon, exim_request)
    assert re.match(rb"SPAMD/1.1 0 EX_OK\r\nSpam: True ; [\d.]+ / 2.2\r\n\r\nbayesfilter: spam", response)
    assert b"Spam: True" in send_request(daemon, b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\n" + zlib.compress(SPAM))
    assert b"Spam: True" in send_request(daemon, b"CHECK SPAMC/1.0\r\n\r\n" + SPAM)


@both_databases
def test_concurrent_requests_get_matching_history_records(installation, daemon):
    large_message = mail.make_spam(7) + b"filler\r\n" * 100_000
    messages = [large_message, b"Subject:"]
    for number in range(40):
        messages += [mail.make_ham(number), mail.make_spam(number)]
    with ThreadPoolExecutor(40) as pool:
        responses = list(
            pool.map(lambda message: send_request(daemon, b"PROCESS SPAMC/1.5\r\n\r\n" + message), messages)
        )
    wait_until(lambda: len(installation.run_json("history", "--limit", 0)) == len(messages))
    records_by_id = {record["id"]: record for record in installation.run_json("history", "--limit", 0)}
    for message, response, score in zip(messages, responses, installation.get_scores(*messages), strict=True):
        record = records_by_id[re.search(rb"id=(\w+)", response)[1].decode()]
        assert response.endswith(message)
        assert b"score=%.1f " % score in response
        assert record["log_odds"] == pytest.approx(score)
        assert sum(record["evidence"].values()) == pytest.approx(score)


def test_max_buffered_is_shared_with_smtp(installation, sink):
    daemon = installation.serve(sink, spamd="127.0.0.1:0", max_message_size="1MB", max_buffered="1MB")
    request = b"CHECK SPAMC/1.5\r\n\r\n" + b"y" * 300_000
    with daemon.open_raw_client() as client:
        client.begin()
        client.socket.sendall(b"x" * 900_000)
        wait_until_received(client.socket)
        assert send_request(daemon, request).startswith(b"SPAMD/1.5 %d " % os.EX_TEMPFAIL)
        assert client.finish(b"\r\n") == 250
    assert b"Spam: " in send_request(daemon, request)


def test_invalid_request_gets_only_status_line(installation, sink):
    daemon = installation.serve(sink, spamd="127.0.0.1:0", max_message_size="100KB")
    check_line = b"CHECK SPAMC/1.5\r\n"
    for request, status in (
        (b"GET / HTTP/1.1\r\n\r\n", os.EX_PROTOCOL),
        (check_line + b"x" * 20_000, os.EX_PROTOCOL),
        (check_line + b"Content-length: -1\r\n\r\n", os.EX_PROTOCOL),
        (check_line + b"Content-length: 10\r\n\r\nshort", os.EX_PROTOCOL),
        (check_line + b"\r\n" + b"x" * 3_000_000, os.EX_DATAERR),
        (check_line + b"Compress: zlib\r\n\r\nrubbish", os.EX_DATAERR),
        (b"TELL SPAMC/1.5\r\nSet: local\r\n\r\n" + SPAM, os.EX_USAGE),
        (b"TELL SPAMC/1.5\r\nSet: local\r\nMessage-class: ham\r\n\r\n", os.EX_NOINPUT),
    ):
        assert re.fullmatch(rb"SPAMD/1.5 %d [^\r\n]+\r\n" % status, send_request(daemon, request))


@pytest.mark.parametrize("split_offset", [0, 60])
@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGTERM], ids=["SIGHUP", "SIGTERM"])
def test_in_flight_training_request_completes_after_signal(installation, daemon, signal_number, split_offset):
    request = b"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\n\r\n" + SPAM
    with socket.create_connection(daemon.get_address("spamd"), 10) as client:
        client.sendall(request[:split_offset])
        wait_until_received(client)
        if signal_number == signal.SIGHUP:
            daemon.reload()
        else:
            daemon.process.terminate()
        assert_stays_open(client, seconds=0.5)
        client.sendall(request[split_offset:])
        client.shutdown(socket.SHUT_WR)
        assert b"DidSet: local" in client.makefile("rb").read()
    assert installation.count_examples()["spam"] == 41


def test_training_requests_succeed_during_reloads(installation, daemon, spamc):
    stop_event = threading.Event()
    message_numbers = count(100)
    results = []

    def train_until_stopped():
        while not stop_event.is_set():
            results.append(spamc(daemon, mail.make_spam(next(message_numbers)), "-L", "spam"))

    def wait_for_more_results():
        expected_count = len(results) + 10
        wait_until(lambda: len(results) >= expected_count)

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(train_until_stopped) for _ in range(4)]
        try:
            wait_for_more_results()
            for _ in range(2):
                daemon.reload()
                wait_for_more_results()
            assert not any(client.done() for client in clients)
        finally:
            stop_event.set()
    for client in clients:
        client.result()
    assert set(results) == {MODEL_CHANGED}
    assert installation.count_examples()["spam"] == 40 + len(results)


def test_collaborative_reports_update_training_examples(installation, daemon, spamc):
    for report_type, expected_counts in (("report", (41, 40)), ("report", (41, 40)), ("revoke", (40, 41))):
        assert spamc(daemon, mail.make_bulletin(1), "-C", report_type) == (
            0,
            b"Message successfully reported/revoked\n",
        )
        assert tuple(installation.count_examples().values()) == expected_counts


def test_body_with_nul_byte_is_preserved(daemon, spamc):
    message = SPAM + b"before\0after\n"
    assert spamc(daemon, message, "--headers") == (0, message)
    assert spamc(daemon, message).output.endswith(b"X-Spam-Flag: YES\n" + message)
