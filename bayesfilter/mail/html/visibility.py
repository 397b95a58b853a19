"""Compute an element's style from its declarations and its parent's style, and its text's visibility on one screen."""

from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from bayesfilter.mail.html.values import INHERIT, UNKNOWN, Color, Longhands

UNRENDERED = "unrendered"
"""Not a CSS property: a default for elements whose content no style can show."""
_HIDING_PROPERTIES = (UNRENDERED, "clip-path", "filter", "zoom")
_BOX_HIDING_PROPERTIES = ("content-visibility", "transform", "scale", "translate")  # no effect on inline elements
_OFFSETS = ("clip", "left", "right", "top", "bottom")
_THIN_BOX_PROPERTIES = ("width", "max-width", "line-height")
_POSSIBLY_HIDING_PROPERTIES = ("margin-left", "margin-top", "mso-hide", "animation", "animation-name")
_HIDING_VALUES = frozenset((True, "none", UNKNOWN))  # `_get_max_visibility` looks for no other values
# Text is hidden below the first value of each pair, and possibly hidden below the second.
_FONT_PIXEL_THRESHOLDS = (3.5, 6.5)
_OPACITY_THRESHOLDS = (0.08, 0.25)
_CONTRAST_THRESHOLDS = (1.15, 1.5)


class Visibility(IntEnum):
    """Whether a reader sees a text."""

    HIDDEN = 0
    POSSIBLY_HIDDEN = 1
    SHOWN = 2


class Style(NamedTuple):
    """The computed properties that an element's children inherit."""

    max_visibility: Visibility = Visibility.SHOWN
    """The upper bound for all descendants."""
    is_invisible: bool = False
    opacity: float = 1.0
    font_size: float = 16.0
    color: Color | str = (0, 0, 0, 1)
    background: Color | str = (1, 1, 1, 1)
    has_shadow: bool = False
    is_reversed: bool = False


def _blend_colors(color: Color, background: Color) -> Color:
    alpha = color[3]
    red, green, blue = (alpha * front + (1 - alpha) * back for front, back in zip(color[:3], background, strict=False))
    return red, green, blue, 1


def _get_luminance(color: Color) -> float:
    """Return the relative luminance of `color`, as WCAG defines it."""
    red, green, blue = (
        channel / 12.92 if channel <= 0.04045 else ((channel + 0.055) / 1.055) ** 2.4 for channel in color[:3]
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@lru_cache(maxsize=1024)
def _classify_contrast(color: Color, background: Color) -> Visibility:
    color = _blend_colors(color, background)
    if max(abs(front - back) for front, back in zip(color, background, strict=True)) > 0.3:
        return Visibility.SHOWN  # red on green is legible even at equal luminance
    darker, lighter = sorted((_get_luminance(color), _get_luminance(background)))
    return _classify_value((lighter + 0.05) / (darker + 0.05), _CONTRAST_THRESHOLDS)


def _classify_value(value: float, thresholds: tuple[float, float]) -> Visibility:
    hidden_below, possibly_hidden_below = thresholds
    if value < hidden_below:
        return Visibility.HIDDEN
    return Visibility.POSSIBLY_HIDDEN if value < possibly_hidden_below else Visibility.SHOWN


def get_visibility(style: Style) -> Visibility:
    """Return the visibility of text in `style`: the lowest by layout, color, font size and opacity."""
    if style.is_invisible:
        return Visibility.HIDDEN
    if isinstance(style.color, str):
        by_color = Visibility.POSSIBLY_HIDDEN
    elif isinstance(style.background, str):  # an image, which a sender could make white
        by_color = Visibility.SHOWN if style.color[3] > 0.2 else Visibility.POSSIBLY_HIDDEN
    else:
        by_color = max(_classify_contrast(style.color, style.background), Visibility(style.has_shadow))
    return min(
        style.max_visibility,
        by_color,
        _classify_value(style.font_size, _FONT_PIXEL_THRESHOLDS),
        _classify_value(style.opacity, _OPACITY_THRESHOLDS),
    )


def _classify_layout(values: Longhands) -> Visibility:
    get = values.get
    if get("display") == "none" or any(map(get, _HIDING_PROPERTIES)) or (get("position") and any(map(get, _OFFSETS))):
        return Visibility.HIDDEN
    if any(map(get, _BOX_HIDING_PROPERTIES)):
        return Visibility.POSSIBLY_HIDDEN if get("display") == "inline" else Visibility.HIDDEN
    is_clipping = get("overflow-x") or get("overflow-y")
    if get("text-indent") or (is_clipping and (get("height") or get("max-height"))):
        return Visibility.HIDDEN if get("display") == "block" else Visibility.POSSIBLY_HIDDEN  # other boxes grow to fit
    # A later margin or width may undo these, and non-hiding values are not parsed.
    if any(map(get, _POSSIBLY_HIDING_PROPERTIES)) or (is_clipping and any(map(get, _THIN_BOX_PROPERTIES))):
        return Visibility.POSSIBLY_HIDDEN
    return Visibility.SHOWN


def _get_max_visibility(values: Longhands) -> Visibility:
    """Text is possibly hidden if an UNKNOWN value could hide it."""
    known_values = {name: value for name, value in values.items() if value != UNKNOWN}
    visibility = _classify_layout(known_values)
    if len(known_values) < len(values):
        is_unknown_hiding = UNKNOWN in map(values.get, ("display", "visibility", "opacity", "font-size"))
        if is_unknown_hiding or _classify_layout(values) < Visibility.SHOWN:
            return min(visibility, Visibility.POSSIBLY_HIDDEN)
    return visibility


def _get_background(values: Longhands, parent_background: Color | str, text_color: Color | str) -> Color | str:
    color: Any = values.get("background-color")
    if color == INHERIT:  # `currentcolor`
        color = text_color
    if values.get("background-image") or isinstance(color, str):
        return UNKNOWN
    if color is None or not color[3]:
        return parent_background
    if color[3] == 1:
        return color  # type: ignore[no-any-return]
    return parent_background if isinstance(parent_background, str) else _blend_colors(color, parent_background)


def inherit_style(parent: Style, values: Longhands) -> Style:
    """Return the style of an element that has the cascaded `values`, inside an element of style `parent`."""
    get = values.get
    font_size = get("font-size", (1, True))
    size, is_relative = (16, False) if font_size == UNKNOWN else font_size
    color = get("-webkit-text-fill-color") or get("color", INHERIT)
    color = parent.color if color == INHERIT else color
    opacity = get("opacity", 1)
    max_visibility = parent.max_visibility
    if not _HIDING_VALUES.isdisjoint(values.values()):
        max_visibility = min(max_visibility, _get_max_visibility(values))
    return Style(
        max_visibility,
        get("visibility", parent.is_invisible) is True,
        parent.opacity * (1 if opacity == UNKNOWN else min(1, max(0, opacity))),
        size * parent.font_size if is_relative else size,
        color,
        _get_background(values, parent.background, color),
        bool(get("text-shadow", parent.has_shadow)),
        get("direction") is True if get("unicode-bidi") is True else parent.is_reversed,
    )
