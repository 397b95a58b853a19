"""Extract the keys of stored examples again, from their copies, for a new feature schema."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np

from bayesfilter.chunks import split_into_chunks
from bayesfilter.features.extraction import Extractor
from bayesfilter.features.hashing import MAX_BATCH_SIZE, SLOT_BITS, Keys
from bayesfilter.isolation.batches import process_with_fallback
from bayesfilter.log import describe_exception, get_logger
from bayesfilter.mail.message import Message
from bayesfilter.store.training.transaction import Transaction
from bayesfilter.training.preparation import extract_training_keys

CopyId = TypeVar("CopyId")


def extract_from_copies(extractor: Extractor, copies: Mapping[CopyId, Message]) -> dict[CopyId, Keys]:
    """Return the keys that `extractor` makes for each of `copies`. One that raises is logged and omitted."""

    def extract_keys(messages: Sequence[Message]) -> list[Keys | None]:
        return list(extract_training_keys(extractor, messages))

    def skip_message(message: Message, error: Exception) -> None:
        get_logger().error("message_skipped", problem=describe_exception(error), **message.log_fields)

    results = process_with_fallback(extract_keys, list(copies.values()), skip_message)
    return {copy_id: keys for copy_id, keys in zip(copies, results, strict=True) if keys is not None}


def extract_missing_keys(
    transaction: Transaction, extractor: Extractor, numbers: Collection[int], schema_id: int, fallback_schema_id: int
) -> dict[int, Keys]:
    """Return keys under `schema_id` for those of the messages `numbers` that have none in `transaction`.

    `extractor` makes them from the stored copies. A copy lacks the text of attachments or may be unreadable, and an
    example that was forgotten and then restored has no copy. Such examples keep what can be converted of their keys
    under `fallback_schema_id`.
    """
    missing_numbers = transaction.messages.find_without_keys(schema_id, numbers)
    schema = transaction.get_feature_schema(schema_id) if missing_numbers else None
    if schema is None:
        return {}

    keys_by_number: dict[int, Keys] = {}
    incomplete_numbers = set(missing_numbers)
    is_current_schema = schema == extractor.schema
    for chunk in split_into_chunks(missing_numbers, MAX_BATCH_SIZE):
        copies = transaction.messages.get_copies(chunk)
        for number, keys in extract_from_copies(extractor, copies).items():
            keys_by_number[number] = keys if is_current_schema else schema.convert_keys(keys, extractor.schema)
            if not copies[number].has_attached_text:
                incomplete_numbers.remove(number)

    fallback_schema = transaction.get_feature_schema(fallback_schema_id) if incomplete_numbers else None
    if fallback_schema is None or fallback_schema.hashing_version != schema.hashing_version:
        return keys_by_number
    unchanged_namespaces = [
        index
        for index, name in enumerate(schema.namespaces)
        if fallback_schema.plugins.get(name) == schema.plugins[name]
    ]
    for number, stored_keys in transaction.messages.get_keys(fallback_schema_id, incomplete_numbers).items():
        converted_keys = schema.convert_keys(stored_keys, fallback_schema)
        if number in keys_by_number:
            converted_keys = _merge_keys(keys_by_number[number], converted_keys, unchanged_namespaces)
        keys_by_number[number] = converted_keys
    return keys_by_number


def _merge_keys(new_keys: Keys, stored_keys: Keys, unchanged_namespaces: list[int]) -> Keys:
    """Use `stored_keys` for each of `unchanged_namespaces` that they cover, and `new_keys` for the rest."""
    retained_keys = stored_keys[np.isin(stored_keys >> SLOT_BITS, unchanged_namespaces)]
    is_replaced = np.isin(new_keys >> SLOT_BITS, retained_keys >> SLOT_BITS)
    return np.sort(np.concatenate((retained_keys, new_keys[~is_replaced])))
