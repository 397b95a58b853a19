"""Read a corpus, and train installations on it. A corpus is a list of `(label, raw message)` pairs."""

import tempfile
from pathlib import Path

from bayesfilter.evaluation.corpus import read_index
from bayesfilter.model.counts import HAM, SPAM
from tests.support.installation import InstallationDriver


def read_corpus(index):
    return [(label, Path(path).read_bytes()) for _, path, label in read_index(index)]


def select_messages(corpus, selected_label):
    """Return the raw messages in `corpus` that have `selected_label`."""
    return [raw for label, raw in corpus if label == selected_label]


def train_installation(parent_directory, corpus):
    """Return a new installation under `parent_directory`, trained on `corpus`."""
    installation = InstallationDriver(tempfile.mkdtemp(dir=parent_directory))
    spam_directory = installation.save_messages(*select_messages(corpus, SPAM))
    ham_directory = installation.save_messages(*select_messages(corpus, HAM))
    installation.run("train", "--spam", spam_directory, "--ham", ham_directory)
    return installation


def prepend_message_id(raw, number):
    """Return `raw` with a Message-ID made from `number`, so that it is a distinct training example."""
    return b"Message-ID: <%d@example.org>\n%s" % (number, raw)


def to_wire_format(raw):
    """Return `raw` with CRLF line endings, followed by a CRLF."""
    return raw.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") + b"\r\n"
