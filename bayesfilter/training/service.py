"""Training and forgetting as commands, the console, the API, the spool and the IMAP filter request them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.errors import InputError
from bayesfilter.features.schema import FeatureSchema
from bayesfilter.installation import Installation
from bayesfilter.mail.message import Message
from bayesfilter.mail.wrappers import find_originals
from bayesfilter.model.contributions import ContributionKind
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.store.disk_space import borrow_reserve
from bayesfilter.store.history.records import HistoryRecord
from bayesfilter.store.training.messages import StagedMessage
from bayesfilter.training import erasure, refit
from bayesfilter.training.categories import CategoryService
from bayesfilter.training.preparation import PreparedMessage, prepare_messages, prepare_unless_trained
from bayesfilter.training.result import TrainingResult
from bayesfilter.training.trainer import LabeledBatch, Trainer

Preparer = Callable[[Sequence[Message], Sequence[int]], list[PreparedMessage]]
"""Prepares messages, given their labels."""


class TrainingService:
    """Changes an installation's model under its lock. Any thread may call it.

    Each method that trains raises the errors of `Trainer.train`.
    """

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._settings = installation.settings
        self._model_lock = installation.model_lock

    @property
    def _loader(self) -> ModelLoader:
        return self._installation.model_loader

    def train_feedback(
        self, messages: Sequence[Message], label: int, labeler: str, *, may_be_forwarded: bool = False
    ) -> TrainingResult:
        """Train the originals of `messages` with `label` on behalf of `labeler`, with immediate effect.

        With `may_be_forwarded`, a message may be a report that has the original attached. Raises InputError if one of
        `messages` is not mail.
        """
        if not all(message.is_mail for message in messages):
            raise InputError("the message is empty, or is not mail")
        reported_label = LABEL_NAMES[label] if may_be_forwarded else None
        originals = []
        for message in messages:
            originals += find_originals(message, self._settings, reported_label)
        return self.train_verbatim(originals, label, labeler)

    def train_verbatim(self, messages: Sequence[Message], label: int, labeler: str) -> TrainingResult:
        """Like `train_feedback`, for `messages` from outside the installation: no wrapper in them is opened."""
        with self._model_lock:
            return Trainer(self._loader).train_messages(messages, label, labeler)

    def train_batches(
        self, batches: Iterable[LabeledBatch], labeler: str, *, dry_run: bool
    ) -> tuple[TrainingResult, list[list[str]]]:
        """Train `batches` on behalf of `labeler`. `dry_run` and the result are as in `Trainer.train`."""
        with self._model_lock:
            return Trainer(self._loader).train(batches, labeler, dry_run=dry_run)

    def correct_verdict(self, verdict_id: str, label: int) -> TrainingResult:
        """Train the message of `verdict_id` with `label`, as the operator. See `prepare_from_history` for errors."""
        batch = [(self.prepare_from_history(verdict_id), label)]
        with self._model_lock:
            result, _ = Trainer(self._loader).train([batch], may_refit=False)
        return result

    def prepare_messages(self, messages: Sequence[Message]) -> list[PreparedMessage]:
        """Return `messages` prepared for `train_batches`. No store is accessed, so forked processes may call this."""
        return prepare_messages(self._loader.extractor, messages)

    def create_preparer(self, labeler: str) -> Preparer:
        """Return a function like `prepare_messages` that skips the messages that `labeler` has already labeled so."""
        with self._loader.store.begin_read() as transaction:
            stored_labels = transaction.examples.get_labels_by_identity(labeler)
        return partial(prepare_unless_trained, self._loader.extractor, stored_labels)

    def prepare_from_history(self, verdict_id: str) -> PreparedMessage:
        """Return the message of `verdict_id`: whole if it is quarantined, and otherwise its recorded keys only.

        Raises InputError if the verdict is unknown, or if its keys are no longer stored.
        """
        quarantine = self._installation.quarantine
        with suppress(InputError):
            message = Message(quarantine.get_content(quarantine.get(verdict_id).id))
            (prepared,) = self.prepare_messages([message])
            return prepared._replace(name=verdict_id)

        record, schema = self._get_history_record(verdict_id), self._loader.extractor.schema
        recorded_features = self._installation.history.get_recent_features(record.id)
        if not (recorded_features and record.identity and recorded_features.hashing_version == schema.hashing_version):
            raise InputError(f"the features of {record.id} are not kept; train the message from its file")
        recorded_namespaces = [
            contribution.label
            for contribution in record.contributions
            if contribution.kind is ContributionKind.NAMESPACE
        ]
        recorded_schema = FeatureSchema({name: {} for name in recorded_namespaces}, schema.form)
        keys = schema.convert_keys(recorded_features.keys, recorded_schema)
        return PreparedMessage(
            record.identity, keys, StagedMessage(None, record.context, record.timestamp), name=verdict_id
        )

    def get_identity(self, verdict_id: str) -> bytes:
        """Return the identity of the message of `verdict_id`. Raises InputError if the history does not have it."""
        identity = self._get_history_record(verdict_id).identity
        if not identity:
            raise InputError(f"the history has no message identity for {verdict_id}; name the message's file")
        return identity

    def _get_history_record(self, verdict_id: str) -> HistoryRecord:
        record = self._installation.history.get(verdict_id)
        if record is None:
            raise InputError(
                f"{verdict_id} is neither a file nor a verdict in the history; verdicts expire after history_retention"
            )
        return record

    def forget_messages(self, identities: Collection[bytes], labeler: str | None) -> int:
        """Forget the examples of `labeler` for `identities`, and return the number of messages that had one.

        Without a user as `labeler`, the messages' category examples are forgotten too.
        """
        with borrow_reserve(self._settings.state_dir):
            with self._model_lock:
                forgotten_count = erasure.forget_messages(self._loader, identities, labeler)
            if labeler:
                return forgotten_count
            return max(forgotten_count, CategoryService(self._installation).forget(identities))

    def forget_example(self, example_id: str, labeler: str | None) -> int:
        """Forget the example `example_id`, provided that it belongs to `labeler` if given. Returns 1, or 0 if none."""
        message_number = int(example_id.partition("-")[0])
        with self._loader.store.begin_read() as transaction:
            rows = transaction.examples.list_newest_first(0, labeler, [message_number])
        return sum(self.forget_messages([row.identity], row.labeler) for row in rows if row.id == example_id)

    def forget_all(self, labeler: str | None, before: float | None) -> int:
        """Forget what `labeler` trained before the timestamp `before`, and return the number of messages.

        None matches any labeler or time. Without a user as `labeler`, category examples are forgotten too.
        """
        with borrow_reserve(self._settings.state_dir):
            with self._model_lock:
                forgotten_count = erasure.forget_all(self._loader, labeler, before)
            if labeler:
                return forgotten_count
            return forgotten_count + CategoryService(self._installation).forget(None, None, before)

    def forget_self_training(self, verdict_id: str | None = None) -> int:
        """Remove the self-training example of `verdict_id`, or all of them, and return the number removed."""
        identities = None if verdict_id is None else [self.get_identity(verdict_id)]
        return self._installation.history.self_training.remove(identities)

    def rebuild_model(self, progress: refit.ProgressCallback) -> int:
        """Rebuild the model, reporting to `progress`, and return the number of examples that were dropped."""
        with self._model_lock:
            return refit.rebuild_model(self._loader, progress)

    def is_upgrade_due(self) -> bool:
        """Return whether the model is from an earlier release, and so must be rebuilt."""
        return refit.is_upgrade_due(self._loader)

    def upgrade_model(self, progress: refit.ProgressCallback = refit.ignore_progress, *, wait: bool) -> int | None:
        """Upgrade the model. `progress`, `wait` and the result are as in `refit.upgrade_model`."""
        with self._model_lock:
            return refit.upgrade_model(self._loader, progress, wait=wait)
