"""Hourly counters of the history's verdicts. Each function runs on the caller's `connection`."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, select

from bayesfilter.ids import get_min_id_at
from bayesfilter.store.database.base import build_dialect_insert
from bayesfilter.store.history.tables import counters, verdicts

HOUR_SECONDS = 3600
MAX_BAND_LOG_ODDS = 30  # scores of greater magnitude are counted in the outermost bands


class VerdictCounter(NamedTuple):
    """The number of messages in one hour with the same verdict, action, other filter's verdict and score band."""

    hour: int
    """Hours since the epoch."""
    verdict: str
    action: str
    other_verdict: str
    band: int
    """The log-odds, rounded down."""
    message_count: int

    def to_row(self) -> dict[str, Any]:
        """Return the row of `counters`."""
        return {
            "hour": self.hour,
            "verdict": self.verdict,
            "action": self.action,
            "other_verdict": self.other_verdict,
            "band": self.band,
            "count": self.message_count,
        }


def _count_verdicts(verdict_rows: Iterable[Mapping[Any, Any]]) -> list[VerdictCounter]:
    """Return sorted counters: writers that lock rows in the same order cannot deadlock."""
    groups = []
    for row in verdict_rows:
        hour = int(row["at"] // HOUR_SECONDS)
        band = max(-MAX_BAND_LOG_ODDS, min(MAX_BAND_LOG_ODDS - 1, math.floor(row["log_odds"])))
        groups.append((hour, row["verdict"], row["action"], row["other_verdict"] or "", band))
    return [VerdictCounter(*group, message_count) for group, message_count in sorted(Counter(groups).items())]


def increment_counters(connection: Connection, verdict_rows: Iterable[Mapping[str, Any]]) -> None:
    """Add `verdict_rows`, which are new rows of `verdicts`, to the counters."""
    increments = _count_verdicts(verdict_rows)
    if not increments:
        return
    insert = build_dialect_insert(connection, counters)
    new_count = counters.c["count"] + insert.excluded["count"]
    upsert = insert.on_conflict_do_update(index_elements=counters.primary_key, set_={"count": new_count})
    connection.execute(upsert, [increment.to_row() for increment in increments])


def read_counters(connection: Connection, since: float) -> list[VerdictCounter]:
    """Return the counters from the timestamp `since` on. The partial first hour is counted from its verdicts."""
    first_full_hour = math.ceil(since / HOUR_SECONDS)
    full_hours_start = first_full_hour * HOUR_SECONDS
    stored_rows = connection.execute(select(counters).where(counters.c.hour >= first_full_hour))
    full_hour_counters = [
        VerdictCounter(hour, verdict, action, other_verdict, band, message_count)
        for hour, verdict, action, other_verdict, band, message_count in stored_rows
    ]
    partial_hour = select(
        verdicts.c.at, verdicts.c.verdict, verdicts.c.action, verdicts.c.other_verdict, verdicts.c.log_odds
    ).where(
        verdicts.c.id >= get_min_id_at(since),
        verdicts.c.id < get_min_id_at(full_hours_start),
        verdicts.c.at < full_hours_start,
    )
    return _count_verdicts(connection.execute(partial_hour).mappings()) + full_hour_counters


def purge_counters(connection: Connection, before: float) -> None:
    """Delete the counters of the hours that ended by the timestamp `before`."""
    connection.execute(delete(counters).where(counters.c.hour < int(before // HOUR_SECONDS)))
