"""Serializers between the history's value types and the rows of its tables."""

import struct
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import RowMapping

from bayesfilter.config import Settings
from bayesfilter.features import hashing
from bayesfilter.features.hashing import SLOT_BITS, SLOT_MASK
from bayesfilter.log import escape_unprintable
from bayesfilter.model.contributions import deserialize_contributions
from bayesfilter.model.self_training import SelfTrainingExample, create_self_training_example
from bayesfilter.store.history.records import FeatureContribution, HistoryRecord, Outcome, VerdictEvent

_MAX_STRONGEST_FEATURES = 12
_BYTES_PER_STRONGEST_FEATURE = 8  # a uint32 key and a float32 contribution
_MAX_REASON_LENGTH = 500
_MAX_SEARCHABLE_BYTES = 2000  # within PostgreSQL's limit for an index entry


class EventRows(NamedTuple):
    """Everything that is written for one event."""

    verdict: dict[str, Any]
    """The row of `verdicts`."""
    features: dict[str, object] | None = None
    """The row of `recent_features`."""
    self_training_example: SelfTrainingExample | None = None


def serialize_event(event: VerdictEvent, settings: Settings) -> EventRows:
    """Return the rows for `event`, with a self-training example if `settings` enable that and the message qualifies."""
    classification = event.classification
    breakdown = classification.breakdown
    # An example must have every plugin's features, and the sender retries deferred mail.
    if breakdown is None or classification.plugin_failures or event.action == "deferred":
        return EventRows(_serialize_verdict(event))
    keys = breakdown.terms.keys.astype("<u4", copy=False).tobytes()
    features_row: dict[str, object] = {"id": event.id, "hashing": hashing.VERSION, "keys": keys}
    example = create_self_training_example(classification) if settings.is_self_training else None
    return EventRows(_serialize_verdict(event), features_row, example)


def _serialize_verdict(event: VerdictEvent) -> dict[str, Any]:
    classification = event.classification
    log_odds_by_source: dict[str, float] = {}
    strongest_features = b""
    if classification.breakdown:
        log_odds_by_source = classification.breakdown.to_dict()
        keys, contributions = classification.breakdown.terms.find_strongest(_MAX_STRONGEST_FEATURES)
        strongest_features = keys.astype("<u4").tobytes() + contributions.astype("<f4").tobytes()
    summary = event.summary
    message_id = escape_unprintable(summary.message_id)
    sender = escape_unprintable(event.sender)
    recipient_lines = "\n".join(map(escape_unprintable, event.recipients))
    author = escape_unprintable(summary.author)
    subject = escape_unprintable(summary.subject)
    searchable_text = build_searchable_text(message_id, sender, recipient_lines, author, subject)
    return {
        "id": event.id,
        "at": event.timestamp,
        "verdict": str(classification.verdict),
        "probability": classification.probability,
        "log_odds": classification.log_odds,
        "action": event.action,
        "message_id": message_id,
        "sender": sender,
        "recipients": recipient_lines,
        "author": author,
        "subject": subject,
        "sources": "\n".join(log_odds_by_source),
        "evidence": struct.pack(f"<{len(log_odds_by_source)}d", *log_odds_by_source.values()),
        "strongest": strongest_features,
        "other_verdict": event.other_verdict,
        "identity": summary.identity,
        "context": summary.context,
        "reason": event.reason and escape_unprintable(event.reason[:_MAX_REASON_LENGTH]),
        "searchable": searchable_text if len(searchable_text.encode()) <= _MAX_SEARCHABLE_BYTES else "",
    }


def build_searchable_text(message_id: str, sender: str, recipients: str, author: str, subject: str) -> str:
    """Return the text in which search words are looked up: the arguments on separate lines, case-folded."""
    return f"{message_id}\n{sender}\n{recipients}\n{author}\n{subject}".casefold()


def deserialize_record(row: RowMapping) -> HistoryRecord:
    """Return the record in `row` of `verdicts`, without its outcomes."""
    sources = row["sources"].splitlines()
    source_log_odds = np.frombuffer(row["evidence"], "<f8").tolist()
    return HistoryRecord(
        id=row["id"],
        timestamp=row["at"],
        verdict=row["verdict"],
        probability=row["probability"],
        log_odds=row["log_odds"],
        action=row["action"],
        message_id=row["message_id"],
        sender=row["sender"],
        recipients=row["recipients"].splitlines(),
        author=row["author"],
        subject=row["subject"],
        other_verdict=row["other_verdict"],
        identity=row["identity"],
        context=row["context"],
        contributions=deserialize_contributions(dict(zip(sources, source_log_odds, strict=True))),
        strongest_features=_deserialize_strongest_features(row["strongest"], sources),
        reason=row["reason"],
    )


def _deserialize_strongest_features(data: bytes, sources: list[str]) -> list[FeatureContribution]:
    feature_count = len(data) // _BYTES_PER_STRONGEST_FEATURE
    keys = np.frombuffer(data, "<u4", feature_count).tolist()
    contributions = np.frombuffer(data, "<f4")[feature_count:].tolist()
    features = [
        FeatureContribution(sources[key >> SLOT_BITS], key & SLOT_MASK, contribution)
        for key, contribution in zip(keys, contributions, strict=True)
    ]
    return sorted(features, key=lambda feature: -abs(feature.log_odds))


def serialize_outcome(outcome: Outcome) -> dict[str, Any]:
    """Return the row of `outcomes` for `outcome`."""
    return {
        "id": outcome.id,
        "at": outcome.timestamp,
        "recipient": outcome.recipient,
        "outcome": outcome.outcome,
        "reason": outcome.reason,
    }


def deserialize_outcome(row: RowMapping) -> Outcome:
    """Return the outcome in `row` of `outcomes`."""
    return Outcome(
        id=row["id"], timestamp=row["at"], recipient=row["recipient"], outcome=row["outcome"], reason=row["reason"]
    )
