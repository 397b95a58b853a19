"""Lists the messages that have been added to an IMAP folder since its stored cursor."""

import hashlib
import time
from typing import NamedTuple

from imapclient import IMAPClient

from bayesfilter.mailboxes import imap
from bayesfilter.store.mailbox_state import Cursor, MessageLocation, Observation

# Received distinguishes a second delivery from a moved message, whose headers are unchanged.
_FINGERPRINT_HEADERS = "BODY.PEEK[HEADER.FIELDS (RECEIVED MESSAGE-ID DATE FROM SUBJECT)]"
_FINGERPRINT_BYTES = 16


class NewMessage(NamedTuple):
    """A message that has been added to a folder."""

    observation: Observation
    flags: set[bytes]
    size_bytes: int


class FolderChanges(NamedTuple):
    """The changes in one folder between two cursors."""

    new_messages: list[NewMessage]
    """In UID order."""
    cursor: Cursor
    """To be stored after `new_messages` have been processed."""
    previous_cursor: Cursor | None
    """None if the folder had no cursor or its UIDVALIDITY has changed. The whole folder is then listed."""
    has_missed_messages: bool
    """Whether messages were added and removed again between the two cursors."""


def is_same_position(cursor: Cursor, other_cursor: Cursor | None) -> bool:
    """Return whether `cursor` and `other_cursor` have the same UIDVALIDITY and UIDNEXT."""
    if other_cursor is None:
        return False
    return cursor.uid_validity == other_cursor.uid_validity and cursor.next_uid == other_cursor.next_uid


def fetch_cursor(client: IMAPClient, folder: str) -> Cursor:
    """Return the current cursor of `folder`, without selecting it on `client`."""
    status = client.folder_status(folder, ["UIDVALIDITY", "UIDNEXT"])
    return Cursor(status[b"UIDVALIDITY"], status[b"UIDNEXT"], time.time())


def select_read_only(client: IMAPClient, folder: str) -> Cursor:
    """Select `folder` read-only on `client`, and return its current cursor."""
    started_at = time.time()
    response = client.select_folder(folder, readonly=True)
    next_uid = response.get(b"UIDNEXT") or fetch_cursor(client, folder).next_uid
    return Cursor(response[b"UIDVALIDITY"], next_uid, started_at)


def fetch_changes(
    client: IMAPClient, folder: str, stored_cursor: Cursor | None, *, initially_unread_only: bool = False
) -> FolderChanges:
    """Select `folder` read-only on `client`, and return its changes since `stored_cursor`.

    With `initially_unread_only`, only unread messages are listed if `stored_cursor` is None.
    """
    cursor = select_read_only(client, folder)
    previous_cursor = stored_cursor if stored_cursor and stored_cursor.uid_validity == cursor.uid_validity else None
    first_uid = previous_cursor.next_uid if previous_cursor else 1
    criteria = ["UID", f"{first_uid}:{cursor.next_uid - 1}", "UNDELETED"]
    if initially_unread_only and stored_cursor is None:
        criteria.append("UNSEEN")
    uids = client.search(criteria) if first_uid < cursor.next_uid else []
    new_messages = []
    for uid, fields in imap.fetch_items(client, uids, ["FLAGS", "INTERNALDATE", "RFC822.SIZE", _FINGERPRINT_HEADERS]):
        headers = next((value for name, value in fields.items() if name.startswith(b"BODY[")), None)
        if headers is None:
            continue
        size_bytes = fields.get(b"RFC822.SIZE", 0)
        internal_date = fields.get(b"INTERNALDATE")
        arrived_at = internal_date.timestamp() if internal_date else 0
        fingerprint = _compute_fingerprint(headers, size_bytes)
        observation = Observation(fingerprint, MessageLocation.KEPT, folder, cursor.uid_validity, uid, arrived_at)
        new_messages.append(NewMessage(observation, imap.get_flags(fields), size_bytes))
    new_messages.sort(key=lambda message: message.observation.uid)  # a server may respond in any order
    has_missed_messages = previous_cursor is not None and len(new_messages) < cursor.next_uid - first_uid
    return FolderChanges(new_messages, cursor, previous_cursor, has_missed_messages)


def _compute_fingerprint(headers: bytes, size_bytes: int) -> bytes:
    """Hash `headers` with whitespace normalized, or `size_bytes` if they are empty."""
    normalized_headers = b" ".join(headers.split())
    return hashlib.sha256(normalized_headers or b"%d" % size_bytes).digest()[:_FINGERPRINT_BYTES]
