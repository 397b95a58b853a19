"""The trash: recently deleted quarantined messages, which can be restored. It has one entry per recipient."""

import json
import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, RowMapping, delete, func, insert, select

from bayesfilter.mail.envelope import parse_path_address
from bayesfilter.store.database.base import Database, insert_unless_present
from bayesfilter.store.quarantine.message import decode_argument
from bayesfilter.store.quarantine.tables import contents, quarantined_messages, recipients, trash

TRASH_RETENTION_DAYS = 7
_MAX_MESSAGES_PER_DELETE = 50


class Deletion(NamedTuple):
    """The request that deleted a message, and the training example that it created."""

    batch: str
    """Identifies the request, which one Undo reverts."""
    actor: str
    """A mailbox, or empty for the operator."""
    labeler: str | None = None
    """None if no training example was created."""
    previous_label: int | None = None
    """The labeler's label before the deletion, or -1 if there was none."""


class TrashedMessage(NamedTuple):
    """A message in the trash, for one recipient."""

    id: str
    recipient: str
    trashed_at: float
    author: str
    subject: str
    deletion: Deletion

    @classmethod
    def from_row(cls, row: RowMapping) -> "TrashedMessage":
        """Return the entry in `row` of `trash`."""
        message_row = json.loads(row["held"])
        return cls(
            id=row["id"],
            recipient=parse_path_address(decode_argument(row["argument"])),
            trashed_at=row["binned_at"],
            author=message_row["author"],
            subject=message_row["subject"],
            deletion=Deletion(
                batch=row["batch"], actor=row["actor"], labeler=row["teacher"], previous_label=row["earlier_label"]
            ),
        )


class TrashFilter(NamedTuple):
    """Selects the entries that match every field that is not None."""

    actor: str | None = None
    batch: str | None = None
    ids: Collection[str] | None = None
    before: float | None = None
    """The exclusive upper bound of the deletion timestamp."""

    def build_conditions(self) -> list[ColumnElement[bool]]:
        """Return the equivalent SQL conditions."""
        conditions: list[ColumnElement[bool]] = []
        if self.actor is not None:
            conditions.append(trash.c.actor == self.actor)
        if self.batch is not None:
            conditions.append(trash.c.batch == self.batch)
        if self.ids is not None:
            conditions.append(trash.c.id.in_(self.ids))
        if self.before is not None:
            conditions.append(trash.c.binned_at < self.before)
        return conditions


def delete_unreferenced_contents(connection: Connection, verdict_ids: Collection[str]) -> None:
    """Delete, on `connection`, the contents of those `verdict_ids` that are neither quarantined nor in the trash."""
    statement = delete(contents).where(contents.c.id.in_(verdict_ids))
    for table in (quarantined_messages, trash):
        referenced_ids = select(table.c.id).where(table.c.id.in_(verdict_ids))
        statement = statement.where(contents.c.id.not_in(referenced_ids))
    connection.execute(statement)


def _serialize_message_row(row: RowMapping) -> str:
    """Return `row` of `quarantined_messages` as a JSON object keyed by column name, without its claim."""
    return json.dumps(dict(row) | {"mail_argument": row["mail_argument"].hex(), "claimed_until": 0.0})


def _deserialize_message_row(text: str) -> dict[str, Any]:
    row: dict[str, Any] = json.loads(text)
    return row | {"mail_argument": bytes.fromhex(row["mail_argument"])}


def _get_recipient_columns(row: RowMapping) -> dict[str, Any]:
    """Return the columns that `recipients` and `trash` have in common."""
    return {"id": row["id"], "position": row["position"], "argument": row["argument"], "mailbox": row["mailbox"]}


class Trash:
    """Moves the recipients of quarantined messages into and out of the trash, in the quarantine's `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, verdict_id: str, mailbox: str | None, deletion: Deletion) -> None:
        """Move the message `verdict_id` to the trash for `mailbox`, or for all recipients, and record `deletion`.

        The caller must have claimed the message.
        """
        is_message = quarantined_messages.c.id == verdict_id
        is_selected_recipient = recipients.c.id == verdict_id
        if mailbox is not None:
            is_selected_recipient &= recipients.c.mailbox == mailbox
        with self._database.begin_write() as connection:
            message_row = connection.execute(select(quarantined_messages).where(is_message)).mappings().one()
            deletion_columns = {
                "batch": deletion.batch,
                "binned_at": time.time(),
                "actor": deletion.actor,
                "teacher": deletion.labeler,
                "earlier_label": deletion.previous_label,
                "size": message_row["size"],
                "held": _serialize_message_row(message_row),
            }
            recipient_rows = connection.execute(select(recipients).where(is_selected_recipient)).mappings()
            trash_rows = [_get_recipient_columns(row) | deletion_columns for row in recipient_rows]
            if trash_rows:
                connection.execute(insert(trash), trash_rows)
            connection.execute(delete(recipients).where(is_selected_recipient))
            remaining_recipients = select(recipients.c.id).where(recipients.c.id == verdict_id)
            has_no_recipients = quarantined_messages.c.id.not_in(remaining_recipients)
            connection.execute(delete(quarantined_messages).where(is_message, has_no_recipients))
            delete_unreferenced_contents(connection, [verdict_id])

    def restore(self, trash_filter: TrashFilter) -> list[TrashedMessage]:
        """Move the entries that match `trash_filter` back to the quarantine, and return them."""
        statement = delete(trash).where(*trash_filter.build_conditions()).returning(trash)
        with self._database.begin_write() as connection:
            rows = connection.execute(statement).mappings().all()
            for row in rows:
                message_row = _deserialize_message_row(row["held"])
                connection.execute(insert_unless_present(connection, quarantined_messages), message_row)
                connection.execute(insert(recipients), _get_recipient_columns(row) | {"is_announced": True})
        return [TrashedMessage.from_row(row) for row in rows]

    def list_newest_first(self, trash_filter: TrashFilter, offset: int, limit: int | None) -> Sequence[TrashedMessage]:
        """Return up to `limit` entries that match `trash_filter`, from `offset` on."""
        query = select(trash).where(*trash_filter.build_conditions()).order_by(trash.c.binned_at.desc())
        with self._database.begin_read() as connection:
            rows = connection.execute(query.offset(offset).limit(limit)).mappings()
            return [TrashedMessage.from_row(row) for row in rows]

    def count(self, trash_filter: TrashFilter) -> int:
        """Return the number of entries that match `trash_filter`."""
        query = select(func.count(trash.c.id)).where(*trash_filter.build_conditions())
        with self._database.begin_read() as connection:
            return connection.execute(query).scalar_one()

    def get_size_bytes(self) -> int:
        """Return the total size of the messages in the trash, counting each message once."""
        message_sizes = select(func.max(trash.c.size).label("size")).group_by(trash.c.id).subquery()
        with self._database.begin_read() as connection:
            return int(connection.execute(select(func.sum(message_sizes.c.size))).scalar() or 0)

    def erase(self, trash_filter: TrashFilter) -> int:
        """Permanently delete the entries that match `trash_filter`, in batches. Return the number of messages."""
        conditions = trash_filter.build_conditions()
        batch_query = select(trash.c.id).where(*conditions).distinct().limit(_MAX_MESSAGES_PER_DELETE)
        erased_count = 0
        while self.count(trash_filter):
            with self._database.begin_delete() as connection:
                batch_ids = connection.execute(batch_query).scalars().all()
                connection.execute(delete(trash).where(trash.c.id.in_(batch_ids), *conditions))
                delete_unreferenced_contents(connection, batch_ids)
            erased_count += len(batch_ids)
        if erased_count:
            self._database.scrub()
        return erased_count
