"""Bound the size of a text before it is split into words.

Stored models depend on the result, so a change needs a new `hashing.VERSION`.
"""

import re
from collections import deque
from operator import itemgetter

_MAX_TEXT_BYTES = 48 * 1024
_MAX_HEAD_BYTES = _MAX_TEXT_BYTES * 3 // 4
_MAX_TAIL_BYTES = _MAX_TEXT_BYTES // 4
_BLOCK_CHARACTERS = 4 * 1024
_OVERLAP_CHARACTERS = 16  # scanned again with the next block, for padding that spans two blocks
_WHITESPACE_RUN = re.compile(r"\s\s{7,}+")
_REPEATED_PUNCTUATION = re.compile(r"([^\w\s])\1{8,}+")


def truncate_text(text: str) -> str:
    """Return `text`. If it exceeds `_MAX_TEXT_BYTES`, remove its padding, and then its middle if that is not enough."""
    if _count_utf8_bytes(text) <= _MAX_TEXT_BYTES:
        return text
    blocks = deque(text[start : start + _BLOCK_CHARACTERS] for start in range(0, len(text), _BLOCK_CHARACTERS))
    head = tail = ""
    while blocks and _count_utf8_bytes(head) < _MAX_HEAD_BYTES:
        head = head[:-_OVERLAP_CHARACTERS] + _remove_padding(head[-_OVERLAP_CHARACTERS:] + blocks.popleft())
    while blocks and _count_utf8_bytes(tail) < _MAX_TAIL_BYTES:
        tail = _remove_padding(blocks.pop() + tail[:_OVERLAP_CHARACTERS]) + tail[_OVERLAP_CHARACTERS:]
    return f"{head}\n{tail}" if blocks else head + tail


def _count_utf8_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _remove_padding(text: str) -> str:
    """Collapse each long run of whitespace, or of one punctuation character, to a single character."""
    text = _WHITESPACE_RUN.sub("\n", text)
    return _REPEATED_PUNCTUATION.sub(itemgetter(1), text)
