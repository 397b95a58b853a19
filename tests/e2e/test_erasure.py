"""Deleted data is erased from disk and its space is reclaimed, even if the disk is full."""

import base64
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import time
import zlib
from contextlib import closing, suppress

import pytest

from bayesfilter import Message
from bayesfilter.config import load_settings
from bayesfilter.ids import generate_id
from bayesfilter.installation import Installation
from bayesfilter.mail.envelope import Envelope
from bayesfilter.model.counts import HAM
from bayesfilter.reporting.service import ReportingService
from bayesfilter.store.quarantine.message import QuarantinedMessage
from bayesfilter.training.service import TrainingService
from tests.conftest import both_databases
from tests.fixtures.archives import unpack_release
from tests.support import mail
from tests.support.sink import wait_until

ANN = "ann.private@example.net"
SECRET = "account 4711 of the llama breeders"
MIB = 1 << 20


def execute_sql(installation, statement):
    with closing(sqlite3.connect(installation.state / "ledger.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def find_files_containing(installation, data):
    return [path.name for path in installation.state.rglob("*") if path.is_file() and data in path.read_bytes()]


def get_state_size(installation):
    return sum(path.stat().st_size for path in installation.state.rglob("*") if path.is_file())


def read_newest_example(installation):
    """Return the first 300 bytes of the newest example's stored copy and of its feature keys."""
    sources = ("compressed FROM copies", "keys FROM features")
    return [
        execute_sql(installation, f"SELECT {source} ORDER BY message DESC LIMIT 1")[0][0][:300] for source in sources
    ]


ATTACHMENTS = {
    "CSV": f"Content-Type: text/csv\nContent-Disposition: attachment; filename=a.csv\n\n{SECRET}",
    "named inline text": f"Content-Type: text/plain; name=a.txt\n\n{SECRET}",
    "HTML": f"Content-Type: text/html\nContent-Disposition: attachment\n\n<a href=//llama.example>{SECRET}</a>",
    "a message": f"Content-Type: message/rfc822\nContent-Disposition: attachment\n\nSubject: {SECRET}\n\n{SECRET}",
    "an encoded message": "Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
    + base64.b64encode(f"Content-Type: text/csv; name=a\n\n{SECRET}".encode()).decode(),
}


def test_attachment_features_survive_rebuild_without_stored_attachments(installation):
    messages = [mail.make_multipart("mixed", "\nsee the file", attachment) for attachment in ATTACHMENTS.values()]
    installation.train("ham", *messages, *map(mail.make_ham, range(100, 110)))
    copies = [zlib.decompress(copy) for (copy,) in execute_sql(installation, "SELECT compressed FROM copies")]
    assert sum(b"see the file" in copy for copy in copies) == len(messages)
    assert not any(b"llama" in copy or "llama" in Message(copy).text for copy in copies)
    original_scores = installation.get_scores(*messages)
    installation.run("rebuild")
    assert installation.get_scores(*messages) == original_scores


def test_upgrade_erases_format_1_attachments(empty_installation):
    unpack_release(empty_installation, None)
    copy = zlib.compress(Message(mail.make_multipart("mixed", "\nsee the file", ATTACHMENTS["CSV"])).raw)
    execute_sql(empty_installation, f"UPDATE copies SET compressed = x'{copy.hex()}' WHERE message = 2")
    empty_installation.run("train", "--ham", "ham")
    ((stored_copy,),) = execute_sql(empty_installation, "SELECT compressed FROM copies WHERE message = 2")
    assert b"see the file" in zlib.decompress(stored_copy)
    assert b"llama" not in zlib.decompress(stored_copy)
    assert find_files_containing(empty_installation, copy) == []


@pytest.mark.parametrize("command", ["delete", "release", "purge"])
def test_removed_quarantined_message_is_erased_while_daemon_runs(installation, sink, command):
    daemon = installation.serve(sink, quarantine_above=0.9)
    daemon.send(mail.make_gtube() + SECRET.encode() * 500 + b"\r\n")
    assert find_files_containing(installation, SECRET.encode())
    installation.run("quarantine", command, "--all" if command == "purge" else installation.list_quarantine()[0]["id"])
    assert find_files_containing(installation, SECRET.encode()) == []


def test_forgotten_example_is_erased(installation, daemon):
    installation.train("ham", mail.compose_message(SECRET))
    fragments = read_newest_example(installation)
    original_scores = installation.get_scores(mail.make_ham())
    installation.train("ham", mail.make_ham(100))
    installation.run("forget", installation.save_messages(mail.compose_message(SECRET), mail.make_ham(100)))
    assert [find_files_containing(installation, fragment) for fragment in fragments] == [[], []]
    assert installation.get_scores(mail.make_ham()) != original_scores


@pytest.mark.parametrize("restores_first", [True, False])
def test_forgotten_user_is_erased_from_snapshots(installation, daemon, restores_first):
    original_scores = installation.get_scores(mail.make_bulletin(9))
    first_snapshot = installation.run("snapshot", "save").out.strip()
    installation.train("spam", *map(mail.make_bulletin, range(3)), user=ANN)
    fragments = [*read_newest_example(installation), ANN.encode()]
    second_snapshot = installation.run("snapshot", "save").out.strip()
    if restores_first:
        installation.run("snapshot", "restore", first_snapshot)
    installation.run("forget", "--user", ANN)
    assert [find_files_containing(installation, fragment) for fragment in fragments] == [[], [], []]
    installation.run("snapshot", "restore", second_snapshot)
    assert installation.get_scores(mail.make_bulletin(9)) == original_scores
    assert installation.run_json("status")[0]["users"] == {}


@both_databases
def test_erasing_user_keeps_other_users_examples(installation):
    for user in (ANN, "bob"):
        installation.train("spam", mail.make_bulletin(1), user=user)
    installation.run("snapshot", "save")
    installation.run("forget", "--user", ANN)
    for command in (["status"], ["snapshot", "restore"], ["rebuild"]):
        installation.run(*command)
        assert installation.run_json("status")[0]["users"] == {"bob": 1}
        directory = installation.save_messages(mail.make_bulletin(1))
        assert installation.run_json("classify", directory, "--user", "bob")[0]["verdict"] == "spam"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_training_leaves_no_stored_copy(installation, sink, signal_number):
    os.mkfifo(installation.directory / "blocking_fifo")
    with installation.start(
        "train", "--spam", installation.save_messages(*map(mail.make_spam, range(100, 120))), "--ham", "blocking_fifo"
    ) as process:
        wait_until(lambda: execute_sql(installation, "SELECT count(*) FROM copies") == [(100,)])
        fragments = read_newest_example(installation)
        installation.train("ham", mail.make_ham(100))
        assert execute_sql(installation, "SELECT count(*) FROM copies") == [(101,)]
        process.send_signal(signal_number)
    if signal_number == signal.SIGKILL:
        installation.serve(sink)
    wait_until(lambda: not list(installation.state.glob("*.unfinished")))
    assert [find_files_containing(installation, fragment) for fragment in fragments] == [[], []]


def fill_quarantine(installation, count, size):
    quarantine = Installation(load_settings(installation.config)).quarantine
    for number in range(count):
        message = QuarantinedMessage(
            generate_id(), time.time(), 1.0, "", "", size, "", Envelope("<>", ("<bob@example.net>",))
        )
        quarantine.add(message, random.Random(number).randbytes(size), 1 << 40)


def test_killed_backup_leaves_no_file(installation, tmp_path):
    fill_quarantine(installation, 60, MIB)
    (tmp_path / "out").mkdir()
    with installation.start("backup", tmp_path / "out/backup") as backup:
        wait_until(lambda: any(path.stat().st_size for path in (tmp_path / "out").iterdir()))
        backup.kill()
    wait_until(lambda: not os.listdir(tmp_path / "out"))


@pytest.mark.parametrize("created_by", ["this release", "format 1"])
def test_purge_reclaims_space_with_bounded_wal_during_concurrent_writes(empty_installation, sink, created_by):
    installation = empty_installation
    if created_by == "format 1":
        unpack_release(installation, None)
    daemon = installation.serve(sink, quarantine_above=0.9)
    original_size = get_state_size(installation)
    fill_quarantine(installation, 100, MIB)
    max_wal_bytes = 0
    with installation.start("quarantine", "purge", "--older-than", "0.001s") as purge:
        while purge.poll() is None:
            assert daemon.send(mail.make_gtube()) == 250
            max_wal_bytes = max(max_wal_bytes, (installation.state / "quarantine.sqlite-wal").stat().st_size)
    installation.run("quarantine", "purge", "--all")
    assert purge.returncode == 0
    assert sink.deliveries == []
    assert max_wal_bytes < 25 * MIB
    assert get_state_size(installation) < original_size + 6 * MIB


@pytest.fixture
def small_disk(tmp_path, require):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    mount_command = [require("mount", as_root=True), "-t", "tmpfs", "-o", "size=64m", "tmpfs", mount_point]
    if subprocess.run(mount_command).returncode:
        pytest.skip("this machine does not allow mounting")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


def fill_disk(disk):
    with suppress(OSError), open(disk / "padding", "ab", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


@pytest.mark.parametrize("is_running", [True, False])
def test_deletion_succeeds_on_full_disk(installation, sink, small_disk, is_running):
    installation.state = shutil.copytree(installation.state, small_disk / "state")
    daemon = installation.serve(sink, state_dir=str(installation.state), quarantine_above=0.9)
    for size in (9 * MIB, MIB // 2):
        sink.deliveries.clear()
        while not sink.deliveries:
            assert daemon.send(mail.make_gtube() + b"x" * size + b"\r\n") == 250
    max_id = installation.list_quarantine()[-1]["id"]
    if not is_running:
        daemon.stop()
    for command in (
        ["quarantine", "delete", max_id],
        ["forget", installation.save_messages(mail.make_ham(1))],
        ["quarantine", "purge", "--all"],
    ):
        for snapshot in installation.state.glob("snapshots/*.snapshot"):  # so that only the reserve is free
            snapshot.unlink(missing_ok=True)
        fill_disk(small_disk)
        installation.run(*command)
    assert installation.list_quarantine() == []
    assert installation.count_examples()["ham"] == 39
    assert get_state_size(installation) < 5 * MIB


@pytest.mark.parametrize("has_open_reader", [pytest.param(False, marks=pytest.mark.long), True])
@pytest.mark.slow(15)
def test_training_proceeds_during_bulk_forget(installation, has_open_reader):
    installation.train("spam", *map(mail.make_spam, range(100, 2100)), user=ANN)
    live_installation = Installation(load_settings(installation.config))
    remaining_counts = []
    with closing(sqlite3.connect(installation.state / "ledger.sqlite")) as reader:
        if has_open_reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM lessons").fetchone()
        with installation.start("forget", "--user", ANN) as forget:
            while forget.poll() is None:
                feedback = Message(mail.make_bulletin(len(remaining_counts)))
                TrainingService(live_installation).train_feedback([feedback], HAM, "")
                remaining_counts.append(ReportingService(live_installation).count_by_labeler().get(ANN, [0, 0])[1])
                time.sleep(0.05)  # the sampling interval
    # If `forget` blocked training until it finished, `remaining_counts` would hold only the initial count and 0.
    assert forget.returncode == 0
    assert len(set(remaining_counts)) > 2
    assert installation.count_examples() == {"spam": 40, "ham": 40 + len(remaining_counts)}


def test_snapshots_are_ordered_by_commit_instead_of_date(installation):
    installation.configure(snapshots_kept=2)
    for number in range(2):
        path = installation.state / "snapshots" / f"{installation.run('snapshot', 'save').out.strip()}.snapshot"
        path.rename(path.with_name(f"2999010{number}{path.name[8:]}"))
    installation.train("ham", mail.make_ham(100))
    latest_snapshot = installation.run("snapshot", "save").out.strip()
    assert installation.run_json("snapshot", "list")[0]["name"] == latest_snapshot
    assert installation.run_json("status")[0]["snapshot"] == latest_snapshot
    installation.train("ham", mail.make_ham(101))
    assert installation.run("snapshot", "restore").out.startswith(f"restored {latest_snapshot}")
    assert installation.count_examples()["ham"] == 41
