"""Join words that are obfuscated with a separator between their letters, such as `f r e e` and `f.r.e.e`."""

import re

_SEPARATORS = " .,*_|/+~-"
_WIDE_SEPARATORS = "·•"
# Latin, Greek, Cyrillic and Armenian. In scripts without spaces, each character is a word anyway.
_LETTER = "[A-Za-zÀ-ÖØ-öø-֏]"
_SPLIT_WORD = re.compile(
    rf"(?<![^\W_])(?<!['’]){_LETTER}([{_WIDE_SEPARATORS}{_SEPARATORS}]){_LETTER}"
    # Two letters count as a word only between the double spaces that separate words in such text.
    rf"(?:(?:\1{_LETTER}(?![^\W_]))++|(?<=\s\s...)(?=\s\s))"
)
_FOUR_SINGLE_LETTERS = re.compile(rb" a a a a(?!a)")
_MAX_JOINED_WORDS = 3000


def _classify_byte(byte: int) -> int:
    if chr(byte) in _SEPARATORS or byte <= 32 or byte in (0xC2, 0xE2):  # UTF-8 lead bytes of `_WIDE_SEPARATORS`
        return ord(" ")
    return ord("a") if chr(byte).isalpha() and byte < 0xD7 else ord("?")


_BYTE_CLASSES = bytes(map(_classify_byte, range(256)))
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def join_split_words(text: str) -> str:
    """Return `text` with its split words joined, if one has at least four letters. Shorter ones are abbreviations."""
    # A prefilter: searching the byte classes is many times as fast as `_SPLIT_WORD`.
    byte_classes = f" {text} ".encode(errors="replace").translate(_BYTE_CLASSES, _CONTINUATION_BYTES)
    if not _FOUR_SINGLE_LETTERS.search(byte_classes):
        return text
    return _SPLIT_WORD.sub(lambda word: word[0][::2], text, _MAX_JOINED_WORDS)
