"""The rows of the training store's commit log, and their serializers."""

import json
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import RowMapping

from bayesfilter.mail import PARSER_VERSION
from bayesfilter.model.counts import Calibration, Change


class Commit(NamedTuple):
    """One commit to the training store: a row of `tables.commits`."""

    id: int
    nonce: str
    """Random, so that a snapshot matches only the store that it was taken from."""
    generation: int
    """The id of the latest commit whose changes start from zero counts."""
    feature_schema_id: int
    reason: str
    timestamp: float
    model_settings_json: str = ""
    """The model settings of the process that wrote the commit."""
    parser_version: int = PARSER_VERSION
    """The parser version of the process that wrote the commit."""
    calibration_json: str = "[]"
    """The generation's calibration: an array as from `serialize_calibration`, or an empty one for the default."""

    @property
    def model_calibration(self) -> Calibration:
        """The decoded `calibration_json`."""
        return deserialize_calibration(json.loads(self.calibration_json))

    def to_row(self) -> dict[str, Any]:
        """Return the row of `tables.commits`."""
        return {
            "id": self.id,
            "token": self.nonce,
            "generation": self.generation,
            "recipe": self.feature_schema_id,
            "reason": self.reason,
            "at": self.timestamp,
            "scoring": self.model_settings_json,
            "parser": self.parser_version,
            "calibration": self.calibration_json,
        }

    @classmethod
    def from_row(cls, row: RowMapping) -> "Commit":
        """Return the commit in `row` of `tables.commits`."""
        return cls(
            id=row["id"],
            nonce=row["token"],
            generation=row["generation"],
            feature_schema_id=row["recipe"],
            reason=row["reason"],
            timestamp=row["at"],
            model_settings_json=row["scoring"],
            parser_version=row["parser"],
            calibration_json=row["calibration"],
        )


NO_COMMIT = Commit(id=0, nonce="", generation=0, feature_schema_id=0, reason="", timestamp=0.0)
"""The head of an empty training store."""


def generate_nonce() -> str:
    """Return a random identifier for a commit or a revision."""
    return secrets.token_hex(12)


def serialize_calibration(calibration: Calibration) -> list[float]:
    """Return the JSON array that represents `calibration` in commits and snapshot headers."""
    return [calibration.offset, calibration.spam_count, calibration.novelty]


def deserialize_calibration(values: Sequence[Any]) -> Calibration:
    """Return the calibration that `values` represent, or the default if there are none."""
    if not values:
        return Calibration()
    offset, spam_count, novelty = values
    return Calibration(offset=offset, spam_count=spam_count, novelty=novelty)


def serialize_change(change: Change, commit_id: int) -> dict[str, Any]:
    """Return the row of `changes` that records `change` as part of the commit `commit_id`."""
    return {
        "entry": commit_id,
        "message": change.message_number,
        "cause": change.cause_number,
        "label": change.label,
        "weight": change.weight,
        "lessons": change.example_count,
        "user": change.user,
    }
