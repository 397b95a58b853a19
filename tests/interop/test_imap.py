"""The IMAP frontend, against Dovecot over TLS."""

import os
import shlex
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from bayesfilter.store.files import lock_directory
from tests.support import forking, mail
from tests.support.dovecot import Provider, is_version_23
from tests.support.faulty_stages import install_faults, make_faulty
from tests.support.ports import reserve_port
from tests.support.sink import wait_until

ANN = "ann@example.net"
JUNK = "Unerbeten"
TRASH = "Weg"
SENT = "Raus"
FOLDERS = {JUNK: "\\Junk", TRASH: "\\Trash", SENT: "\\Sent", "Archive": None}
WITHOUT_MOVE = "imap_capability = IMAP4rev1 IDLE UIDPLUS\n"
INITIAL_EXAMPLE_COUNTS = {"spam": 40, "ham": 40}
FIRST_KILL_STEP = 14  # the earlier steps only connect and list the folders


@pytest.fixture
def dovecot(require):
    return require("dovecot", as_root=True)


@pytest.fixture
def provider(dovecot, empty_installation):
    with Provider(dovecot, empty_installation, FOLDERS) as server:
        yield server


@pytest.fixture
def mailbox(provider):
    return provider.login(ANN)


@contextmanager
def run_watcher(installation, url):
    """Run `bayesfilter imap` in the background for the duration of the block."""
    log_path = installation.directory / "imap.log"
    process = installation.start("imap", url, log_path=log_path)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in log_path.read_text()


def run_pass(installation, provider, *flags, status=0):
    return installation.run("imap", provider.get_url(), "--once", *flags, status=status)


def count_training_events(installation):
    return (installation.directory / "imap.log").read_text().count("event=taught")


@pytest.mark.slow(10)
def test_account_lifecycle_from_initial_training_to_uidvalidity_change(empty_installation, provider, mailbox):
    installation = empty_installation
    unread = mail.make_ham(52)
    mailbox.put("Archive", *map(mail.make_ham, range(40)), flags="\\Seen")
    mailbox.put(JUNK, *map(mail.make_spam, range(40)))
    mailbox.put(TRASH, mail.make_spam(50), flags="\\Seen")
    mailbox.put(SENT, mail.make_ham(51), flags="\\Seen")
    mailbox.put("INBOX", unread)
    summary = installation.run("train", "--account", provider.get_url()).out
    rows = [line.split() for line in summary.splitlines()]
    assert [JUNK, "40", "0"] in rows
    assert [TRASH, "0", "0", "1", "trash"] in rows
    assert ["INBOX", "0", "0", "1", "unread"] in rows
    assert [SENT, "0", "0", "1", "sent"] in rows
    assert installation.count_examples() == INITIAL_EXAMPLE_COUNTS

    false_positive = mail.make_spam(60)
    false_negative = mail.make_ham(61)
    spam = mail.make_spam(62)
    with run_watcher(installation, provider.get_url()):
        mailbox.put("INBOX", false_positive, false_negative, spam)
        wait_until(lambda: len(mailbox.fetch_messages(JUNK)) == 42)
        assert mailbox.fetch_messages("INBOX") == {unread: set(), false_negative: set()}
        assert "already" in run_pass(installation, provider, status=os.EX_USAGE).err
        mailbox.move_one(false_positive, JUNK, "INBOX")
        mailbox.move_one(false_negative, "INBOX", JUNK)
        wait_until(lambda: count_training_events(installation) == 2)

        previous_uid_validities = {folder: mailbox.fetch_uid_validity(folder) for folder in ("INBOX", *FOLDERS)}
        provider.kill()
        provider.reset_uids()
        provider.start()
        mailbox = provider.login(ANN)
        mailbox.put("INBOX", mail.make_spam(63))
        for folder, previous_uid_validity in previous_uid_validities.items():
            assert mailbox.fetch_uid_validity(folder) > previous_uid_validity, folder
        wait_until(lambda: mail.make_spam(63) in mailbox.fetch_messages(JUNK), 60)

    mailbox.move_one(spam, JUNK, TRASH)
    assert "taught" not in run_pass(installation, provider).err
    assert mailbox.fetch_messages("INBOX") == {unread: set(), false_positive: set()}
    assert not any(mailbox.fetch_messages(JUNK).values())
    assert count_training_events(installation) == 2
    assert installation.count_examples() == {"spam": 41, "ham": 41}
    assert installation.run_json("report")[0]["corrections"] == {"ham_tagged": 1, "spam_missed": 1}


def test_only_user_moves_between_passes_are_trained(installation, provider, mailbox):
    preexisting_junk = mail.make_ham(100)
    archived = mail.make_bulletin(1)
    copied_from_junk = mail.make_spam(101)
    read_spam = mail.make_spam(102)
    mailbox.put(JUNK, preexisting_junk)
    mailbox.put("Archive", archived, flags="\\Seen", date=time.time() - 86400)
    mailbox.put("INBOX", copied_from_junk)
    mailbox.put("INBOX", read_spam, flags="\\Seen")
    run_pass(installation, provider)
    mailbox.put(JUNK, mail.make_ham(103))  # as the provider's filter would
    run_pass(installation, provider)
    assert installation.count_examples() == INITIAL_EXAMPLE_COUNTS
    assert list(mailbox.fetch_messages("INBOX")) == [read_spam]

    moved_before_pass = mail.make_bulletin(2)
    mailbox.move_one(preexisting_junk, JUNK, "Archive")
    mailbox.move_one(copied_from_junk, JUNK, "INBOX", "COPY")
    mailbox.move_one(archived, "Archive", JUNK)
    mailbox.put("INBOX", moved_before_pass)
    mailbox.move_one(moved_before_pass, "INBOX", JUNK)
    run_pass(installation, provider)
    expected_summary = "0 learnt, 0 relabelled, 2 already known"
    assert installation.train("ham", preexisting_junk, copied_from_junk).startswith(expected_summary)
    assert installation.train("spam", archived, moved_before_pass).startswith(expected_summary)
    assert copied_from_junk in mailbox.fetch_messages("INBOX")


def test_redelivered_spam_is_not_trained_as_ham(installation, provider, mailbox):
    for hop in (b"a", b"b"):
        mailbox.put("INBOX", b"Received: from %s.example\r\n" % hop + mail.make_spam(100))
        for _ in range(2):
            run_pass(installation, provider)
        mailbox.move_all(JUNK, TRASH)
    assert len(mailbox.fetch_messages(TRASH)) == 2
    assert installation.count_examples() == INITIAL_EXAMPLE_COUNTS


def test_duplicate_spam_is_moved_to_junk_without_training(installation, provider, mailbox):
    mailbox.put("INBOX", mail.make_spam(100), *map(mail.make_ham, range(100, 170)), mail.make_spam(100))
    for _ in range(2):
        run_pass(installation, provider)
        assert mailbox.count("INBOX") == 70
        assert mailbox.count(JUNK) == 2
        assert installation.count_examples() == INITIAL_EXAMPLE_COUNTS


def test_stage_failure_does_not_abort_pass(installation, provider, mailbox):
    install_faults(installation)
    installation.run("rebuild")
    faulty_messages = [make_faulty(fault) for fault in ("crash", "hang", "exception")]
    for index, message in enumerate([*faulty_messages, mail.make_spam(100)]):
        mailbox.put("INBOX", b"Message-ID: <%d@example.org>\r\n" % index + message)
    assert "event=stage_failed stage=html" in run_pass(installation, provider).err
    assert mailbox.count("INBOX") == 1
    assert mailbox.count(JUNK) == 3
    mailbox.move_all("INBOX", JUNK)
    assert "event=message_skipped" in run_pass(installation, provider).err
    assert not run_pass(installation, provider).err


def test_dry_run_changes_no_state(installation, provider, mailbox):
    mailbox.put("INBOX", mail.make_spam(100))
    assert "would_move" in installation.run("imap", provider.get_url(), "--dry-run").err
    assert len(mailbox.fetch_messages("INBOX")) == 1
    assert installation.run_json("history") == []
    run_pass(installation, provider)
    assert list(mailbox.fetch_messages(JUNK)) == [mail.make_spam(100)]


def test_missing_junk_folder_is_created_under_namespace_prefix(installation, dovecot):
    with Provider(dovecot, installation, {"Archive": None}, "INBOX.") as provider:
        mailbox = provider.login(ANN)
        mailbox.put("INBOX", mail.make_spam(100))
        run_pass(installation, provider)
        assert list(mailbox.fetch_messages("INBOX.Junk")) == [mail.make_spam(100)]


def run_proxied_pass(installation, provider, user, listener, kill_step=None):
    """Run one pass through a proxy on `listener`, kill it at `kill_step`, and return its exit status.

    Each client packet counts as two steps: it is dropped at the even step, and forwarded at the odd step.
    """
    url = provider.get_url(user, listener.getsockname()[1])
    process = forking.Command(["imap", url, "--once"], b"", installation.environment, installation.directory)
    with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", provider.tls_port)) as server:
        has_responded = threading.Event()

        def forward_responses():
            with suppress(OSError):
                while response := server.recv(65536):
                    has_responded.set()
                    client.sendall(response)

        for connection in (client, server):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        forwarder = threading.Thread(target=forward_responses)
        forwarder.start()
        for packet_index, packet in enumerate(iter(lambda: client.recv(65536), b"")):
            if kill_step in (2 * packet_index, 2 * packet_index + 1):
                process.kill()
                if kill_step % 2:
                    has_responded.clear()
                    server.sendall(packet)
                    has_responded.wait(2)  # a TLS record without a complete command gets no response
                break
            server.sendall(packet)
        server.shutdown(socket.SHUT_RDWR)
        forwarder.join()
    exit_status = process.wait().returncode
    # The command's child process holds the account's lock too, and exits slightly after a killed parent.
    for account_directory in installation.state.glob("imap/*"):
        with lock_directory(account_directory, wait=True):
            pass
    return exit_status


@pytest.mark.slow(15)
@pytest.mark.parametrize(
    ("capabilities", "step_interval"),
    [
        pytest.param("", 3, id="MOVE", marks=pytest.mark.long),  # MOVE is atomic, so a sample of steps is sufficient
        pytest.param(WITHOUT_MOVE, 1, id="COPY", marks=pytest.mark.long),
        pytest.param(WITHOUT_MOVE, 9, id="COPY, sampled"),
    ],
)
def test_kill_at_any_step_neither_loses_nor_duplicates_mail(installation, dovecot, capabilities, step_interval):
    provider = installation.enter_context(Provider(dovecot, installation, {"Junk": None}, extra_settings=capabilities))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)  # fail instead of hanging if the command exits without connecting
        for kill_step in count(FIRST_KILL_STEP, step_interval):
            user = f"user{kill_step}"
            mailbox = provider.login(user)
            mailbox.put("INBOX", mail.make_spam(100), mail.make_ham(100), mail.make_spam(101))
            exit_status = run_proxied_pass(installation, provider, user, listener, kill_step)
            assert run_proxied_pass(installation, provider, user, listener) == 0
            assert mailbox.fetch_messages("INBOX") == {mail.make_ham(100): set()}
            assert mailbox.fetch_messages("Junk") == {mail.make_spam(100): set(), mail.make_spam(101): set()}
            mailbox.logout()
            if exit_status == 0:
                break
    assert kill_step > 26
    assert installation.count_examples() == INITIAL_EXAMPLE_COUNTS


def test_untrusted_certificate_is_rejected(installation, provider):
    mismatched_url = provider.get_url().replace("127.0.0.1", "localhost")
    assert "not trusted" in installation.run("imap", mismatched_url, status=os.EX_CONFIG).err
    installation.environment |= {"SSL_CERT_FILE": os.devnull}
    assert "not trusted" in run_pass(installation, provider, status=os.EX_CONFIG).err


def test_password_in_url_is_rejected_without_echo(installation):
    url = f"imaps://ann:hunter2@127.0.0.1:{reserve_port()}"
    error = installation.run("imap", url, status=os.EX_USAGE).err
    assert "command line" in error
    assert "hunter2" not in error


def test_plaintext_url_is_rejected(installation):
    url = f"imap://ann@127.0.0.1:{reserve_port()}"
    assert "imaps://" in installation.run("imap", url, status=os.EX_USAGE).err


def test_password_is_read_from_file_or_command(installation, provider, dovecot):
    installation.environment |= {"BAYESFILTER_IMAP_PASSWORD": ""}
    assert "--password-file" in run_pass(installation, provider, status=os.EX_USAGE).err
    (installation.directory / "password").write_bytes(b"\xef\xbb\xbfsecret\r\n\r\n")
    run_pass(installation, provider, "--password-file", "password")
    oauth_flags = ["--oauth2"] if is_version_23(dovecot) else []
    run_pass(installation, provider, "--password-command", "echo secret", *oauth_flags)
    refused = run_pass(installation, provider, "--password-command", "echo wröng", status=os.EX_CONFIG)
    assert "login was refused" in refused.err


def test_generated_user_unit_runs_filter(installation, provider, mailbox, require):
    (installation.directory / "pass word").write_text("secret\n")
    url = provider.get_url("ann%40example.net")
    script = installation.run("setup", "imap", url, "--password-file", "pass word").out
    subprocess.run(
        ["sh", "-c", "systemctl() { :; }\n" + script],
        env=os.environ | {"XDG_CONFIG_HOME": installation.directory},
        check=True,
    )
    (unit_path,) = installation.directory.glob("systemd/user/*.service")
    verification = subprocess.run([require("systemd-analyze"), "verify", unit_path], capture_output=True, text=True)
    assert verification.returncode == 0
    assert verification.stderr == ""

    exec_start = unit_path.read_text().partition("ExecStart=")[2].partition("\n")[0]
    command = shlex.split(exec_start.replace("%%", "%"))
    mailbox.put("INBOX", mail.make_spam(100))
    subprocess.run([*command, "--once"], env={"SSL_CERT_FILE": installation.directory / "ca.pem"}, check=True)
    assert list(mailbox.fetch_messages(JUNK)) == [mail.make_spam(100)]


def test_reply_to_sent_message_stays_in_inbox(installation, provider, mailbox):
    replies = [
        mail.replace_author("bob@example.net", mail.make_spam(number), f"In-Reply-To: <{number}.ham@example.org>\n")
        for number in (70, 71, 72)
    ]
    mailbox.put(SENT, mail.make_ham(70), flags="\\Seen")
    installation.run("train", "--account", provider.get_url())
    assert installation.run_json("classify", installation.save_messages(replies[0]))[0]["verdict"] == "ham"
    mailbox.put(SENT, mail.make_ham(71), flags="\\Seen")
    mailbox.put("INBOX", *replies)
    run_pass(installation, provider)
    assert set(mailbox.fetch_messages("INBOX")) == set(replies[:2])
    assert installation.count_examples() == INITIAL_EXAMPLE_COUNTS
