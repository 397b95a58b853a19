"""The history's value types: a verdict as a frontend reports it, and as it is read back."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bayesfilter.features.hashing import Keys
from bayesfilter.mail.message import Message
from bayesfilter.model.classification import Classification
from bayesfilter.model.contributions import Contribution, ContributionKind

QUARANTINE_FAILED_REASON = "the quarantine could not take it"
_MAX_HEADER_LENGTH = 200


class HeaderSummary(NamedTuple):
    """The headers by which people recognize a message, its identity in the training store, and its context."""

    message_id: str = ""
    author: str = ""
    subject: str = ""
    identity: bytes | None = None
    context: str | None = None

    @classmethod
    def from_message(cls, message: Message | None) -> "HeaderSummary":
        """Return the summary of `message` with truncated headers, or an empty summary for None."""
        if message is None:
            return cls()
        return cls(
            message_id=message.headers.undecoded("message-id")[:_MAX_HEADER_LENGTH],
            author=message.headers.get("from", "")[:_MAX_HEADER_LENGTH],
            subject=message.subject[:_MAX_HEADER_LENGTH],
            identity=message.identity,
            context=message.context,
        )


class VerdictEvent(NamedTuple):
    """A verdict as a frontend reports it."""

    id: str
    timestamp: float
    classification: Classification
    action: str
    sender: str
    recipients: Sequence[str]
    summary: HeaderSummary
    other_verdict: str | None = None
    """In trial mode, the other filter's verdict."""
    reason: str | None = None
    """Why the message was deferred, refused or not quarantined."""

    @classmethod
    def from_check(
        cls,
        verdict_id: str,
        classification: Classification,
        user: str | None,
        message: Message | None,
        other_verdict: str | None,
    ) -> "VerdictEvent":
        """Return the event for a `message` that spamd or `filter` classified: no envelope, and `user` as recipient."""
        return cls(
            id=verdict_id,
            timestamp=time.time(),
            classification=classification,
            action="checked",
            sender="",
            recipients=[user] if user else [],
            summary=HeaderSummary.from_message(message),
            other_verdict=other_verdict,
        )


class Outcome(NamedTuple):
    """A later event of a quarantined message, for `recipient`, or for all remaining recipients if that is empty."""

    id: str
    timestamp: float
    recipient: str
    outcome: str
    reason: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Return the public JSON representation."""
        return {
            "id": self.id,
            "at": self.timestamp,
            "recipient": self.recipient,
            "outcome": self.outcome,
            "reason": self.reason,
        }


class FeatureContribution(NamedTuple):
    """One feature's contribution to a past score, in log-odds."""

    plugin: str
    slot: int
    log_odds: float


@dataclass(frozen=True)
class HistoryRecord:
    """A past verdict, as it is read from the history."""

    id: str
    timestamp: float
    verdict: str
    probability: float
    log_odds: float
    action: str
    message_id: str
    sender: str
    recipients: list[str]
    author: str
    subject: str
    other_verdict: str | None
    identity: bytes | None
    context: str | None
    contributions: list[Contribution]
    strongest_features: list[FeatureContribution]
    """By descending magnitude."""
    reason: str | None
    outcomes: list[Outcome] = field(default_factory=list)
    """Oldest first."""

    @property
    def states(self) -> list[str]:
        """The distinct current states of the message across its recipients, such as `held` and `released`."""
        state_by_recipient = dict.fromkeys(self.recipients or [""], self.action)
        for event in self.outcomes:
            new_state = "held" if event.outcome in ("restored", "refused") else event.outcome
            if event.recipient:
                state_by_recipient[event.recipient] = new_state
                continue
            for recipient, state in state_by_recipient.items():
                if state == "held":
                    state_by_recipient[recipient] = new_state
        return list(dict.fromkeys(state_by_recipient.values()))

    @property
    def rule(self) -> str | None:
        """The allow or block rule that decided the verdict, if any."""
        for contribution in self.contributions:
            if contribution.kind is ContributionKind.RULE:
                return contribution.label.removeprefix("(").removesuffix(")")
        return None

    def to_dict(self) -> dict[str, Any]:
        """Return the public JSON representation."""
        return {
            "id": self.id,
            "at": self.timestamp,
            "verdict": self.verdict,
            "probability": self.probability,
            "log_odds": self.log_odds,
            "action": self.action,
            "message_id": self.message_id,
            "sender": self.sender,
            "recipients": self.recipients,
            "from": self.author,
            "subject": self.subject,
            "other_verdict": self.other_verdict,
            "evidence": {contribution.label: contribution.log_odds for contribution in self.contributions},
            "reason": self.reason,
            "outcomes": [outcome.to_dict() for outcome in self.outcomes],
            "rule": self.rule,
        }


class RecentFeatures(NamedTuple):
    """The feature keys of a classified message."""

    keys: Keys
    hashing_version: int
