"""Prepare a rule's selectors for turbohtml, which matches them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from turbohtml.convert import css_specificity
from turbohtml.query import escape_identifier

_MAX_SELECTOR_CHARACTERS = 4000
_MAX_SHORT_CHARACTERS = 300

STRING_OR_ESCAPE = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|\\."""
_TOKEN = re.compile(rf"""[^,()\[\]"'\\]++|{STRING_OR_ESCAPE}|.""", re.DOTALL)
_ATTRIBUTE = re.compile(r"\[[^\[\]]*+\]")
_QUOTE_BRACKET_OR_ESCAPE = re.compile(r"""["'()\[\]\\]""")
_SUBJECT = re.compile(r"(?<![\w:-])([\w-]++)(?::[\w:-]*+)?\s*+(?:,|\Z)")
_NAME = re.compile(r"[\w-]++")
_REQUIRED_NAME = re.compile(r"(?<![\w:-])[\w-]++(?!\|)")
_INTERACTIVE_PSEUDO_CLASS = re.compile(r"(?<!\\):(?:hover|focus|active|visited)\b")
_STEPS_PER_PSEUDO_CLASS = 10
_ANY_SUBJECT = ("*",)
_GENERATED_CONTENT = re.compile(r"(?i):(?:before|after)\Z|::(?!first-l|details-content)[\w-]++\Z")
_UNVISITED_LINK = re.compile(r"(?i):link\b")  # turbohtml matches nothing with it
# turbohtml accepts these, but matches them slowly or differently from browsers.
_MISMATCHED = re.compile(r"(?i)[.#]-?\d(?![^\[]*\])|:defined|:scope|:dir")


class Selector(NamedTuple):
    """One selector of a list."""

    text: str
    names: frozenset[str]
    """Tags, classes and ids in lower case, which a document must all have for it to match."""
    specificity: tuple[int, int, int]
    steps: int
    """Roughly how many tests matching takes for each element."""


class SelectorList(NamedTuple):
    """The selectors of one rule that can style text."""

    selectors: tuple[Selector, ...]
    is_uncertain: bool
    """One of them cannot be evaluated, and is widened to its subject. A browser may drop the whole rule for it."""


def _split_selectors(selector_list: str) -> list[tuple[str, str]]:
    """Return each selector, and its outline: the same without the contents of its brackets."""
    selectors = []
    tokens: list[str] = []
    outer_tokens: list[str] = []
    depth = 0
    for token in _TOKEN.findall(selector_list):
        if token == "," and depth == 0:
            selectors.append(("".join(tokens).strip(), "".join(outer_tokens).strip()))
            tokens, outer_tokens = [], []
            continue
        tokens.append(token)
        if token in (")", "]"):
            depth -= 1
        if depth == 0:
            outer_tokens.append(token)
        if token in ("(", "["):
            depth += 1
    return [*selectors, ("".join(tokens).strip(), "".join(outer_tokens).strip())]


def find_subjects(selector_list: str) -> Sequence[str]:
    """Return lower-case names, one of which is the tag, class or id of any element that `selector_list` matches.

    Return `("*",)` if they cannot be determined.
    """
    if len(selector_list) > _MAX_SHORT_CHARACTERS:
        return _ANY_SUBJECT
    if "[" in selector_list:
        selector_list = _ATTRIBUTE.sub(":", selector_list)
    if _QUOTE_BRACKET_OR_ESCAPE.search(selector_list):
        return _ANY_SUBJECT
    subjects = _SUBJECT.findall(selector_list.lower())
    return subjects if len(subjects) > selector_list.count(",") else _ANY_SUBJECT


def _find_required_names(outline: str) -> frozenset[str]:
    return frozenset(() if "\\" in outline or not outline.isascii() else _REQUIRED_NAME.findall(outline.lower()))


def _get_specificity(selector: str) -> tuple[int, int, int] | None:
    """Return None if turbohtml cannot evaluate `selector` as a browser does."""
    if len(selector) > _MAX_SELECTOR_CHARACTERS or _MISMATCHED.search(selector):
        return None
    try:
        return css_specificity(selector)[0]
    except (ValueError, RecursionError):
        return None


def _parse_selector_list(selector_list: str) -> SelectorList:
    selectors = []
    is_uncertain = False
    for text, outline in _split_selectors(_UNVISITED_LINK.sub("[href]", selector_list)):
        if _GENERATED_CONTENT.search(outline):
            is_uncertain |= "::" in outline  # it may be a pseudo-element that browsers do not support
            continue
        if specificity := _get_specificity(text):
            steps = 1 + len(_NAME.sub("", text)) + _STEPS_PER_PSEUDO_CLASS * text.count(":") + len(text) // 20
            if not _INTERACTIVE_PSEUDO_CLASS.search(outline):
                selectors.append(Selector(text, _find_required_names(outline), specificity, steps))
        else:
            subject = find_subjects(outline.replace("()", "")[-_MAX_SHORT_CHARACTERS:])[-1]
            if subject == "*":
                widened = "*"
            else:
                widened = f'{escape_identifier(subject)},[class~="{subject}" i],[id="{subject}" i]'
            selectors.append(Selector(widened, frozenset([subject]), (1, 0, 0), _STEPS_PER_PSEUDO_CLASS))
            is_uncertain = True
    return SelectorList(tuple(selectors), is_uncertain)


_parse_selector_list_cached = lru_cache(maxsize=4096)(_parse_selector_list)


def parse_selector_list(text: str) -> SelectorList:
    """Return the selectors in `text` that can style text. Short lists are cached."""
    return _parse_selector_list_cached(text) if len(text) <= _MAX_SHORT_CHARACTERS else _parse_selector_list(text)


def resolve_nesting(selector_list: str, parent: str) -> str:
    """Return the plain equivalent of `selector_list` nested in a rule for `parent` (CSS Nesting §3)."""
    if len(selector_list) > _MAX_SHORT_CHARACTERS:
        return f"& {selector_list}"  # `&` cannot be evaluated, so the rule is uncertain
    selectors = [text if "&" in text else f"& {text}" for text, _ in _split_selectors(selector_list)]
    relative = ",".join(selectors)
    if len(relative) + relative.count("&") * len(parent) > _MAX_SHORT_CHARACTERS:
        return relative
    return relative.replace("&", f":is({parent})")
