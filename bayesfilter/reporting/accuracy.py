"""Estimate the filter's accuracy over a period, by comparing its verdicts with the labels that people gave later."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from bayesfilter.chunks import split_into_chunks
from bayesfilter.model.counts import HAM, SPAM
from bayesfilter.store.history.history_store import History
from bayesfilter.store.history.records import HistoryRecord
from bayesfilter.store.training.training_store import TrainingStore

_SCORED_VERDICTS = ("ham", "unsure", "spam")
_UNCERTAIN_LOG_ODDS_BANDS = range(-2, 2)

# The model is reported as stale past these limits.
_MIN_VERDICT_COUNT = 50
_MAX_UNCERTAIN_SHARE = 0.2
_MIN_CORRECTION_COUNT = 5
_MAX_FALSE_POSITIVE_RATE = 0.01
_MAX_FALSE_NEGATIVE_RATE = 0.1

_TrialComparison = Literal["agreed", "only_we", "only_other"]


@dataclass
class _Totals:
    """The counts for one period."""

    verdicts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_SCORED_VERDICTS, 0)))
    outcomes: Counter[str] = field(default_factory=Counter)
    trial_comparisons: Counter[_TrialComparison] = field(default_factory=Counter)
    uncertain_count: int = 0
    false_positive_count: int = 0
    false_negative_count: int = 0
    trial_win_count: int = 0
    """Disagreements with the other filter in which a later label confirmed this filter's verdict."""
    trial_loss_count: int = 0

    @property
    def scored_count(self) -> int:
        return sum(self.verdicts[verdict] for verdict in _SCORED_VERDICTS)

    @property
    def spam_count(self) -> int:
        """The number of spam messages, assuming that every verdict without a correction was right."""
        return self.verdicts["spam"] - self.false_positive_count + self.false_negative_count

    @property
    def ham_count(self) -> int:
        return self.scored_count - self.spam_count


def build_accuracy_report(store: TrainingStore, history: History, since: float) -> dict[str, Any]:
    """Return the fields of `report --json`, from the verdicts in `history` and the labels in `store` after `since`."""
    totals = _count_verdicts(history, since)
    for record, label in _iter_labeled_verdicts(store, history, since):
        is_tagged = record.verdict == "spam"
        if is_tagged and label == HAM:
            totals.false_positive_count += 1
        elif not is_tagged and label == SPAM:
            totals.false_negative_count += 1
        if _compare_with_other_filter(record.verdict, record.other_verdict) in ("only_we", "only_other"):
            if is_tagged == (label == SPAM):
                totals.trial_win_count += 1
            else:
                totals.trial_loss_count += 1

    trial = {
        "agreed": totals.trial_comparisons["agreed"],
        "only_we": totals.trial_comparisons["only_we"],
        "only_other": totals.trial_comparisons["only_other"],
        "right": {"we": totals.trial_win_count, "other": totals.trial_loss_count},
    }
    return {
        "since": since,
        "doubtful": totals.uncertain_count,
        "stale": [{"sign": sign, "teach": advice} for sign, advice in _iter_staleness_signs(totals)],
        "verdicts": dict(totals.verdicts),
        "outcomes": dict(totals.outcomes),
        "corrections": {"ham_tagged": totals.false_positive_count, "spam_missed": totals.false_negative_count},
        "error_rates": {
            "ham_tagged": totals.false_positive_count / totals.ham_count if totals.ham_count > 0 else None,
            "spam_missed": totals.false_negative_count / totals.spam_count if totals.spam_count > 0 else None,
        },
        "trial": trial if totals.trial_comparisons else None,
    }


def _count_verdicts(history: History, since: float) -> _Totals:
    totals = _Totals()
    for _, verdict, action, other_verdict, log_odds_band, count in history.get_counters(since):
        totals.outcomes[action] += count
        if action == "deferred":  # The message is classified again when the sender retries.
            continue
        totals.verdicts[verdict] += count
        if verdict in _SCORED_VERDICTS and log_odds_band in _UNCERTAIN_LOG_ODDS_BANDS:
            totals.uncertain_count += count
        comparison = _compare_with_other_filter(verdict, other_verdict)
        if comparison:
            totals.trial_comparisons[comparison] += count
    return totals


def _iter_labeled_verdicts(store: TrainingStore, history: History, since: float) -> Iterator[tuple[HistoryRecord, int]]:
    """Yield each scored verdict whose message was labeled afterwards, with its latest label."""
    with store.begin_read() as transaction:
        latest_examples = {row.identity: row for row in reversed(transaction.examples.list_newest_first(since))}
    for identities in split_into_chunks(latest_examples):
        for identity, record in history.get_by_identities(identities, since).items():
            example = latest_examples[identity]
            if example.trained_at >= record.timestamp and record.verdict in _SCORED_VERDICTS:
                yield record, example.label


def _iter_staleness_signs(totals: _Totals) -> Iterator[tuple[str, str]]:
    """Yield each sign of a stale model, with the advice for it. Uncertainty is measurable without any reports."""
    scored_count = totals.scored_count
    if scored_count >= _MIN_VERDICT_COUNT and totals.uncertain_count > _MAX_UNCERTAIN_SHARE * scored_count:
        yield (
            f"it was uncertain about {totals.uncertain_count / scored_count:.0%} of {scored_count} messages",
            "Train it on recent spam and ham with `bayesfilter train --account PATH --since 30d`.",
        )
    if totals.false_positive_count >= max(_MIN_CORRECTION_COUNT, _MAX_FALSE_POSITIVE_RATE * totals.ham_count):
        yield (
            f"it tagged {totals.false_positive_count} of {totals.ham_count} ham",
            "Train it on recent ham with `bayesfilter train --ham PATH --since 30d`.",
        )
    if totals.false_negative_count >= max(_MIN_CORRECTION_COUNT, _MAX_FALSE_NEGATIVE_RATE * totals.spam_count):
        yield (
            f"it missed {totals.false_negative_count} of {totals.spam_count} spam",
            "Train it on recent spam with `bayesfilter train --spam PATH --since 30d`.",
        )


def _compare_with_other_filter(verdict: str, other_verdict: str | None) -> _TrialComparison | None:
    """Return whether both filters agreed, or which one alone found spam. None if either gave no verdict."""
    if not other_verdict or verdict not in _SCORED_VERDICTS:
        return None
    if (verdict == "spam") == (other_verdict == "spam"):
        return "agreed"
    return "only_we" if verdict == "spam" else "only_other"
