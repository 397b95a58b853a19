"""Apply the settings' thresholds: from a probability to a verdict, an action and headers."""

from enum import Enum, auto

from bayesfilter.config import Settings
from bayesfilter.mail.verdict_headers import Header
from bayesfilter.model.classification import Classification, Verdict
from bayesfilter.model.posterior import to_log_odds


class Action(Enum):
    """What a frontend should do with a message."""

    DELIVER = auto()
    QUARANTINE = auto()
    REJECT = auto()


def describe_missing_examples(ham_count: int, spam_count: int, settings: Settings) -> str:
    """Return what a model with these counts lacks of `model.minimum_lessons`, such as "3 more spam", or ""."""
    min_count = settings.model.minimum_lessons
    shortfalls = []
    if spam_count < min_count:
        shortfalls.append(f"{min_count - spam_count} more spam")
    if ham_count < min_count:
        shortfalls.append(f"{min_count - ham_count} more ham")
    return " and ".join(shortfalls)


def choose_verdict(probability: float, settings: Settings) -> Verdict:
    """Return a trained model's verdict for this `probability` of spam, by the thresholds in `settings`."""
    if probability >= settings.spam_above:
        return Verdict.SPAM
    return Verdict.UNSURE if probability >= settings.unsure_above else Verdict.HAM


def is_authoritative(classification: Classification, settings: Settings) -> bool:
    """Return whether `classification` replaces another filter's headers, and may quarantine or reject.

    It does not if `settings.trial` is set, or if the verdict is `untrained` or `unscored`.
    """
    return not settings.trial and classification.verdict not in (Verdict.UNTRAINED, Verdict.UNSCORED)


def choose_action(classification: Classification, settings: Settings) -> Action:
    """Return the action for `classification` under `settings`. A message is always delivered if a plugin failed."""
    if classification.plugin_failures or not is_authoritative(classification, settings):
        return Action.DELIVER
    if settings.reject_above and classification.probability >= settings.reject_above:
        return Action.REJECT
    if settings.quarantine_above and classification.probability >= settings.quarantine_above:
        return Action.QUARANTINE
    return Action.DELIVER


def build_headers(classification: Classification, verdict_id: str, settings: Settings) -> list[Header]:
    """Return the header fields that report `classification` and `verdict_id` under `settings`."""
    summary = f"{classification.verdict}; probability={classification.probability:.4f}; id={verdict_id}"
    if classification.missing_examples:
        summary += f'; needs="{classification.missing_examples}"'
    headers = [("X-Bayesfilter", summary)]

    if is_authoritative(classification, settings):
        is_spam = classification.verdict is Verdict.SPAM
        scores = f"score={classification.log_odds:.1f} required={to_log_odds(settings.spam_above):.1f}"
        headers.append(("X-Spam-Status", f"{'Yes' if is_spam else 'No'}, {scores}"))
        if is_spam:
            headers.append(("X-Spam-Flag", "YES"))

    category = None if settings.trial else classification.category
    if category:
        headers.append(("X-Bayesfilter-Category", category))
    return headers
