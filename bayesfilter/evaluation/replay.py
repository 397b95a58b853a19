"""Replay labeled mail through the daemon's classifier and training code, with a simulated feedback policy."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from bayesfilter.classification.classifier import Classifier, MessageFeatures
from bayesfilter.config import Settings
from bayesfilter.evaluation.memory_store import MemoryStore
from bayesfilter.features.extraction import Extractor
from bayesfilter.features.hashing import SLOT_BITS
from bayesfilter.model.classification import Classification, Verdict
from bayesfilter.model.counts import HAM, SPAM, Counts
from bayesfilter.model.learning import Learner
from bayesfilter.model.self_training import MAX_EXAMPLE_COUNT, create_self_training_example
from bayesfilter.model.votes import Vote
from bayesfilter.training.fitting import fit_model
from bayesfilter.training.reconcile import reconcile_message
from bayesfilter.training.refit import ProgressCallback, ignore_progress
from bayesfilter.users import OPERATOR

Feedback = Literal["all", "mistakes", "reports", "none"]
"""Which messages are trained after their verdict.

"reports" trains each tagged ham and every second missed spam, REPORT_DELAY_MESSAGES later. The others train at once.
"""

REPORT_DELAY_MESSAGES = 10
_PROGRESS_INTERVAL_MESSAGES = 100
_CORRECT_VERDICTS = {HAM: Verdict.HAM, SPAM: Verdict.SPAM}


class Sample(NamedTuple):
    """A labeled message with its features."""

    path: str
    label: int
    identity: bytes
    features: MessageFeatures
    arrived_at: float = 0.0

    def remove_namespace(self, namespace: int) -> "Sample":
        """Return a copy without the keys of `namespace`. The padding search then ignores that namespace too."""
        keys = self.features.keys
        return self._replace(features=self.features._replace(keys=keys[keys >> SLOT_BITS != namespace]))


class ReplayOutcome(NamedTuple):
    """The score that one sample got."""

    path: str
    label: int
    log_odds: float
    log_odds_after: float
    """The score immediately after training, for a message that was misclassified and trained; else `log_odds`."""

    @property
    def is_misclassified(self) -> bool:
        """Whether `log_odds` are on the wrong side of 0."""
        return (self.log_odds > 0) != (self.label == SPAM)


class Simulation:
    """An installation that starts empty, and whose training store is in memory."""

    def __init__(self, settings: Settings, extractor: Extractor) -> None:
        self.classifier = Classifier(settings, extractor, Counts(), None)
        self._settings = settings
        self._learner = Learner(self.classifier.scorer)
        self._store = MemoryStore()

    def classify(self, sample: Sample) -> Classification:
        """Return the classification of `sample`, without changing the model."""
        (classification,) = self.classifier.classify_features([sample.features])
        return classification

    def receive(self, sample: Sample) -> Classification:
        """Return the classification of `sample`, and self-train on it as the daemon does."""
        classification = self.classify(sample)
        example = create_self_training_example(classification) if self._settings.is_self_training else None
        if example:
            counts = self.classifier.self_training_counts
            counts.add([example])
            if len(counts.examples) > MAX_EXAMPLE_COUNT:
                oldest_index = next(iter(counts.examples))
                counts.remove([oldest_index])
        return classification

    def train(self, sample: Sample) -> None:
        """Train `sample` online, as the operator."""
        number = self._store.add_message(sample.identity, sample.features.keys)
        reconcile_message(self._store, self._learner, number, {OPERATOR: Vote(sample.label)})

    def train_in_bulk(self, samples: Sequence[Sample]) -> None:
        """Fit the model, which must still be empty, to `samples`. Of several with one identity, the last counts."""
        samples_by_identity = {sample.identity: sample for sample in samples}
        numbers_by_identity = {}
        votes = {}
        for identity, sample in sorted(samples_by_identity.items()):  # The training store shuffles in the same way.
            number = numbers_by_identity[identity] = self._store.add_message(identity, sample.features.keys)
            votes[number] = {OPERATOR: Vote(sample.label)}
        samples_by_arrival = sorted(samples, key=lambda sample: sample.arrived_at)
        arrival_order = [numbers_by_identity[sample.identity] for sample in samples_by_arrival]
        changes = fit_model(self._learner, votes, arrival_order, lambda numbers: [self._store.load_keys(numbers)])
        self._store.record(changes)

    def replay(
        self,
        samples: Sequence[Sample],
        feedback: Feedback = "all",
        start: int = 0,
        advance: ProgressCallback = ignore_progress,
    ) -> list[ReplayOutcome]:
        """Train the first `start` of `samples` in bulk, then classify the rest in order with this `feedback`.

        Returns the outcome of each classified sample. Progress is reported to `advance`.
        """
        if start:
            self.train_in_bulk(samples[:start])
            advance(start)
        outcomes: list[ReplayOutcome] = []
        reports = _ReportQueue()
        for index, sample in enumerate(samples[start:]):
            classification = self.classify(sample) if feedback == "all" else self.receive(sample)
            outcome = ReplayOutcome(sample.path, sample.label, classification.log_odds, classification.log_odds)
            is_mistake = classification.verdict is not _CORRECT_VERDICTS[sample.label]
            if feedback == "all" or (feedback == "mistakes" and is_mistake):
                self.train(sample)
                if outcome.is_misclassified:
                    outcome = outcome._replace(log_odds_after=self.classify(sample).log_odds)
            elif feedback == "reports":
                reports.observe(index, sample, classification.verdict)
                reported_sample = reports.pop_due(index)
                if reported_sample:
                    self.train(reported_sample)
            outcomes.append(outcome)
            if len(outcomes) % _PROGRESS_INTERVAL_MESSAGES == 0:
                advance(_PROGRESS_INTERVAL_MESSAGES)
        advance(len(outcomes) % _PROGRESS_INTERVAL_MESSAGES)
        return outcomes


class _ReportQueue:
    """Simulates users who report each tagged ham and every second missed spam, with a delay."""

    def __init__(self) -> None:
        self._reports_by_due_index: dict[int, Sample] = {}
        self._missed_spam_count = 0

    def observe(self, index: int, sample: Sample, verdict: Verdict) -> None:
        is_tagged = verdict is Verdict.SPAM
        if sample.label == SPAM and not is_tagged:
            self._missed_spam_count += 1
            is_reported = self._missed_spam_count % 2 == 1
        else:
            is_reported = sample.label == HAM and is_tagged
        if is_reported:
            self._reports_by_due_index[index + REPORT_DELAY_MESSAGES] = sample

    def pop_due(self, index: int) -> Sample | None:
        return self._reports_by_due_index.pop(index, None)
