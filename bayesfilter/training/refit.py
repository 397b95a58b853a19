"""Fit and publish a new generation of the model: after bulk training, for `rebuild`, and for an upgrade.

The fit runs outside the write lock, and its result is published in one transaction. Until then the old generation
classifies and accepts training, so a kill at any point loses nothing. Keys stored before a kill are reused.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from bayesfilter.chunks import split_into_chunks
from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.errors import TemporaryError
from bayesfilter.features.hashing import Keys
from bayesfilter.model.counts import Change, Counts
from bayesfilter.model.learning import Learner
from bayesfilter.model.scoring import create_scorer
from bayesfilter.model.votes import Vote, Votes
from bayesfilter.store import migrations
from bayesfilter.store.files import lock_directory
from bayesfilter.store.training.commits import Commit, generate_nonce, serialize_calibration
from bayesfilter.store.training.transaction import Transaction
from bayesfilter.training.categories import refresh_category_keys
from bayesfilter.training.fitting import fit_model
from bayesfilter.training.preparation import compress_copy, get_arrival_time
from bayesfilter.training.pruning import Pruner
from bayesfilter.training.reconcile import reconcile_stored_messages
from bayesfilter.training.reextraction import extract_missing_keys
from bayesfilter.training.schema_checks import find_schema_differences, require_compatible_schema
from bayesfilter.training.snapshots import SnapshotManager
from bayesfilter.users import OPERATOR

ProgressCallback = Callable[[int], None]
"""Called with the number of messages processed since its last call."""

CONCURRENT_REBUILD_MESSAGE = "another command rebuilt the model meanwhile; try again"
_EXTRACTION_CHUNK_SIZE = 256


class _ConflictError(Exception):
    """Another process erased an example or published a generation during the fit, so the fit must be repeated."""


class _StoreState(NamedTuple):
    """The training store at the start of a fit."""

    head: Commit
    votes: Mapping[int, Votes]


class _FitResult(NamedTuple):
    learner: Learner
    changes: list[Change]
    schema_id: int
    dropped_numbers: set[int]
    """The messages for which no keys could be made."""


def ignore_progress(_message_count: int) -> None:
    """The default `ProgressCallback`."""


def is_upgrade_due(loader: ModelLoader) -> bool:
    """Return whether the model of `loader` is from an earlier release, and so must be rebuilt."""
    with loader.store.begin_read() as transaction:
        return find_schema_differences(transaction, loader.extractor).is_upgrade_due


def rebuild_model(loader: ModelLoader, progress: ProgressCallback = ignore_progress) -> int:
    """Extract every stored copy again with the extractor of `loader`, reporting to `progress`, and refit.

    Returns the number of examples that were dropped. Raises NewerVersionError if a newer release trained the model.
    """
    with loader.store.begin_write() as transaction:
        require_compatible_schema(transaction, loader.extractor, allow_local_changes=True)
        schema_id = transaction.add_feature_schema(loader.extractor.schema)
    return Refit(loader, "rebuild", new_schema_id=schema_id, progress=progress).run() or 0


def upgrade_model(loader: ModelLoader, progress: ProgressCallback = ignore_progress, *, wait: bool) -> int | None:
    """Rebuild the model of `loader` if an earlier release trained it, reporting to `progress`.

    Returns the number of examples that were dropped. Returns None if no upgrade is due, or if another process is
    upgrading and `wait` is not set.
    """
    with lock_directory(loader.settings.state_dir, wait=wait) as is_locked:
        return Refit(loader, "upgrade", progress=progress).run() if is_locked else None


@dataclass
class Refit:
    """One refit of the model of `loader`."""

    loader: ModelLoader
    reason: Literal["train", "rebuild", "upgrade"]
    labeler: str = OPERATOR
    new_votes: Mapping[int, Vote] = field(default_factory=dict)
    """The votes of `labeler` to publish with the new generation, by message number."""
    new_schema_id: int | None = None
    """A schema id under which no keys are stored yet. Without it, stored keys are reused."""
    progress: ProgressCallback = ignore_progress

    def run(self) -> int | None:
        """Return the number of examples dropped for lack of keys, or None if an upgrade is not due after all.

        Raises TemporaryError if a concurrent rebuild deleted the keys for `new_votes`.
        """
        self.loader.unload()
        while self.reason != "upgrade" or is_upgrade_due(self.loader):
            try:
                dropped_count = self._fit_and_publish()
            except _ConflictError:
                continue
            if self.reason != "train":
                refresh_category_keys(self.loader)
            Pruner(self.loader).prune()
            return dropped_count
        return None

    def _fit_and_publish(self) -> int:
        store, schema = self.loader.store, self.loader.extractor.schema
        with store.begin_write() as transaction:
            schema_id = self.new_schema_id or transaction.register_feature_schema(schema)
        with store.begin_read() as transaction:
            start = _StoreState(transaction.get_head(), transaction.examples.get_votes())
            shuffled_numbers = transaction.messages.list_in_identity_order()
            old_schema = transaction.get_feature_schema(start.head.feature_schema_id)

        votes = dict(start.votes)
        for number, vote in self.new_votes.items():
            votes[number] = {**votes.get(number, {}), self.labeler: vote}
        dropped_numbers = self._store_missing_keys(votes, schema_id, start.head.feature_schema_id)
        migrations.remove_stored_attachments(store, old_schema, shuffled_numbers, compress_copy)
        if not dropped_numbers.isdisjoint(self.new_votes):
            raise TemporaryError(CONCURRENT_REBUILD_MESSAGE)
        usable_numbers = votes.keys() - dropped_numbers
        shuffled_votes = {number: votes[number] for number in shuffled_numbers if number in usable_numbers}

        learner = Learner(create_scorer(Counts(), self.loader.settings.model, schema))
        arrival_order = self._sort_by_arrival(shuffled_votes)
        changes = fit_model(learner, shuffled_votes, arrival_order, lambda numbers: self._iter_keys(schema_id, numbers))

        nonce = generate_nonce()
        SnapshotManager(self.loader).try_save(learner.counts, schema, nonce)  # Workers must find it at the commit.
        with store.begin_write() as transaction:
            self._publish(transaction, start, _FitResult(learner, changes, schema_id, dropped_numbers), nonce)
        return len(dropped_numbers)

    def _publish(self, transaction: Transaction, start: _StoreState, fit: _FitResult, nonce: str) -> None:
        """Commit `fit` as the generation `nonce`, and then apply the votes that have changed since `start`."""
        extractor, head = self.loader.extractor, transaction.get_head()
        if head.generation != start.head.generation:
            raise _ConflictError
        require_compatible_schema(transaction, extractor, allow_local_changes=self.reason == "rebuild")
        current_votes = start.votes if head == start.head else transaction.examples.get_votes()
        all_numbers = start.votes.keys() | current_votes.keys()
        changed_numbers = sorted(
            number for number in all_numbers if start.votes.get(number) != current_votes.get(number)
        )

        calibration = json.dumps(serialize_calibration(fit.learner.counts.calibration))
        commit = transaction.append_commit(
            self.reason, new_feature_schema_id=fit.schema_id, nonce=nonce, calibration_json=calibration
        )
        transaction.record_changes(commit, fit.changes)
        transaction.examples.add_examples(commit, self.labeler, self.new_votes)
        transaction.examples.retire(commit, fit.dropped_numbers.difference(changed_numbers), None)
        for chunk in split_into_chunks(changed_numbers):
            keys_by_number = extract_missing_keys(
                transaction, extractor, chunk, fit.schema_id, start.head.feature_schema_id
            )
            transaction.messages.store_keys(fit.schema_id, keys_by_number)
            reconcile_stored_messages(transaction, transaction.append_commit("train"), fit.learner, chunk)

    def _store_missing_keys(self, numbers: Collection[int], schema_id: int, fallback_schema_id: int) -> set[int]:
        """Return those of `numbers` for which no keys can be made."""
        store, extractor = self.loader.store, self.loader.extractor
        dropped_numbers = set()
        for chunk in split_into_chunks(sorted(numbers), _EXTRACTION_CHUNK_SIZE):
            with store.begin_read() as transaction:
                keys_by_number = extract_missing_keys(transaction, extractor, chunk, schema_id, fallback_schema_id)
                dropped_numbers |= transaction.messages.find_without_keys(schema_id, chunk) - keys_by_number.keys()
            if keys_by_number:
                with store.begin_write() as transaction:
                    transaction.messages.store_keys(schema_id, keys_by_number)
                self.progress(len(keys_by_number))
        return dropped_numbers

    def _sort_by_arrival(self, numbers: Collection[int]) -> list[int]:
        with self.loader.store.begin_read() as transaction:
            arrival_times = transaction.messages.get_arrival_times()
        undated_numbers = [number for number in numbers if arrival_times.get(number) is None]
        arrival_times |= migrations.add_arrival_times(self.loader.store, undated_numbers, get_arrival_time)
        return sorted(numbers, key=lambda number: (arrival_times.get(number) or 0, number))

    def _iter_keys(self, schema_id: int, numbers: list[int]) -> Iterator[dict[int, Keys]]:
        for chunk in split_into_chunks(numbers):
            with self.loader.store.begin_read() as transaction:
                keys_by_number = transaction.messages.get_keys(schema_id, chunk)
            if len(keys_by_number) < len(chunk):
                raise _ConflictError
            yield {number: keys_by_number[number] for number in chunk}
