"""Normalize text so that words that look identical give identical tokens."""

import re
import unicodedata
from collections.abc import Callable

from bayesfilter.mail.charsets import ASCII_BYTES
from bayesfilter.mail.confusables import to_plain_letter, unify_script
from bayesfilter.mail.split_words import join_split_words

_INVISIBLE_RUN = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e0fff]+"
)
# Thai, Lao, Burmese, Khmer, Chinese, Japanese and Korean. Each character becomes a word; bigrams capture sequences.
UNSPACED_SCRIPT = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ua4cf\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]"
)
# Kana, unified ideographs and Hangul syllables need no other folding, and are processed one run at a time.
_PLAIN_CJK_RUN = re.compile("[\u3041-\u3096\u30a1-\u30fa\u4e00-\u9fff\uac00-\ud7a3]+")
# Scripts with Latin homoglyphs:
# Greek, Cyrillic, Armenian, Georgian, Cherokee, Canadian syllabics, Coptic, Tifinagh and Lisu.
_CONFUSABLE_RANGES = "\u0370-\u058f\u10a0-\u10ff\u13a0-\u167f\u2c80-\u2cff\u2d30-\u2d7f\ua4d0-\ua4ff\uab70-\uabbf"
_CONFUSABLE_CHARACTER = re.compile(f"[{_CONFUSABLE_RANGES}]")
# NFC is quadratic in the length of a run of combining marks, so it is applied to short chunks that end between words.
_NORMALIZATION_CHUNK = re.compile(r".{1,96}\S{0,64}", re.DOTALL)
_MIXED_SCRIPT_PAIR = re.compile(f"[{_CONFUSABLE_RANGES}](?:[A-Za-z]|(?<=[A-Za-z].))")
_WORD = re.compile(r"[^\W\d_]{2,40}")
_MAX_SUBSTITUTIONS = 3000
_MAX_REORDERED_CHARACTERS = 64 * 1024
_MAX_TABLE_ENTRIES = 20_000
_MAX_REPLACE_CALLS = 32  # up to this many calls of `str.replace` are much faster than one of `str.translate`
# Combining diacritical marks.
_MARK_RANGES = "\u0300-\u036f\u0488\u0489\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f"
_MARK_RUN = re.compile(f"[{_MARK_RANGES}]+")
_WORD_WITH_MARKS = re.compile(rf"(?<![\w{_MARK_RANGES}])\w*+[{_MARK_RANGES}][\w{_MARK_RANGES}]*+")
_ACCENTS_ON_ASCII = re.compile(f"(?<=[A-Za-z])[{_MARK_RANGES}]+")
_RIGHT_TO_LEFT_OVERRIDE = re.compile(
    "\u202e((?:[^\u202a-\u202e\n]++|\u202c\u202e|[\u202a\u202d][^\u202a-\u202e\n]*+\u202c)*+)"
)
_LEFT_TO_RIGHT_RUN_OR_CHARACTER = re.compile("[\u202a\u202d][^\u202c]*+|.")
_ASCII_PUNCTUATION = dict(zip("‘’“”‐–—", "''\"\"---", strict=True))


class _TranslationTable(dict[int, str]):
    """A bounded, lazily filled table for `str.translate`. It maps ASCII characters to themselves."""

    def __init__(self, map_character: Callable[[str], str]) -> None:
        self._map_character = map_character

    def __missing__(self, code_point: int) -> str:
        if len(self) > _MAX_TABLE_ENTRIES:
            self.clear()
        character = chr(code_point)
        replacement = self[code_point] = character if code_point < 128 else self._map_character(character)
        return replacement

    def apply(self, text: str, alphabet: str) -> str:
        """Return `text` translated. `alphabet` is the result of `_get_alphabet` for it."""
        changed_characters = [character for character in alphabet if self[ord(character)] != character]
        if len(changed_characters) > _MAX_REPLACE_CALLS:
            return text.translate(self)
        for character in changed_characters:
            text = text.replace(character, self[ord(character)])
        return text


def _remove_ascii(text: str) -> str:
    return "" if text.isascii() else text.encode(errors="replace").translate(None, ASCII_BYTES).decode()


def _get_alphabet(text: str) -> str:
    """Return the distinct non-ASCII characters of `text`. U+4E00 represents all that `_PLAIN_CJK_RUN` matches."""
    return "".join(set(_PLAIN_CJK_RUN.sub("\u4e00", _remove_ascii(text))))


def to_display_text(text: str) -> str:
    """Return `text` in reading order, with right-to-left overrides applied and invisible characters removed."""
    non_ascii = _remove_ascii(text)
    if not _INVISIBLE_RUN.search(non_ascii):
        return text
    if "\u202e" in non_ascii:
        head, tail = text[:_MAX_REORDERED_CHARACTERS], text[_MAX_REORDERED_CHARACTERS:]
        text = _RIGHT_TO_LEFT_OVERRIDE.sub(_to_reading_order, head, _MAX_SUBSTITUTIONS) + tail
    return _INVISIBLE_RUN.sub("", text)


def _to_reading_order(override: re.Match[str]) -> str:
    """Reverse the text under a right-to-left `override` (UAX #9), unless its script is read from right to left."""
    overridden_text = override[1]
    for character in set(overridden_text):
        if character.isalpha() and unicodedata.bidirectional(character) in ("R", "AL"):
            return override[0]
    return "".join(reversed(_LEFT_TO_RIGHT_RUN_OR_CHARACTER.findall(overridden_text)))


def _remove_marks(word: re.Match[str]) -> str:
    """Remove the combining marks that NFC left in `word`, and the accents on its ASCII letters.

    A mark that composes with no letter is decorative, so the word's other accents are assumed to be decorative too.
    """
    decomposed = unicodedata.normalize("NFD", _MARK_RUN.sub("", word[0]))
    return unicodedata.normalize("NFC", _ACCENTS_ON_ASCII.sub("", decomposed))


def _fold_character(character: str) -> str:
    major_category = unicodedata.category(character)[0]
    if _PLAIN_CJK_RUN.match(character):
        return character
    if major_category in "ZC":  # separators and control characters
        return " "
    if character in _ASCII_PUNCTUATION:
        return _ASCII_PUNCTUATION[character]
    if major_category in "PS" or UNSPACED_SCRIPT.match(character):  # punctuation and symbols
        return f" {character} "
    return character.casefold()


def _keep_if_combining(character: str) -> str:
    is_jamo = "\u1100" <= character <= "\u11ff"
    return character if is_jamo or unicodedata.category(character)[0] == "M" else ""


def _to_compatibility_form(character: str) -> str:
    return "" if _INVISIBLE_RUN.match(character) else unicodedata.normalize("NFKC", to_plain_letter(character))


_COMPATIBILITY_TABLE = _TranslationTable(_to_compatibility_form)
_COMBINING_FILTER_TABLE = _TranslationTable(_keep_if_combining)
_FOLDING_TABLE = _TranslationTable(_fold_character)


def _compose_marks(text: str) -> str:
    """Return `text` in NFC, without decorative marks."""
    text = "".join([unicodedata.normalize("NFC", chunk) for chunk in _NORMALIZATION_CHUNK.findall(text)])
    return _WORD_WITH_MARKS.sub(_remove_marks, text) if _MARK_RUN.search(text) else text


def _fold_non_ascii_text(text: str) -> str:
    """Fold `text`, except for the case of ASCII letters. Each step runs only if the alphabet of `text` needs it."""
    alphabet = _get_alphabet(text)
    max_characters = len(text) * 5 // 4 + 1000  # NFKC can expand one character to eighteen
    text = _COMPATIBILITY_TABLE.apply(text, alphabet)[:max_characters]
    alphabet = _get_alphabet(alphabet.translate(_COMPATIBILITY_TABLE))
    if alphabet.translate(_COMBINING_FILTER_TABLE):
        text = _compose_marks(text)
        alphabet = _get_alphabet(text)
    text = join_split_words(text)
    if _CONFUSABLE_CHARACTER.search(alphabet) and _MIXED_SCRIPT_PAIR.search(text):
        text = _WORD.sub(lambda word: unify_script(word[0]), text, _MAX_SUBSTITUTIONS)
        alphabet = _get_alphabet(text)
    text = _FOLDING_TABLE.apply(text, alphabet)
    if _PLAIN_CJK_RUN.search(alphabet):
        text = _PLAIN_CJK_RUN.sub(lambda run: run[0].replace("", " "), text)  # a space around each character
    return text


def fold_text(text: str) -> bytes:
    """Return `text` as normalized lower-case UTF-8, in which only ASCII characters separate words."""
    folded = join_split_words(text) if text.isascii() else _fold_non_ascii_text(text)
    return folded.encode(errors="replace").lower()
