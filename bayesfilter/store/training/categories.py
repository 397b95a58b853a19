"""The training store's queries on category examples. A message has at most one category.

Each function runs in the caller's `transaction`. A filter parameter that is None matches every example.
"""

import time
import zlib
from collections.abc import Collection, Mapping

import numpy as np
from sqlalchemy import delete, func, insert, select, update

from bayesfilter.features.hashing import Keys
from bayesfilter.mail.message import Message
from bayesfilter.model.categories import CategoryModel
from bayesfilter.store.training import revisions
from bayesfilter.store.training.messages import StagedMessage
from bayesfilter.store.training.tables import category_examples
from bayesfilter.store.training.transaction import Transaction


def read_categories(transaction: Transaction) -> CategoryModel:
    """Return the category model, built from all examples."""
    keys_by_category: dict[str, list[Keys]] = {}
    query = select(category_examples.c.category, category_examples.c["keys"])
    for category, keys in transaction.connection.execute(query):
        keys_by_category.setdefault(category, []).append(np.frombuffer(keys, "<u4"))
    return CategoryModel(keys_by_category)


def count_examples(transaction: Transaction) -> dict[str, int]:
    """Return the number of examples of each category, sorted by category."""
    category = category_examples.c.category
    query = select(category, func.count()).group_by(category).order_by(category)
    return dict(transaction.connection.execute(query).all())


def get_category_names(transaction: Transaction, identities: Collection[bytes] | None = None) -> dict[bytes, str]:
    """Return the categories of those `identities` that have one."""
    query = select(category_examples.c.identity, category_examples.c.category)
    if identities is not None:
        query = query.where(category_examples.c.identity.in_(identities))
    return dict(transaction.connection.execute(query).all())


def put_examples(transaction: Transaction, category: str, messages: Mapping[bytes, tuple[Keys, StagedMessage]]) -> None:
    """Store `messages`, given by identity, as examples of `category`, replacing their previous categories."""
    remove_examples(transaction, messages)
    now = time.time()
    rows = [
        {
            "identity": identity,
            "category": category,
            "taught_at": now,
            "keys": keys.astype("<u4").tobytes(),
            "compressed": staged_message.compressed_copy,
            "context": staged_message.context,
        }
        for identity, (keys, staged_message) in messages.items()
    ]
    transaction.connection.execute(insert(category_examples), rows)
    revisions.update_revision(transaction, revisions.CATEGORIES)


def remove_examples(
    transaction: Transaction,
    identities: Collection[bytes] | None,
    category: str | None = None,
    trained_before: float | None = None,
) -> int:
    """Delete the examples that match `identities`, `category` and `trained_before`, and return their number."""
    statement = delete(category_examples)
    if identities is not None:
        statement = statement.where(category_examples.c.identity.in_(identities))
    if category is not None:
        statement = statement.where(category_examples.c.category == category)
    if trained_before is not None:
        statement = statement.where(category_examples.c.taught_at < trained_before)
    removed_count = transaction.connection.execute(statement).rowcount
    if removed_count:
        revisions.update_revision(transaction, revisions.CATEGORIES)
    return removed_count


def get_copies(transaction: Transaction, identities: Collection[bytes]) -> dict[bytes, Message]:
    """Return the stored copies of those `identities` that have one."""
    query = select(category_examples.c.identity, category_examples.c.compressed, category_examples.c.context)
    rows = transaction.connection.execute(query.where(category_examples.c.identity.in_(identities)))
    return {
        row.identity: Message.from_context(zlib.decompress(row.compressed), row.context)
        for row in rows
        if row.compressed
    }


def replace_keys(transaction: Transaction, keys_by_identity: Mapping[bytes, Keys]) -> None:
    """Overwrite the feature keys of existing examples with `keys_by_identity`."""
    for identity, keys in keys_by_identity.items():
        statement = update(category_examples).where(category_examples.c.identity == identity)
        transaction.connection.execute(statement.values(keys=keys.astype("<u4").tobytes()))
    revisions.update_revision(transaction, revisions.CATEGORIES)
