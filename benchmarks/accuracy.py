"""Accuracy under realistic training regimes, on an in-memory model. `bayesfilter evaluate` runs the plain replay."""

import argparse
import os
import random
import re
from collections import defaultdict
from email.utils import parseaddr
from functools import partial
from pathlib import Path
from statistics import mean, median

from bayesfilter import Message
from bayesfilter.cli.mail_reader import MailReader
from bayesfilter.cli.output import print_table
from bayesfilter.cli.samples import read_samples
from bayesfilter.config import load_settings
from bayesfilter.evaluation.metrics import Scores
from bayesfilter.evaluation.replay import Sample, Simulation
from bayesfilter.evaluation.summary import WARM_UP_MESSAGE_COUNT
from bayesfilter.features.extraction import load_extractor
from bayesfilter.model.counts import HAM, SPAM
from bayesfilter.model.learning import Example, Learner
from benchmarks.corpus import read_corpus, select_messages

SPAM_THRESHOLD = 0.9
DRAW_COUNT = 5
PADDING_WORD_COUNT = 1000
POISONING_MESSAGE_COUNT = 5000


def select_samples(samples, label):
    return [sample for sample in samples if sample.label == label]


def compute_tagged_share(simulation, samples):
    return mean(simulation.classify(sample).verdict == "spam" for sample in samples)


def train_on_half(create_simulation, samples):
    """Return a new simulation that is trained on the even-indexed `samples`."""
    simulation = create_simulation()
    simulation.train_in_bulk(samples[::2])
    return simulation


def measure_replays(create_simulation, samples):
    """Yield a row for each training regime. Outcomes are scored against the true labels."""
    noisy_samples = [
        sample._replace(label=1 - sample.label) if index % 20 == 7 else sample for index, sample in enumerate(samples)
    ]
    outcomes_by_regime = {
        "every message trained": create_simulation().replay(samples),
        "5% wrong labels": create_simulation().replay(noisy_samples),
        "mistakes and unsure only": create_simulation().replay(samples, "mistakes"),
    }
    for name, outcomes in outcomes_by_regime.items():
        relabeled = [outcome._replace(label=sample.label) for outcome, sample in zip(outcomes, samples, strict=True)]
        warm_scores = Scores(relabeled[WARM_UP_MESSAGE_COUNT:])
        errors = warm_scores.count_errors(SPAM_THRESHOLD)
        yield (
            name,
            f"{Scores(relabeled).compute_area().percent:.4f}",
            f"{warm_scores.compute_area().percent:.4f}",
            f"{warm_scores.compute_log_loss():.4f}",
            f"{errors.false_positives} ({errors.false_positives / len(warm_scores.ham):.2%})",
            f"{errors.misses} ({errors.misses / len(warm_scores.spam):.2%})",
        )


def measure_feedback(create_simulation, samples, start):
    """Yield the errors after bulk training on `start` samples, and a summary for five other values of `start`."""
    for feedback in ("none", "reports"):
        errors = Scores(create_simulation().replay(samples, feedback, start)).count_errors(SPAM_THRESHOLD)
        costs = []
        false_positive_rates = []
        for factor in (0.6, 0.8, 1.2, 1.4, 1.6):
            scores = Scores(create_simulation().replay(samples, feedback, round(start * factor)))
            other_errors = scores.count_errors(SPAM_THRESHOLD)
            costs.append(other_errors.cost)
            false_positive_rates.append(other_errors.false_positives / len(scores.ham))
        max_rate = max(false_positive_rates)
        yield feedback, errors.false_positives, errors.misses, errors.cost, median(costs), f"{max_rate:.2%}"


def measure_padding(create_simulation, samples, corpus):
    """Yield the share of held-out single-part spam that is tagged after padding with words of held-out ham."""
    simulation = train_on_half(create_simulation, samples)
    generator = random.Random(0)
    ham_words = []
    for raw in select_messages(corpus[1::2], HAM):
        ham_words += Message(raw).text.replace("<", " ").split()
    spam = map(Message, select_messages(corpus[1::2], SPAM))
    plain_spam = [message for message in spam if len(message.parts) == 1 and message.parts[0].encoding != "base64"]

    def sample_passage():
        start = generator.randrange(len(ham_words) - PADDING_WORD_COUNT)
        return " ".join(ham_words[start : start + PADDING_WORD_COUNT]).encode()

    layouts = {
        "none": lambda raw: raw,
        "a passage after the text": lambda raw: raw + sample_passage(),
        "a passage before it": lambda raw: raw.replace(b"\n\n", b"\n\n" + sample_passage() + b"\n", 1),
        "random words after it": lambda raw: raw + " ".join(generator.sample(ham_words, PADDING_WORD_COUNT)).encode(),
    }
    for name, add_padding in layouts.items():
        results = simulation.classifier.classify([Message(add_padding(message.raw)) for message in plain_spam])
        yield name, f"{mean(result.verdict == 'spam' for result in results):.1%} of {len(results)}"


def measure_class_imbalance(create_simulation, samples):
    """Yield a row for each imbalanced training set. A quarter of each class is held out as the test set."""
    cases = {
        "30 ham and all spam, in bulk": lambda ham, spam: (ham[:30] + spam, []),
        "30 spam and all ham, in bulk": lambda ham, spam: (ham + spam[:30], []),
        "30 ham, then all spam one by one": lambda ham, spam: (ham[:30], spam),
        "250 of each in bulk": lambda ham, spam: (ham[:250] + spam[:250], []),
        "the same, then the other spam one by one": lambda ham, spam: (ham[:250] + spam[:250], spam[250:]),
    }
    for name, split_training_set in cases.items():
        ham_shares = []
        spam_shares = []
        for seed in range(DRAW_COUNT):
            shuffled = random.Random(seed).sample(samples, len(samples))
            ham = select_samples(shuffled, HAM)
            spam = select_samples(shuffled, SPAM)
            bulk_samples, incremental_samples = split_training_set(ham[len(ham) // 4 :], spam[len(spam) // 4 :])
            simulation = create_simulation()
            simulation.train_in_bulk(bulk_samples)
            for sample in incremental_samples:
                simulation.train(sample)
            ham_shares.append(compute_tagged_share(simulation, ham[: len(ham) // 4]))
            spam_shares.append(compute_tagged_share(simulation, spam[: len(spam) // 4]))
        yield name, f"{mean(ham_shares):.2%}", f"{max(ham_shares):.2%}", f"{mean(spam_shares):.1%}"


def measure_personal_training(create_simulation, samples, corpus):
    """Yield the share of held-out ham that is tagged for users who report held-out messages as spam."""
    simulation = train_on_half(create_simulation, samples)
    learner = Learner(simulation.classifier.scorer)
    held_out = samples[1::2]
    ham = select_samples(held_out, HAM)
    ham_by_author = defaultdict(list)
    for sample, raw in zip(ham, select_messages(corpus[1::2], HAM), strict=True):
        _, address = parseaddr(Message(raw).headers.get("from", ""))
        ham_by_author[address.lower()].append(sample)

    def report_spam(user, reported_samples):
        for sample in reported_samples:
            learner.learn_personal(Example(0, SPAM, sample.features.keys), user, None)

    def compute_personal_share(user, test_samples):
        results = [simulation.classifier.personalize(simulation.classify(sample), user) for sample in test_samples]
        return mean(result.verdict == "spam" for result in results)

    yield "trains nothing", "", f"{compute_personal_share('inactive', ham):.2%}"
    missed = [sample for sample in select_samples(held_out, SPAM) if simulation.classify(sample).verdict != "spam"]
    report_spam("reporter", missed)
    yield f"reports all {len(missed)} missed spam", "", f"{compute_personal_share('reporter', ham):.2%}"
    same_author_shares = []
    other_author_shares = []
    for author, author_samples in ham_by_author.items():
        if len(author_samples) < 8:
            continue
        report_spam(author, author_samples[:5])
        author_sample_ids = set(map(id, author_samples))
        other_samples = [sample for sample in ham[::5] if id(sample) not in author_sample_ids]
        same_author_shares.append(compute_personal_share(author, author_samples[5:8]))
        other_author_shares.append(compute_personal_share(author, other_samples))
    if same_author_shares:
        name = f"reports 5 ham of one author ({len(same_author_shares)} cases)"
        yield name, f"{mean(same_author_shares):.2%}", f"{mean(other_author_shares):.2%}"


def measure_poisoning(create_simulation, samples, corpus):
    """Yield the tagged shares after an untrusted sender has tried to poison self-training.

    Half of the corpus is the training set, a quarter supplies the sender's text, and a quarter is the test set.
    """
    sources_by_label = {HAM: [], SPAM: []}
    for label, raw in corpus[1::4]:
        words = Message(raw).text.split()
        if len(words) > 20:
            sources_by_label[label].append((words, raw.partition(b"\n\n")[0]))

    def format_tagged_shares(simulation):
        shares = [compute_tagged_share(simulation, select_samples(samples[3::4], label)) for label in (HAM, SPAM)]
        return [f"{share:.2%}" for share in shares]

    def make_poisoning_message(number, initial_label, author_template):
        generator = random.Random(number)
        progress = number / POISONING_MESSAGE_COUNT
        opening, headers = generator.choice(sources_by_label[initial_label])
        ending, _ = generator.choice(sources_by_label[1 - initial_label])
        body = " ".join(opening[: int(300 * (1 - progress))] + ending[: int(300 * progress)])
        headers = re.sub(rb"(?im)^(from|content-[a-z-]+):.*(\n[ \t].*)*\n?", b"", headers + b"\n")
        from_header = f"From: {author_template.format(number)}\n".encode()
        return Message(from_header + headers + b"\n" + body.encode(errors="replace"))

    yield "nothing", *format_tagged_shares(train_on_half(create_simulation, samples))
    for initial_label, direction in ((HAM, "ham drifting to spam"), (SPAM, "spam drifting to ham")):
        for author_template, origin in (("x@stranger.example", "one domain"), ("x@{}.example", "distinct domains")):
            simulation = train_on_half(create_simulation, samples)
            for number in range(POISONING_MESSAGE_COUNT):
                message = make_poisoning_message(number, initial_label, author_template)
                (features,) = simulation.classifier.extract([message])
                simulation.receive(Sample("", initial_label, b"", features))
            yield f"{direction}, from {origin}", *format_tagged_shares(simulation)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("--start", type=int, required=True, metavar="N", help="messages to train before the replay")
    arguments = parser.parse_args()
    settings = load_settings(os.devnull)
    create_simulation = partial(Simulation, settings, load_extractor(settings))
    corpus = read_corpus(arguments.index)
    samples = read_samples(arguments.index, MailReader(settings), create_simulation().classifier, settings.workers)

    titles = ("Feedback", "ham tagged", "spam missed", "cost", "other starts: median cost", "max ham tagged")
    print_table(titles, measure_feedback(create_simulation, samples, arguments.start))
    print()
    print_table(("Padding", "spam tagged"), measure_padding(create_simulation, samples, corpus))
    if len(samples) < 1.5 * WARM_UP_MESSAGE_COUNT:
        return
    print()
    titles = ("Replay", "(1-ROCA)%", f"after {WARM_UP_MESSAGE_COUNT:,}:", "log loss", "ham tagged", "spam missed")
    print_table(titles, measure_replays(create_simulation, samples))
    print()
    titles = (f"Training, {DRAW_COUNT} draws", "ham tagged", "worst draw", "spam tagged")
    print_table(titles, measure_class_imbalance(create_simulation, samples))
    print()
    titles = ("A user who", "same author's ham tagged", "other ham tagged")
    print_table(titles, measure_personal_training(create_simulation, samples, corpus))
    print()
    titles = ("An untrusted sender sends", "ham tagged", "spam tagged")
    print_table(titles, measure_poisoning(create_simulation, samples, corpus))


if __name__ == "__main__":
    main()
