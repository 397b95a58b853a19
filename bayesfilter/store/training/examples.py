"""The training store's queries on training examples: which labeler gave which message which label.

A labeler is a user's name, or the empty string for the operator.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from bayesfilter.chunks import split_into_chunks
from bayesfilter.model.votes import SHARED_SCOPES, Vote
from bayesfilter.store.training.commits import Commit
from bayesfilter.store.training.tables import IS_ACTIVE_EXAMPLE, examples, messages

_EXAMPLES_WITH_MESSAGES = examples.join(messages, messages.c.id == examples.c.message)


class ExampleRow(NamedTuple):
    """One labeler's label for one message."""

    row_id: int
    message_number: int
    labeler: str
    label: int
    trained_at: float
    identity: bytes

    @property
    def id(self) -> str:
        """The public id. It includes `message_number`, because SQLite may reuse a `row_id`."""
        return f"{self.message_number}-{self.row_id}"


def match_labeler(labeler: str) -> ColumnElement[bool]:
    """Return the condition that an example is by `labeler`.

    The concatenation keeps the planner from using the labeler index, which is slow for the operator's many examples.
    """
    return examples.c.teacher.concat("") == labeler


def _build_conditions(*, labeler: str | None, trained_before: float | None = None) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if trained_before is not None:
        conditions.append(examples.c.taught_at < trained_before)
    if labeler is not None:
        conditions.append(match_labeler(labeler))
    return conditions


class ExampleQueries:
    """Queries on training examples, inside one transaction. A filter parameter that is None matches every example."""

    def __init__(self, connection: Connection) -> None:
        self._execute = connection.execute

    def get_votes(self, message_numbers: Collection[int] | None = None) -> dict[int, dict[str, Vote]]:
        """Return the active examples for `message_numbers`, by message number and labeler."""
        query = select(examples.c.message, examples.c.teacher, examples.c.label, examples.c.reach)
        query = query.where(IS_ACTIVE_EXAMPLE).order_by(examples.c.id)
        if message_numbers is not None:
            query = query.where(examples.c.message.in_(message_numbers))
        votes: dict[int, dict[str, Vote]] = {}
        for message_number, labeler, label, scope in self._execute(query):
            votes.setdefault(message_number, {})[labeler] = Vote(label, scope)
        return votes

    def get_labels_by_identity(self, labeler: str) -> dict[bytes, int]:
        """Return the labels of the active examples of `labeler`, by message identity."""
        query = select(messages.c.identity, examples.c.label).select_from(_EXAMPLES_WITH_MESSAGES)
        return dict(self._execute(query.where(IS_ACTIVE_EXAMPLE, match_labeler(labeler))).all())

    def get_installation_wide_votes(self, user: str) -> dict[int, Vote]:
        """Return the active examples of `user` that affect the installation's counts, by message number."""
        query = select(examples.c.message, examples.c.label, examples.c.reach).where(
            examples.c.teacher == user, examples.c.reach.in_([int(scope) for scope in SHARED_SCOPES]), IS_ACTIVE_EXAMPLE
        )
        return {message_number: Vote(label, scope) for message_number, label, scope in self._execute(query)}

    def list_newest_first(
        self,
        since: float = 0,
        labeler: str | None = None,
        message_numbers: Collection[int] | None = None,
        limit: int | None = None,
    ) -> list[ExampleRow]:
        """Return up to `limit` active examples of `labeler` for `message_numbers`, trained at or after `since`."""
        query = (
            select(
                examples.c.id,
                examples.c.message,
                examples.c.teacher,
                examples.c.label,
                examples.c.taught_at,
                messages.c.identity,
            )
            .select_from(_EXAMPLES_WITH_MESSAGES)
            .where(IS_ACTIVE_EXAMPLE, examples.c.taught_at >= since, *_build_conditions(labeler=labeler))
            .order_by(examples.c.taught_at.desc(), examples.c.id.desc())
            .limit(limit)
        )
        if message_numbers is not None:
            query = query.where(examples.c.message.in_(message_numbers))
        return [
            ExampleRow(row_id, message_number, row_labeler, label, trained_at, identity)
            for row_id, message_number, row_labeler, label, trained_at, identity in self._execute(query)
        ]

    def has_examples(self) -> bool:
        """Return whether any example is active."""
        return self._execute(select(examples.c.id).where(IS_ACTIVE_EXAMPLE).limit(1)).first() is not None

    def count_by_labeler(self, since: float = 0) -> dict[str, list[int]]:
        """Return each labeler's numbers of active ham and spam examples that were trained at or after `since`."""
        grouping = (examples.c.teacher, examples.c.label)
        query = select(*grouping, func.count()).where(IS_ACTIVE_EXAMPLE, examples.c.taught_at >= since)
        counts: dict[str, list[int]] = {}
        for labeler, label, example_count in self._execute(query.group_by(*grouping)):
            counts.setdefault(labeler, [0, 0])[label] = example_count
        return counts

    def count_by_scope(self, user: str | None = None) -> dict[str, Counter[int]]:
        """Return the numbers of active examples by user and vote scope, for `user`, or else for all users."""
        grouping = (examples.c.teacher, examples.c.reach)
        is_selected = examples.c.teacher > "" if user is None else examples.c.teacher == user
        query = select(*grouping, func.count()).where(is_selected, IS_ACTIVE_EXAMPLE).group_by(*grouping)
        counts: dict[str, Counter[int]] = {}
        for labeler, scope, example_count in self._execute(query):
            counts.setdefault(labeler, Counter())[scope] = example_count
        return counts

    def get_last_training_time(self) -> float | None:
        """Return the timestamp of the example that was added last, or None if there is none."""
        return self._execute(select(examples.c.taught_at).order_by(examples.c.id.desc()).limit(1)).scalar()

    def list_trained_messages(self, trained_before: float | None, labeler: str | None) -> list[int]:
        """Return the numbers of the messages that `labeler` trained before `trained_before`, even if since retired."""
        conditions = _build_conditions(labeler=labeler, trained_before=trained_before)
        return list(self._execute(select(examples.c.message).where(*conditions).distinct()).scalars())

    def retire(
        self, commit: Commit, message_numbers: Iterable[int], labeler: str | None, trained_before: float | None = None
    ) -> int:
        """Deactivate, as of `commit`, the examples of `labeler` for `message_numbers` from before `trained_before`.

        Returns the number of messages that had such an example.
        """
        conditions = _build_conditions(labeler=labeler, trained_before=trained_before)
        retired_numbers: set[int] = set()
        for chunk in split_into_chunks(message_numbers):
            statement = update(examples).where(examples.c.message.in_(chunk), IS_ACTIVE_EXAMPLE, *conditions)
            result = self._execute(statement.values(retired=commit.id).returning(examples.c.message))
            retired_numbers.update(result.scalars())
        return len(retired_numbers)

    def add_examples(self, commit: Commit, labeler: str, votes: Mapping[int, Vote]) -> None:
        """Store `votes`, given by message number, in `commit`. They replace earlier examples of `labeler`."""
        self.retire(commit, votes, labeler)
        rows = [
            {
                "message": message_number,
                "teacher": labeler,
                "label": vote.label,
                "reach": int(vote.scope),
                "taught_at": commit.timestamp,
                "added": commit.id,
            }
            for message_number, vote in votes.items()
        ]
        if rows:
            self._execute(insert(examples), rows)
