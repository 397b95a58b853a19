"""State written by an earlier release is migrated without loss, and its model is rebuilt automatically."""

import multiprocessing
import os
import resource
import shutil
import signal
from functools import partial
from itertools import count

import pytest
from sqlalchemy import Engine as Database
from sqlalchemy import event

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.config import load_settings
from bayesfilter.installation import Installation
from bayesfilter.store.files import lock_directory
from bayesfilter.store.history.search import HistoryQuery
from bayesfilter.training.service import TrainingService
from tests.conftest import both_databases
from tests.fixtures.archives import unpack_release
from tests.fixtures.make_release_fixture import ANN, BOB, PROBES, capture_auxiliary_data, capture_mail, capture_model
from tests.support import mail
from tests.support.installation import InstallationDriver
from tests.support.sink import wait_until
from tests.support.web import CONSOLE, HttpClient

# Faults on two of the fixture's examples: a crash inside a parsing stage, and an exception outside any.
FAULT_INJECTION_SOURCE = """
import os
from bayesfilter.mail import message

find_urls, fold_text = message.find_urls, message.to_display_text
message.find_urls = lambda text: os.abort() if "rehearsal moves" in text else find_urls(text)
message.to_display_text = lambda text: 1 / 0 if "From the minutes" in text else fold_text(text)
"""


@pytest.fixture
def installation(empty_installation):
    return empty_installation


@pytest.fixture
def release_data(installation, database):
    """Unpack the format 1 state into `installation`, and return the outputs recorded with that release."""
    return unpack_release(installation, database)


def assert_same_model(installation, expected):
    actual = capture_model(installation)
    assert actual["lessons"] == expected["lessons"]
    assert actual["users"] == expected["users"]
    for user, scores in expected["scores"].items():
        assert actual["scores"][user] == pytest.approx(scores, abs=0.05)  # a few tokens have changed


def assert_same_mail(installation, expected):
    new_fields = {"other_verdict": None, "rule": None, "reason": None, "outcomes": []}
    assert capture_mail(installation) == expected | {"history": [entry | new_fields for entry in expected["history"]]}


def is_rebuild_due(installation):
    return installation.run_json("status")[0]["rebuild_due"]


def retrain_fixture_messages(installation):
    return installation.run("train", "--ham", "ham", "--spam", "spam")


@both_databases
def test_format_1_opens_without_data_loss(installation, release_data):
    assert_same_model(installation, release_data["model"])
    assert_same_mail(installation, release_data["mail"])
    (explanation,) = installation.run_json("explain", release_data["mail"]["history"][0]["id"])
    assert explanation["tokens"][0]["token"] != "(not found in a kept lesson)"
    shutil.rmtree(installation.state / "snapshots")
    assert_same_model(installation, release_data["model"])
    assert "from an earlier release" in installation.run("doctor", status=None).out


@both_databases
def test_format_2_opens_without_data_loss_from_state_or_backup(installation, database, tmp_path):
    release_data = unpack_release(installation, database, 2)
    restored = InstallationDriver(tmp_path / "restored")
    restored.configure(history_retention="100y")
    restored.run("restore", installation.directory / "backup")
    shutil.copytree(installation.directory / "probes", restored.directory / "probes")
    for driver in (installation, restored):
        assert_same_model(driver, release_data["model"])
        assert capture_mail(driver) == release_data["mail"]
        assert capture_auxiliary_data(driver) == release_data["facts"]
    installation.run("snapshot", "restore", release_data["snapshot"]["name"])
    assert installation.count_examples() == release_data["snapshot"]["model"]["lessons"]


@pytest.mark.parametrize("by_daemon", [True, False])
def test_format_2_upgrade_tolerates_examples_that_crash_a_stage(installation, sink, by_daemon):
    release_data = unpack_release(installation, None, 2)
    (installation.directory / "sitecustomize.py").write_text(FAULT_INJECTION_SOURCE)
    assert is_rebuild_due(installation)
    # A changed PYTHONPATH needs a new interpreter, so only the process that upgrades gets it.
    original_environment = installation.environment
    installation.environment = original_environment | {"PYTHONPATH": str(installation.directory)}
    if by_daemon:
        daemon = installation.serve(sink)
        daemon.wait_for_log("event=upgraded")
        log = daemon.log
    else:
        log = installation.run("train", "--ham", installation.save_messages(mail.make_ham(1))).err
    installation.environment = original_environment
    assert 'event=stage_failed stage=urls problem="skipped' in log
    assert "event=message_skipped" in log
    assert not is_rebuild_due(installation)
    assert installation.count_examples() == release_data["model"]["lessons"]


@both_databases
@pytest.mark.parametrize("source_database", ["sqlite", "postgres"])
def test_format_1_backup_restores_without_being_modified(installation, database, source_database, tmp_path, request):
    source = InstallationDriver(tmp_path / "source")
    release_data = unpack_release(
        source, request.getfixturevalue("postgres").create_database() if source_database == "postgres" else None
    )
    original_backup = (source.directory / "backup").read_bytes()
    installation.run("restore", source.directory / "backup")
    shutil.copytree(source.directory / "probes", installation.directory / "probes")
    assert_same_model(installation, release_data["model"])
    assert_same_mail(installation, release_data["mail"])
    assert (source.directory / "backup").read_bytes() == original_backup
    assert "has been rebuilt" in installation.run("train", "--ham", installation.save_messages(mail.make_ham(80))).err


@both_databases
def test_train_upgrades_model_reversibly(installation, release_data):
    result = retrain_fixture_messages(installation)
    assert result.out == "0 learnt, 0 relabelled, 69 already known, 0 skipped\n"
    assert "has been rebuilt" in result.err
    assert "dropped" not in result.err
    rebuilt = capture_model(installation)
    assert not is_rebuild_due(installation)
    assert rebuilt["lessons"] == release_data["model"]["lessons"]
    assert rebuilt["users"] == release_data["model"]["users"]
    assert rebuilt["scores"] != release_data["model"]["scores"]
    installation.run("snapshot", "restore", release_data["snapshot"]["name"])
    assert_same_model(installation, release_data["snapshot"]["model"])
    assert "has been rebuilt" in retrain_fixture_messages(installation).err
    assert installation.count_examples() == release_data["snapshot"]["model"]["lessons"]


@both_databases
def test_daemon_stays_available_during_rebuild(installation, release_data, sink):
    with lock_directory(installation.state):  # keeps the rebuild from starting
        daemon = installation.serve(sink, spool_dir="spool", **CONSOLE)
        daemon.wait_for_log("event=upgrade_due")
        assert daemon.send(mail.make_ham()) == 250
        assert mail.get_verdict(sink.last_content) == "ham"
        assert daemon.send(mail.make_spam()) == 250
        assert len(installation.list_quarantine()) == 3
        wait_until(lambda: not os.listdir(installation.directory / "spool"))
        client = HttpClient(daemon)
        novel_message = mail.compose_message("llamas for sale", "Llamas")
        assert client.call_api("POST", "/learn?label=spam", novel_message)["learnt"] == 1
        client.call_api("POST", f"/quarantine/{release_data['mail']['held'][1]['id']}/release?recipient={BOB}")
        assert sink.last_content.endswith(release_data["mail"]["contents"][1].encode("latin-1"))
        assert is_rebuild_due(installation)
        assert installation.get_scores(novel_message)[0] > 0
        old_model = capture_model(installation)
    daemon.wait_for_log("event=upgraded")
    new_model = capture_model(installation)
    assert new_model["lessons"] == old_model["lessons"]
    assert new_model["users"] == {ANN: 4, BOB: 3}
    assert not is_rebuild_due(installation)
    daemon.wait_for_log("event=model_ready", 2)
    daemon.send(PROBES[0], ["cy@example.net"])
    assert mail.get_score(sink.last_content)[1] == b"%.1f" % new_model["scores"]["cy@example.net"][0]
    wait_until(lambda: len(daemon.workers) == 2)
    assert "level=error" not in daemon.log


def test_custom_plugin_change_requires_manual_rebuild(installation, release_data, sink):
    installation.install_plugin("custom", "yield 'x'")
    daemon = installation.serve(sink)
    daemon.wait_for_log("event=rebuild_due")
    result = installation.run("train", "--ham", installation.save_messages(mail.make_ham(80)), status=os.EX_CONFIG)
    assert "plugin custom is new" in result.err
    assert "event=upgrade" not in daemon.log
    installation.run("rebuild")
    assert not is_rebuild_due(installation)
    assert installation.count_examples() == release_data["model"]["lessons"]


def read_stored_state(installation):
    settings = load_settings(installation.config)
    live_installation = Installation(settings)
    loader = ModelLoader(settings)
    with loader.store.begin_read() as transaction:
        votes = transaction.examples.get_votes()
        copies = {number: copy.raw for number, copy in transaction.messages.get_copies(votes).items()}
        examples = (votes, copies)
    quarantined = [
        (message, live_installation.quarantine.get_content(message.id))
        for message in live_installation.quarantine.iter_newest_first()
    ]
    pipeline, _ = live_installation.load_pipeline()
    scores = [pipeline.check(probe, user=ANN).classification.log_odds for probe in PROBES]
    history = live_installation.history.find(HistoryQuery(), None)
    loader.close()
    return (examples, quarantined, history), scores


def upgrade_until(installation, last_step):
    """Upgrade, and SIGKILL this process before `last_step`. A step is a commit, a new file or every 20th change."""
    steps = count()
    changes = count()
    real_replace = os.replace

    def advance_step(*_):
        if next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def count_statement(_connection, _cursor, statement, *_):
        is_change = statement != "PRAGMA user_version" and not statement.lstrip().upper().startswith(
            ("SELECT", "BEGIN", "SET", "PRAGMA MAIN", "PRAGMA TEMP", "PRAGMA SECURE")
        )
        if is_change and next(changes) % 20 == 0:
            advance_step()

    def replace_file(*paths):
        advance_step()
        real_replace(*paths)

    event.listen(Database, "before_cursor_execute", count_statement)
    event.listen(Database, "commit", advance_step)
    os.replace = replace_file
    live_installation = Installation(load_settings(installation.config))
    live_installation.history.find(HistoryQuery(), 1)
    live_installation.quarantine.get_usage()
    TrainingService(live_installation).upgrade_model(wait=True)


def run_forked(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def kill_upgrades(installation, steps, tmp_path, create_database):
    """Kill an upgrade at each of `steps`, until one finishes. Return each kill's model: 0 if old, 1 if new."""
    expected_state, old_scores = read_stored_state(installation)
    assert run_forked(upgrade_until, installation, None) == 0
    new_scores = read_stored_state(installation)[1]
    model_indexes = []
    for last_step in steps:
        step_installation = InstallationDriver(tmp_path / f"step{last_step}")
        unpack_release(step_installation, create_database())
        if run_forked(upgrade_until, step_installation, last_step) == 0:
            break
        actual_state, scores = read_stored_state(step_installation)
        assert actual_state == expected_state
        model_indexes.append([old_scores, new_scores].index(scores))
        assert run_forked(upgrade_until, step_installation, None) == 0
        assert read_stored_state(step_installation) == (expected_state, new_scores)
    return model_indexes


@pytest.mark.long
@pytest.mark.slow(30)
@both_databases
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_sigkill_at_any_upgrade_step_loses_nothing(installation, release_data, database, tmp_path, request):
    def create_database():
        return database and request.getfixturevalue("postgres").create_database()

    model_indexes = kill_upgrades(installation, count(), tmp_path, create_database)
    assert model_indexes == sorted(model_indexes)
    assert model_indexes.count(0) > 10
    assert model_indexes.count(1) > 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_sigkill_at_sampled_upgrade_steps_loses_nothing(installation, release_data, tmp_path):
    model_indexes = kill_upgrades(installation, (2, 10, 18), tmp_path, create_database=lambda: None)
    assert model_indexes == sorted(model_indexes)
    assert len(model_indexes) == 3


def test_upgrade_resumes_after_full_disk(installation, release_data, sink):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (8192, original_limits[1]))
    installation.run("status", status=os.EX_TEMPFAIL, preexec_fn=limit_file_size)
    installation.run("--state-dir", "new", "restore", "backup", status=os.EX_TEMPFAIL, preexec_fn=limit_file_size)
    daemon = installation.serve(sink, popen={"preexec_fn": limit_file_size})
    daemon.wait_for_log("state_unavailable")
    assert daemon.send(mail.make_spam()) == 250
    assert mail.get_verdict(sink.last_content) == "spam"
    for pid in (*daemon.workers, daemon.process.pid):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, original_limits)
    daemon.wait_for_log("event=upgraded")
    assert installation.count_examples() == release_data["model"]["lessons"]


def test_failed_rebuild_keeps_old_model_until_retry(installation, release_data, sink):
    installation.run("status")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    daemon = installation.serve(
        sink, popen={"preexec_fn": partial(resource.setrlimit, resource.RLIMIT_FSIZE, (40_000, original_limits[1]))}
    )
    daemon.wait_for_log("event=upgrade_failed", 2)
    assert_same_model(installation, release_data["model"])
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, original_limits)
    daemon.wait_for_log("event=upgraded")
