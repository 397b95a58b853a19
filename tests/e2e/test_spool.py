"""Training examples submitted as spool files."""

import os
import pwd

import pytest

from bayesfilter.config import load_settings
from bayesfilter.store import spool as spool_module
from tests.support import mail
from tests.support.installation import write_spool_file
from tests.support.sink import wait_until


@pytest.mark.slow(10)
@pytest.mark.parametrize("file_count", [300, pytest.param(1000, marks=pytest.mark.long)])
def test_spool_backlog_survives_sigkill(installation, sink, spool, file_count):
    for number in range(file_count):
        write_spool_file(spool, number, b"spam bob\n" + mail.make_spam(100 + number))
    daemon = installation.serve(sink)
    daemon.wait_for_log("event=taught", 3)
    daemon.kill()
    daemon = installation.serve(sink)
    assert daemon.send(mail.make_ham()) == 250
    wait_until(lambda: not os.listdir(spool), 120)
    assert installation.run_json("status")[0]["users"] == {"bob": file_count}
    assert len(daemon.workers) == 2
    assert installation.get_scores(mail.make_ham())[0] < 0


def test_latest_valid_spool_file_determines_label(installation, sink, spool):
    write_spool_file(spool, "b", b"spam bob\n" + mail.make_bulletin(1), 1e9)
    write_spool_file(spool, "a", b"HAM Bob\r\n" + mail.make_bulletin(1), 1e9 + 1)
    for name, content in {
        "nobody": b"spam \n" + mail.make_ham(),
        "label": b"junk bob\n",
        "empty": b"spam bob\n",
    }.items():
        write_spool_file(spool, name, content)
    (spool / "link").symlink_to(write_spool_file(installation.directory, "secret", b"spam bob\n" + mail.make_ham()))
    os.mkfifo(spool / "pipe")
    daemon = installation.serve(sink)
    wait_until(lambda: all(name.endswith(".refused") for name in os.listdir(spool)))
    assert len(os.listdir(spool)) == daemon.log.count("lesson_refused") == 5
    directory = installation.save_messages(mail.make_bulletin(1))
    assert installation.run_json("classify", directory, "--user", "bob")[0]["verdict"] == "ham"


def test_spool_is_not_read_while_rebuild_is_due(installation, sink, spool):
    daemon = installation.serve(sink, disabled_plugins=["urls"])
    write_spool_file(spool, 1, b"spam bob\n" + mail.make_spam())
    daemon.wait_for_log("spool_not_read")
    installation.run("rebuild")
    daemon.wait_for_log("event=taught")


def test_shell_account_trains_only_as_itself(tmp_path, monkeypatch):
    path = write_spool_file(tmp_path, 1, b"spam boss\n" + mail.make_ham())
    monkeypatch.setattr(pwd, "getpwuid", lambda _uid: pwd.struct_passwd(("eve", "", 4242, 0, "", "", "/bin/sh")))
    assert spool_module.read_example(path, load_settings(os.devnull)).user == "eve"
    assert spool_module.read_example(path, load_settings(os.devnull, mail_accounts=["eve"])).user == "boss"


def test_failing_spool_file_does_not_block_others(installation, sink, spool):
    installation.install_plugin("corrupting", "if message.subject == 'poison': message.parts = None")
    installation.run("rebuild")
    long_name = "é" * 125
    messages = {"a": mail.make_spam(), long_name: mail.compose_message("x", "poison"), "b": mail.make_spam(99)}
    for index, (name, message) in enumerate(messages.items()):
        write_spool_file(spool, name, b"spam bob\n" + message, 1e9 + index)
    daemon = installation.serve(sink)
    wait_until(lambda: os.listdir(spool) == [f"{long_name[:100]}.refused"])
    assert installation.run_json("status")[0]["users"] == {"bob": 2}
    assert daemon.log.count("lesson_refused") == 1
