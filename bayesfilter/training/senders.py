"""Manage allow and block rules, and record correspondents."""

import time
from collections.abc import Collection, Sequence

from bayesfilter.errors import UsageError
from bayesfilter.installation import Installation
from bayesfilter.model.rules import Rule
from bayesfilter.store.training import senders
from bayesfilter.store.training.training_store import TrainingStore


class SenderService:
    """Reads and changes an installation's rules and correspondents."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation

    @property
    def _store(self) -> TrainingStore:
        return self._installation.model_loader.store

    def list_rules(self, user: str | None = None) -> list[Rule]:
        """Return the rules of `user`, or all rules."""
        with self._store.begin_read() as transaction:
            return senders.list_rules(transaction, user)

    def add_rules(self, rules: Sequence[Rule]) -> None:
        """Add `rules`, which belong to one user, atomically. Raises UsageError if one allows a top-level domain."""
        for rule in rules:
            if rule.action == "allow" and rule.pattern.startswith("@") and "." not in rule.pattern:
                raise UsageError(f"anyone can have a domain under {rule.pattern}; name a whole domain")
        with self._store.begin_write() as transaction:
            senders.put_rules(transaction, [rule._replace(added_at=time.time()) for rule in rules])

    def remove_rules(self, patterns: Collection[str], user: str) -> set[str]:
        """Remove the rules of `user` for `patterns`, and return the patterns that had one."""
        with self._store.begin_write() as transaction:
            return senders.remove_rules(transaction, user, patterns)

    def add_correspondents(self, entries: Collection[int]) -> None:
        """Store `entries`, which `model.correspondents.create_entries` made."""
        if entries:
            with self._store.begin_write() as transaction:
                senders.record_correspondents(transaction, entries)
