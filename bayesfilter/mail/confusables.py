"""Map letters to their homoglyphs, using Unicode's confusables (UTS #39) and character names."""

import json
import re
import unicodedata
from functools import cache, lru_cache
from importlib.resources import files

_SMALL_CAPITAL_NAME = re.compile(r"LATIN (?:LETTER SMALL CAPITAL|SMALL CAPITAL LETTER) ([A-Z])")
_ENCLOSED_LETTER_NAME = re.compile(r"NEGATIVE (?:CIRCLED|SQUARED) LATIN CAPITAL LETTER ([A-Z])")
# The IPA Extensions block. The Latin letters before it belong to the alphabets of natural languages.
_IPA_START, _IPA_END = "\u0250", "\u02b0"


@cache
def _load_homoglyphs() -> dict[str, str]:
    """Return, for each letter, the letters that are confusable with it directly or through one other character."""
    # The library's loader would import an HTTP client, and keep each character's name in memory.
    data = (files("confusable_homoglyphs") / "confusables.json").read_bytes()
    # An entry has two keys: "c" for the character and "n" for its name.
    confusables = json.loads(data, object_hook=lambda entry: entry["c"] if len(entry) == 2 else entry)
    homoglyphs = {}
    for letter, direct_matches in confusables.items():
        if not _is_normalized_letter(letter):
            continue
        matches = set(direct_matches)
        for direct_match in direct_matches:
            matches.update(confusables.get(direct_match, ()))
        homoglyphs[letter] = "".join(sorted(filter(_is_normalized_letter, matches)))
    return homoglyphs


def _is_normalized_letter(text: str) -> bool:
    """Return whether `text` is one letter in NFKC. Folding has already replaced compatibility forms."""
    return len(text) == 1 and text.isalpha() and unicodedata.is_normalized("NFKC", text)


@lru_cache(maxsize=4096)
def get_script(letter: str) -> str:
    """Return the first word of the Unicode name of `letter`, such as `LATIN`, or "" if it is not a letter."""
    return unicodedata.name(letter, "").partition(" ")[0] if letter.isalpha() else ""


def _replace_small_capital(character: str) -> str:
    match = _SMALL_CAPITAL_NAME.fullmatch(unicodedata.name(character, ""))
    return match[1].lower() if match else character


@lru_cache(maxsize=4096)
def _find_homoglyph(letter: str, script: str) -> str:
    """Return the letter of `script` that looks like `letter`, or "" if there is none."""
    if get_script(letter) in (script, ""):
        return letter
    for variant in (letter, letter.upper()):
        candidates = []
        for homoglyph in _load_homoglyphs().get(variant, ""):
            if get_script(homoglyph) == script:
                candidate = _replace_small_capital(homoglyph)
                if candidate.isascii() or script != "LATIN":
                    candidates.append(candidate)
        if candidates:  # prefer the same letter case, and then the lowest code point
            return min(candidates, key=lambda candidate: (candidate.isupper() != variant.isupper(), candidate))
    return ""


def to_plain_letter(character: str) -> str:
    """Return the ASCII letter for a small capital, an enclosed letter or an IPA homoglyph; otherwise `character`.

    No natural language is written with those characters.
    """
    name = unicodedata.name(character, "")
    if match := _SMALL_CAPITAL_NAME.fullmatch(name) or _ENCLOSED_LETTER_NAME.fullmatch(name):
        return match[1].lower()
    if _IPA_START <= character < _IPA_END:
        for homoglyph in _load_homoglyphs().get(character, ""):
            if homoglyph.isascii():
                return homoglyph
    return character


@lru_cache(maxsize=4096)
def unify_script(word: str) -> str:
    """Return a mixed-script `word` in the first script that has a homoglyph for each letter; otherwise `word`.

    Latin is tried first, and then the scripts of `word` in order.
    """
    scripts = dict.fromkeys(filter(None, map(get_script, word)))
    if len(scripts) <= 1:
        return word
    for script in ("LATIN", *scripts):
        homoglyphs = [_find_homoglyph(letter, script) for letter in word]
        if all(homoglyphs):
            return "".join(homoglyphs)
    return word
