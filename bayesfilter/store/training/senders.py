"""The training store's queries on allow and block rules, aliases and correspondents.

Each function runs in the caller's `transaction`, and updates the revision of whatever it changes.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import RowMapping, delete, insert, select

from bayesfilter.chunks import split_into_chunks
from bayesfilter.model.correspondents import group_by_shard, merge_into_shard
from bayesfilter.model.rules import Rule, Rules
from bayesfilter.store.database.base import insert_unless_present
from bayesfilter.store.training import revisions
from bayesfilter.store.training.tables import aliases, correspondents, rules
from bayesfilter.store.training.transaction import Transaction


def _serialize_rule(rule: Rule) -> dict[str, Any]:
    return {
        "pattern": rule.pattern,
        "action": rule.action,
        "user": rule.user,
        "unauthenticated": rule.unauthenticated,
        "added_at": rule.added_at,
    }


def _deserialize_rule(row: RowMapping) -> Rule:
    return Rule(
        pattern=row["pattern"],
        action=row["action"],
        user=row["user"],
        unauthenticated=row["unauthenticated"],
        added_at=row["added_at"],
    )


def list_rules(transaction: Transaction, user: str | None = None) -> list[Rule]:
    """Return the rules of `user`, or all rules if it is None, sorted by user and pattern."""
    query = select(rules).order_by(rules.c.user, rules.c.pattern)
    if user is not None:
        query = query.where(rules.c.user == user)
    return [_deserialize_rule(row) for row in transaction.connection.execute(query).mappings()]


def read_rules(transaction: Transaction) -> Rules:
    """Return all rules and aliases, indexed for matching."""
    return Rules(list_rules(transaction), transaction.connection.execute(select(aliases.c.alias, aliases.c.user)))


def put_rules(transaction: Transaction, new_rules: Sequence[Rule]) -> None:
    """Store `new_rules`, which must all belong to one user, replacing that user's rules with the same patterns."""
    rows_by_pattern = {rule.pattern: _serialize_rule(rule) for rule in new_rules}
    remove_rules(transaction, new_rules[0].user, rows_by_pattern)
    transaction.connection.execute(insert(rules), list(rows_by_pattern.values()))


def remove_rules(transaction: Transaction, user: str, patterns: Collection[str]) -> set[str]:
    """Delete the rules of `user` with `patterns`, and return the patterns that had a rule."""
    revisions.update_revision(transaction, revisions.RULES)
    removed_patterns: set[str] = set()
    for chunk in split_into_chunks(patterns):
        statement = delete(rules).where(rules.c.pattern.in_(chunk), rules.c.user == user).returning(rules.c.pattern)
        removed_patterns.update(transaction.connection.execute(statement).scalars())
    return removed_patterns


def add_aliases(transaction: Transaction, user: str, addresses: Collection[str]) -> None:
    """Record `addresses` as aliases of `user`."""
    rows = [{"alias": address, "user": user} for address in addresses]
    transaction.connection.execute(insert_unless_present(transaction.connection, aliases), rows)
    revisions.update_revision(transaction, revisions.RULES)


def erase_user(transaction: Transaction, user: str) -> None:
    """Delete the rules and aliases of `user`."""
    deleted_count = 0
    for table in (rules, aliases):
        deleted_count += transaction.connection.execute(delete(table).where(table.c.user == user)).rowcount
    if deleted_count:
        revisions.update_revision(transaction, revisions.RULES)


def read_shards(transaction: Transaction, shard_numbers: Collection[int]) -> dict[int, bytes]:
    """Return the packed correspondent entries of those `shard_numbers` that are stored."""
    query = select(correspondents).where(correspondents.c.shard.in_(shard_numbers))
    return dict(transaction.connection.execute(query).all())


def record_correspondents(transaction: Transaction, entries: Iterable[int]) -> None:
    """Merge the correspondent `entries` into their shards."""
    new_entries = group_by_shard(entries)
    _merge_shards(transaction, new_entries, read_shards(transaction, new_entries))


def expire_correspondents(transaction: Transaction) -> None:
    """Remove expired entries from all shards."""
    stored_shards: dict[int, bytes] = dict(transaction.connection.execute(select(correspondents)).all())
    _merge_shards(transaction, {shard_number: [] for shard_number in stored_shards}, stored_shards)


def _merge_shards(transaction: Transaction, new_entries: dict[int, list[int]], stored_shards: dict[int, bytes]) -> None:
    """Merge `new_entries` into `stored_shards`, both by shard number, and write the shards that change."""
    for shard_number, entries in new_entries.items():
        shard = merge_into_shard(stored_shards.get(shard_number, b""), entries)
        if shard != stored_shards.get(shard_number):
            transaction.connection.execute(delete(correspondents).where(correspondents.c.shard == shard_number))
            transaction.connection.execute(insert(correspondents).values(shard=shard_number, entries=shard))
            revisions.update_revision(transaction, str(shard_number))
