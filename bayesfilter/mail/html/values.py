"""Interpret the CSS values that affect whether text is visible, as longhand properties with plain values."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import tinycss2
from tinycss2.color4 import parse_color

Color = tuple[float, float, float, float]
Longhands = dict[str, Any]
Tokens = Sequence[Any]

UNKNOWN, INHERIT = "unknown", "inherit"
TRANSPARENT: Color = (0, 0, 0, 0)

_PIXELS = {"px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "q": 0.945, "rem": 16, "vw": 8, "vh": 8}
_PIXELS |= dict.fromkeys(("vmin", "vmax", "vi", "vb", "dvw", "dvh", "svw", "svh", "lvw", "lvh", "cqw", "cqh"), 8)
_FONT_RELATIVE = {"em": 1, "ex": 0.5, "ch": 0.5, "lh": 1.2, "cap": 0.7, "ic": 1}
_FONT_KEYWORDS = {"smaller": 0.83, "larger": 1.2, "inherit": 1, "unset": 1, "revert": 1}
_ABSOLUTE_SIZE = re.compile(r"(?:x+-)?(?:small|large)|medium|initial")
_BLOCK = re.compile(r"block|flex|grid|list-item|flow-root|-webkit-(?:box|flex)|inline-(?:block|flex|grid)")
_OFFSCREEN_PIXELS = 500  # beyond the edge of the window
_BARE_HEX = re.compile(r"[\da-fA-F]{6}|[\da-fA-F]{3}")
# System colors that are light by default, and light colors without `#`, which count only in quirks mode.
_MAYBE_LIGHT_COLOR = re.compile(
    r"canvas|window|field|menu|scrollbar|(?:info)?background|appworkspace|\w+(?:face|highlight|caption)"
    r"|(?:highlight|selecteditem|accentcolor)text|[c-f](?:[\da-f]{2}|[\da-f]{5})"
)
_DISPLAY_KEYWORDS = frozenset(("block", "inline", "flow", "flow-root", "flex", "grid", "table", "list-item"))
_MAX_VALUE_CHARACTERS = 120
_UNEVALUATED_FUNCTION = re.compile(r"(?<![\w-])(?:var|calc|min|max|clamp|env|attr|if|color-mix|light-dark)\(|\\.*\(")


def _get_keyword(tokens: Tokens) -> str:
    return tokens[0].lower_value if tokens and tokens[0].type == "ident" else ""


def to_pixels(token: Any) -> float | None:
    """Return the approximate length of the CSS `token` in pixels, or None if it is not a length."""
    if token.type == "dimension":
        factor = _PIXELS.get(token.lower_unit) or 16 * _FONT_RELATIVE.get(token.lower_unit, 0)
        return token.value * factor if factor else None
    if token.type == "percentage":  # of 800 pixels, as for `vw`
        return token.value * 8  # type: ignore[no-any-return]
    return token.value if token.type == "number" else None


def _to_fraction(token: Any) -> float | None:
    if token.type == "percentage":
        return token.value / 100  # type: ignore[no-any-return]
    return token.value if token.type == "number" else None


def _get_numeric_arguments(function: Any) -> list[Any]:
    return [token for token in function.arguments if token.type in ("number", "percentage", "dimension")]


def _parse_color(token: Any) -> Color | str | None:
    try:
        color = parse_color(token)
    except ValueError:  # `color()` without arguments
        return None
    if color is None or isinstance(color, str):
        return color and INHERIT
    if color.space not in ("srgb", "hsl", "hwb"):
        return UNKNOWN
    coordinates = (color if color.space == "srgb" else color.to("srgb")).coordinates
    red, green, blue = (min(1.0, max(0.0, coordinate or 0.0)) for coordinate in coordinates)
    return red, green, blue, color.alpha or 0.0


@lru_cache(maxsize=512)
def parse_color_attribute(value: str) -> Color | str:
    """Return the color of the HTML attribute `value`, which needs no `#`.

    Return UNKNOWN if it is invalid, since browsers turn any invalid value into some color.
    """
    value = value.strip()
    if _BARE_HEX.fullmatch(value):
        value = "#" + value
    return ("(" not in value and _parse_color(value)) or UNKNOWN


def _parse_text_color(tokens: Tokens) -> Color | str | None:
    keyword = _get_keyword(tokens)
    if keyword in ("inherit", "unset"):
        return INHERIT
    if _MAYBE_LIGHT_COLOR.fullmatch(keyword):
        return UNKNOWN
    return (0, 0, 0, 1) if keyword == "initial" else _parse_color(tokens[0])


def _has_image(tokens: Tokens) -> bool:
    return any(token.type == "url" or (token.type == "function" and not _parse_color(token)) for token in tokens)


def _parse_background(tokens: Tokens) -> Longhands:
    color = next(filter(None, map(_parse_color, tokens)), TRANSPARENT)
    return {"background-color": color, "background-image": _has_image(tokens)}


def _parse_font_size(token: Any) -> tuple[float, bool] | None:
    """Return the font size in `token` and whether it is relative to the parent's, or None if it is invalid."""
    if token.type == "ident":
        if factor := _FONT_KEYWORDS.get(token.lower_value):
            return factor, True
        return (16, False) if _ABSOLUTE_SIZE.fullmatch(token.lower_value) else None
    if token.type == "percentage" or (token.type == "dimension" and token.lower_unit in _FONT_RELATIVE):
        unit_factor = 0.01 if token.type == "percentage" else _FONT_RELATIVE[token.lower_unit]
        return (token.value * unit_factor, True) if token.value >= 0 else None
    if (length := to_pixels(token)) is None or length < 0:
        return None
    return 16 if 10 <= length <= 24 else length, False  # usual sizes are equally legible, and so share cached styles


def _parse_font(tokens: Tokens) -> Longhands:
    without_weights = (token for token in tokens if token.type != "number" or token.value == 0)
    return {"font-size": next(filter(None, map(_parse_font_size, without_weights)), None)}


def _parse_display(tokens: Tokens) -> str | None:
    keyword = _get_keyword(tokens)
    if len(tokens) > 1:
        return "block" if all(_get_keyword([token]) in _DISPLAY_KEYWORDS for token in tokens) else None
    if keyword in ("none", "inline"):
        return keyword
    if keyword.startswith(("table", "inline-table")):
        return "table"
    if keyword in ("contents", "initial", "unset", "inherit", "revert"):
        return "inline"
    return "block" if _BLOCK.fullmatch(keyword) else None


def _is_thin(tokens: Tokens) -> bool:
    length = to_pixels(tokens[0])
    return length is not None and 0 <= length <= 2


def _has_large_negative_length(tokens: Tokens) -> bool:
    return any((to_pixels(token) or 0) <= -_OFFSCREEN_PIXELS for token in tokens)


def _is_offscreen(tokens: Tokens) -> bool:
    return any(not -_OFFSCREEN_PIXELS < (to_pixels(token) or 0) < 4 * _OFFSCREEN_PIXELS for token in tokens)


def _is_fully_clipped(tokens: Tokens) -> bool:
    if tokens[0].type != "function":
        return False
    name, arguments = tokens[0].lower_name, _get_numeric_arguments(tokens[0])
    lengths = [to_pixels(argument) or 0 for argument in arguments]
    if name == "rect":
        return len(lengths) == 4 and min(lengths[2] - lengths[0], lengths[1] - lengths[3]) <= 2
    if name == "inset":
        return any(argument.type == "percentage" and argument.value >= 50 for argument in arguments)
    return bool(lengths) and not any(lengths[:1] if name in ("circle", "ellipse") else lengths)


def _is_shrunk(tokens: Tokens) -> bool:
    return any((fraction := _to_fraction(token)) is not None and abs(fraction) < 0.15 for token in tokens[:2])


def _is_hiding_function(function: Any) -> bool:
    """Return whether the transform or filter `function` makes an element tiny, transparent or off-screen."""
    name = function.lower_name
    arguments = _get_numeric_arguments(function)
    if name.startswith(("scale", "opacity")):
        return _is_shrunk(arguments)
    if name.startswith("translate"):
        return _is_offscreen([token for token in arguments if token.type != "percentage"])
    return name == "matrix" and len(arguments) == 6 and not any(token.value for token in arguments[:4])


def _has_hiding_function(tokens: Tokens) -> bool:
    return any(_is_hiding_function(token) for token in tokens if token.type == "function")


def _make_keyword_parser(**meanings: bool) -> Callable[[Tokens], bool | None]:
    return lambda tokens: meanings.get(_get_keyword(tokens).replace("-", "_"))


_parse_overflow = _make_keyword_parser(hidden=True, clip=True, auto=True, scroll=True, visible=False)

# Each parser returns None for a value that a browser would ignore.
_SINGLE_TOKEN_PARSERS: dict[str, Callable[[Tokens], Any]] = {
    "visibility": _make_keyword_parser(hidden=True, collapse=True, visible=False, initial=False),
    "content-visibility": _make_keyword_parser(hidden=True, visible=False, auto=False),
    "mso-hide": _make_keyword_parser(all=True, none=False),
    "opacity": lambda tokens: 1.0 if _get_keyword(tokens) else _to_fraction(tokens[0]),
    "color": _parse_text_color,
    "-webkit-text-fill-color": _parse_text_color,
    "background-color": lambda tokens: _parse_color(tokens[0]) or (TRANSPARENT if _get_keyword(tokens) else None),
    "font-size": lambda tokens: _parse_font_size(tokens[0]),
    "position": _make_keyword_parser(absolute=True, fixed=True, relative=True, static=False),
    "direction": _make_keyword_parser(rtl=True, ltr=False),
    "unicode-bidi": _make_keyword_parser(bidi_override=True, isolate_override=True, normal=False, embed=False),
    "zoom": lambda tokens: 0 < (_to_fraction(tokens[0]) or 1) < 0.15,
    "clip": _is_fully_clipped,
    **dict.fromkeys(("overflow-x", "overflow-y"), _parse_overflow),
    **dict.fromkeys(("height", "max-height", "width", "max-width", "line-height"), _is_thin),
    **dict.fromkeys(("margin-left", "margin-top"), _has_large_negative_length),
    **dict.fromkeys(("left", "right", "top", "bottom"), _is_offscreen),
}
_LIST_PARSERS: dict[str, Callable[[Tokens], Any]] = {
    "display": _parse_display,
    "text-shadow": lambda tokens: _get_keyword(tokens) != "none",
    "background-image": _has_image,
    "scale": _is_shrunk,
    "translate": _is_offscreen,
    "text-indent": _has_large_negative_length,
    "clip-path": _is_fully_clipped,
    **dict.fromkeys(("transform", "filter"), _has_hiding_function),
    # Key frames are not evaluated.
    **dict.fromkeys(("animation", "animation-name"), lambda tokens: _get_keyword(tokens) != "none"),
}
_SHORTHAND_PARSERS: dict[str, Callable[[Tokens], Longhands]] = {
    "background": _parse_background,
    "font": _parse_font,
    "inset": lambda tokens: dict.fromkeys(("left", "top"), _is_offscreen(tokens)),
    "all": lambda _tokens: {"display": UNKNOWN},
    "overflow": lambda tokens: dict.fromkeys(("overflow-x", "overflow-y"), _parse_overflow(tokens)),
    "margin": lambda tokens: dict.fromkeys(("margin-left", "margin-top"), _has_large_negative_length(tokens)),
}
_ALIASES = {
    "block-size": "height",
    "max-block-size": "max-height",
    "inline-size": "width",
    "max-inline-size": "max-width",
    **dict.fromkeys(("margin-inline", "margin-inline-start"), "margin-left"),
    **dict.fromkeys(("margin-block", "margin-block-start"), "margin-top"),
    **{f"inset-{axis}{side}": "inset" for axis in ("inline", "block") for side in ("", "-start", "-end")},
    **{f"-webkit-{name}": name for name in ("transform", "filter", "clip-path", "opacity", "animation")},
}
PROPERTIES = frozenset((*_ALIASES, *_SINGLE_TOKEN_PARSERS, *_LIST_PARSERS, *_SHORTHAND_PARSERS))
_MAIN_LONGHAND = {
    "all": "display",
    "inset": "left",
    "font": "font-size",
    "background": "background-color",
    "overflow": "overflow-y",
    "margin": "margin-top",
}


def tokenize_css(text: str) -> Tokens:
    """Return the component values in the CSS `text`, without whitespace and comments."""
    tokens = tinycss2.parse_component_value_list(text, skip_comments=True)
    return [token for token in tokens if token.type != "whitespace"]


def parse_value(name: str, value: str) -> Longhands:
    """Return the longhands that the lower-case `name: value` sets. A value that cannot be evaluated is UNKNOWN."""
    name = _ALIASES.get(name, name)
    # A font list or an image's URL can be truncated without affecting visibility.
    is_too_long = len(value) > _MAX_VALUE_CHARACTERS and name not in ("font", "background", "background-image")
    value = value[:_MAX_VALUE_CHARACTERS]
    if is_too_long or _UNEVALUATED_FUNCTION.search(value):
        return {_MAIN_LONGHAND.get(name, name): UNKNOWN}
    tokens = tokenize_css(value)
    if not tokens or (name in _SINGLE_TOKEN_PARSERS and len(tokens) > 1):
        return {}
    if name in _SHORTHAND_PARSERS:
        longhands = _SHORTHAND_PARSERS[name](tokens)
    else:
        longhands = {name: (_SINGLE_TOKEN_PARSERS.get(name) or _LIST_PARSERS[name])(tokens)}
    return {longhand: parsed for longhand, parsed in longhands.items() if parsed is not None}
