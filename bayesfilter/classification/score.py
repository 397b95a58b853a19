"""Collect a message's contributions, and add them up. `compute_score` is the only function that makes a score."""

from collections.abc import Sequence

from bayesfilter.features.extraction import BodyKeys
from bayesfilter.model.calibration import compute_novelty_penalty
from bayesfilter.model.contributions import Contribution, ContributionKind, ScoreBreakdown, create_contribution
from bayesfilter.model.padding import compute_padding_correction
from bayesfilter.model.scoring import Scorer
from bayesfilter.model.self_training import SelfTrainingCounts
from bayesfilter.model.terms import Terms


def compute_score(breakdown: ScoreBreakdown) -> float:
    """Return the log-odds of spam: the sum of all the parts of `breakdown`."""
    return (
        breakdown.prior.log_odds
        + breakdown.terms.total
        + _sum_log_odds(breakdown.message_contributions)
        + _sum_log_odds(breakdown.recipient_contributions)
    )


def _sum_log_odds(contributions: Sequence[Contribution]) -> float:
    return sum([contribution.log_odds for contribution in contributions]) if contributions else 0.0


def compute_corrections(
    scorer: Scorer, self_training_counts: SelfTrainingCounts, terms: Terms, body: BodyKeys
) -> list[Contribution]:
    """Return the padding, novelty and self-training contributions for the message with `terms` and `body`.

    `scorer` computed `terms`. Contributions of 0 are omitted.
    """
    corrections = []
    padding = compute_padding_correction(scorer, terms, body)
    if padding:
        corrections.append(create_contribution(ContributionKind.PADDING, padding))
    novelty_penalty = compute_novelty_penalty(scorer.counts.calibration, terms, terms.total + padding)
    if novelty_penalty:
        corrections.append(create_contribution(ContributionKind.NOVELTY, novelty_penalty))
    self_training = self_training_counts.compute_log_odds(terms)
    if self_training:
        corrections.append(create_contribution(ContributionKind.SELF_TRAINING, self_training))
    return corrections
