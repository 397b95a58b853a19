"""Calibration, self-training and personal counts, on an in-memory model."""

import random

import pytest

from bayesfilter.model import self_training
from bayesfilter.model.counts import HAM, SPAM, Calibration, Change
from tests.support import mail
from tests.unit.helpers import generate_samples, make_samples


@pytest.fixture
def trained_simulation(simulation):
    ham = generate_samples(simulation, HAM, range(60))
    spam = generate_samples(simulation, SPAM, range(60))
    simulation.train_in_bulk(ham + spam)
    return simulation


def get_verdicts(simulation, samples):
    return [simulation.classify(sample).verdict for sample in samples]


def make_campaign_message(number):
    """Return a spam message. Its vocabulary changes after every five values of `number`."""
    generator = random.Random(number // 5)
    text = " ".join(f"w{generator.randrange(10**6)}" for _ in range(30))
    return mail.compose_message(
        f"{text} {mail.generate_words('ham', 3, number)} {number}",
        mail.generate_words("ham", 2, number),
        f"Message-ID: <{number}@example.org>\n",
    )


def test_drifting_spam_raises_calibration_offset(simulation):
    ham = generate_samples(simulation, HAM, range(60))
    spam = make_samples(simulation, SPAM, map(make_campaign_message, range(60)))
    simulation.train_in_bulk(ham + spam)
    later_spam = make_samples(simulation, SPAM, map(make_campaign_message, range(100, 200, 5)))
    results = [simulation.classify(sample) for sample in later_spam]
    offset = results[0].breakdown.to_dict()["(calibration)"]
    tagged_count = sum(result.verdict == "spam" for result in results)
    tagged_count_without_offset = sum(result.log_odds - offset > 2.2 for result in results)
    assert tagged_count > tagged_count_without_offset
    assert set(get_verdicts(simulation, generate_samples(simulation, HAM, range(100, 150)))) == {"ham"}


def test_stationary_spam_does_not_raise_calibration_offset(trained_simulation):
    assert trained_simulation.classifier.scorer.counts.calibration.offset <= 0


def test_novelty_penalty_applies_only_to_unknown_vocabulary(trained_simulation):
    unknown_words = " ".join(f"w{number}" for number in range(60))
    raw = mail.compose_message(f"{mail.generate_words('spam', 40)} {unknown_words}", "casino w1 w2 w3")
    known, novel = make_samples(trained_simulation, SPAM, [mail.make_spam(3), raw])
    assert "(unlike any lesson)" not in trained_simulation.classify(known).breakdown.to_dict()
    assert trained_simulation.classify(novel).breakdown.to_dict()["(unlike any lesson)"] < -0.5


def test_positive_offset_decays_when_spam_count_changes():
    assert [Calibration(2, 100).compute_offset(spam) for spam in (50, 100, 200)] == [1, 2, 0.25]


@pytest.mark.parametrize(("first", "last"), [("ham", "spam"), ("spam", "ham")])
def test_self_training_resists_poisoning_by_untrusted_senders(trained_simulation, first, last, monkeypatch):
    monkeypatch.setattr("bayesfilter.evaluation.replay.MAX_EXAMPLE_COUNT", 200)
    test_samples = generate_samples(trained_simulation, HAM, range(500, 530))
    test_samples += generate_samples(trained_simulation, SPAM, range(500, 530))
    expected_verdicts = get_verdicts(trained_simulation, test_samples)
    raw_messages = []
    for number in range(1000):
        opening = mail.generate_words(first, 100 - number // 10, number)
        ending = mail.generate_words(last, number // 10, number)
        raw_messages.append(mail.replace_author(f"x@{number}.example", mail.compose_message(f"{opening} {ending}")))
    for sample in make_samples(trained_simulation, HAM, raw_messages):
        trained_simulation.receive(sample)
    assert len(trained_simulation.classifier.self_training_counts.examples) == 200
    assert get_verdicts(trained_simulation, test_samples) == expected_verdicts


def test_self_training_examples_are_limited_per_domain(trained_simulation):
    for sample in generate_samples(trained_simulation, HAM, range(100, 400)):
        trained_simulation.receive(sample)
    assert len(trained_simulation.classifier.self_training_counts.examples) == self_training.MAX_EXAMPLES_PER_DOMAIN


def test_personal_counts_are_isolated_per_user(trained_simulation):
    counts = trained_simulation.classifier.scorer.counts
    samples = generate_samples(trained_simulation, HAM, range(100, 120))

    def compute_personal_score():
        return trained_simulation.classifier.personalize(trained_simulation.classify(samples[1]), "ann").log_odds

    counts.apply(Change(0, 0, SPAM, 500, 1, "ann"), samples[0].features.keys)
    expected_score = compute_personal_score()
    changes = [
        (Change(0, 0, number % 2, 3000, 1, f"user{number // 10}"), samples[number % 20].features.keys)
        for number in range(2000)
    ]
    for change, keys in changes:
        counts.apply(change, keys)
    assert compute_personal_score() == expected_score
    assert trained_simulation.classify(samples[1]).log_odds != expected_score
    for change, keys in changes:
        counts.apply(change.invert(), keys)
    assert list(counts.personal) == list(counts.example_counts_by_user) == ["ann"]
