"""The store of quarantined messages, with their content and envelopes.

A method that gets a `mailbox` sees only the messages for that recipient, and none of their other recipients. With None
it sees everything. A message's id is the id of its verdict.
"""

import time
from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, Row, RowMapping, Select, delete, func, insert, select, update

from bayesfilter.chunks import split_into_chunks
from bayesfilter.config import Settings
from bayesfilter.errors import InputError, TemporaryError
from bayesfilter.log import escape_unprintable
from bayesfilter.store.database.factory import open_database
from bayesfilter.store.quarantine.credentials import Credentials
from bayesfilter.store.quarantine.message import QuarantinedMessage, encode_argument
from bayesfilter.store.quarantine.tables import SCHEMA, contents, recipients
from bayesfilter.store.quarantine.tables import quarantined_messages as messages
from bayesfilter.store.quarantine.trash import Trash, delete_unreferenced_contents

_MAX_IDS_PER_QUERY = 200
_MAX_MESSAGES_PER_DELETE = 50
_MAX_BYTES_PER_DELETE = 4 * 1024 * 1024
_MAX_SEARCH_LENGTH = 200
_MAX_SEARCH_WORDS = 5
_USAGE_CACHE_SECONDS = 10


class ClaimedError(TemporaryError):
    """Another request has claimed the message."""


class Quarantine:
    """The quarantine store that `settings` locate. Its methods also raise the errors that `Database` lists."""

    def __init__(self, settings: Settings) -> None:
        self._database = open_database(SCHEMA, settings)
        self.trash = Trash(self._database)
        self.credentials = Credentials(self._database)
        self._used_bytes = 0
        self._usage_measured_at = -float("inf")

    def add(self, message: QuarantinedMessage, content: bytes, capacity_bytes: int) -> None:
        """Store `message` and its `content` durably.

        Raises TemporaryError if the quarantine would exceed `capacity_bytes`, or the disk is nearly full.
        """
        message_row = message.to_row()
        recipient_rows = message.to_recipient_rows()
        self._require_space(message.size_bytes, capacity_bytes)
        with self._database.begin_write() as connection:
            connection.execute(insert(messages), message_row)
            connection.execute(insert(recipients), recipient_rows)
            connection.execute(insert(contents), {"id": message.id, "content": content})
        self._used_bytes += message.size_bytes

    def _require_space(self, size_bytes: int, capacity_bytes: int) -> None:
        is_usage_stale = time.monotonic() > self._usage_measured_at + _USAGE_CACHE_SECONDS
        if is_usage_stale or self._used_bytes + size_bytes > capacity_bytes:
            _, self._used_bytes = self.get_usage()
            self._usage_measured_at = time.monotonic()
        if self._used_bytes + size_bytes > capacity_bytes:
            raise TemporaryError("the quarantine is full; purge it, or raise quarantine_size")
        if not self._database.has_free_space_for(size_bytes):
            raise TemporaryError("the disk is nearly full; purge the quarantine")

    def get_usage(self) -> tuple[int, int]:
        """Return the number of quarantined messages, and the total bytes of those and of the trash."""
        with self._database.begin_read() as connection:
            message_count, size_bytes = connection.execute(select(func.count(), func.sum(messages.c.size))).one()
        return message_count, (size_bytes or 0) + self.trash.get_size_bytes()

    def iter_newest_first(self) -> Iterator[QuarantinedMessage]:
        """Yield all messages, reading one page per transaction."""
        first_page_query = select(messages.c.id).order_by(messages.c.id.desc()).limit(_MAX_IDS_PER_QUERY)
        query = first_page_query
        while page := self._load_messages(query, None):
            yield from page
            query = first_page_query.where(messages.c.id < page[-1].id)

    def search(
        self, text: str, mailbox: str | None, *, newest_first: bool, offset: int, limit: int
    ) -> list[QuarantinedMessage]:
        """Return up to `limit` matches from `offset` on, by ascending spam probability unless `newest_first`.

        Each word of `text` must occur in the author, subject, sender or id, or without `mailbox` in a recipient.
        """
        order = [messages.c.id.desc()] if newest_first else [messages.c.probability, messages.c.id]
        query = select(messages.c.id).where(*_build_search_conditions(text, mailbox))
        return self._load_messages(query.order_by(*order).offset(offset).limit(limit), mailbox)

    def count(self, text: str, mailbox: str | None) -> int:
        """Return the number of messages that `search` matches for `text` and `mailbox`."""
        query = select(func.count()).select_from(messages).where(*_build_search_conditions(text, mailbox))
        with self._database.begin_read() as connection:
            return connection.execute(query).scalar_one()

    def get(self, verdict_id: str, mailbox: str | None = None) -> QuarantinedMessage:
        """Return the message `verdict_id`, ignoring case. Raises InputError if it is not quarantined for `mailbox`."""
        normalized_id = escape_unprintable(verdict_id).strip().upper()
        query = select(messages.c.id).where(messages.c.id == normalized_id, *_build_visibility_conditions(mailbox))
        matches = self._load_messages(query, mailbox)
        if not matches:
            raise InputError(f"no message {verdict_id!r} is quarantined; `bayesfilter quarantine list` shows their ids")
        return matches[0]

    def _load_messages(self, id_query: "Select[str]", mailbox: str | None) -> list[QuarantinedMessage]:
        """Return the messages whose ids `id_query` selects, in that order."""
        with self._database.begin_read() as connection:
            verdict_ids = connection.execute(id_query).scalars().all()
            message_query = select(messages).where(messages.c.id.in_(verdict_ids))
            message_rows = {row["id"]: row for row in connection.execute(message_query).mappings()}
            recipient_query = select(recipients).where(recipients.c.id.in_(verdict_ids))
            recipient_rows: dict[str, list[RowMapping]] = {verdict_id: [] for verdict_id in verdict_ids}
            for row in connection.execute(recipient_query.order_by(recipients.c.id, recipients.c.position)).mappings():
                if mailbox is None or mailbox == row["mailbox"]:
                    recipient_rows[row["id"]].append(row)
        return [
            QuarantinedMessage.from_rows(message_rows[verdict_id], recipient_rows[verdict_id])
            for verdict_id in verdict_ids
        ]

    def get_content(self, verdict_id: str) -> bytes:
        """Return the content of the message `verdict_id`. Raises InputError if it has been deleted."""
        with self._database.begin_read() as connection:
            content = connection.execute(select(contents.c.content).where(contents.c.id == verdict_id)).scalar()
        if content is None:
            raise InputError(f"message {verdict_id} has just been deleted")
        return bytes(content)

    def claim(self, verdict_id: str, duration_seconds: float, mailbox: str | None = None) -> QuarantinedMessage:
        """Return the message `verdict_id`, locked against release and deletion until `end_claim` or `duration_seconds`.

        Raises ClaimedError if it is already claimed, and InputError if it is not quarantined for `mailbox`.
        """
        message = self.get(verdict_id, mailbox)
        claimed_until = time.time() + duration_seconds
        with self._database.begin_write() as connection:
            statement = update(messages).where(messages.c.id == message.id, _match_unclaimed())
            if not connection.execute(statement.values(claimed_until=claimed_until)).rowcount:
                raise ClaimedError(f"message {message.id} is being released by someone else")
        try:
            return self.get(message.id, mailbox)
        except InputError:  # it was released between the first read and the claim
            self.end_claim(message)
            raise

    def end_claim(self, message: QuarantinedMessage) -> None:
        """Release the claim on `message`."""
        with self._database.begin_write() as connection:
            connection.execute(update(messages).where(messages.c.id == message.id).values(claimed_until=0.0))

    def mark_unconfirmed(
        self, message: QuarantinedMessage, rcpt_arguments: Sequence[str], *, is_unconfirmed: bool
    ) -> None:
        """Record whether `message` may have been delivered to `rcpt_arguments`: true if `is_unconfirmed`."""
        statement = update(recipients).where(_match_recipients(message, rcpt_arguments))
        with self._database.begin_write() as connection:
            connection.execute(statement.values(may_have_it=is_unconfirmed))

    def remove_recipients(self, message: QuarantinedMessage, rcpt_arguments: Sequence[str]) -> None:
        """Remove `rcpt_arguments` from the recipients of `message`."""
        with self._database.begin_write() as connection:
            connection.execute(delete(recipients).where(_match_recipients(message, rcpt_arguments)))

    def delete(self, message: QuarantinedMessage) -> bool:
        """Delete `message` permanently. Return False if it is already deleted or is claimed."""
        return bool(self._delete_messages(messages.c.id == message.id, _match_unclaimed()))

    def delete_if_no_recipients(self, message: QuarantinedMessage) -> None:
        """Delete `message` if no recipient remains. Call it before `end_claim`, so that nobody can claim it empty."""
        self._delete_messages(messages.c.id == message.id, ~_match_any_recipient(recipients.c.id == message.id))

    def purge(self, quarantined_before: float) -> list[str]:
        """Delete the unclaimed messages from before the timestamp `quarantined_before`, and return their ids."""
        return self._delete_messages(messages.c.held_at < quarantined_before, _match_unclaimed())

    def _delete_messages(self, *conditions: ColumnElement[bool]) -> list[str]:
        """Delete in short transactions, so that new mail can be quarantined in between. Return the deleted ids."""
        query = select(messages.c.id, messages.c.size).where(*conditions).limit(_MAX_MESSAGES_PER_DELETE)
        deleted_ids: list[str] = []
        while True:
            with self._database.begin_delete() as connection:
                candidates = connection.execute(query.with_for_update()).all()
                batch_ids = _take_delete_batch(candidates)
                for table in (messages, recipients):
                    connection.execute(delete(table).where(table.c.id.in_(batch_ids)))
                delete_unreferenced_contents(connection, batch_ids)
            deleted_ids += batch_ids
            is_last_batch = len(batch_ids) == len(candidates) < _MAX_MESSAGES_PER_DELETE
            if is_last_batch:
                break
        if deleted_ids:
            self._database.scrub()
        return deleted_ids

    def list_unannounced_mailboxes(self) -> list[str]:
        """Return, sorted, the mailboxes that have messages which no digest has listed."""
        query = select(recipients.c.mailbox).where(~recipients.c.is_announced).distinct()
        with self._database.begin_read() as connection:
            return sorted(connection.execute(query).scalars())

    def list_unannounced(self, mailbox: str, limit: int) -> tuple[list[QuarantinedMessage], list[str]]:
        """Return up to `limit` messages for `mailbox` that no digest has listed, and the ids of all such messages.

        Both are in ascending order of spam probability.
        """
        id_query = select(messages.c.id).order_by(messages.c.probability)
        is_unannounced = _match_any_recipient(recipients.c.mailbox == mailbox, ~recipients.c.is_announced)
        with self._database.begin_read() as connection:
            verdict_ids = list(connection.execute(id_query.where(is_unannounced)).scalars())
        first_messages = self._load_messages(id_query.where(messages.c.id.in_(verdict_ids[:limit])), mailbox)
        return first_messages, verdict_ids

    def mark_announced(self, mailbox: str, verdict_ids: Sequence[str]) -> None:
        """Record that a digest to `mailbox` has covered the messages `verdict_ids`."""
        with self._database.begin_write() as connection:
            for chunk in split_into_chunks(verdict_ids, _MAX_IDS_PER_QUERY):
                statement = update(recipients).where(recipients.c.mailbox == mailbox, recipients.c.id.in_(chunk))
                connection.execute(statement.values(is_announced=True))


def _take_delete_batch(candidates: "Sequence[Row[str, int]]") -> list[str]:
    """Return the leading ids of `candidates`, up to and including the one that reaches _MAX_BYTES_PER_DELETE."""
    batch_ids = []
    batch_bytes = 0
    for verdict_id, size_bytes in candidates:
        if batch_bytes >= _MAX_BYTES_PER_DELETE:
            break
        batch_ids.append(verdict_id)
        batch_bytes += size_bytes
    return batch_ids


def _match_any_recipient(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    return messages.c.id.in_(select(recipients.c.id).where(*conditions))


def _match_recipients(message: QuarantinedMessage, rcpt_arguments: Sequence[str]) -> ColumnElement[bool]:
    encoded_arguments = [encode_argument(argument) for argument in rcpt_arguments]
    return (recipients.c.id == message.id) & recipients.c.argument.in_(encoded_arguments)


def _match_unclaimed() -> ColumnElement[bool]:
    return messages.c.claimed_until <= time.time()


def _build_visibility_conditions(mailbox: str | None) -> list[ColumnElement[bool]]:
    return [] if mailbox is None else [_match_any_recipient(recipients.c.mailbox == mailbox)]


def _build_search_conditions(text: str, mailbox: str | None) -> list[ColumnElement[bool]]:
    conditions = _build_visibility_conditions(mailbox)
    words = escape_unprintable(text[:_MAX_SEARCH_LENGTH]).lower().split()
    for word in words[:_MAX_SEARCH_WORDS]:
        contains_word = messages.c.searchable.contains(word, autoescape=True)
        if mailbox is None:
            contains_word |= _match_any_recipient(recipients.c.mailbox.contains(word, autoescape=True))
        conditions.append(contains_word)
    return conditions
