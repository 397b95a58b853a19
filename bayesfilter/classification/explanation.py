"""Break a classification down into the contribution of each source and each token."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bayesfilter.classification.classifier import Classifier
from bayesfilter.features.hashing import SLOT_BITS, Keys
from bayesfilter.mail.message import Message
from bayesfilter.model.classification import Classification
from bayesfilter.model.counts import PLAIN_COLUMN
from bayesfilter.model.terms import Terms

_UNKNOWN_TOKEN = "?"


class TokenContribution(NamedTuple):
    """One token's part of a score."""

    plugin: str
    token: str
    log_odds: float
    ham_count: int | None = None
    """The number of ham examples that have the token. None for a past verdict, whose counts are not stored."""
    spam_count: int | None = None


@dataclass(frozen=True)
class Explanation:
    """`prior` and `log_odds_by_source` add up to the score, and a plugin's tokens add up to its entry there."""

    classification: Classification
    prior: float
    log_odds_by_source: dict[str, float]
    tokens: list[TokenContribution]
    """By descending absolute log-odds."""
    category_tokens: list[TokenContribution] = field(default_factory=list)
    """These add up to the log-odds of the most probable category against the second."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of `explain --json` and of the API."""
        fields = self.classification.to_dict()
        fields["prior"] = self.prior
        fields["plugins"] = self.log_odds_by_source
        fields["tokens"] = [
            _serialize_token(token) | {"ham": token.ham_count, "spam": token.spam_count} for token in self.tokens
        ]
        if self.category_tokens:
            fields["category_tokens"] = [_serialize_token(token) for token in self.category_tokens]
        return fields


def _serialize_token(token: TokenContribution) -> dict[str, Any]:
    return {"plugin": token.plugin, "token": token.token, "evidence": token.log_odds}


def explain_classification(
    classifier: Classifier, message: Message | None, classification: Classification
) -> Explanation:
    """Return the explanation of `classification`, which `classifier` has just computed for `message`.

    It is empty if the message could not be parsed or scored.
    """
    breakdown = classification.breakdown
    if message is None or breakdown is None:
        return Explanation(classification, 0.0, {}, [])
    log_odds_by_source = breakdown.to_dict()
    del log_odds_by_source[breakdown.prior.label]
    tokens_by_key = classifier.extractor.get_feature_names(message)
    return Explanation(
        classification,
        breakdown.prior.log_odds,
        log_odds_by_source,
        _explain_tokens(classifier, breakdown.terms, tokens_by_key),
        _explain_category(classifier, breakdown.terms.keys, tokens_by_key),
    )


def _explain_tokens(classifier: Classifier, terms: Terms, tokens_by_key: Mapping[int, str]) -> list[TokenContribution]:
    namespaces = classifier.extractor.namespaces
    plain_counts = classifier.scorer.counts.table.get_rows(terms.keys)[:, PLAIN_COLUMN:].tolist()
    feature_log_odds = terms.compute_feature_log_odds().tolist()
    contributions: dict[int, TokenContribution] = {}
    for key, log_odds, (ham_count, spam_count) in zip(terms.keys.tolist(), feature_log_odds, plain_counts, strict=True):
        # The multinomial form has one key for each occurrence of a token.
        previous_log_odds = contributions[key].log_odds if key in contributions else 0.0
        plugin, token = namespaces[key >> SLOT_BITS], tokens_by_key.get(key, _UNKNOWN_TOKEN)
        contributions[key] = TokenContribution(plugin, token, previous_log_odds + log_odds, ham_count, spam_count)
    return sorted(contributions.values(), key=lambda contribution: -abs(contribution.log_odds))


def _explain_category(classifier: Classifier, keys: Keys, tokens_by_key: Mapping[int, str]) -> list[TokenContribution]:
    category_model = classifier.auxiliary_data.categories
    if not category_model or len(category_model.example_counts) < 2:
        return []
    log_likelihoods = category_model.compute_log_likelihoods(keys)
    second_index, first_index = log_likelihoods.sum(axis=0).argsort()[-2:]
    leads = log_likelihoods[:, first_index] - log_likelihoods[:, second_index]
    namespaces = classifier.extractor.namespaces
    contributions = [
        TokenContribution(namespaces[key >> SLOT_BITS], tokens_by_key.get(key, _UNKNOWN_TOKEN), lead)
        for key, lead in zip(keys.tolist(), leads.tolist(), strict=True)
    ]
    return sorted(contributions, key=lambda contribution: -contribution.log_odds)
