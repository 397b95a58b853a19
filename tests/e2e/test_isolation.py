"""A message that crashes or hangs a parsing stage stops neither the daemon nor a command."""

import os
import urllib.request

import pytest

from tests.support import mail
from tests.support.documents import make_attachment
from tests.support.faulty_stages import install_faults, make_faulty
from tests.support.mailboxes import ORIGINAL_PART, wrap_message

HTML_SKIPPED_EVENT = 'event=stage_failed stage=html problem="skipped'


@pytest.fixture
def faulty_installation(installation):
    install_faults(installation)
    installation.run("rebuild")
    return installation


@pytest.mark.parametrize(("fault", "padding_bytes"), [("crash", 0), ("hang", 0), ("hang", 600_000)])
def test_retry_skips_stage_that_killed_worker(faulty_installation, sink, fault, padding_bytes):
    daemon = faulty_installation.serve(sink, workers=2)
    message = make_faulty(fault) + b" " * padding_bytes + b"\r\n"  # a large message is parsed on a thread
    assert daemon.send(message) == 0
    daemon.wait_for_log("worker_died")
    assert daemon.send(b"Received: by retry.example\r\n" + message) == 250
    assert mail.get_verdict(sink.last_content) == "spam"
    assert HTML_SKIPPED_EVENT in daemon.log
    assert "plugin_switched_off" not in daemon.log
    padded_html = f"<p hidden>{mail.generate_words('ham', 900)}</p>{mail.generate_words('spam', 80)}"
    assert daemon.send(mail.make_html(padded_html)) == 250
    assert mail.get_verdict(sink.last_content) == "spam"
    assert daemon.log.count("stage_failed") == 1


def test_parser_exception_is_reported(installation, sink):
    daemon = installation.serve(sink, http="127.0.0.1:0")
    attachment = make_attachment(b"%PDF-1.4 cut off")
    message = mail.make_multipart("mixed", "\n" + mail.generate_words("spam", 80), attachment)
    assert daemon.send(message) == 250
    assert mail.get_verdict(sink.last_content) == "spam"
    assert 'event=stage_failed stage=pdf problem="PdfStreamError' in daemon.log
    with urllib.request.urlopen("http://{}:{}/metrics".format(*daemon.get_address("http"))) as response:
        assert 'bayesfilter_stage_errors_total{stage="pdf"} 1.0' in response.read().decode()


def test_train_skips_message_only_if_stage_isolation_fails(faulty_installation):
    faulty_messages = [make_faulty(fault) for fault in ("crash", "hang", "exception")]
    directory = faulty_installation.save_messages(mail.make_spam(100), *faulty_messages, mail.make_spam(101))
    result = faulty_installation.run("train", "--spam", directory, status=os.EX_NOINPUT)
    assert result.out.strip() == "4 learnt, 0 relabelled, 0 already known, 1 skipped"
    assert f"{directory}/00003.eml: skipped: ZeroDivisionError" in result.err
    assert HTML_SKIPPED_EVENT in result.err


def test_train_skips_a_message_that_crashes_a_plugin(empty_installation):
    empty_installation.install_plugin("crashing", "if 'lottery' == message.subject: os.abort()", "import os")
    directory = empty_installation.save_messages(mail.compose_message("text", "lottery"), mail.make_spam())
    result = empty_installation.run("train", "--spam", directory, status=os.EX_NOINPUT)
    assert result.out.startswith("1 learnt")
    assert "00000.eml: skipped: a worker process crashed" in result.err


def test_classify_returns_verdict_after_stage_crash(faulty_installation):
    directory = faulty_installation.save_messages(make_faulty("crash"), mail.make_ham())
    assert [line["verdict"] for line in faulty_installation.run_json("classify", directory)] == ["spam", "ham"]


def test_filter_returns_verdict_after_stage_hang(faulty_installation):
    assert mail.get_verdict(faulty_installation.run("filter", stdin=make_faulty("hang")).stdout) == "spam"


def test_rebuild_keeps_examples_that_fail_parsing(installation):
    installation.train("spam", *map(make_faulty, ("crash", "hang", "exception")))
    install_faults(installation)
    result = installation.run("rebuild")
    assert result.out.strip() == "rebuilt from 43 spam and 40 ham training examples"
    assert HTML_SKIPPED_EVENT in result.err
    assert "event=message_skipped" in result.err


def test_forged_wrapper_relabels_inner_ham_only_with_unwrap(installation):
    forged = wrap_message(mail.make_ham(0), "Subject: hello", ORIGINAL_PART)
    assert installation.train("spam", forged).startswith("1 learnt, 0 relabelled")
    assert installation.run("forget", installation.save_messages(forged)).out.strip() == "1 forgotten, 0 not known"
    assert installation.count_examples() == {"spam": 40, "ham": 40}
    result = installation.run("train", "--unwrap", "--spam", installation.save_messages(forged))
    assert result.out.startswith("0 learnt, 1 relabelled")
