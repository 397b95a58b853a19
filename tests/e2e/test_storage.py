"""Snapshots and the training store, including corruption, contention and a full disk."""

import os
import resource
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesfilter import Message
from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.config import load_settings
from bayesfilter.features.hashing import SLOT_COUNT
from bayesfilter.model.counts import HAM, SPAM
from bayesfilter.store.training.training_store import TrainingStore
from bayesfilter.training import refit
from bayesfilter.training.erasure import forget_messages
from bayesfilter.training.preparation import prepare_messages
from bayesfilter.training.trainer import Trainer
from tests.conftest import both_databases
from tests.support import mail
from tests.support.installation import InstallationDriver
from tests.support.sink import wait_until

NOVEL_MESSAGE = mail.compose_message("llamas for sale", "Llamas")
PROBES = (mail.make_ham(), mail.make_spam(), NOVEL_MESSAGE)


def list_snapshots(installation):
    return sorted((installation.state / "snapshots").iterdir())


def execute_sql(installation, statement, database="ledger"):
    with closing(sqlite3.connect(installation.state / f"{database}.sqlite")) as connection:
        return connection.execute(statement).fetchall()


@both_databases
def test_snapshot_restore_reaches_running_daemon(installation, sink):
    daemon = installation.serve(sink, model__minimum_lessons=10)

    def wait_for_relayed_score():
        """Return the relayed score after the daemon has loaded the stored model."""
        expected_score = b"%.1f" % installation.get_scores(NOVEL_MESSAGE)[0]
        wait_until(lambda: daemon.send(NOVEL_MESSAGE) == 250 and mail.get_score(sink.last_content)[1] == expected_score)
        return mail.get_score(sink.last_content)

    def capture_state():
        return {
            "relayed_score": wait_for_relayed_score(),
            "scores": installation.get_scores(*PROBES),
            "example_counts": installation.count_examples(),
        }

    installation.train("ham", mail.compose_message("llamas are fine"))
    name = installation.run("snapshot", "save").out.strip()
    saved_state = capture_state()
    installation.train("spam", NOVEL_MESSAGE, *map(mail.make_ham, range(20)))
    installation.run("forget", installation.save_messages(mail.make_spam(1)))
    later_state = capture_state()
    assert later_state != saved_state
    assert name in installation.run("snapshot", "list").out

    undo_snapshot = installation.run("snapshot", "restore", name).out.split()[-1]
    assert capture_state() == saved_state
    installation.run("snapshot", "restore", undo_snapshot)
    assert capture_state() == later_state
    installation.run("snapshot", "restore")
    daemon.stop()
    shutil.rmtree(installation.state / "snapshots")
    assert installation.get_scores(*PROBES) == saved_state["scores"]
    assert installation.train("spam", NOVEL_MESSAGE, mail.make_spam(1)).startswith(
        "1 learnt, 0 relabelled, 1 already known"
    )


def test_daemon_rotates_automatic_snapshots(installation, sink):
    manual_snapshot = installation.run("snapshot", "save").out.strip()
    daemon = installation.serve(sink, snapshot_interval="0.1s", snapshots_kept=2)
    for number in range(3):
        installation.train("ham", mail.make_ham(100 + number))
        daemon.wait_for_log("snapshot_saved", number + 1)
    daemon.stop()
    daemon = installation.serve(sink, snapshot_interval="1h")
    installation.train("ham", NOVEL_MESSAGE)
    assert daemon.stop() == 0
    saved_snapshots = installation.run_json("snapshot", "list")
    assert [snapshot["lessons"]["ham"] for snapshot in saved_snapshots] == [44, 43, 40]
    assert saved_snapshots[-1]["name"] == manual_snapshot


CORRUPTIONS = {
    "truncated": lambda data: data[: len(data) // 2],
    "bit flip": lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
    "altered totals": lambda data: data.replace(b"[40, 40]", b"[41, 40]", 1),
    "empty": lambda data: b"",
    "newer format": lambda data: data.replace(b"snapshot 2", b"snapshot 3", 1),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_snapshot_falls_back_to_training_store(installation, corruption):
    original_scores = installation.get_scores(*PROBES)
    (path,) = list_snapshots(installation)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert "snapshot_unusable" in installation.run("status").err
    assert installation.get_scores(*PROBES) == original_scores
    assert "damaged" in installation.run("snapshot", "restore", path.name, status=os.EX_DATAERR).err


def test_snapshot_of_another_training_store_is_ignored(installation, tmp_path):
    other_installation = InstallationDriver(tmp_path / "other")
    other_installation.train("spam", *map(mail.make_ham, range(20)))
    original_scores = installation.get_scores(*PROBES)
    foreign_path = shutil.copy(list_snapshots(other_installation)[0], installation.state / "snapshots")
    assert installation.get_scores(*PROBES) == original_scores
    result = installation.run("snapshot", "restore", foreign_path, status=os.EX_NOINPUT)
    assert "not from this training store" in result.err


@pytest.mark.parametrize("command", [["serve"], ["classify", "-"]])
def test_unusable_training_store_is_a_data_error(installation, command):
    store_path = installation.state / "ledger.sqlite"
    execute_sql(installation, "PRAGMA user_version = 99")
    assert "newer bayesfilter" in installation.run(*command, status=os.EX_DATAERR).err
    store_path.write_bytes(b"invalid" * 1000)
    assert "damaged" in installation.run(*command, status=os.EX_DATAERR).err
    store_path.write_bytes(b"")
    assert "missing or empty" in installation.run(*command, status=os.EX_DATAERR).err


def test_forget_erases_stored_copy(installation, daemon):
    installation.train("ham", NOVEL_MESSAGE)
    ((copy,),) = execute_sql(installation, "SELECT compressed FROM copies ORDER BY message DESC LIMIT 1")
    installation.run("forget", installation.save_messages(NOVEL_MESSAGE))
    assert not any(copy in path.read_bytes() for path in installation.state.glob("ledger*"))


def test_locked_training_store_blocks_only_training(installation, sink, daemon):
    with ThreadPoolExecutor() as pool, closing(sqlite3.connect(installation.state / "ledger.sqlite")) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        training = pool.submit(installation.train, "ham", NOVEL_MESSAGE)
        with pytest.raises(TimeoutError):
            training.result(timeout=2)
        assert daemon.send(mail.make_spam()) == 250
        assert mail.get_verdict(sink.last_content) == "spam"
        assert not training.done()
    assert training.result().startswith("1 learnt")


@pytest.mark.slow(15)
def test_full_disk_causes_no_partial_writes(installation, sink):
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    original_scores = installation.get_scores(*PROBES)
    installation.run(
        "train",
        "--ham",
        installation.save_messages(*map(mail.make_ham, range(100, 400))),
        status=os.EX_TEMPFAIL,
        preexec_fn=limit_file_size,
    )
    installation.run("snapshot", "save", status=os.EX_TEMPFAIL, preexec_fn=limit_file_size)
    assert installation.get_scores(*PROBES) == original_scores
    assert installation.count_examples() == {"spam": 40, "ham": 40}
    assert len(list_snapshots(installation)) == 1

    daemon = installation.serve(sink, quarantine_above=0.9, popen={"preexec_fn": limit_file_size})
    large_message = mail.make_gtube() + b"x" * 200_000 + b"\r\n"
    assert daemon.send(large_message) == 250
    assert mail.strip_verdict_headers(sink.last_content) == large_message
    assert installation.list_quarantine() == []
    with daemon.open_raw_client() as client:  # until the log is full too
        assert {client.send(mail.make_ham()) for _ in range(500)} == {250}


@both_databases
def test_concurrent_trainers_lose_no_examples(empty_installation):
    jobs = [("ham", range(200)), ("spam", range(200)), ("spam", range(150, 300))]
    jobs += [("ham", [number]) for number in range(500, 506)]
    commands = [
        (
            "train",
            f"--{label}",
            empty_installation.save_messages(*(mail.make_sample(label, number) for number in numbers)),
        )
        for label, numbers in jobs
    ]
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(lambda command: empty_installation.run(*command), commands))
    assert empty_installation.count_examples() == {"spam": 300, "ham": 206}
    with TrainingStore(load_settings(empty_installation.config)).begin_read() as transaction:
        assert transaction.examples.count_by_labeler() == {"": [206, 300]}


@both_databases
def test_examples_trained_during_refit_are_kept(installation, loader):
    def train_concurrently(_completed_count):
        installation.train("spam", NOVEL_MESSAGE, mail.make_ham(1))
        installation.run("forget", installation.save_messages(mail.make_ham(2)))

    rebuild_loader = ModelLoader(load_settings(installation.config, disabled_plugins=["urls"]))
    refit.rebuild_model(rebuild_loader, train_concurrently)
    assert rebuild_loader.replica.counts.example_counts == [38, 42]
    assert "urls" not in rebuild_loader.replica.feature_schema.plugins


@both_databases
@pytest.mark.parametrize("example_count", [6, pytest.param(25, marks=pytest.mark.long)])
def test_arbitrary_training_is_replicated_reversibly(installation, loader, example_count):
    def serialize_counts(counts):
        return [column.tobytes() for column in counts.table.get_used_rows(0, SLOT_COUNT)]

    original_counts = serialize_counts(loader.replica.counts)
    messages = [
        Message(
            mail.compose_message(f"{mail.generate_words('ham', 5, number)} {mail.generate_words('spam', 5, number)}")
        )
        for number in range(5)
    ]
    prepared_messages = prepare_messages(loader.extractor, messages)
    trainer = Trainer(loader)
    replica_loader = ModelLoader(loader.settings)

    @settings(max_examples=example_count)
    @given(st.lists(st.tuples(st.sampled_from(prepared_messages), st.sampled_from([HAM, SPAM, None])), max_size=10))
    def check_steps(steps):
        for prepared, label in steps:
            if label is None:
                forget_messages(loader, [prepared.identity])
            else:
                trainer.train([[(prepared, label)]])
        labels = list({prepared.identity: label for prepared, label in steps}.values())
        counts = replica_loader.update().replica.counts
        assert counts.example_counts == [40 + labels.count(HAM), 40 + labels.count(SPAM)]
        assert serialize_counts(counts) == serialize_counts(loader.replica.counts)
        forget_messages(loader, [prepared.identity for prepared in prepared_messages])
        assert serialize_counts(loader.replica.counts) == original_counts

    check_steps()
