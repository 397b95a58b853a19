"""The result of classifying one message."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from bayesfilter.model.contributions import ScoreBreakdown

MIN_CATEGORY_PROBABILITY = 0.7


class Verdict(StrEnum):
    """The class that the filter assigns. The values appear in headers, logs, JSON output and the history."""

    HAM = "ham"
    UNSURE = "unsure"
    SPAM = "spam"
    UNTRAINED = "untrained"
    UNSCORED = "unscored"


class Classification(NamedTuple):
    """A verdict, its score, and the contributions to that score."""

    verdict: Verdict
    probability: float
    log_odds: float
    plugin_failures: dict[str, str]
    """The error message of each plugin whose tokens are missing from the score."""
    missing_examples: str = ""
    """For an untrained model, the examples that it still needs, such as "3 more spam"."""
    breakdown: "ScoreBreakdown | None" = None
    categories: Mapping[str, float] = {}
    """The probability of each category. Empty unless at least two are trained."""

    @property
    def category(self) -> str | None:
        """The category whose probability reaches MIN_CATEGORY_PROBABILITY, if there is one."""
        for name, probability in self.categories.items():
            if probability >= MIN_CATEGORY_PROBABILITY:
                return name
        return None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of `classify --json` and of the API."""
        fields: dict[str, Any] = {"verdict": self.verdict, "probability": self.probability, "log_odds": self.log_odds}
        if self.categories:
            fields |= {"category": self.category, "categories": self.categories}
        return fields


UNSCORED = Classification(Verdict.UNSCORED, 0.5, 0.0, {})
