"""The training store's queries on messages: their identities, feature keys and stored copies.

A message's identity is a digest of its content, and its number is its id in the store.
"""

import os
import time
import zlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, delete, insert, select, update

from bayesfilter.features.hashing import Keys
from bayesfilter.mail.message import Message
from bayesfilter.store.database.base import insert_unless_present
from bayesfilter.store.training.tables import IS_ACTIVE_EXAMPLE, copies, examples, features, messages


class StagedMessage(NamedTuple):
    """What is stored for a message besides its feature keys."""

    compressed_copy: bytes | None
    context: str | None
    arrived_at: float


class MessageQueries:
    """Queries on the stored messages, inside one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._execute = connection.execute

    def get_numbers(self, identities: Collection[bytes]) -> dict[bytes, int]:
        """Return the message numbers of those `identities` that are stored."""
        query = select(messages.c.identity, messages.c.id).where(messages.c.identity.in_(identities))
        return dict(self._execute(query).all())

    def replace_identities(self, new_by_old_identity: Mapping[bytes, bytes]) -> None:
        """Change identities according to `new_by_old_identity`, except where another message has the new one."""
        for old_identity, message_number in self.get_numbers(new_by_old_identity).items():
            new_identity = new_by_old_identity[old_identity]
            if not self.get_numbers([new_identity]):
                self._set_identity(message_number, new_identity)

    def _set_identity(self, message_number: int, identity: bytes) -> None:
        self._execute(update(messages).where(messages.c.id == message_number).values(identity=identity))

    def stage(self, staged_messages: Mapping[bytes, StagedMessage]) -> dict[bytes, int]:
        """Store `staged_messages`, given by identity, before their examples are added, and return their numbers."""
        known_numbers = self.get_numbers(staged_messages)
        now = time.time()
        if known_numbers:
            self._execute(update(messages).where(messages.c.id.in_(known_numbers.values())).values(staged_at=now))
        message_rows = [
            {"identity": identity, "staged_at": now, "arrived_at": message.arrived_at}
            for identity, message in staged_messages.items()
            if identity not in known_numbers
        ]
        if message_rows:
            self._execute(insert(messages), message_rows)
        message_numbers = self.get_numbers(staged_messages)
        copy_rows = [
            {"message": message_numbers[identity], "compressed": message.compressed_copy, "context": message.context}
            for identity, message in staged_messages.items()
            if message.compressed_copy
        ]
        if copy_rows:
            self._execute(insert_unless_present(self._connection, copies), copy_rows)
        return message_numbers

    def get_arrival_times(self) -> dict[int, float | None]:
        """Return all arrival timestamps by message number. None means that the timestamp has not been extracted."""
        return dict(self._execute(select(messages.c.id, messages.c.arrived_at)).all())

    def set_arrival_times(self, arrival_times: Mapping[int, float]) -> None:
        """Store `arrival_times`, given by message number."""
        for message_number, arrived_at in arrival_times.items():
            self._execute(update(messages).where(messages.c.id == message_number).values(arrived_at=arrived_at))

    def store_keys(self, feature_schema_id: int, keys_by_message: Mapping[int, Keys]) -> None:
        """Store `keys_by_message` under `feature_schema_id`.

        Existing keys are kept, because a message's counts can only be subtracted with the keys that added them.
        """
        rows = [
            {"message": message_number, "recipe": feature_schema_id, "keys": keys.astype("<u4").tobytes()}
            for message_number, keys in keys_by_message.items()
        ]
        if rows:
            self._execute(insert_unless_present(self._connection, features), rows)

    def get_keys(self, feature_schema_id: int, message_numbers: Collection[int]) -> dict[int, Keys]:
        """Return the keys under `feature_schema_id` of those `message_numbers` that have any."""
        query = select(features.c.message, features.c["keys"]).where(
            features.c.recipe == feature_schema_id, features.c.message.in_(message_numbers)
        )
        return {message_number: np.frombuffer(keys, "<u4") for message_number, keys in self._execute(query)}

    def find_without_keys(self, feature_schema_id: int, message_numbers: Collection[int]) -> set[int]:
        """Return those `message_numbers` that have no keys under `feature_schema_id`."""
        query = select(features.c.message).where(
            features.c.recipe == feature_schema_id, features.c.message.in_(message_numbers)
        )
        return set(message_numbers).difference(self._execute(query).scalars())

    def get_copies(self, message_numbers: Collection[int]) -> dict[int, Message]:
        """Return the stored copies of those `message_numbers` that have one."""
        rows = self._execute(select(copies).where(copies.c.message.in_(message_numbers)))
        return {row.message: Message.from_context(zlib.decompress(row.compressed), row.context) for row in rows}

    def replace_copies(self, compressed_copies: Mapping[int, bytes]) -> None:
        """Overwrite existing copies with `compressed_copies`, given by message number."""
        for message_number, compressed_copy in compressed_copies.items():
            self._execute(update(copies).where(copies.c.message == message_number).values(compressed=compressed_copy))

    def erase_unlabeled_copies(self, message_numbers: Collection[int]) -> None:
        """Delete the copies of those `message_numbers` that have no active example.

        `Transaction.prune` deletes their remaining data when no snapshot needs it.
        """
        unlabeled_numbers = self._find_unlabeled(message_numbers)
        self._execute(delete(copies).where(copies.c.message.in_(unlabeled_numbers)))
        self._execute(update(messages).where(messages.c.id.in_(unlabeled_numbers)).values(staged_at=0))

    def _find_unlabeled(self, message_numbers: Collection[int]) -> set[int]:
        labeled = select(examples.c.message).where(examples.c.message.in_(message_numbers), IS_ACTIVE_EXAMPLE)
        return set(message_numbers).difference(self._execute(labeled).scalars())

    def invalidate_if_keys_changed(self, feature_schema_id: int, keys_by_identity: Mapping[bytes, Keys]) -> None:
        """Give a random identity to unlabeled messages whose keys under `feature_schema_id` differ from the new ones.

        Such a message is then staged as new, with its keys in `keys_by_identity`. The old row remains for snapshots.
        """
        message_numbers = self.get_numbers(keys_by_identity)
        if not message_numbers:
            return
        stored_keys = self.get_keys(feature_schema_id, self._find_unlabeled(message_numbers.values()))
        for identity, number in message_numbers.items():
            if number in stored_keys and not np.array_equal(stored_keys[number], keys_by_identity[identity]):
                self._set_identity(number, os.urandom(32))

    def list_in_identity_order(self) -> list[int]:
        """Return all message numbers sorted by identity: a pseudorandom order, independent of the training order."""
        return list(self._execute(select(messages.c.id).order_by(messages.c.identity)).scalars())
