"""Template values for an explanation: the highlighted text, and the waterfall chart from prior to posterior."""

import re
from bisect import bisect
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from bayesfilter.classification.explanation import Explanation
from bayesfilter.log import escape_unprintable
from bayesfilter.mail.folding import UNSPACED_SCRIPT, fold_text
from bayesfilter.mail.message import Message

MAX_TEXT_CHARS = 20_000
_MAX_LISTED_TOKENS = 12
# Whitespace, one character of a script without spaces, a word, or punctuation.
_TEXT_SPAN = re.compile(rf"\s+|{UNSPACED_SCRIPT.pattern}|(?:(?!{UNSPACED_SCRIPT.pattern})[^\W_])+|(?:[^\w\s]|_)+")
_BLANK_LINES = re.compile(r"\s*\n\s*\n\s*")
_HIGHLIGHT_THRESHOLDS = (0.1, 0.3, 0.6)  # where each level starts, as a fraction of the largest contribution


class TextSpan(NamedTuple):
    """A word or separator of the text, with its contribution and the CSS class that highlights it."""

    text: str
    css_class: str
    log_odds: float


class WaterfallBar(NamedTuple):
    """One bar in the chart from prior to posterior."""

    name: str
    log_odds: float
    left_percent: float
    width_percent: float


def prepare_display_text(text: str) -> str:
    """Return `text` with runs of blank lines collapsed, cut to MAX_TEXT_CHARS + 1 so that truncation is detectable."""
    return _BLANK_LINES.sub("\n\n", text.strip()[: 2 * MAX_TEXT_CHARS])[: MAX_TEXT_CHARS + 1]


def build_explanation_values(explanation: Explanation, message: Message | None = None) -> dict[str, Any]:
    """Return the values of contributions.html for `explanation` and, with a `message`, of highlighted-text.html."""
    bars, zero_percent = _build_waterfall(explanation)
    strongest_tokens = [
        {"plugin": token.plugin, "text": token.token, "log_odds": token.log_odds}
        for token in explanation.tokens[:_MAX_LISTED_TOKENS]
        if token.log_odds
    ]
    values: dict[str, Any] = {
        "explanation": {
            "verdict": explanation.classification.verdict,
            "probability": explanation.classification.probability,
            "missing_examples": explanation.classification.missing_examples,
            "bars": bars,
            "zero_percent": zero_percent,
            "strongest_tokens": strongest_tokens,
        }
    }
    if message:
        values["spans"] = _highlight_text(message.text, explanation)
        values["is_truncated"] = len(message.text.strip()) > MAX_TEXT_CHARS
    return values


def _highlight_text(text: str, explanation: Explanation) -> list[TextSpan]:
    """Split `text` into spans. A word's contribution is its own plus half that of each bigram that contains it."""
    log_odds_by_token = {
        token.token: token.log_odds for token in explanation.tokens if token.plugin in ("words", "bigrams")
    }
    span_texts = _TEXT_SPAN.findall(prepare_display_text(text)[:MAX_TEXT_CHARS])
    words_by_index = {
        index: fold_text(span_text).decode().strip()
        for index, span_text in enumerate(span_texts)
        if not span_text.isspace()
    }
    log_odds_by_index = {index: log_odds_by_token.get(word, 0.0) for index, word in words_by_index.items()}
    for first_index, second_index in pairwise(words_by_index):
        bigram_log_odds = log_odds_by_token.get(f"{words_by_index[first_index]} {words_by_index[second_index]}", 0.0)
        log_odds_by_index[first_index] += bigram_log_odds / 2
        log_odds_by_index[second_index] += bigram_log_odds / 2

    max_magnitude = max(map(abs, log_odds_by_index.values()), default=0.0) or 1.0
    spans = []
    for index, span_text in enumerate(span_texts):
        log_odds = log_odds_by_index.get(index, 0.0)
        level = bisect(_HIGHLIGHT_THRESHOLDS, abs(log_odds) / max_magnitude)
        css_class = f"{'spam' if log_odds > 0 else 'ham'}{level}" if level else ""
        spans.append(TextSpan(span_text if span_text.isspace() else escape_unprintable(span_text), css_class, log_odds))
    return spans


def _build_waterfall(explanation: Explanation) -> tuple[list[WaterfallBar], float]:
    """Return the bars, each starting where the previous one ends, and the position of zero log-odds in percent."""
    by_magnitude = sorted(explanation.log_odds_by_source.items(), key=lambda item: -abs(item[1]))
    contributions = [("prior", explanation.prior), *by_magnitude]
    running_totals = list(accumulate((log_odds for _, log_odds in contributions), initial=0.0))
    axis_min, axis_max = min(-1.0, *running_totals), max(1.0, *running_totals)

    def to_percent(length: float) -> float:
        return round(100 * length / (axis_max - axis_min), 2)

    def create_bar(name: str, start: float, end: float) -> WaterfallBar:
        return WaterfallBar(name, end - start, to_percent(min(start, end) - axis_min), to_percent(abs(end - start)))

    bars = []
    for (name, _), (start, end) in zip(contributions, pairwise(running_totals), strict=True):
        bars.append(create_bar(name, start, end))
    bars.append(create_bar("total", 0.0, running_totals[-1]))
    return bars, to_percent(-axis_min)
