"""The `train`, `forget`, `classify`, `explain` and `rebuild` commands."""

import codecs
import gzip
import math
import os
import pty
import re
import stat
import subprocess

import pytest

from bayesfilter import Message
from tests.conftest import both_databases
from tests.support import mail
from tests.support.installation import InstallationDriver
from tests.support.mailboxes import make_mbox, write_files

PROBES = (mail.make_ham(), mail.make_spam(), mail.compose_message("llamas and a prize for the meeting"))
NOVEL_MESSAGE = mail.compose_message(
    "a zebra wrote this\nFrom here on, llamas", "Llamas", "Message-ID: <same@example.org>\n"
)
DELIVERY_HEADERS = (
    b"Return-Path: <ann@example.org>\r\nDelivered-To: bob@example.net\r\nReceived: by mx with LMTP\r\n"
    b"X-Bayesfilter: spam; probability=0.99; id=1\r\nX-Spam-Status: Yes\r\nX-Spam-Flag: YES\r\nStatus: RO\r\n"
)


def test_train_reads_all_input_formats_without_metadata_files(empty_installation, tmp_path):
    files = {
        "one.eml": mail.make_ham(0),
        "one.gz": gzip.compress(mail.make_ham(1)),
        "box": make_mbox(mail.make_ham(2), mail.make_ham(3)),
        "box.gz": gzip.compress(make_mbox(mail.make_ham(4), mail.make_ham(5))),
        "directory/deep/message": mail.make_ham(6),
        "directory/empty": b"",
        "directory/picture.png": b"\x89PNG\0\0\0",
        "Maildir/cur/1:2,S": gzip.compress(mail.make_ham(7)),
        "Maildir/new/2": mail.make_ham(8),
        "Maildir/tmp/3": mail.make_ham(100),
        "Maildir/.Junk/cur/4": mail.make_spam(),
        "Maildir/dovecot.index.log": mail.make_ham(101),
    }
    write_files(tmp_path, files)
    result = empty_installation.run(
        "train", "--ham", "one.eml", "one.gz", "box", "box.gz", "directory", "Maildir", "-", stdin=mail.make_ham(9)
    )
    assert result.out == "10 learnt, 0 relabelled, 0 already known, 2 skipped\n"
    assert empty_installation.train("ham", *map(mail.make_ham, range(10))).startswith(
        "0 learnt, 0 relabelled, 10 already known"
    )


def test_delivery_variants_have_same_score(installation):
    copies = [
        NOVEL_MESSAGE,
        DELIVERY_HEADERS + NOVEL_MESSAGE,
        NOVEL_MESSAGE.replace(b"\r\n", b"\n"),
        codecs.BOM_UTF8 + NOVEL_MESSAGE + b"\r\n\r\n",
        b"\r\n" + NOVEL_MESSAGE.rstrip(),
        make_mbox(NOVEL_MESSAGE),
        make_mbox(NOVEL_MESSAGE).replace(b"\n", b"\r\n"),
        b"X-Rspamd-Score: 9\r\nX-Bogosity: Spam\r\nX-UID: 4\r\nX-Keywords: Junk\r\n" + NOVEL_MESSAGE,
    ]
    assert len(set(installation.get_scores(*copies))) == 1
    assert installation.train("spam", *copies) == "1 learnt, 0 relabelled, 7 already known, 0 skipped"


@both_databases
def test_retraining_parses_only_changed_examples(empty_installation, tmp_path):
    installation = empty_installation
    parse_log = tmp_path / "read"
    installation.install_plugin(
        "recording", f"open({str(parse_log)!r}, 'a').write(message.headers['message-id'] + '\\n')"
    )
    installation.train("ham", mail.make_ham(1), mail.make_ham(2), mail.make_ham(3))
    parse_log.unlink()
    result = installation.run(
        "train",
        "--ham",
        installation.save_messages(mail.make_ham(1), mail.make_ham(4)),
        "--spam",
        installation.save_messages(mail.make_ham(2)),
    )
    assert result.out.startswith("1 learnt, 1 relabelled, 1 already known")
    assert installation.train("ham", mail.make_ham(3), user="ann@example.net").startswith("1 learnt")
    assert parse_log.read_text().split() == [
        Message(mail.make_ham(number)).headers["message-id"] for number in (2, 4, 3)
    ]
    result = installation.run(
        "train",
        "--ham",
        installation.save_messages(mail.make_ham(1)),
        "--spam",
        installation.save_messages(mail.make_ham(1)),
    )
    assert "both spam and ham" in result.err
    assert installation.count_examples() == {"spam": 1, "ham": 3}


@both_databases
def test_distinct_messages_with_same_message_id_count_twice(installation):
    assert installation.train("ham", NOVEL_MESSAGE, NOVEL_MESSAGE.replace(b"zebra", b"yak")).startswith("2 learnt")


@both_databases
def test_forget_after_relabeling_restores_scores(installation):
    original_scores = installation.get_scores(*PROBES, NOVEL_MESSAGE)
    assert installation.train("spam", NOVEL_MESSAGE).startswith("1 learnt")
    assert installation.get_scores(NOVEL_MESSAGE)[0] > 0
    assert installation.train("ham", NOVEL_MESSAGE).startswith("0 learnt, 1 relabelled")
    assert installation.train("ham", NOVEL_MESSAGE).startswith("0 learnt, 0 relabelled, 1 already known")
    assert installation.count_examples() == {"spam": 40, "ham": 41}
    assert installation.get_scores(NOVEL_MESSAGE)[0] < 0
    result = installation.run("forget", installation.save_messages(NOVEL_MESSAGE, mail.make_ham(999)))
    assert result.out == "1 forgotten, 1 not known\n"
    assert installation.get_scores(*PROBES, NOVEL_MESSAGE) == original_scores


@both_databases
def test_rebuild_after_forget_restores_scores(installation):
    original_scores = installation.get_scores(*PROBES)
    directory = installation.save_messages(*map(mail.make_spam, range(100, 130)))
    installation.run("train", "--ham", directory)
    assert installation.get_scores(*PROBES) != original_scores
    installation.run("forget", directory)
    installation.run("rebuild")
    assert installation.get_scores(*PROBES) == original_scores


@both_databases
def test_forget_by_age(installation):
    assert installation.run("forget", "--older-than", "1d").out == "0 forgotten\n"
    assert "unit" in installation.run("forget", "--older-than", "30", status=os.EX_USAGE).err
    assert installation.run("forget", "--older-than", "0s").out == "80 forgotten\n"
    assert installation.get_scores(*PROBES) == [0, 0, 0]


def test_bulk_training_is_order_independent(installation, tmp_path):
    for labels in (("ham", "spam"), ("spam", "ham")):
        other_installation = InstallationDriver(tmp_path / labels[0])
        for label in labels:
            other_installation.train(label, *(mail.make_sample(label, number) for number in range(40)))
        assert other_installation.get_scores(*PROBES) == installation.get_scores(*PROBES)


def test_dry_run_changes_nothing(installation):
    directory = installation.save_messages(NOVEL_MESSAGE, mail.make_ham(1))
    assert installation.run("train", "--dry-run", "--spam", directory).out.startswith("1 learnt, 1 relabelled")
    assert installation.count_examples() == {"spam": 40, "ham": 40}


def test_messages_without_body_text_are_trained(installation):
    messages = [
        mail.compose_message("http://tiny.example/x", ""),
        mail.make_html('<img src="http://pictures.example/a.gif">'),
    ]
    assert installation.train("spam", *messages).startswith("2 learnt")
    assert min(installation.get_scores(*messages)) > 0


def test_classify_keeps_input_order_with_multiple_workers(installation):
    labels = ["spam" if number % 3 == 0 else "ham" for number in range(100, 900)]
    messages = [mail.make_sample(label, number) for number, label in enumerate(labels, 100)]
    (installation.directory / "box").write_bytes(make_mbox(*messages))
    lines = installation.run_json("classify", "box", "--workers", "2")
    assert lines == installation.run_json("classify", "box")
    assert [line["path"] for line in lines] == [f"box:{number}" for number in range(1, 801)]
    assert [line["verdict"] for line in lines] == labels
    assert lines[5]["log_odds"] == installation.get_scores(messages[5])[0]
    log_odds = lines[5]["log_odds"]
    probability = pytest.approx(1 / (1 + math.exp(-log_odds)))
    assert lines[5] == {"path": "box:6", "verdict": "spam", "log_odds": log_odds, "probability": probability}


@pytest.mark.parametrize("form", ["weighted", "bernoulli", "multinomial"])
def test_contributions_sum_to_score(installation, form):
    installation.configure(model__form=form, model__prior=0.2)
    installation.run("rebuild")
    message = mail.compose_message("cash prize, cash for the meeting", "Free cash")
    (explanation,) = installation.run_json("explain", "-", stdin=message)
    assert explanation["prior"] == pytest.approx(math.log(0.25))
    total = explanation["prior"] + sum(explanation["plugins"].values())
    assert total == pytest.approx(installation.get_scores(message)[0], abs=1e-6)
    words = {token["token"]: token["evidence"] for token in explanation["tokens"] if token["plugin"] == "words"}
    assert sum(words.values()) == pytest.approx(explanation["plugins"]["words"])
    assert words["prize"] > 0 > words["meeting"]
    displayed = re.findall(r"^ {,4}([+-]\d+\.\d+)  ", installation.run("explain", "-", stdin=message).out, re.MULTILINE)
    assert sum(map(float, displayed[:-1])) == pytest.approx(float(displayed[-1]), abs=0.01)


def test_train_reports_missing_file(installation):
    assert "missing.eml: no such file" in installation.run("train", "--ham", "missing.eml", status=os.EX_NOINPUT).err


def test_train_skips_unreadable_files(installation):
    installation.configure(max_message_size="10KB")
    directory = installation.save_messages(
        gzip.compress(NOVEL_MESSAGE)[:-20], gzip.compress(NOVEL_MESSAGE + b"a" * 10_000_000), NOVEL_MESSAGE
    )
    result = installation.run("train", "--ham", directory, status=os.EX_NOINPUT)
    assert result.out == "1 learnt, 0 relabelled, 0 already known, 2 skipped\n"
    assert "00000.eml: Compressed file ended" in result.err
    assert "00001.eml: larger than max_message_size" in result.err


def test_same_path_with_both_labels_is_a_usage_error(installation):
    directory = installation.save_messages(NOVEL_MESSAGE)
    result = installation.run("train", "--ham", directory, "--spam", directory, status=os.EX_USAGE)
    assert "both spam and ham" in result.err


def test_incomplete_or_unknown_command_is_a_usage_error(installation):
    installation.run("train", status=os.EX_USAGE)
    installation.run("trian", status=os.EX_USAGE)


def test_progress_bar_is_shown_on_terminal(installation):
    controller_fd, terminal_fd = pty.openpty()
    command = [*installation.program, "train", "--ham", installation.save_messages(NOVEL_MESSAGE)]
    subprocess.run(command, stderr=terminal_fd, env=installation.environment | {"TERM": "xterm"}, check=True)
    displayed = os.read(controller_fd, 100_000)
    os.close(controller_fd)
    os.close(terminal_fd)
    assert b"Training" in displayed
    assert b"1/1" in displayed


def test_state_is_accessible_only_to_owner(empty_installation):
    empty_installation.run("train", "--ham", empty_installation.save_messages(*map(mail.make_ham, range(20))), umask=0)
    empty_installation.run("status", umask=0)
    paths = [empty_installation.state, *empty_installation.state.rglob("*")]
    assert len(paths) >= 6
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_training_as_root_keeps_state_directory_owner(empty_installation):
    empty_installation.state.mkdir()
    os.chown(empty_installation.state, 1234, 1234)
    empty_installation.train("ham", *map(mail.make_ham, range(20)))
    assert {path.stat().st_uid for path in empty_installation.state.rglob("*")} == {1234}
