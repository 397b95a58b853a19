"""Reading of mailbox formats, and the training label derived from a message's folder and flags."""

import bz2
import gzip
import lzma
import sys
from importlib import import_module

import pytest

from bayesfilter import Message
from bayesfilter.mailboxes.files import NOT_MAIL, read_file
from bayesfilter.mailboxes.folders import parse_folder_path
from bayesfilter.mailboxes.listing import list_files
from tests.support import mail
from tests.support.mailboxes import make_emlx, make_mbox, make_tar, make_zip, write_files

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
MESSAGES = [mail.make_ham(number) for number in range(3)]
MAILDIR = {f"Maildir/cur/{number}:2,S": message for number, message in enumerate(MESSAGES)} | {
    "Maildir/dovecot-uidlist": b"3 V1 N4\n",
    "Maildir/tmp/1799000000.M1.mx": mail.make_ham(9),
    "__MACOSX/Maildir/cur/._0": b"\0\5\26\7",
}
CONTAINERS = {
    "mbox": make_mbox(*MESSAGES),
    "bare separators": make_mbox(*MESSAGES, separator=b"From "),
    "dashes": make_mbox(*MESSAGES, separator=b"From - "),
    "no dates": make_mbox(*MESSAGES, separator=b"From MAILER-DAEMON").replace(b"\n", b"\r\n"),
    "UTF-16": make_mbox(*MESSAGES).decode().encode("utf-16"),
    "tar": make_tar(MAILDIR),
    "zip": make_zip(MAILDIR),
    "zip of a compressed mbox": make_zip({"Takeout/Mail/all.mbox.gz": gzip.compress(make_mbox(*MESSAGES))}),
}


def read_mailboxes(directory, files, *, account=False, relative_path="", max_bytes=1 << 20):
    """Write `files` to `directory`, and return the stored messages under `relative_path`."""
    write_files(directory, files)
    stored_messages = []
    for mail_file in list_files([str(directory / relative_path)], whole_accounts=account):
        stored_messages.extend(read_file(mail_file, max_bytes))
    return stored_messages


def get_identities(messages):
    return [Message(message).identity for message in messages]


def get_training_uses(stored_messages, explicit_label=None):
    """Return the training use of every message, keyed by the number in its Message-ID."""
    use_by_number = {}
    for message in stored_messages:
        if message.raw:
            number = int(Message(message.raw).headers["message-id"][1:].partition(".")[0])
            use_by_number[number] = message.get_training_use(explicit_label)
    return use_by_number


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd.compress])
@pytest.mark.parametrize("container", CONTAINERS)
def test_messages_are_read_from_compressed_container(tmp_path, container, compress):
    stored_messages = read_mailboxes(tmp_path, {"file": compress(CONTAINERS[container])}, relative_path="file")
    assert get_identities(message.raw for message in stored_messages) == get_identities(MESSAGES)


@pytest.mark.parametrize(
    "stored", [make_emlx(MESSAGES[0], 1), MESSAGES[0].decode().encode("utf-16"), zstd.compress(MESSAGES[0])]
)
def test_single_message_file_is_unwrapped(tmp_path, stored):
    assert get_identities(message.raw for message in read_mailboxes(tmp_path, {"file": stored})) == get_identities(
        MESSAGES[:1]
    )


@pytest.mark.parametrize(
    "body_text",
    [
        "From 9:15 until noon, or\nlater if you like",
        "From 10:30 on 5 May 2027 we meet\nNote: bring tea",
        "From me\nPS: hi",
    ],
)
def test_unquoted_from_line_in_body_does_not_split_mbox(tmp_path, body_text):
    messages = [mail.compose_message(f"Hello {number}\n\n{body_text}\n") for number in range(3)]
    assert get_identities(
        message.raw for message in read_mailboxes(tmp_path, {"box": make_mbox(*messages, quote=b"")})
    ) == get_identities(messages)


@pytest.mark.parametrize(
    ("signature", "advice"),
    [
        (b"2 M1e C6b000000\n\1\2N 0000\n", "doveadm backup"),
        (b"Dovecot-LZ4\r*\x9b\xc5", "doveadm backup"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "msgconvert"),
        (b"!BDN", "readpst"),
        (b"7z\xbc\xaf\x27\x1c", "7z x"),
        (gzip.compress(b"!BDN"), "readpst"),
    ],
)
def test_unsupported_format_error_names_conversion_tool(tmp_path, signature, advice):
    is_gzip = signature.startswith(b"\x1f")
    message = read_mailboxes(tmp_path, {"u.1": signature if is_gzip else signature + MESSAGES[0]})[0]
    assert advice in message.problem
    assert not message.raw


def test_non_mail_files_are_skipped_unless_named(tmp_path):
    non_mail_files = {
        "log.html": b"<html>Applied</html>",
        "rules.dat": b'version="9"\n',
        "README": b"Hello\n\nFrom: me\n",
    }
    assert [message.problem for message in read_mailboxes(tmp_path, non_mail_files)] == [NOT_MAIL] * 3
    assert read_mailboxes(tmp_path, {}, relative_path="README")[0].raw == non_mail_files["README"]


def test_truncated_archive_yields_intact_messages_then_error(tmp_path):
    compressed = gzip.compress(make_mbox(*map(mail.make_ham, range(2000))))
    *intact, last = read_mailboxes(tmp_path, {"box.gz": compressed[: len(compressed) // 2]})
    assert len(intact) > 100
    assert get_identities(message.raw for message in intact) == get_identities(map(mail.make_ham, range(len(intact))))
    assert "ended before" in last.problem


PACKERS = [gzip.compress, zstd.compress, lambda content: make_zip({"box": content})]


@pytest.mark.parametrize("pack", PACKERS)
def test_excessive_compression_ratio_is_rejected(tmp_path, pack):
    bomb = pack(make_mbox(MESSAGES[0]) + b"\n" * 30_000_000)
    assert "times its size" in read_mailboxes(tmp_path, {"bomb": bomb})[-1].problem


@pytest.mark.parametrize("pack", PACKERS)
def test_excessive_archive_nesting_is_rejected(tmp_path, pack):
    nested = MESSAGES[0]
    for _ in range(6):
        nested = pack(nested)
    assert "layers" in read_mailboxes(tmp_path, {"bomb": nested})[-1].problem


def make_flagged_message(headers, number):
    return headers.encode() + b"\r\n" + mail.make_ham(number)


def test_deleted_or_junk_mail_is_not_trained_as_ham(tmp_path):
    files = {
        "Inbox": make_mbox(
            make_flagged_message("X-Mozilla-Status: 0001", 0),
            make_flagged_message("X-Mozilla-Status: 0009", 1),
            make_flagged_message("X-Mozilla-Status: 0001\r\nX-Mozilla-Status2: 00200000", 2),
            make_flagged_message("Status: RO\r\nX-Status: D", 3),
            make_flagged_message("Received: from forger\r\nX-Mozilla-Status: 0008", 4),
            make_flagged_message("X-GM-THRID: 1\r\nX-Gmail-Labels: Opened,\r\n Spam", 5),
            make_flagged_message("X-GM-THRID: 1\r\nX-Gmail-Labels: =?UTF-8?Q?Papierkorb,Ge=C3=B6ffnet?=", 6),
        ),
        "Maildir/cur/7:2,ST": mail.make_ham(7),
        "Messages/8.emlx": make_emlx(mail.make_ham(8), 3),
        "Junk": make_mbox(mail.make_ham(9)),
        "old.tar": make_tar({"./.Spam/cur/10:2,S": mail.make_ham(10)}),
    }
    expected = ["ham", "deleted", "deleted", "deleted", "ham", "junk", "trash", "deleted", "deleted", "junk", "junk"]
    assert get_training_uses(read_mailboxes(tmp_path, files), "ham") == dict(enumerate(expected))


APPLE_MAIL_PATH = "V10/0A1B2C3D-0000-4000-8000-000000000001/{}.mbox/0A1B2C3D-0000-4000-8000-000000000002/Data/1/{}"
ACCOUNTS = {
    "Maildirs": {
        "ann/Maildir/cur/0:2,S": mail.make_ham(0),
        "ann/Maildir/.INBOX.Junk/new/1": mail.make_ham(1),
        "bob/new/2": mail.make_ham(2),
        "bob/tmp/9": mail.make_ham(9),
        "bob/.Gel&APY-schte Elemente.2026/cur/3:2,S": mail.make_ham(3),
        "bob/Sent/cur/4:2,S": mail.make_ham(4),
    },
    "Thunderbird": {
        "x.default/prefs.js": b"user_pref();",
        "x.default/cache/9.eml": mail.make_ham(9),
        "x.default/Mail/Feeds/News": make_mbox(mail.make_ham(9)),
        "x.default/Mail/Local Folders/Inbox": make_mbox(
            make_flagged_message("X-Mozilla-Status: 0001", 0), make_flagged_message("X-Mozilla-Status: 0000", 2)
        ),
        "x.default/ImapMail/host/[Gmail].sbd/Spam": make_mbox(mail.make_ham(1)),
        "x.default/ImapMail/host/Trash.sbd/Old": make_mbox(mail.make_ham(3)),
        "x.default/ImapMail/host/Sent-1": make_mbox(mail.make_ham(4)),
    },
    "Apple Mail": {
        APPLE_MAIL_PATH.format("INBOX", "Messages/0.emlx"): make_emlx(mail.make_ham(0), 1),
        APPLE_MAIL_PATH.format("INBOX", "Attachments/0/2/9.eml"): mail.make_ham(9),
        APPLE_MAIL_PATH.format("Junk", "Messages/1.partial.emlx"): make_emlx(mail.make_ham(1), 0),
        APPLE_MAIL_PATH.format("INBOX", "Messages/2.emlx"): make_emlx(mail.make_ham(2), 0),
        APPLE_MAIL_PATH.format("Deleted Messages", "Messages/3.emlx"): make_emlx(mail.make_ham(3), 1),
        APPLE_MAIL_PATH.format("Sent Messages", "Messages/4.emlx"): make_emlx(mail.make_ham(4), 1),
    },
    "Takeout": {
        "takeout.zip": make_zip(
            {
                "Takeout/archive_browser.html": b"<html></html>",
                "Takeout/Mail/All mail Including Spam and Trash.mbox": make_mbox(
                    *(
                        make_flagged_message(f"X-GM-THRID: 1\r\nX-Gmail-Labels: {labels}", number)
                        for number, labels in enumerate(
                            ["Archived,Opened", "Spam,Unread", "Inbox,Unread", "Trash", "Sent"]
                        )
                    )
                ),
            }
        )
    },
}


@pytest.mark.parametrize("kind", ACCOUNTS)
def test_account_training_use_follows_folder_role(tmp_path, kind):
    stored_messages = read_mailboxes(tmp_path / "home", ACCOUNTS[kind], account=True)
    assert get_training_uses(stored_messages) == {0: "ham", 1: "spam", 2: "unread", 3: "trash", 4: "sent"}


@pytest.mark.parametrize(
    ("path", "role"),
    [(".Junk.Not spam/cur", "unclear"), (".Spam.2025/cur", "unclear"), ("Binder", "kept"), ("Junkers", "kept")],
)
def test_ambiguous_folder_name_is_not_treated_as_junk(path, role):
    assert parse_folder_path(path)[1] == role
