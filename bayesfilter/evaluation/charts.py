"""Line charts as inline SVG, so that a report needs no script, font or network access."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _HEIGHT = 460, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 440, 30, 270  # The edges of the plot area.
_LEGEND_ENTRY_WIDTH = 130


class Axis(NamedTuple):
    """A chart's axis. Its first and last ticks are its limits."""

    title: str
    ticks: Sequence[float]
    is_logarithmic: bool = False

    def to_coordinate(self, value: float, start: float, end: float) -> float:
        """Return the coordinate of `value`, clamped to the limits, on an axis drawn from `start` to `end`."""
        low, high = self.ticks[0], self.ticks[-1]
        value = min(max(value, low), high)
        share = math.log(value / low) / math.log(high / low) if self.is_logarithmic else (value - low) / (high - low)
        return round(start + share * (end - start), 1)


class Series(NamedTuple):
    """One line in a chart. It has a legend entry unless `name` is empty."""

    name: str
    css_class: str
    points: Iterable[tuple[float, float]]
    has_markers: bool = False


def render_chart(title: str, caption: str, x_axis: Axis, y_axis: Axis, *all_series: Series) -> str:
    """Return an HTML figure with `title` and `caption` that plots `all_series` on `x_axis` and `y_axis`."""
    elements = _render_axes(x_axis, y_axis)
    for index, series in enumerate(all_series):
        elements += _render_line(series, x_axis, y_axis)
        if series.name:
            left = _LEFT + _LEGEND_ENTRY_WIDTH * index
            elements.append(f'<path class="{series.css_class}" d="M{left} 12h18"/>')
            elements.append(f'<text class="start" x="{left + 24}" y="16">{escape(series.name)}</text>')
    return (
        f"<figure><h2>{escape(title)}</h2>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(elements)}</svg><figcaption>{escape(caption)}</figcaption></figure>"
    )


def _render_axes(x_axis: Axis, y_axis: Axis) -> list[str]:
    elements = []
    for tick in x_axis.ticks:
        x = x_axis.to_coordinate(tick, _LEFT, _RIGHT)
        elements.append(f'<path class="grid" d="M{x} {_TOP}V{_BOTTOM}"/>')
        elements.append(f'<text x="{x}" y="{_BOTTOM + 16}">{tick:g}</text>')
    for tick in y_axis.ticks:
        y = y_axis.to_coordinate(tick, _BOTTOM, _TOP)
        elements.append(f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>')
        elements.append(f'<text class="end" x="{_LEFT - 6}" y="{y + 4}">{tick:g}</text>')
    elements.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 12}">{escape(x_axis.title)}</text>')
    elements.append(f'<text transform="translate(14 {(_TOP + _BOTTOM) / 2}) rotate(-90)">{escape(y_axis.title)}</text>')
    return elements


def _render_line(series: Series, x_axis: Axis, y_axis: Axis) -> list[str]:
    coordinates = [
        (x_axis.to_coordinate(x, _LEFT, _RIGHT), y_axis.to_coordinate(y, _BOTTOM, _TOP)) for x, y in series.points
    ]
    distinct_coordinates = list(dict.fromkeys(coordinates))
    points_attribute = " ".join(f"{x},{y}" for x, y in distinct_coordinates)
    elements = [f'<polyline class="{series.css_class}" points="{points_attribute}"/>']
    if series.has_markers:
        elements += [f'<circle class="{series.css_class}" cx="{x}" cy="{y}" r="3"/>' for x, y in distinct_coordinates]
    return elements
