"""Delivery and training through Postfix and Dovecot, configured with the output of `setup`."""

import os
import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from bayesfilter import Message
from tests.support import mail
from tests.support.dovecot import Dovecot, is_version_23
from tests.support.postfix import Postfix
from tests.support.sink import wait_until


@pytest.fixture
def dovecot(installation, require):
    with Dovecot(require("dovecot", as_root=True), installation) as server:
        yield server
        assert not re.search("Error|Fatal", server.log), server.log


def get_training_events(daemon):
    return re.findall(r"event=taught label=(\w+) user=(\S+) (learnt=\d+ relabelled=\d+)", daemon.log)


def test_moving_delivered_mail_trains_user_model(installation, dovecot, require, extractor):
    relayed_path = installation.directory / "relayed"
    installation.install_plugin(
        "recorder", f"if message.envelope: open({str(relayed_path)!r}, 'wb').write(message.raw)"
    )
    installation.run("rebuild")
    with (
        Postfix(require("postfix", as_root=True), dovecot, "lmtp") as postfix,
        dovecot.login("Bob@example.net") as bob,
    ):
        postfix.connect(installation, "after-queue").start()
        daemon = installation.serve()

        def assert_delivered_to(message, folder):
            assert postfix.send(postfix.filtered, message) == 250
            delivered = Message(bob.fetch_newest(folder))
            relayed = Message(relayed_path.read_bytes())
            delivered_features, relayed_features = extractor.extract([delivered, relayed])
            assert np.array_equal(delivered_features.keys, relayed_features.keys)

        assert_delivered_to(mail.make_bulletin(0), "INBOX")
        bob.move_all("INBOX", "Junk")
        daemon.wait_for_log("event=taught")
        bob.move_all("Junk", "Trash")
        assert_delivered_to(mail.make_bulletin(1), "Junk")
        bob.move_all("Junk", "Trash")
        assert_delivered_to(mail.make_bulletin(2), "Junk")
        bob.move_all("Junk", "Archive")
        daemon.wait_for_log("label=ham")
        assert get_training_events(daemon) == [
            (label, "bob@example.net", "learnt=1 relabelled=0") for label in ("spam", "ham")
        ]
        assert bob.count("INBOX") == 0
        assert bob.count("Trash") == 2


def test_moves_are_spooled_privately_while_daemon_is_down(installation, sink, dovecot):
    with dovecot.login("bob") as bob:
        for number in range(3):
            bob.append("Junk", None, None, mail.make_bulletin(number))
    assert len(list(dovecot.spool.iterdir())) == 3
    listing_as_mail_user = subprocess.run(["ls", dovecot.spool], user="nobody", group="nogroup", extra_groups=[])
    assert listing_as_mail_user.returncode != 0
    daemon = installation.serve(sink)
    wait_until(lambda: not os.listdir(dovecot.spool))
    daemon.send(mail.make_bulletin(5), ["bob@example.net"])
    assert mail.get_verdict(sink.last_content) == "spam"


def test_lmtp_proxy_files_mail_by_per_recipient_verdict(installation, dovecot, require):
    installation.train("spam", mail.make_ham(), user="ann@example.net")
    lmtp_frontend = SimpleNamespace(server_address=installation.serve(dovecot, lmtp=True).address)
    with (
        Postfix(require("postfix", as_root=True), lmtp_frontend, "lmtp").start() as postfix,
        dovecot.login("ann@example.net") as ann,
        dovecot.login("bob@example.net") as bob,
    ):
        assert postfix.send(postfix.filtered, mail.make_ham(), ["ann@example.net", "bob@example.net"]) == 250
        wait_until(lambda: postfix.log.count("status=sent") == 2)
        assert [ann.count("INBOX"), ann.count("Junk")] == [0, 1]
        assert [bob.count("INBOX"), bob.count("Junk")] == [1, 0]


GERMAN_FOLDERS = {"Unerwuenscht": r"\Junk", "Weg damit": r"\Trash", "Archiv": None}


@pytest.mark.parametrize("mode", ["after-queue", "before-queue"])
def test_feedback_loop_with_localized_folders_under_namespace_prefix(installation, require, mode):
    junk, trash, archive = (f"INBOX.{name}" for name in GERMAN_FOLDERS)
    with (
        Dovecot(require("dovecot", as_root=True), installation, GERMAN_FOLDERS, "INBOX.") as dovecot,
        Postfix(require("postfix", as_root=True), dovecot, "lmtp") as postfix,
        dovecot.login("bob@example.net") as bob,
    ):
        postfix.connect(installation, mode).start()
        daemon = installation.serve()

        def assert_delivered_to(message, folder):
            assert postfix.send(postfix.filtered, message) == 250
            assert bob.fetch_newest(folder).endswith(message[-100:])

        assert_delivered_to(mail.make_bulletin(0), "INBOX")
        bob.move_all("INBOX", junk)
        daemon.wait_for_log("event=taught")
        bob.move_all(junk, trash)
        assert_delivered_to(mail.make_bulletin(1), junk)
        bob.move_all(junk, trash)
        assert_delivered_to(mail.make_spam(), junk)
        bob.move_all(junk, archive)
        daemon.wait_for_log("label=ham")
        assert get_training_events(daemon) == [
            (label, "bob@example.net", "learnt=1 relabelled=0") for label in ("spam", "ham")
        ]

        user_sieve_path = dovecot.directory / "homes/bob/.dovecot.sieve"
        user_sieve_path.write_text('require "fileinto"; if address :is "from" "ann@example.org" { fileinto "INBOX"; }')
        assert_delivered_to(mail.make_gtube(), "INBOX")
        assert b"X-Spam-Flag: YES" in bob.fetch_newest("INBOX")
        assert_delivered_to(mail.make_gtube().replace(b"ann@", b"eve@"), junk)
        assert "Dovecot's Junk and Trash folders are known" in installation.run("doctor", status=None).out
        assert not re.search("Error|Fatal", dovecot.log), dovecot.log


def test_training_label_depends_on_source_and_target_folder(installation, dovecot):
    tagged_spam = b"X-Bayesfilter: spam; probability=1\r\nX-Spam-Flag: YES\r\n" + mail.make_spam()
    trash_folders = [
        "Papierkorb",
        "Bin",
        "Corbeille",
        "Deleted Items",
        "Trash.2026",
        "&BBoEPgRABDcEOAQ9BDA-",
        "Gel&APY-schte Elemente",
    ]
    labels_by_move = {("Junk", name): None for name in trash_folders} | {
        ("INBOX", "Spam"): "spam",
        ("INBOX", "Junk E-mail"): "spam",
        ("Spam", "INBOX"): "ham",
        ("Junk", "Binder"): "ham",
        ("INBOX", "Archive"): None,
        ("INBOX", "Projects.Spam"): None,
        ("Trash", "INBOX"): None,
    }

    def drain_spool():
        labels = [path.read_text().partition(" ")[0] for path in dovecot.spool.iterdir()]
        for path in dovecot.spool.iterdir():
            path.unlink()
        return labels

    with dovecot.login("bob") as bob:
        for (source, target), label in labels_by_move.items():
            for name in (source, target):
                bob.create(f'"{name}"')
            bob.append(f'"{source}"', None, None, mail.make_ham())
            drain_spool()
            bob.select(f'"{source}"')
            assert bob.copy("*", f'"{target}"')[0] == "OK"
            assert drain_spool() == ([label] if label else []), (source, target)
        for folder, message, expected in (
            ("INBOX", tagged_spam, ["ham"]),
            ("INBOX", mail.make_spam(), []),
            ("Bin", tagged_spam, []),
        ):
            bob.append(folder, None, None, message)
            assert drain_spool() == expected


def test_setup_lifecycle_with_existing_sieve_settings(installation, require, tmp_path):
    program = require("dovecot", as_root=True)
    if not is_version_23(program):
        pytest.skip("from 2.4, settings are named, and cannot collide")
    existing_settings = "plugin {\n  sieve_after = /dev/null\n  imapsieve_mailbox1_name = Other\n"
    existing_settings += "  sieve_global_extensions = +editheader\n}\n"
    with Dovecot(program, installation, extra_settings=existing_settings) as dovecot:
        settings = dovecot.directory / "conf.d/95-bayesfilter.conf"
        for expected in ("sieve_after2 =", "imapsieve_mailbox2_name = *", "= +editheader +vnd.dovecot.pipe\n"):
            assert expected in settings.read_text()
        with settings.open("a") as file:
            file.write("namespace inbox {\n  mailbox Fort {\n    special_use = \\Trash\n  }\n}\n")
        assert "does not match Dovecot's folder Fort" in installation.run("doctor", status=os.EX_CONFIG).out
        settings.write_text(settings.read_text().replace("learn.sieve", "learn-ham.sieve"))
        assert "deleting spam can train it as ham" in installation.run("doctor", status=os.EX_CONFIG).out
