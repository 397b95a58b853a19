"""Functions that several unit test modules share."""

import base64
import quopri

from bayesfilter import Message
from bayesfilter.evaluation.replay import Sample
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.testing import tokens
from bayesfilter_plugins import words
from tests.support import mail

ENCODERS = {"8bit": bytes, "base64": base64.encodebytes, "Quoted-Printable": quopri.encodestring}


def extract_text(raw):
    """Return the text of the message `raw`, with its whitespace collapsed."""
    return " ".join(Message(raw).text.split())


def extract_words(raw):
    return tokens(words, Message(raw))


def encode_message(text, label="utf-8", codec="utf-8", encoding="8bit"):
    """Return a message that declares the charset `label`, with `text` encoded in `codec` and then in `encoding`."""
    headers = f"Content-Type: text/plain; charset={label}\nContent-Transfer-Encoding: {encoding}\n"
    return mail.compose_message(ENCODERS[encoding](text.encode(codec)), headers=headers)


def classify_raw(classifier, raw):
    (classification,) = classifier.classify([Message(raw)])
    return classification


def make_samples(simulation, label, raw_messages):
    """Return a sample with `label` for each of `raw_messages`, timestamped in order."""
    messages = [Message(raw) for raw in raw_messages]
    features = simulation.classifier.extract(messages)
    return [Sample("", label, message.identity, features[index], index) for index, message in enumerate(messages)]


def generate_samples(simulation, label, numbers):
    """Return samples of the synthetic messages with `label` and `numbers`."""
    return make_samples(simulation, label, [mail.make_sample(LABEL_NAMES[label], number) for number in numbers])
