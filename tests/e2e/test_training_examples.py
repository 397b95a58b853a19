"""Training from accounts, corrections by verdict id, and the `lessons` and `report` commands."""

import os
import re
import time
import weakref
from email.utils import formatdate

from bayesfilter import Message
from bayesfilter.classification.pipeline import parse_mail
from bayesfilter.config import load_settings
from bayesfilter.installation import Installation
from bayesfilter.model.counts import SPAM
from bayesfilter.reporting.explanations import Explainer
from bayesfilter.store.history import history_store
from bayesfilter.training.preparation import prepare_messages
from bayesfilter.training.service import TrainingService
from bayesfilter.training.trainer import Trainer
from tests.conftest import both_databases
from tests.support import mail
from tests.support.mailboxes import write_files
from tests.support.sink import wait_until


def deliver_messages(installation, daemon, sink, *messages):
    """Send `messages`, wait until the history has them, and return their verdict ids."""
    expected_count = len(installation.run_json("history")) + len(messages)
    verdict_ids = []
    for message in messages:
        assert daemon.send(message) == 250
        verdict_ids.append(re.search(rb"id=(\w+)", sink.last_content)[1].decode())
    wait_until(lambda: len(installation.run_json("history")) == expected_count)
    return verdict_ids


def test_account_is_labeled_by_mailbox(empty_installation, tmp_path):
    old_header = f"Received: from a.example; {formatdate(time.time() - 400 * 86400)}\r\n".encode()
    files = {f"cur/{number}:2,S": mail.make_ham(number) for number in range(30)}
    files |= {f".Junk/cur/{number}:2,": mail.make_spam(number) for number in range(30)}
    files |= {
        "new/1": mail.make_spam(50),
        "cur/90:2,ST": mail.make_spam(0),
        "cur/91:2,S": old_header + mail.make_ham(91),
    }
    account_arguments = ("--account", write_files(tmp_path / "Maildir", files), "--since", "1y")
    output = empty_installation.run("train", *account_arguments, "--dry-run").out
    assert [re.split(r"  +", line) for line in output.splitlines()] == [
        ["FOLDER", "SPAM", "HAM", "EXCLUDED"],
        ["Maildir", "0", "30", "1 deleted, 1 old, 1 unread"],
        ["Maildir/Junk", "30", "0"],
        [""],
        ["60 learnt, 0 relabelled, 0 already known, 3 skipped (a dry run: nothing was changed)"],
    ]
    (period,) = empty_installation.run_json("evaluate", *account_arguments)[0]["periods"]
    assert period["ham"] == 30
    assert period["spam"] == 30
    assert empty_installation.count_examples() == {"spam": 0, "ham": 0}
    empty_installation.run("train", *account_arguments)
    assert empty_installation.count_examples() == {"spam": 30, "ham": 30}


def test_message_with_conflicting_labels_is_skipped(installation):
    spam_directory = installation.save_messages(mail.make_bulletin(1), mail.make_spam(1), mail.make_spam(99))
    ham_directory = installation.save_messages(mail.make_bulletin(1), mail.make_spam(1))
    result = installation.run("train", "--spam", spam_directory, "--ham", ham_directory)
    assert result.out == "1 learnt, 0 relabelled, 0 already known, 4 skipped\n"
    assert f"both spam and ham: {spam_directory}/00000.eml, {ham_directory}/00000.eml" in result.err
    assert installation.count_examples() == {"spam": 41, "ham": 40}


def test_train_reports_unread_maildir_subfolders(installation, tmp_path):
    write_files(tmp_path, {"Maildir/.Junk/cur/1": mail.make_spam()})
    assert "subfolders (.Junk)" in installation.run("train", "--ham", "Maildir").err


def test_classify_rejects_empty_file(installation, tmp_path):
    write_files(tmp_path, {"empty.eml": b""})
    result = installation.run("classify", "empty.eml", status=os.EX_NOINPUT)
    assert result.out == ""
    assert "empty or not mail" in result.err


def test_evaluate_reads_utf_16_index(installation, tmp_path):
    write_files(tmp_path, {"Maildir/.Junk/cur/1": mail.make_spam()})
    directory = installation.save_messages(mail.make_spam())
    (tmp_path / "index").write_text(f"spam {directory}/00000.eml\nham Maildir/.Junk/cur/1\n", "utf-16")
    assert installation.run_json("evaluate", "index")[0]["periods"][0]["ham"] == 1


def test_example_stored_with_subject_tag_is_matched(installation, loader):
    tagged = [mail.compose_message(f"llamas {number}", "[SPAM] Llamas") for number in range(2)]
    prepared = prepare_messages(loader.extractor, list(map(Message, tagged)))
    legacy_messages = [
        message._replace(identity=message.former_identities[0], former_identities=()) for message in prepared
    ]
    Trainer(loader).train([[(message, SPAM) for message in legacy_messages]])
    assert installation.train("ham", tagged[0]).startswith("0 learnt, 1 relabelled")
    assert installation.run("forget", installation.save_messages(tagged[1])).out == "1 forgotten, 0 not known\n"
    assert installation.count_examples() == {"spam": 40, "ham": 41}


@both_databases
def test_correction_by_verdict_id_matches_training_from_file(installation, daemon, sink):
    missed = mail.make_ham(100)
    tagged = mail.make_spam(100)
    verdict_ids = deliver_messages(
        installation, daemon, sink, missed, tagged, mail.make_ham(101), mail.make_ham(102), mail.make_spam(101)
    )
    installation.run("train", "--spam", installation.save_messages(missed), "--ham", installation.save_messages(tagged))
    expected_scores = installation.get_scores(missed, tagged)
    installation.run("forget", installation.save_messages(missed, tagged))
    result = installation.run("train", "--spam", verdict_ids[0].lower(), "--ham", verdict_ids[1])
    assert result.out.startswith("2 learnt")
    assert installation.get_scores(missed, tagged) == expected_scores
    assert installation.train("spam", missed).startswith("0 learnt, 0 relabelled, 1 already known")
    (report,) = installation.run_json("report", "--since", "1h")
    assert report["verdicts"] == {"ham": 3, "unsure": 0, "spam": 2}
    assert report["outcomes"] == {"delivered": 5}
    assert report["error_rates"] == {"ham_tagged": 1 / 3, "spam_missed": 1 / 2}
    assert "1 corrected, 50.00% of the spam" in installation.run("report").out

    installation.run("rebuild")
    newest = installation.run_json("lessons", "--limit", "2")
    assert {(example["subject"], example["has_copy"]) for example in newest} == {
        (Message(message).subject, False) for message in (missed, tagged)
    }
    assert installation.run("forget", verdict_ids[0]).out == "1 forgotten, 0 not known\n"
    assert installation.count_examples() == {"spam": 40, "ham": 41}
    assert "history" in installation.run("train", "--spam", "0" * 26, status=os.EX_NOINPUT).err


@both_databases
def test_oldest_features_are_evicted_at_size_limit(installation, daemon, sink, monkeypatch):
    verdict_ids = deliver_messages(installation, daemon, sink, *map(mail.make_ham, range(100, 104)))
    store = history_store.History(load_settings(installation.config))
    monkeypatch.setattr(
        history_store,
        "MAX_RECENT_FEATURES_BYTES",
        sum(store.get_recent_features(verdict_id).keys.nbytes for verdict_id in verdict_ids[2:]),
    )
    store.purge(0)
    assert [store.get_recent_features(verdict_id) is not None for verdict_id in verdict_ids] == [
        False,
        False,
        True,
        True,
    ]
    assert "not kept" in installation.run("train", "--spam", verdict_ids[0], status=os.EX_NOINPUT).err


def test_trial_report_attributes_corrected_disagreements(installation, sink):
    spam_header = b"X-Spam-Flag: YES\r\n"
    verdict_ids = deliver_messages(
        installation,
        installation.serve(sink, trial=True),
        sink,
        spam_header + mail.make_ham(100),
        mail.make_spam(100),
        spam_header + mail.make_spam(101),
    )
    installation.run("train", "--ham", verdict_ids[0])
    assert installation.run_json("report")[0]["trial"] == {
        "agreed": 1,
        "only_we": 1,
        "only_other": 1,
        "right": {"we": 1, "other": 0},
    }


@both_databases
def test_listed_example_is_forgotten_by_id(installation):
    for user in ("ann", "bob"):
        installation.train("spam", mail.compose_message("llamas", "Llamas \x1b[2J"), user=user)
    assert len(installation.run_json("lessons")) == 82
    assert "\x1b" not in installation.run("lessons").out
    (listed_example,) = installation.run_json("lessons", "--user", "ann", "--since", "1h")
    assert listed_example["label"] == "spam"
    assert listed_example["source"] == "user"
    assert listed_example["subject"][:6] == "Llamas"
    assert installation.run("forget", listed_example["id"]).out == "1 forgotten, 0 not known\n"
    assert installation.run("forget", listed_example["id"]).out == "0 forgotten, 1 not known\n"
    assert [example["user"] for example in installation.run_json("lessons") if example["user"]] == ["bob"]


def test_mislabeled_examples_are_listed_as_suspect(empty_installation):
    spam_directory = empty_installation.save_messages(
        *map(mail.make_spam, range(80)), mail.make_ham(100), mail.make_ham(101)
    )
    ham_directory = empty_installation.save_messages(*map(mail.make_ham, range(80)), mail.make_spam(100))
    result = empty_installation.run("train", "--spam", spam_directory, "--ham", ham_directory)
    assert "3 training examples are suspect" in result.err
    suspects = {
        (example["message_id"], example["label"]) for example in empty_installation.run_json("lessons", "--suspect")
    }
    assert suspects == {
        ("<100.ham@example.org>", "spam"),
        ("<101.ham@example.org>", "spam"),
        ("<100.spam@example.org>", "ham"),
    }


def test_idle_model_is_reloaded_on_demand(installation):
    live_installation = Installation(load_settings(installation.config))
    TrainingService(live_installation).train_feedback([Message(mail.make_bulletin(1))], SPAM, "")
    table_reference = weakref.ref(live_installation.model_loader.replica.counts.table)
    live_installation.unload_if_idle(3600)
    assert table_reference() is not None
    live_installation.unload_if_idle(0)
    assert table_reference() is None
    assert TrainingService(live_installation).train_feedback([Message(mail.make_bulletin(2))], SPAM, "").new_count == 1
    explanation = Explainer(live_installation).explain_mail(parse_mail(mail.make_bulletin(3)))
    assert explanation.classification.log_odds == installation.get_scores(mail.make_bulletin(3))[0]
