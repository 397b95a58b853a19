"""A message read from a mailbox, with its folder and the flags that the mail program recorded for it."""

import re
from typing import NamedTuple

from bayesfilter.mail.decoding import decode_words
from bayesfilter.mail.headers import Headers, split_fields
from bayesfilter.mail.verdict_headers import get_header_length
from bayesfilter.mailboxes.folders import Role, parse_folder_path

_MAILDIR_FLAGS = re.compile(r"[:;!_\uf022]2,([A-Za-z]*)$")  # Windows forbids the colon in file names
_FIRST_TRANSMITTED_FIELD = re.compile(rb"(?i)\n(?:received|from):")
_STATUS_FIELDS = re.compile(rb"\n(X-)?Status: *([A-Z]*)\r?$", re.MULTILINE)
_MAX_HEADER_BYTES = 64 * 1024

_MOZILLA_READ = 0x1
_MOZILLA_EXPUNGED = 0x8
_MOZILLA_IMAP_DELETED = 0x200000

_APPLE_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})<")
_APPLE_READ = 0x1
_APPLE_ROLE_BY_FLAG = {0x2: Role.DELETED, 0x40: Role.DRAFTS, 0x1000000: Role.JUNK}

_MAX_GMAIL_LABELS = 100
_GMAIL_ROLE_PRECEDENCE = (Role.JUNK, Role.TRASH, Role.DRAFTS, Role.SENT, Role.UNCLEAR)
_GMAIL_UNREAD_LABELS = frozenset(
    ("unread", "ungelesen", "non lus", "non lu", "no leído", "no leídos", "da leggere", "não lida", "ongelezen")
)


class StoredMessage(NamedTuple):
    """A message, or in `problem` the reason why it could not be read."""

    path: str
    raw: bytes
    problem: str = ""
    folder: str = ""
    role: Role = Role.KEPT
    is_unread: bool = False
    """Also False if the mailbox does not record it."""

    def get_training_use(self, explicit_label: str | None) -> str:
        """Return `spam`, `ham`, or the reason why the message is not trained: `unread` or its role's value.

        `explicit_label` is the label that the user gave, or None to infer it from the folder in a whole account.
        """
        if explicit_label is None:
            if self.role is Role.KEPT:
                return "unread" if self.is_unread else "ham"
            return "spam" if self.role is Role.JUNK else self.role.value
        is_contradicted = self.role is Role.JUNK and explicit_label == "ham"
        if is_contradicted or self.role in (Role.DELETED, Role.TRASH):
            return self.role.value
        return explicit_label


def format_size_error(size_limit: int) -> str:
    """Return the `problem` of a message that exceeds `size_limit` bytes."""
    return f"larger than max_message_size ({size_limit} bytes)"


def apply_maildir_flags(message: StoredMessage) -> StoredMessage:
    """Return `message` with the role and read status that its Maildir path encodes."""
    match = _MAILDIR_FLAGS.search(message.path)
    if not match:
        directory_name = message.path.rpartition("/")[0].rpartition("/")[2]
        return message._replace(is_unread=True) if directory_name == "new" else message
    flags = match[1]
    role = message.role
    if "T" in flags:
        role = Role.DELETED
    elif "D" in flags:
        role = Role.DRAFTS
    return message._replace(role=role, is_unread="S" not in flags)


def apply_apple_flags(message: StoredMessage, plist: bytes) -> StoredMessage:
    """Return `message` with the role and read status in `plist`, the trailer of an .emlx file."""
    match = _APPLE_FLAGS.search(plist)
    if not match:
        return message
    flags = int(match[1])
    role = next((role for flag, role in _APPLE_ROLE_BY_FLAG.items() if flags & flag), message.role)
    return message._replace(role=role, is_unread=not flags & _APPLE_READ)


def apply_header_flags(message: StoredMessage) -> StoredMessage:
    """Return `message` with the role and read status in its header fields, where an mbox stores them.

    Thunderbird's and Gmail's fields count only above the first Received or From field, where no sender can add them.
    """
    header = message.raw[: get_header_length(message.raw[:_MAX_HEADER_BYTES])]
    first_transmitted = _FIRST_TRANSMITTED_FIELD.search(header)
    local_header = header[: first_transmitted.start()] if first_transmitted else header
    local_fields = Headers(*split_fields(local_header.replace(b"\r", b"")))
    if "x-gmail-labels" in local_fields:
        return _apply_gmail_labels(message, decode_words(local_fields.undecoded("x-gmail-labels")).split(","))
    if "x-mozilla-status" in local_fields:
        flags = _parse_hex(local_fields.undecoded("x-mozilla-status"))
        flags |= _parse_hex(local_fields.undecoded("x-mozilla-status2"))
        is_deleted = bool(flags & (_MOZILLA_EXPUNGED | _MOZILLA_IMAP_DELETED))
        is_unread = not flags & _MOZILLA_READ
    else:
        status_by_prefix = dict(_STATUS_FIELDS.findall(header))  # the last X-Status and the last Status
        is_deleted = b"D" in status_by_prefix.get(b"X-", b"")
        is_unread = b"R" not in status_by_prefix.get(b"", b"R")
    return message._replace(role=Role.DELETED if is_deleted else message.role, is_unread=is_unread)


def _parse_hex(value: str) -> int:
    return int(value, 16) if re.fullmatch(r"[\da-fA-F]{1,8}", value) else 0


def _apply_gmail_labels(message: StoredMessage, raw_labels: list[str]) -> StoredMessage:
    labels = [" ".join(label.split()).strip('"') for label in raw_labels[:_MAX_GMAIL_LABELS]]
    is_unread = any(label.lower() in _GMAIL_UNREAD_LABELS for label in labels)
    name_by_role = {folder.role: folder.name for folder in map(parse_folder_path, labels)}
    for role in _GMAIL_ROLE_PRECEDENCE:
        if role in name_by_role:
            return message._replace(folder=name_by_role[role], role=role, is_unread=is_unread)
    return message._replace(folder="All mail", role=Role.KEPT, is_unread=is_unread)
