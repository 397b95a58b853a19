"""Read labeled mail and extract its features, as the samples that `evaluate` replays."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from bayesfilter.classification.classifier import Classifier, MessageFeatures
from bayesfilter.cli.labeled_mail import LabeledMailReader
from bayesfilter.cli.mail_reader import MailReader
from bayesfilter.cli.output import show_progress
from bayesfilter.evaluation.corpus import read_index
from bayesfilter.evaluation.replay import Sample
from bayesfilter.mail.message import Message
from bayesfilter.mailboxes.listing import MailFile
from bayesfilter.mailboxes.stored_message import StoredMessage
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.training.preparation import get_arrival_time


def read_samples(index_path: Path, reader: MailReader, classifier: Classifier, worker_count: int) -> list[Sample]:
    """Return the samples that the file `index_path` lists, in its order.

    `reader` reads them, and `classifier` extracts their features in `worker_count` processes.
    """

    def iter_messages() -> Iterator[StoredMessage]:
        for listed_name, path, label in read_index(index_path):
            for stored in reader.read_messages([MailFile(path)]):
                # The `folder` field carries the label to the worker process.
                yield stored._replace(path=listed_name + stored.path.removeprefix(path), folder=LABEL_NAMES[label])

    def create_samples(batch: list[StoredMessage]) -> list[Sample]:
        extracted = _extract_features(classifier, [Message(stored.raw) for stored in batch])
        return [
            Sample(stored.path, LABEL_NAMES.index(stored.folder), identity, features, arrival_time)
            for stored, (arrival_time, identity, features) in zip(batch, extracted, strict=True)
        ]

    samples: list[Sample] = []
    with show_progress("Reading", None) as advance_progress:
        for batch_samples in reader.map_batches(create_samples, iter_messages(), worker_count):
            samples += batch_samples
            advance_progress(len(batch_samples))
    return samples


def read_samples_by_arrival(reader: LabeledMailReader, classifier: Classifier) -> list[Sample]:
    """Return the mail of `reader`, with features from `classifier`, in order of arrival. Undated mail is last."""
    samples = []
    with show_progress("Reading", reader.file_count) as advance_progress:
        for batch in reader.map_batches(lambda messages, _: _extract_features(classifier, messages), advance_progress):
            for path, label, (arrival_time, identity, features) in batch:
                samples.append(Sample(path, label, identity, features, arrival_time))
    # Ties, such as undated mail, are ordered by identity, which interleaves the classes.
    return sorted(samples, key=lambda sample: (sample.arrived_at or math.inf, sample.identity))


def _extract_features(
    classifier: Classifier, messages: Sequence[Message]
) -> list[tuple[float, bytes, MessageFeatures]]:
    """Return the arrival time, identity and features of each of `messages`."""
    extracted = zip(messages, classifier.extract(messages), strict=True)
    return [(get_arrival_time(message), message.identity, features) for message, features in extracted]
