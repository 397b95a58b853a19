"""List the training examples, and find those whose label the other examples contradict."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bayesfilter.chunks import split_into_chunks
from bayesfilter.features.hashing import MAX_BATCH_SIZE
from bayesfilter.installation import Installation
from bayesfilter.model.counts import LABEL_NAMES, SPAM, UNLABELED
from bayesfilter.model.posterior import to_probability
from bayesfilter.model.scoring import create_scorer
from bayesfilter.store.history.records import HeaderSummary
from bayesfilter.store.training.examples import ExampleRow
from bayesfilter.users import OPERATOR

_MAX_SUSPECT_MARGIN = -1.5  # Leave-one-out log-odds in favour of the example's own label.


class ListedExample(NamedTuple):
    """A training example, with the headers by which people recognize its message."""

    row: ExampleRow
    summary: HeaderSummary
    has_copy: bool
    log_odds: float | None
    """For a suspect example, its leave-one-out score."""
    verdict_id: str = ""
    """Set only for a self-training example."""

    @property
    def source(self) -> str:
        """Who gave the label: "filter", "user" or "operator"."""
        if self.verdict_id:
            return "filter"
        return "user" if self.row.labeler else "operator"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of `lessons --json`."""
        fields = {
            "id": self.verdict_id or self.row.id,
            "at": self.row.trained_at,
            "label": LABEL_NAMES[self.row.label],
            "source": self.source,
            "user": self.row.labeler or None,
            "message_id": self.summary.message_id,
            "from": self.summary.author,
            "subject": self.summary.subject,
            "has_copy": self.has_copy,
        }
        if self.log_odds is not None:
            fields["probability"] = to_probability(self.log_odds)
        return fields


class ExampleCatalog:
    """Reads an installation's training examples. Any thread may call it."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._loader = installation.model_loader

    def find_suspects(self) -> dict[int, float]:
        """Return the leave-one-out log-odds, by message number, of each example that they contradict."""
        loader = self._loader
        suspects = {}
        with self._installation.model_lock, loader.store.begin_read() as transaction:
            replica = loader.catch_up(transaction)
            if loader.classifier.missing_examples or replica.feature_schema is None:
                return {}
            labels = replica.counts.labels
            scorer = create_scorer(replica.counts, loader.settings.model, replica.feature_schema)
            calibration_offset = scorer.compute_calibration_offset()
            for chunk in split_into_chunks((labels != UNLABELED).nonzero()[0].tolist(), 4 * MAX_BATCH_SIZE):
                keys_by_number = transaction.messages.get_keys(replica.commit.feature_schema_id, chunk)
                scores = scorer.compute_leave_one_out_log_odds(keys_by_number)
                for number, score in zip(keys_by_number, scores, strict=True):
                    log_odds = score - calibration_offset  # The offset applies to later mail only.
                    margin = log_odds if labels[number] == SPAM else -log_odds
                    if margin < _MAX_SUSPECT_MARGIN:
                        suspects[number] = log_odds
        return suspects

    def list_examples(
        self, since: float, labeler: str | None, suspects: dict[int, float] | None, limit: int | None, offset: int = 0
    ) -> list[ListedExample]:
        """Return up to `limit` examples after skipping `offset`, newest first.

        Args:
            since: The earliest timestamp to include.
            labeler: Whose examples to list. None lists all, with the self-training examples.
            suspects: A result of `find_suspects`, to list only those, the most contradicted first.
        """
        end = limit and offset + limit
        self_training_examples = {}
        if suspects is not None:
            rows = self._list_suspect_rows(since, labeler, suspects)
        else:
            with self._loader.store.begin_read() as transaction:
                rows = transaction.examples.list_newest_first(since, labeler, limit=end)
            if labeler is None and self._installation.settings.is_self_training:
                self_training_examples = self._list_self_training_examples(since, end)
                rows = sorted([*rows, *self_training_examples], key=lambda row: -row.trained_at)

        page = rows[offset:end]
        examples_by_row = dict(self_training_examples)
        for chunk in split_into_chunks([row for row in page if row not in self_training_examples], MAX_BATCH_SIZE):
            for example in self._add_summaries(chunk, suspects or {}):
                examples_by_row[example.row] = example
        return [examples_by_row[row] for row in page]

    def _list_suspect_rows(self, since: float, labeler: str | None, suspects: Mapping[int, float]) -> list[ExampleRow]:
        rows = []
        with self._loader.store.begin_read() as transaction:
            for numbers in split_into_chunks(suspects):
                rows += transaction.examples.list_newest_first(since, labeler, numbers)
        contradicted_rows = [row for row in rows if (suspects[row.message_number] > 0) != (row.label == SPAM)]
        return sorted(contradicted_rows, key=lambda row: -abs(suspects[row.message_number]))

    def _list_self_training_examples(self, since: float, limit: int | None) -> dict[ExampleRow, ListedExample]:
        history = self._installation.history
        labels_by_verdict_id = history.self_training.get_labels()
        examples = {}
        for verdict_ids in split_into_chunks(sorted(labels_by_verdict_id, reverse=True)[:limit]):
            for record in history.get_by_ids(verdict_ids):
                if record.timestamp >= since:
                    row = ExampleRow(
                        0, 0, OPERATOR, labels_by_verdict_id[record.id], record.timestamp, record.identity or b""
                    )
                    summary = HeaderSummary(record.message_id, record.author, record.subject)
                    examples[row] = ListedExample(row, summary, has_copy=False, log_odds=None, verdict_id=record.id)
        return examples

    def _add_summaries(self, rows: Sequence[ExampleRow], suspects: Mapping[int, float]) -> Iterator[ListedExample]:
        """The headers come from the stored copy, or from the history if there is no copy."""
        with self._loader.store.begin_read() as transaction:
            copies = transaction.messages.get_copies({row.message_number for row in rows})
        records = self._installation.history.get_by_identities(
            [row.identity for row in rows if row.message_number not in copies]
        )
        for row in rows:
            if row.message_number in copies:
                summary = HeaderSummary.from_message(copies[row.message_number])
            elif record := records.get(row.identity):
                summary = HeaderSummary(record.message_id, record.author, record.subject)
            else:
                summary = HeaderSummary()
            yield ListedExample(row, summary, row.message_number in copies, suspects.get(row.message_number))
