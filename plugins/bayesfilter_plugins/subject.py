"""Words and word pairs of the subject."""

from bayesfilter import Message, Words, hookimpl

__version__ = "1"


@hookimpl
def extract_features(message: Message) -> list[Words]:
    """Return the words and the word pairs of `message.subject`."""
    return [Words(message.subject, limit=100), Words(message.subject, pairs=True, limit=100)]
