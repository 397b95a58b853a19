"""Decide a message's label in the shared model, from the labels that the operator and users gave it."""

from collections import Counter
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from bayesfilter.model.counts import HAM, SPAM, UNLABELED
from bayesfilter.users import OPERATOR

_CONFIDENT_LOG_ODDS = 2.2  # A probability of 0.9.
_MIN_QUOTA = 20
_QUOTA_SHARE = 0.05  # Of the examples from other labelers.
_MIN_VOTE_STRENGTH = 2


class VoteScope(IntEnum):
    """How a user's label related to the shared model when it was given. The values are stored."""

    PERSONAL = 0
    """The user's quota was used up. The label changes the shared model only if other users agree."""
    CONFIRMING = 1
    """The shared model agreed with confidence."""
    DECIDING = 2
    """The shared model was uncertain."""
    OPPOSED = 3
    """The shared model disagreed with confidence. The effect is that of PERSONAL."""


SHARED_SCOPES = (VoteScope.CONFIRMING, VoteScope.DECIDING)


class Vote(NamedTuple):
    """One labeler's label for one message."""

    label: int
    scope: int = VoteScope.CONFIRMING


Votes = Mapping[str, Vote]
"""One message's votes, by labeler."""


def is_mostly_opposed(scope_counts: Counter[int], other_example_count: int = _MIN_QUOTA) -> bool:
    """Return whether a user whose votes have these `scope_counts` mostly contradicts the shared model.

    This is False while `other_example_count`, the number of examples from other labelers, is too small to tell.
    """
    min_opposed_count = max(_MIN_QUOTA, scope_counts.total() / 2)
    return other_example_count >= _MIN_QUOTA and scope_counts[VoteScope.OPPOSED] >= min_opposed_count


def choose_scope(label: int, shared_log_odds: float, scope_counts: Counter[int], other_example_count: int) -> VoteScope:
    """Return the scope of a user's `label` for a message that the shared model scores at `shared_log_odds`.

    Confirming and deciding votes each have a quota, so that one user cannot shift the shared model gradually.
    `scope_counts` counts the user's earlier votes, and `other_example_count` the examples from other labelers.
    """
    margin = shared_log_odds if label == SPAM else -shared_log_odds
    if margin <= -_CONFIDENT_LOG_ODDS:
        return VoteScope.OPPOSED
    scope = VoteScope.CONFIRMING if margin >= _CONFIDENT_LOG_ODDS else VoteScope.DECIDING
    if other_example_count < _MIN_QUOTA:  # This user trained nearly all of the shared model.
        return scope
    quota = _MIN_QUOTA + _QUOTA_SHARE * other_example_count
    return scope if scope_counts[scope] < quota else VoteScope.PERSONAL


def resolve_shared_label(votes: Votes) -> int:
    """Return the label that `votes` give the message in the shared model, or UNLABELED.

    The operator's label wins. Otherwise the majority label needs a lead of two votes, or of one if a vote for it has a
    shared scope.
    """
    if OPERATOR in votes:
        return votes[OPERATOR].label
    spam_lead = sum(1 if vote.label == SPAM else -1 for vote in votes.values())
    label = SPAM if spam_lead > 0 else HAM
    has_shared_vote = any(vote.label == label and vote.scope in SHARED_SCOPES for vote in votes.values())
    return label if abs(spam_lead) + has_shared_vote >= _MIN_VOTE_STRENGTH else UNLABELED
