"""Classify messages with one model. No I/O happens here."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bayesfilter.classification import policy
from bayesfilter.classification.auxiliary_data import AuxiliaryData
from bayesfilter.classification.score import compute_corrections, compute_score
from bayesfilter.config import Settings
from bayesfilter.features.extraction import BodyKeys, Extractor
from bayesfilter.features.hashing import Keys
from bayesfilter.features.schema import FeatureSchema, SchemaDifferences
from bayesfilter.mail.message import Message
from bayesfilter.mail.sender import Sender
from bayesfilter.model.classification import UNSCORED, Classification, Verdict
from bayesfilter.model.contributions import Contribution, ContributionKind, ScoreBreakdown, create_contribution
from bayesfilter.model.counts import Counts
from bayesfilter.model.posterior import to_probability
from bayesfilter.model.scoring import create_scorer
from bayesfilter.model.self_training import SelfTrainingCounts
from bayesfilter.model.terms import Terms
from bayesfilter.users import find_labelers, resolve_user

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
_GTUBE_CONTRIBUTION = create_contribution(ContributionKind.GTUBE, 1000.0)


class MessageFeatures(NamedTuple):
    """Everything about a message that its classification depends on."""

    keys: Keys
    plugin_failures: dict[str, str]
    body: BodyKeys
    fixed_contributions: list[Contribution]
    """The contributions that do not depend on the counts."""
    sender: Sender
    envelope_sender: str


class Classifier:
    """Extracts features, and classifies them with one model's counts."""

    def __init__(self, settings: Settings, extractor: Extractor, counts: Counts, schema: FeatureSchema | None) -> None:
        """`schema` is the feature schema that `counts` were trained under, or None for that of `extractor`."""
        schema = schema or extractor.schema
        self._settings = settings
        self.extractor = extractor
        self.scorer = create_scorer(counts, settings.model, schema, key_schema=extractor.schema)
        has_examples = any(counts.example_counts) or counts.example_counts_by_user
        self.schema_differences = extractor.compare_schema(schema) if has_examples else SchemaDifferences()
        self.auxiliary_data = AuxiliaryData()
        self.self_training_counts = SelfTrainingCounts()
        self._has_same_hashing = schema.hashing_version == extractor.schema.hashing_version
        self._keeps_repeated_keys = schema.keeps_duplicates

    @property
    def missing_examples(self) -> str:
        """The examples that the model still needs, such as "3 more spam". Empty if it is trained."""
        ham_count, spam_count = self.scorer.counts.example_counts
        return policy.describe_missing_examples(ham_count, spam_count, self._settings)

    def extract(self, messages: Sequence[Message]) -> list[MessageFeatures]:
        """Return the features of each of `messages`."""
        batch_features = []
        extracted = self.extractor.extract(messages, self._keeps_repeated_keys)
        for message, features in zip(messages, extracted, strict=True):
            fixed_contributions = [
                Contribution(ContributionKind.PLUGIN_FIXED, label, log_odds)
                for label, log_odds in features.fixed_contributions.items()
            ]
            fixed_contributions += self.auxiliary_data.correspondents.get_contributions(message, features.sender)
            if GTUBE in message.text:
                fixed_contributions.append(_GTUBE_CONTRIBUTION)
            envelope_sender = message.envelope.sender if message.envelope else ""
            batch_features.append(
                MessageFeatures(
                    features.keys,
                    features.failures,
                    features.body_keys,
                    fixed_contributions,
                    features.sender,
                    envelope_sender,
                )
            )
        return batch_features

    def classify(self, messages: Sequence[Message]) -> list[Classification]:
        """Return the classification of each of `messages` by the shared model. See also `personalize`."""
        return self.classify_features(self.extract(messages))

    def classify_features(self, batch: Sequence[MessageFeatures]) -> list[Classification]:
        """Return the classification of each message in `batch`: UNSCORED if the model has another hashing version."""
        if not (batch and self._has_same_hashing):
            return [UNSCORED] * len(batch)
        prior = create_contribution(ContributionKind.PRIOR, self.scorer.compute_prior())
        constant_contributions = self.scorer.compute_constant_contributions()
        missing_examples = self.missing_examples
        category_model = self.auxiliary_data.categories
        batch_terms = self.scorer.compute_terms([features.keys for features in batch])

        classifications = []
        for features, terms in zip(batch, batch_terms, strict=True):
            corrections = compute_corrections(self.scorer, self.self_training_counts, terms, features.body)
            breakdown = ScoreBreakdown(
                terms=terms,
                namespaces=self.extractor.namespaces,
                prior=prior,
                constant_contributions=constant_contributions,
                message_contributions=features.fixed_contributions + corrections,
                recipient_contributions=(),
                sender=features.sender,
                envelope_sender=features.envelope_sender,
            )
            is_gtube = _GTUBE_CONTRIBUTION in features.fixed_contributions  # It is spam even to an untrained model.
            categories = category_model.compute_probabilities(features.keys) if category_model else {}
            classifications.append(
                self._create_classification(
                    breakdown, features.plugin_failures, "" if is_gtube else missing_examples, categories
                )
            )
        return classifications

    def personalize(self, classification: Classification, recipient: str | None) -> Classification:
        """Return `classification` with the personal counts of `recipient` and the matching rule applied.

        Without a `recipient`, only the operator's rules apply.
        """
        breakdown, rules = classification.breakdown, self.auxiliary_data.rules
        if breakdown is None or not (rules.by_user or self.scorer.counts.example_counts_by_user):
            return classification
        contributions = self._compute_personal_contributions(breakdown.terms, recipient) if recipient else []
        missing_examples = classification.missing_examples
        rule_owners = find_labelers(recipient, rules.by_user, self._settings) if recipient else []
        rule = rules.match(rule_owners, breakdown.sender, breakdown.envelope_sender)
        if rule:
            contributions.append(rule.to_contribution())
            missing_examples = ""  # A rule applies even if the model is untrained.
        if not contributions:
            return classification
        breakdown = breakdown._replace(recipient_contributions=contributions)
        return self._create_classification(
            breakdown, classification.plugin_failures, missing_examples, classification.categories
        )

    def _compute_personal_contributions(self, terms: Terms, recipient: str) -> list[Contribution]:
        """If `recipient` is an alias, the counts of the users who receive it can lower the score but not raise it."""
        users = find_labelers(recipient, self.scorer.counts.example_counts_by_user, self._settings)
        alias_users = self.auxiliary_data.rules.users_by_alias.get(resolve_user(recipient, self._settings), ())
        if not (users or alias_users):
            return []
        alias_log_odds = [self.scorer.compute_personal_log_odds(terms, [user]) for user in alias_users]
        log_odds = self.scorer.compute_personal_log_odds(terms, users) + min([0.0, *alias_log_odds])
        return [create_contribution(ContributionKind.PERSONAL, log_odds)]

    def _create_classification(
        self,
        breakdown: ScoreBreakdown,
        plugin_failures: dict[str, str],
        missing_examples: str,
        categories: Mapping[str, float],
    ) -> Classification:
        log_odds = compute_score(breakdown)
        probability = to_probability(log_odds)
        verdict = Verdict.UNTRAINED if missing_examples else policy.choose_verdict(probability, self._settings)
        return Classification(verdict, probability, log_odds, plugin_failures, missing_examples, breakdown, categories)
