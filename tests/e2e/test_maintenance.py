"""The `doctor`, `backup`, `restore` and `setup` commands."""

import os
import re
import sqlite3
import subprocess
import threading
from contextlib import closing
from itertools import count

import pytest

from bayesfilter.config import load_settings
from bayesfilter.store.quarantine.quarantine_store import Quarantine
from tests.conftest import both_databases
from tests.support import mail
from tests.support.installation import InstallationDriver

PROBES = [mail.make_ham(), mail.make_spam(), mail.make_bulletin(9)]


def get_doctor_problems(installation):
    findings = [finding for finding in installation.run_json("doctor", status=None) if finding["level"] != "ok"]
    return " | ".join(f"{finding['level']} {finding['text']} {finding['mend']}" for finding in findings)


def test_doctor_passes_healthy_installation(installation, sink):
    installation.configure(relay=sink.address)
    assert {line.split()[0] for line in installation.run("doctor").out.splitlines()} == {"ok"}


def test_doctor_reports_faults_with_fixes(installation, sink, daemon):
    installation.train("spam", mail.make_spam(), user="robert")
    installation.train("spam", *map(mail.make_spam, range(100, 500)))
    daemon.send(mail.make_ham())
    daemon.stop()
    sink.extensions = ["SIZE 104857600"]
    installation.install_plugin("broken", "raise ValueError('no')")
    installation.configure(spool_dir="nowhere")
    installation.state.chmod(0o755)
    (installation.state / "ledger.sqlite").chmod(0o644)
    for snapshot in (installation.state / "snapshots").iterdir():
        snapshot.unlink()
    with closing(sqlite3.connect(installation.state / "ledger.sqlite")) as connection, connection:
        connection.executescript("UPDATE lessons SET taught_at = 1e9; UPDATE entries SET at = 1e9")
    problems = get_doctor_problems(installation)
    for expected in (
        "max_message_size = 104857600",
        "broken fails: ValueError",
        "bayesfilter rebuild",
        "Train it on more ham",
        'aliases."ADDRESS" = "robert"',
        "chmod -R go=",
        "setup dovecot` again",
        "days ago",
        "snapshot save",
    ):
        assert expected in problems
    installation.configure(spam_above=7)
    assert "spam_above" in installation.run("doctor", status=os.EX_CONFIG).out


def test_doctor_lists_setup_steps_for_new_installation(empty_installation, sink):
    sink.set_reply("CONNECT", "554 no service")
    empty_installation.configure(relay=sink.address)
    assert re.search("next hop fails.*relay setting.*25 more spam.*train", get_doctor_problems(empty_installation))


def read_quarantine(installation):
    quarantine = Quarantine(load_settings(installation.config))
    return {message.id: (message, quarantine.get_content(message.id)) for message in quarantine.iter_newest_first()}


@both_databases
def test_backup_under_load_is_consistent(installation, sink, tmp_path):
    installation.train("spam", mail.make_bulletin(1), user="ann")
    installation.train("ham", mail.make_bulletin(2))
    daemon = installation.serve(sink, quarantine_above=0.9)
    should_stop = threading.Event()

    def send_until_stopped():
        for number in count():
            if should_stop.is_set():
                return
            if daemon.send(mail.make_spam(number) + b"\xff\r\n", ["<b\udcff@example.net>"]) != 250:
                return

    sender = threading.Thread(target=send_until_stopped)
    sender.start()
    daemon.wait_for_log("action=held", 5)
    initial_quarantine = read_quarantine(installation)
    installation.run("backup", tmp_path / "backup")
    assert sender.is_alive()
    should_stop.set()
    sender.join()
    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o600

    restored = InstallationDriver(tmp_path / "copy")
    restored.run("restore", tmp_path / "backup")
    directory = installation.save_messages(*PROBES)
    expected_results = installation.run_json("classify", directory, "--user", "ann")
    assert restored.run_json("classify", directory, "--user", "ann") == expected_results
    assert initial_quarantine.items() <= read_quarantine(restored).items() <= read_quarantine(installation).items()
    assert restored.train("ham", mail.make_bulletin(3)).startswith("1 learnt")


@pytest.fixture
def backup_path(installation, tmp_path):
    installation.run("backup", tmp_path / "backup")
    return tmp_path / "backup"


def test_backup_overwrites_only_a_previous_backup(installation, backup_path):
    installation.run("backup", backup_path)
    result = installation.run("backup", installation.state / "ledger.sqlite", status=os.EX_USAGE)
    assert "not overwritten" in result.err


def test_restore_does_not_overwrite_existing_state(installation, backup_path):
    assert "would be lost" in installation.run("restore", backup_path, status=os.EX_USAGE).err


def test_restore_rejects_invalid_backup(installation, backup_path, tmp_path):
    truncated_path = tmp_path / "truncated"
    truncated_path.write_bytes(backup_path.read_bytes()[:-9000])
    for path in (truncated_path, installation.config):
        InstallationDriver(tmp_path / "copy").run("restore", path, status=os.EX_DATAERR)


def test_failed_backup_keeps_previous_backup_restorable(installation, backup_path):
    original_scores = installation.get_scores(*PROBES)
    (installation.state / "ledger.sqlite").unlink()
    installation.run("backup", backup_path, status=os.EX_DATAERR)
    installation.run("restore", backup_path)
    assert installation.get_scores(*PROBES) == original_scores


def test_setup_script_quotes_mailbox_names(empty_installation):
    script = empty_installation.run("setup", "dovecot", "--junk", 'It\'s "$(junk)"', "--etc", "/etc/a b").out
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    assert 'fileinto :create "It\'s \\"$(junk)\\""' in script
