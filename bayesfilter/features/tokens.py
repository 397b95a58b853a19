"""The token types that a plugin can yield besides `str`, and `binned`. The public names are part of the plugin API."""

from functools import cache
from typing import NamedTuple

MAX_TOKENS = 10_000  # per plugin and message


class Words(NamedTuple):
    """A request for one token per word of `text`, which is folded, split and hashed without a Python loop.

    A run of letters and digits is a word, and so is a run of punctuation.
    """

    text: str
    pairs: bool = False
    """Make a token of each pair of adjacent words, instead of each word."""
    labelled: bool = False
    """Each line has the form `label: words`, and its tokens include the label."""
    limit: int = 1000
    """The maximum token count. If `text` has more, four fifths are taken from its start and the rest from its end."""


class FixedEvidence(NamedTuple):
    """A feature that is too rare to learn. `likelihood_ratio` is P(feature | spam) / P(feature | ham)."""

    name: str
    likelihood_ratio: float


def binned(name: str, value: float) -> str:
    """Return a token of `name` and the bin of `value`, such as `links:4-7`. Bin widths double from one to the next."""
    bit_count = int(value).bit_length() if value > 0 else 0
    return name + _format_bin(bit_count)


@cache
def _format_bin(bit_count: int) -> str:
    if bit_count <= 1:
        return f":{bit_count}"
    lower_bound = 1 << (bit_count - 1)
    upper_bound = (1 << bit_count) - 1
    return f":{lower_bound}-{upper_bound}"
