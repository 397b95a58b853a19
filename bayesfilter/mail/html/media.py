"""The screens on which mail is assumed to be read, and the media queries that match them."""

from functools import lru_cache
from typing import Any, NamedTuple

from bayesfilter.mail.html.values import to_pixels, tokenize_css


class Screen(NamedTuple):
    """A viewport's width in pixels, and its color scheme."""

    width: int
    is_dark: bool = False


Screens = frozenset[Screen]

_PHONE = Screen(375)
SCREENS = (Screen(1280), _PHONE, Screen(768, is_dark=True))
ALL_SCREENS = frozenset(SCREENS)
DARK_SCREENS = frozenset(screen for screen in SCREENS if screen.is_dark)
_MAX_QUERY_CHARACTERS = 300


def mark_uncertain(screens: Screens) -> Screens:
    """Return the subset of `screens` to use for a rule that may or may not apply.

    A rule that applies on only some screens makes text at most possibly hidden.
    """
    return screens & {_PHONE} or screens


def _matches_feature(feature: list[Any], screen: Screen) -> bool:
    words = [token.lower_value for token in feature if token.type == "ident"]
    lengths = [length for token in feature if (length := to_pixels(token)) is not None]
    name = words[0].replace("device-", "") if words else ""
    if name == "prefers-color-scheme":
        return ("dark" in words) == screen.is_dark
    if name == "orientation":
        return ("portrait" in words) == (screen.width < 1000)
    if name in ("min-width", "max-width") and lengths:
        return screen.width >= lengths[0] if name == "min-width" else screen.width <= lengths[0]
    operators = [token.value for token in feature if token.type == "literal" and token.value in "<>"]
    if name == "width" and lengths and operators:
        if len(lengths) > 1:
            return min(lengths) <= screen.width <= max(lengths)
        is_upper_bound: bool = (operators[0] == "<") == (feature[0].type == "ident")
        return (screen.width <= lengths[0]) == is_upper_bound
    return screen == _PHONE  # an unknown feature is uncertain


@lru_cache(maxsize=256)
def _match_short_queries(queries: str) -> Screens:
    screens: set[Screen] = set()
    for query in queries.split(","):
        tokens = tokenize_css(query)
        words = {token.lower_value for token in tokens if token.type == "ident"}
        blocks = [token.content for token in tokens if token.type == "() block"]
        features = [[token for token in block if token.type != "whitespace"] for block in blocks]
        is_for_screens = words <= {"all", "screen", "only", "not", "and", "or"}
        combine = any if "or" in words else all
        for screen in SCREENS:
            is_match = is_for_screens and combine(_matches_feature(feature, screen) for feature in features)
            if is_match != ("not" in words):
                screens.add(screen)
    return frozenset(screens)


def match_screens(queries: str) -> Screens:
    """Return the screens that match the comma-separated media `queries`. An empty list matches all."""
    return _match_short_queries(queries) if len(queries) <= _MAX_QUERY_CHARACTERS else mark_uncertain(ALL_SCREENS)
