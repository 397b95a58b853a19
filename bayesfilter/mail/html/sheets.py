"""Split style sheets into rules. turbohtml's own StyleSheet drops `@media` blocks and nested rules."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from bayesfilter.mail.html.media import DARK_SCREENS, Screens, mark_uncertain, match_screens
from bayesfilter.mail.html.selectors import STRING_OR_ESCAPE, find_subjects, resolve_nesting

_COMMENT = r"/\*.*?(?:\*/|\Z)"
_UP_TO_BRACE = re.compile(
    rf"""((?:[^{{}}"'/\\(]++|{STRING_OR_ESCAPE}|{_COMMENT}|\([^()]*+\)|[^{{}}])*+)([{{}}]|\Z)""", re.DOTALL
)
_STRING_OR_COMMENT = re.compile(rf"({STRING_OR_ESCAPE})|{_COMMENT}|<!--|-->", re.DOTALL)
_UP_TO_LAST_SEMICOLON = re.compile(rf"""(?:(?:[^;"'\\]++|{STRING_OR_ESCAPE})*+;)*+""", re.DOTALL)
_WITHOUT_STYLE_RULES = re.compile(r"@(?:-\w+-)?(?:font-face|keyframes|page|viewport|list|counter-style|property)")
_MAX_SMALL_SHEET_CHARACTERS = 8 * 1024
_MAX_CACHED_CHARACTERS = 64 * 1024
_MAX_QUERY_CHARACTERS = 20_000  # of all at-rules in a sheet


class Rule(NamedTuple):
    """A style rule. Its selectors and declarations are parsed only if the document has one of its `subjects`."""

    subjects: Sequence[str]
    selector_list: str
    screens: Screens
    declarations: str


class Sheet(NamedTuple):
    """A parsed style sheet."""

    rules: tuple[Rule, ...]
    query_characters: int
    """The length of its at-rules' preludes, which are costly to evaluate."""


def _apply_at_rule(prelude: str, screens: Screens) -> Screens:
    """Return those of `screens` on which the rules inside the at-rule with `prelude` apply."""
    prelude = prelude.lower()
    if prelude.startswith("@media"):
        return screens & match_screens(prelude.removeprefix("@media"))
    if _WITHOUT_STYLE_RULES.match(prelude):
        return frozenset()
    return mark_uncertain(screens)  # such as @supports, @layer and @container


def _parse_sheet(text: str, media: str) -> Sheet:
    rules = []
    selector_list = ""
    screens = match_screens(media)
    outer_blocks: list[tuple[str, Screens]] = []
    is_after_syntax_error = False
    query_characters = len(media)
    for declarations, brace in _UP_TO_BRACE.findall(text):
        if brace == "{":
            if "/*" in declarations or "--" in declarations:
                declarations = _STRING_OR_COMMENT.sub(r"\1", declarations)
            declarations, prelude = _split_off_prelude(declarations) if ";" in declarations else ("", declarations)
        # Dark mode swaps colors, which each mail client does in its own way.
        if (
            selector_list
            and screens
            and declarations
            and (screens != DARK_SCREENS or "display" in declarations.lower())
        ):
            rules.append(Rule(find_subjects(selector_list), selector_list, screens, declarations))
        if brace != "{":
            is_after_syntax_error = not outer_blocks
            if outer_blocks:
                selector_list, screens = outer_blocks.pop()
            continue
        outer_blocks.append((selector_list, screens))
        if is_after_syntax_error or (declarations and not selector_list and not declarations.lstrip().startswith("@")):
            screens = mark_uncertain(screens)  # browsers drop this rule, but some mail clients apply it
            is_after_syntax_error = False
        prelude = prelude.strip()
        if prelude.startswith("@"):
            query_characters += len(prelude)
            is_within_limit = query_characters <= _MAX_QUERY_CHARACTERS
            screens = _apply_at_rule(prelude, screens) if is_within_limit else mark_uncertain(screens)
        else:
            selector_list = resolve_nesting(prelude, selector_list) if selector_list else prelude
    return Sheet(tuple(rules), query_characters)


def _split_off_prelude(text: str) -> tuple[str, str]:
    """Split the `text` before a `{` into earlier statements or declarations, and the new block's prelude."""
    end = match.end() if (match := _UP_TO_LAST_SEMICOLON.match(text)) else 0
    return text[:end], text[end:]


_parse_small_sheet = lru_cache(maxsize=512)(_parse_sheet)
_parse_large_sheet = lru_cache(maxsize=64)(_parse_sheet)


def parse_sheet(text: str, media: str) -> Sheet:
    """Return the rules in `text`, for a `style` element with that `media`. Senders reuse templates, so this caches."""
    size = len(text) + len(media)
    if size > _MAX_CACHED_CHARACTERS:
        return _parse_sheet(text, media)
    return _parse_small_sheet(text, media) if size <= _MAX_SMALL_SHEET_CHARACTERS else _parse_large_sheet(text, media)
