"""Convert stored records to the dictionaries that templates read.

Templates are not type-checked, so these functions keep them independent of the records' field names.
"""

from typing import Any

from bayesfilter.store.history.records import HistoryRecord
from bayesfilter.store.quarantine.message import QuarantinedMessage
from bayesfilter.store.quarantine.trash import TrashedMessage


def serialize_quarantined(message: QuarantinedMessage) -> dict[str, Any]:
    """Return the template values for the quarantined `message`."""
    return {
        "id": message.id,
        "quarantined_at": message.quarantined_at,
        "probability": message.probability,
        "author": message.author,
        "subject": message.subject,
        "sender": message.envelope.sender,
        "recipients": message.envelope.recipients,
        "has_unconfirmed_release": bool(message.unconfirmed_arguments),
    }


def serialize_trashed(message: TrashedMessage) -> dict[str, Any]:
    """Return the template values for `message`, which is in the trash."""
    return {
        "id": message.id,
        "trashed_at": message.trashed_at,
        "author": message.author,
        "subject": message.subject,
        "recipient": message.recipient,
        "was_trained_as_spam": message.deletion.labeler is not None,
    }


def serialize_record(record: HistoryRecord) -> dict[str, Any]:
    """Return the template values for the past verdict `record`."""
    outcomes = [
        {
            "timestamp": outcome.timestamp,
            "name": outcome.outcome,
            "recipient": outcome.recipient,
            "reason": outcome.reason,
        }
        for outcome in record.outcomes
    ]
    return {
        "id": record.id,
        "timestamp": record.timestamp,
        "verdict": record.verdict,
        "other_verdict": record.other_verdict,
        "action": record.action,
        "reason": record.reason,
        "rule": record.rule,
        "states": record.states,
        "outcomes": outcomes,
        "message_id": record.message_id,
        "sender": record.sender,
        "recipients": record.recipients,
        "author": record.author,
        "subject": record.subject,
        "has_contributions": bool(record.contributions),
        "is_trainable": bool(record.identity and record.contributions),
    }
