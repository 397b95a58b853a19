"""The typed parts of a score, and their external form.

Code identifies a contribution by its `kind`. Its `label` is for `explain`, the API and the history, and is part of
those formats.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from bayesfilter.mail.sender import Sender
from bayesfilter.model.terms import Terms


class ContributionKind(Enum):
    """The source of a contribution. docs/model.md describes each."""

    NAMESPACE = auto()
    """The sum over one plugin's tokens."""
    PRIOR = auto()
    CALIBRATION = auto()
    ABSENT_TOKENS = auto()
    PLUGIN_FIXED = auto()
    """A plugin's `FixedEvidence`."""
    REPLY = auto()
    CORRESPONDENT = auto()
    GTUBE = auto()
    PADDING = auto()
    NOVELTY = auto()
    SELF_TRAINING = auto()
    PERSONAL = auto()
    RULE = auto()


_LABELS = {
    ContributionKind.PRIOR: "prior",
    ContributionKind.CALIBRATION: "(calibration)",
    ContributionKind.ABSENT_TOKENS: "(absent tokens)",
    ContributionKind.REPLY: "(a reply to our mail)",
    ContributionKind.CORRESPONDENT: "(a sender we wrote to)",
    ContributionKind.GTUBE: "(GTUBE test string)",
    ContributionKind.PADDING: "(filler left out)",
    ContributionKind.NOVELTY: "(unlike any lesson)",
    ContributionKind.SELF_TRAINING: "(self-teaching)",
    ContributionKind.PERSONAL: "(personal lessons)",
}
_KINDS_BY_LABEL = {label: kind for kind, label in _LABELS.items()}


class Contribution(NamedTuple):
    """One summand of a score."""

    kind: ContributionKind
    label: str
    log_odds: float


def create_contribution(kind: ContributionKind, log_odds: float) -> Contribution:
    """Return a contribution of `log_odds`, for a `kind` that always has the same label."""
    return Contribution(kind, _LABELS[kind], log_odds)


class ScoreBreakdown(NamedTuple):
    """All the summands of one score, and the senders that rules are matched against."""

    terms: Terms
    namespaces: list[str]
    """The plugin's name for each entry of `terms.namespace_log_odds`."""
    prior: Contribution
    constant_contributions: Sequence[Contribution]
    """The same for every message. They are included in `terms.total`."""
    message_contributions: Sequence[Contribution]
    recipient_contributions: Sequence[Contribution]
    sender: Sender
    envelope_sender: str

    def get_log_odds(self, kind: ContributionKind) -> float:
        """Return the log-odds of the message contribution of this `kind`, or 0 if there is none."""
        for contribution in self.message_contributions:
            if contribution.kind is kind:
                return contribution.log_odds
        return 0.0

    def to_dict(self) -> dict[str, float]:
        """Return the log-odds of every summand by label, with the namespaces first and in order."""
        log_odds_by_label = dict(zip(self.namespaces, self.terms.namespace_log_odds, strict=True))
        contributions = (
            self.prior,
            *self.constant_contributions,
            *self.message_contributions,
            *self.recipient_contributions,
        )
        for contribution in contributions:
            log_odds_by_label[contribution.label] = contribution.log_odds
        return log_odds_by_label


def deserialize_contributions(log_odds_by_label: Mapping[str, float]) -> list[Contribution]:
    """Return the typed contributions for `log_odds_by_label`, a stored result of `ScoreBreakdown.to_dict`."""
    return [Contribution(_get_stored_kind(label), label, log_odds) for label, log_odds in log_odds_by_label.items()]


def _get_stored_kind(label: str) -> ContributionKind:
    if label in _KINDS_BY_LABEL:
        return _KINDS_BY_LABEL[label]
    if label.startswith(("(allow ", "(block ")):
        return ContributionKind.RULE
    return ContributionKind.PLUGIN_FIXED if label.startswith("(") else ContributionKind.NAMESPACE
