"""Add training examples. Whatever a call reports as trained has been committed to the training store.

1. Each batch is compared with the labeler's stored labels, and the messages that differ are staged.
2. The labels become votes (`voting`).
3. A few votes are applied online (`reconcile`). Many are published by a refit (`refit`).
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from bayesfilter.chunks import split_into_chunks
from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.errors import TemporaryError
from bayesfilter.features.hashing import MAX_BATCH_SIZE
from bayesfilter.mail.context import parse_context
from bayesfilter.mail.message import Message
from bayesfilter.model.counts import HAM, UNLABELED
from bayesfilter.model.votes import Vote
from bayesfilter.store import migrations
from bayesfilter.store.files import create_temporary_file, set_owner_from_parent
from bayesfilter.store.training import senders
from bayesfilter.store.training.transaction import Transaction
from bayesfilter.training.commits import open_commit
from bayesfilter.training.erasure import remove_self_training_examples
from bayesfilter.training.preparation import PreparedMessage, add_recorded_context, prepare_messages
from bayesfilter.training.pruning import Pruner
from bayesfilter.training.reconcile import reconcile_stored_messages
from bayesfilter.training.reextraction import extract_missing_keys
from bayesfilter.training.refit import Refit
from bayesfilter.training.result import TrainingResult
from bayesfilter.training.schema_checks import require_compatible_schema
from bayesfilter.training.voting import create_votes
from bayesfilter.users import OPERATOR, find_labelers, resolve_user

LabeledBatch = Sequence[tuple[PreparedMessage, int]]

# A call refits if it has more than _MAX_ONLINE_VOTE_COUNT votes, and more than one vote for every
# _EXISTING_EXAMPLES_PER_ONLINE_VOTE examples in the model.
_MAX_ONLINE_VOTE_COUNT = 10
_EXISTING_EXAMPLES_PER_ONLINE_VOTE = 50


@dataclass(slots=True)
class _Submission:
    """One distinct message in a training call, which may contain several copies of it."""

    previous_label: int
    label: int
    """UNLABELED if the copies have different labels."""
    names: list[str]
    """The name of each copy."""


class Trainer:
    """Adds examples to the training store of `loader`, and changes its replica to match."""

    def __init__(self, loader: ModelLoader) -> None:
        self._loader = loader
        self._store = loader.store
        self._schema = loader.extractor.schema

    def train(
        self,
        batches: Iterable[LabeledBatch],
        labeler: str = OPERATOR,
        *,
        dry_run: bool = False,
        may_refit: bool = True,
    ) -> tuple[TrainingResult, list[list[str]]]:
        """Train the messages in `batches` with their labels, on behalf of `labeler`.

        With `may_refit`, a large set takes effect atomically through a refit. With `dry_run`, nothing is stored.

        Returns:
            The counts, and for each message that was skipped because it had both labels, the names of its copies.

        Raises:
            TemporaryError: The store is unavailable, or a concurrent command interfered.
            NewerVersionError, ConfigError: See `require_compatible_schema`.
        """
        with self._store.begin_read() as transaction:
            require_compatible_schema(transaction, self._loader.extractor)
        try:
            # The lock on this file protects the staged messages. An unlocked leftover file marks them as abandoned.
            with create_temporary_file(self._loader.settings.state_dir) as (_, marker_path):
                set_owner_from_parent(marker_path)
                submissions = self._train_batches(batches, labeler, dry_run, may_refit)
                marker_path.unlink()
        finally:
            with suppress(TemporaryError):
                Pruner(self._loader).remove_leftovers()
        conflicts = [submission.names for submission in submissions if submission.label == UNLABELED]
        return _count_submissions(submissions), conflicts

    def train_messages(self, messages: Sequence[Message], label: int, labeler: str = OPERATOR) -> TrainingResult:
        """Train `messages` with `label` on behalf of `labeler`, online. Raises the errors of `train`."""
        batch = [(prepared, label) for prepared in prepare_messages(self._loader.extractor, messages)]
        result, _ = self.train([batch], labeler, may_refit=False)
        return result

    def _train_batches(
        self, batches: Iterable[LabeledBatch], labeler: str, dry_run: bool, may_refit: bool
    ) -> list[_Submission]:
        schema_id = 0
        submissions: dict[bytes, _Submission] = {}  # By identity.
        staged: dict[int, _Submission] = {}  # By message number.
        for batch in filter(None, batches):
            if not dry_run:
                former_identities = {message.identity: message.former_identities for message, _ in batch}
                migrations.replace_former_identities(self._store, former_identities)
            changed_messages = self._add_submissions(batch, labeler, submissions)
            if dry_run or not changed_messages:
                continue
            changed_messages = add_recorded_context(self._loader, changed_messages)
            with self._store.begin_write() as transaction:
                schema_id = schema_id or transaction.register_feature_schema(self._schema)
                numbers = _stage_messages(transaction, changed_messages, schema_id)
                ham = [message for message in changed_messages if submissions[message.identity].label == HAM]
                self._record_aliases(transaction, ham, labeler)
            for message in changed_messages:
                staged[numbers[message.identity]] = submissions[message.identity]

        labels = {number: submission.label for number, submission in staged.items() if submission.label != UNLABELED}
        votes = create_votes(self._loader, labeler, labels, schema_id)
        if may_refit and self._is_refit_due(len(votes)):
            Refit(self._loader, "train", labeler, votes).run()
        else:
            for chunk in split_into_chunks(votes, MAX_BATCH_SIZE):
                self._apply_votes(labeler, {number: votes[number] for number in chunk}, schema_id)

        for conflicting_numbers in split_into_chunks(staged.keys() - votes.keys()):
            with self._store.begin_write(is_bulk_delete=True) as transaction:
                transaction.messages.erase_unlabeled_copies(conflicting_numbers)
        if staged:
            remove_self_training_examples(self._loader, submissions.keys())
        return list(submissions.values())

    def _add_submissions(
        self, batch: LabeledBatch, labeler: str, submissions: dict[bytes, _Submission]
    ) -> list[PreparedMessage]:
        """Add `batch` to `submissions`, and return the new messages whose label differs from the stored one."""
        with self._store.begin_read() as transaction:
            numbers = transaction.messages.get_numbers([message.identity for message, _ in batch])
            stored_votes = transaction.examples.get_votes(numbers.values()) if numbers else {}
        stored_labels = {
            identity: stored_votes[number][labeler].label
            for identity, number in numbers.items()
            if labeler in stored_votes.get(number, {})
        }
        changed_messages = []
        for message, label in batch:
            submission = submissions.get(message.identity)
            if submission:
                submission.names.append(message.name)
                if submission.label != label:
                    submission.label = UNLABELED
                continue
            previous_label = label if message.is_already_trained else stored_labels.get(message.identity, UNLABELED)
            submissions[message.identity] = _Submission(previous_label, label, [message.name])
            if previous_label != label:
                changed_messages.append(message)
        return changed_messages

    def _record_aliases(self, transaction: Transaction, ham: Sequence[PreparedMessage], labeler: str) -> None:
        """If a user received `ham` whose only recipient was another address, that address is an alias for them."""
        if labeler == OPERATOR:
            return
        settings = self._loader.settings
        aliases = set()
        for message in ham:
            envelope, _ = parse_context(message.staged.context)
            if envelope and len(envelope.rcpt_arguments) == 1:
                (recipient,) = envelope.recipients
                if not find_labelers(recipient, [labeler], settings):
                    aliases.add(resolve_user(recipient, settings))
        if aliases:
            senders.add_aliases(transaction, labeler, aliases)

    def _is_refit_due(self, vote_count: int) -> bool:
        if vote_count <= _MAX_ONLINE_VOTE_COUNT:
            return False
        with self._store.begin_read() as transaction:
            return vote_count * _EXISTING_EXAMPLES_PER_ONLINE_VOTE > sum(transaction.count_examples())

    def _apply_votes(self, labeler: str, votes: Mapping[int, Vote], staged_schema_id: int) -> None:
        with open_commit(self._loader, "train") as (transaction, commit, learner):
            if commit.feature_schema_id != staged_schema_id:
                # An upgrade is in progress, or a rebuild has just ended. Convert the keys to the model's schema.
                model_schema = transaction.get_feature_schema(commit.feature_schema_id)
                if model_schema and model_schema.hashing_version != self._schema.hashing_version:
                    raise TemporaryError("the model is being rebuilt for a new hashing; try again later")
                extractor = self._loader.extractor
                keys_by_number = extract_missing_keys(
                    transaction, extractor, votes, commit.feature_schema_id, staged_schema_id
                )
                transaction.messages.store_keys(commit.feature_schema_id, keys_by_number)
            if transaction.messages.find_without_keys(commit.feature_schema_id, votes):
                raise TemporaryError("another command forgot the message meanwhile; try again")
            transaction.examples.add_examples(commit, labeler, votes)
            reconcile_stored_messages(transaction, commit, learner, votes)


def _stage_messages(transaction: Transaction, messages: Sequence[PreparedMessage], schema_id: int) -> dict[bytes, int]:
    """Store the copies and keys of `messages`, and return their message numbers by identity."""
    keys_by_identity = {message.identity: message.keys for message in messages}
    transaction.messages.invalidate_if_keys_changed(schema_id, keys_by_identity)
    numbers = transaction.messages.stage({message.identity: message.staged for message in messages})
    transaction.messages.store_keys(schema_id, {numbers[identity]: keys for identity, keys in keys_by_identity.items()})
    return numbers


def _count_submissions(submissions: Iterable[_Submission]) -> TrainingResult:
    result = TrainingResult()
    for submission in submissions:
        if submission.label == UNLABELED:
            continue
        result.unchanged_count += len(submission.names) - 1  # Every copy after the first.
        if submission.previous_label == UNLABELED:
            result.new_count += 1
        elif submission.previous_label != submission.label:
            result.relabeled_count += 1
        else:
            result.unchanged_count += 1
    return result
