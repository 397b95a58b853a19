"""The training store's queries on commits, their changes to the counts, and feature schemas."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Select, delete, exists, func, insert, literal, select, union, update

from bayesfilter.chunks import split_into_chunks
from bayesfilter.features.hashing import Keys
from bayesfilter.features.schema import FeatureSchema
from bayesfilter.model.counts import HAM, SPAM, Change
from bayesfilter.store.training.commits import NO_COMMIT, Commit, generate_nonce, serialize_change
from bayesfilter.store.training.examples import ExampleQueries, match_labeler
from bayesfilter.store.training.messages import MessageQueries
from bayesfilter.store.training.tables import (
    IS_ACTIVE_EXAMPLE,
    changes,
    commits,
    copies,
    examples,
    feature_schemas,
    features,
    messages,
    pins,
)

_MAX_MESSAGES_PER_PRUNE = 100
_MAX_CHANGES_PER_PRUNE = 2000

_CHANGE_COLUMNS = (
    changes.c.message,
    changes.c.cause,
    changes.c.label,
    changes.c.weight,
    changes.c.lessons,
    changes.c.user,
)
_WEIGHT_SUM = func.sum(changes.c.weight)
_EXAMPLE_COUNT_SUM = func.sum(changes.c.lessons)
# The same columns, summed over _NET_CHANGE_GROUPING.
_NET_CHANGE_COLUMNS = (
    changes.c.message,
    changes.c.cause,
    changes.c.label,
    _WEIGHT_SUM,
    _EXAMPLE_COUNT_SUM,
    changes.c.user,
)
_NET_CHANGE_GROUPING = (changes.c.message, changes.c.cause, changes.c.label, changes.c.user)


class Transaction:
    """The training store's queries, inside one database transaction."""

    def __init__(self, connection: Connection, model_settings_json: str) -> None:
        self.connection = connection
        self.messages = MessageQueries(connection)
        self.examples = ExampleQueries(connection)
        self._model_settings_json = model_settings_json
        self._execute = connection.execute

    def get_head(self) -> Commit:
        """Return the latest commit, or NO_COMMIT if there is none."""
        row = self._execute(select(commits).order_by(commits.c.id.desc()).limit(1)).mappings().first()
        return Commit.from_row(row) if row else NO_COMMIT

    def find_commit(self, nonce: str) -> Commit | None:
        """Return the commit with `nonce`, or None."""
        row = self._execute(select(commits).where(commits.c.token == nonce)).mappings().first()
        return Commit.from_row(row) if row else None

    def append_commit(
        self, reason: str, *, new_feature_schema_id: int | None = None, nonce: str = "", calibration_json: str = "[]"
    ) -> Commit:
        """Insert and return a commit with `reason` and `nonce`, which is random if empty.

        With `new_feature_schema_id`, the commit starts a generation that has `calibration_json`. Otherwise it inherits
        the head's generation, feature schema and calibration.
        """
        head = self.get_head()
        commit_id = head.id + 1
        commit = Commit(
            id=commit_id,
            nonce=nonce or generate_nonce(),
            generation=head.generation,
            feature_schema_id=head.feature_schema_id,
            reason=reason,
            timestamp=time.time(),
            model_settings_json=self._model_settings_json,
            calibration_json=head.calibration_json,
        )
        if new_feature_schema_id is not None:
            commit = commit._replace(
                generation=commit_id, feature_schema_id=new_feature_schema_id, calibration_json=calibration_json
            )
        self._execute(insert(commits), commit.to_row())
        return commit

    def get_feature_schema(self, feature_schema_id: int) -> FeatureSchema | None:
        """Return the feature schema with `feature_schema_id`, or None."""
        row = self._execute(select(feature_schemas).where(feature_schemas.c.id == feature_schema_id)).first()
        return FeatureSchema.from_json(row.description, row.parser) if row else None

    def register_feature_schema(self, feature_schema: FeatureSchema) -> int:
        """Return the id under which the features of `feature_schema` are stored, adding one if there is none.

        If it has several ids, the head's is preferred, and otherwise the highest.
        """
        query = select(feature_schemas.c.id).where(
            feature_schemas.c.description == feature_schema.to_json(),
            feature_schemas.c.parser == feature_schema.parser_version,
        )
        matching_ids: Sequence[int] = self._execute(query.order_by(feature_schemas.c.id)).scalars().all()
        if not matching_ids:
            return self.add_feature_schema(feature_schema)
        if len(matching_ids) > 1 and (current_id := self.get_head().feature_schema_id) in matching_ids:
            return current_id
        return matching_ids[-1]

    def add_feature_schema(self, feature_schema: FeatureSchema) -> int:
        """Insert `feature_schema` and return its new id, under which no features are stored yet."""
        row = {"description": feature_schema.to_json(), "parser": feature_schema.parser_version}
        return int(self._execute(insert(feature_schemas).returning(feature_schemas.c.id), row).scalar_one())

    def count_examples(self) -> tuple[int, int]:
        """Return the numbers of ham and of spam examples in the installation's model."""
        query = select(changes.c.label, _EXAMPLE_COUNT_SUM).where(
            changes.c.entry >= self.get_head().generation, changes.c.user == "", changes.c.lessons != 0
        )
        count_by_label = dict(self._execute(query.group_by(changes.c.label)).all())
        return count_by_label.get(HAM, 0), count_by_label.get(SPAM, 0)

    def record_changes(self, commit: Commit, new_changes: Sequence[Change]) -> None:
        """Store `new_changes` as part of `commit`."""
        if new_changes:
            self._execute(insert(changes), [serialize_change(change, commit.id) for change in new_changes])

    def get_changes_after(self, after_commit_id: int, last_commit: Commit) -> list[Change]:
        """Return, in order, the changes after `after_commit_id` up to `last_commit`, within its generation."""
        first_commit_id = max(after_commit_id + 1, last_commit.generation)
        query = select(*_CHANGE_COLUMNS).where(changes.c.entry.between(first_commit_id, last_commit.id))
        return self._load_changes(query.order_by(changes.c.entry, changes.c.id))

    def get_net_changes(self, head: Commit, message_number: int) -> list[Change]:
        """Return the nonzero sums of the changes in the generation of `head` that involve `message_number`.

        These are the changes to its counts, and the changes to other messages' counts that training it caused.
        """
        is_current = changes.c.entry >= head.generation
        related_ids = union(
            select(changes.c.id).where(changes.c.message == message_number, is_current),
            select(changes.c.id).where(changes.c.cause == message_number, is_current),
        )
        query = select(*_NET_CHANGE_COLUMNS).where(changes.c.id.in_(related_ids)).group_by(*_NET_CHANGE_GROUPING)
        return [change for change in self._load_changes(query) if change.weight or change.example_count]

    def _load_changes(self, query: "Select[*tuple[Any, ...]]") -> list[Change]:
        """Run `query`, which selects _CHANGE_COLUMNS or _NET_CHANGE_COLUMNS."""
        return [
            Change(
                message_number=message_number,
                cause_number=cause,
                label=label,
                weight=weight,
                example_count=example_count,
                user=user,
            )
            for message_number, cause, label, weight, example_count, user in self._execute(query)
        ]

    def iter_changes_with_keys(self, commit: Commit, pending_changes: list[Change]) -> Iterator[tuple[Change, Keys]]:
        """Yield each of `pending_changes` with its message's keys under the feature schema of `commit`."""
        for chunk in split_into_chunks(pending_changes):
            message_numbers = {change.message_number for change in chunk}
            keys_by_message = self.messages.get_keys(commit.feature_schema_id, message_numbers)
            for change in chunk:
                yield change, keys_by_message[change.message_number]

    def rollback_to(self, target: Commit, nonce: str) -> Commit:
        """Start a generation with the counts and active examples as of `target`, and return its commit with `nonce`."""
        commit = self._start_generation("restore", target, nonce)
        copied_changes = select(literal(commit.id), *_CHANGE_COLUMNS).order_by(changes.c.id)
        self._insert_changes(copied_changes.where(changes.c.entry.between(target.generation, target.id)))

        self._execute(update(examples).where(examples.c.added > target.id, IS_ACTIVE_EXAMPLE).values(retired=commit.id))
        copied_columns = (
            examples.c.message,
            examples.c.teacher,
            examples.c.label,
            examples.c.reach,
            examples.c.taught_at,
        )
        retired_since_target = select(*copied_columns, literal(commit.id)).where(
            examples.c.added <= target.id, examples.c.retired > target.id
        )
        self._execute(insert(examples).from_select([*copied_columns, examples.c.added], retired_since_target))
        return commit

    def compact(self, nonce: str) -> Commit:
        """Start a generation with the same counts but no reverted changes, and return its commit with `nonce`."""
        head = self.get_head()
        commit = self._start_generation("compact", head, nonce)
        self._insert_changes(
            select(literal(commit.id), *_NET_CHANGE_COLUMNS)
            .where(changes.c.entry >= head.generation)
            .group_by(*_NET_CHANGE_GROUPING)
            .having((_WEIGHT_SUM != 0) | (_EXAMPLE_COUNT_SUM != 0))
        )
        return commit

    def _start_generation(self, reason: str, source: Commit, nonce: str) -> Commit:
        """Append a commit that starts a generation with the feature schema and calibration of `source`."""
        return self.append_commit(
            reason,
            new_feature_schema_id=source.feature_schema_id,
            nonce=nonce,
            calibration_json=source.calibration_json,
        )

    def _insert_changes(self, query: "Select[*tuple[Any, ...]]") -> None:
        self._execute(insert(changes).from_select([changes.c.entry, *_CHANGE_COLUMNS], query))

    def erase_user(self, user: str, message_numbers: Collection[int]) -> None:
        """Delete the retired examples of `user` for `message_numbers`, and their changes in earlier generations."""
        is_earlier_generation = changes.c.entry < self.get_head().generation
        is_by_user = match_labeler(user)
        is_selected = examples.c.message.in_(message_numbers)
        shared_messages = select(examples.c.message).where(is_selected, ~is_by_user | IS_ACTIVE_EXAMPLE)
        exclusive_numbers = set(message_numbers).difference(self._execute(shared_messages).scalars())
        self._execute(
            delete(changes).where(is_earlier_generation, changes.c.message.in_(message_numbers), changes.c.user == user)
        )
        for column in (changes.c.message, changes.c.cause):
            self._execute(delete(changes).where(is_earlier_generation, column.in_(exclusive_numbers)))
        self._execute(delete(examples).where(is_selected, is_by_user, ~IS_ACTIVE_EXAMPLE))

    def set_pinned_commits(self, node: str, pinned_commits: Collection[Commit]) -> None:
        """Replace the commits that `node` protects from `prune` with `pinned_commits`."""
        self._execute(delete(pins).where(pins.c.node == node))
        nonces = {commit.nonce for commit in pinned_commits}
        if nonces:
            self._execute(insert(pins), [{"node": node, "token": nonce} for nonce in nonces])

    def prune(self, staged_before: float) -> bool:
        """Delete one batch of the data that neither the model nor a rollback to a pinned commit needs.

        Unused messages are deleted only if they were staged before the timestamp `staged_before`. Returns False when
        nothing is left to delete.
        """
        head = self.get_head()
        pinned_rows = self._execute(select(commits).where(commits.c.token.in_(select(pins.c.token)))).mappings().all()
        retained_commits = [head, *map(Commit.from_row, pinned_rows)]
        retained_generations = {commit.generation for commit in retained_commits}
        self._execute(delete(commits).where(commits.c.generation.not_in(retained_generations)))
        return (
            self._prune_changes(head.generation)
            or self._prune_features({commit.feature_schema_id for commit in retained_commits})
            or self._prune_messages(staged_before)
        )

    def _prune_changes(self, current_generation: int) -> bool:
        has_commit = exists().where(commits.c.id == changes.c.entry)
        obsolete_ids = select(changes.c.id).where(changes.c.entry < current_generation, ~has_commit)
        batch = obsolete_ids.limit(_MAX_CHANGES_PER_PRUNE)
        return bool(self._execute(delete(changes).where(changes.c.id.in_(batch))).rowcount)

    def _prune_features(self, retained_schema_ids: set[int]) -> bool:
        # A higher feature schema id may belong to a rebuild in progress.
        is_obsolete = (features.c.recipe < max(retained_schema_ids)) & features.c.recipe.not_in(retained_schema_ids)
        batch = select(features.c.message).where(is_obsolete).limit(_MAX_MESSAGES_PER_PRUNE)
        return bool(self._execute(delete(features).where(is_obsolete, features.c.message.in_(batch))).rowcount)

    def _prune_messages(self, staged_before: float) -> bool:
        unused_messages: Select[int] = select(messages.c.id).where(
            messages.c.staged_at < staged_before,
            ~exists().where(changes.c.message == messages.c.id),
            ~exists().where(examples.c.message == messages.c.id, IS_ACTIVE_EXAMPLE),
        )
        message_numbers = self._execute(unused_messages.limit(_MAX_MESSAGES_PER_PRUNE)).scalars().all()
        if not message_numbers:
            return False
        for column in (copies.c.message, features.c.message, examples.c.message, messages.c.id):
            self._execute(delete(column.table).where(column.in_(message_numbers)))
        return True
