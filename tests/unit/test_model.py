"""The textbook model forms, compared with scikit-learn, and the guarantees of the learning rule."""

import numpy as np
import pytest

from bayesfilter.config import ModelSettings
from bayesfilter.model.counts import HAM, SPAM, Change, Counts
from bayesfilter.model.posterior import compute_posterior, to_probability
from bayesfilter.model.scoring import SCORER_TYPES
from tests.support import mail
from tests.unit.helpers import generate_samples, make_samples


def test_posterior_matches_worked_examples():
    assert compute_posterior(0.01, 1, 0.1) == pytest.approx(0.0917, abs=5e-5)
    assert compute_posterior(1 / 3, 1 / 3, 1 / 2) == pytest.approx(0.25)


def test_probability_saturates_without_overflow():
    assert to_probability(-1e6) == 0
    assert to_probability(0) == 0.5
    assert to_probability(1e6) == 1


@pytest.mark.xdist_group("scikit-learn")
@pytest.mark.parametrize("form", ["bernoulli", "multinomial"])
@pytest.mark.parametrize(("smoothing", "prior"), [(1.0, "learnt"), (0.3, 0.2)])
def test_textbook_forms_match_scikit_learn_after_incremental_updates(form, smoothing, prior):
    from sklearn.naive_bayes import BernoulliNB, MultinomialNB  # slow to import, so only one worker does

    oracle = {"bernoulli": BernoulliNB, "multinomial": MultinomialNB}[form]
    generator = np.random.default_rng(1)
    labels = (generator.random(120) < 0.3).astype(int)
    documents = generator.poisson(generator.gamma(0.2, 1, (2, 200))[labels])
    documents = documents.clip(0, 1) if form == "bernoulli" else documents
    keys = [np.arange(200, dtype=np.uint32).repeat(row) for row in documents]
    scorer = SCORER_TYPES[form](Counts(), ModelSettings(form=form, smoothing=smoothing, prior=prior))
    trained_numbers = set()
    for numbers, sign in ((range(50), 1), (range(50, 100), 1), (range(0, 90, 2), -1)):
        for number in numbers:
            scorer.counts.apply(Change(number, number, labels[number], 0, sign), keys[number])
        trained_numbers ^= set(numbers)
        rows = sorted(trained_numbers)
        is_known_feature = documents[rows].any(axis=0)
        fitted = oracle(alpha=smoothing, class_prior=None if prior == "learnt" else [1 - prior, prior])
        joint = fitted.fit(documents[rows][:, is_known_feature], labels[rows]).predict_joint_log_proba(
            documents[100:, is_known_feature]
        )
        log_odds = scorer.compute_prior() + np.array(scorer.compute_log_odds(keys[100:]))
        assert log_odds == pytest.approx(joint[:, 1] - joint[:, 0], abs=1e-6)


def test_message_without_features_scores_calibration_offset(simulation):
    simulation.train_in_bulk(
        generate_samples(simulation, HAM, range(30)) + generate_samples(simulation, SPAM, range(30))
    )
    no_keys = np.zeros(0, np.uint32)
    spam_keys = generate_samples(simulation, SPAM, [99])[0].features.keys
    scorer = simulation.classifier.scorer
    offset = scorer.counts.calibration.offset
    (spam_log_odds,) = scorer.compute_log_odds([spam_keys])
    assert scorer.compute_log_odds([no_keys]) == [offset]
    assert scorer.compute_log_odds([no_keys, spam_keys, no_keys]) == [offset, spam_log_odds, offset]


def test_single_correction_reverses_confident_verdict(simulation):
    simulation.train_in_bulk(
        generate_samples(simulation, HAM, range(100)) + generate_samples(simulation, SPAM, range(100))
    )
    (false_positive,) = make_samples(
        simulation, HAM, [mail.compose_message(mail.generate_words("spam", 40) + " from the village raffle committee")]
    )
    assert simulation.classify(false_positive).verdict == "spam"
    simulation.train(false_positive)
    assert simulation.classify(false_positive).verdict == "ham"


@pytest.mark.parametrize("first", [HAM, SPAM])
def test_incremental_training_tolerates_examples_sorted_by_class(simulation, first):
    for sample in generate_samples(simulation, first, range(30)) + generate_samples(simulation, 1 - first, range(600)):
        simulation.train(sample)
    for label in (HAM, SPAM):
        test_samples = generate_samples(simulation, label, range(1000, 1050))
        assert {simulation.classify(sample).log_odds > 0 for sample in test_samples} == {label == SPAM}
