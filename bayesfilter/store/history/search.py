"""Search criteria for the history: SQL conditions select candidates, and an exact test in Python filters them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from bayesfilter.log import escape_unprintable
from bayesfilter.store.history.records import HistoryRecord
from bayesfilter.store.history.rows import build_searchable_text
from bayesfilter.store.history.tables import outcomes, verdicts

ACTIONS = ("delivered", "held", "deferred", "refused", "checked", "moved", "left")
OUTCOMES = (*ACTIONS, "released", "maybe delivered", "deleted", "expired")


class HistoryQuery(NamedTuple):
    """Criteria that must all match. Text matches as a case-insensitive substring, and an empty criterion is ignored."""

    words: Sequence[str] = ()
    """Each must occur in the verdict id, the Message-ID, an address or the subject."""
    message_id: str = ""
    sender: str = ""
    """Matches the envelope sender or the From header."""
    recipient: str = ""
    outcome: str = ""
    first_id: str = ""
    """The inclusive lower bound of the verdict id."""
    before_id: str = ""
    """The exclusive upper bound of the verdict id."""
    disagreements: bool = False
    """Match only verdicts that differ from the other filter's, in trial mode."""

    def matches(self, record: HistoryRecord) -> bool:
        """Return whether `record` meets the text and outcome criteria. `iter_conditions` covers the others exactly."""
        all_fields = build_searchable_text(
            record.message_id, record.sender, "\n".join(record.recipients), record.author, record.subject
        )
        return (
            self._matches_outcome(record)
            and all(_contains_term(f"{record.id}\n{all_fields}", word) for word in self.words)
            and _contains_term(record.message_id, self.message_id)
            and _contains_term(f"{record.sender}\n{record.author}", self.sender)
            and _contains_term("\n".join(record.recipients), self.recipient)
        )

    def _matches_outcome(self, record: HistoryRecord) -> bool:
        if not self.outcome or self.outcome in record.states:
            return True
        # After a refused release the message is in the state `held` again.
        return self.outcome == "refused" and any(event.outcome == "refused" for event in record.outcomes)

    def iter_conditions(self) -> Iterator[ColumnElement[bool]]:
        """Yield SQL conditions that select a superset of the matches. Those for text need only the search index."""
        for term in (*self.words, self.message_id, self.sender, self.recipient):
            if normalized_term := _normalize_term(term):
                yield _build_text_condition(normalized_term)
        if self.outcome:
            has_outcome = verdicts.c.id.in_(select(outcomes.c.id).where(outcomes.c.outcome == self.outcome))
            yield has_outcome | (verdicts.c.action == self.outcome) if self.outcome in ACTIONS else has_outcome
        if self.first_id:
            yield verdicts.c.id >= self.first_id
        if self.before_id:
            yield verdicts.c.id < escape_unprintable(self.before_id)
        if self.disagreements:
            yield (verdicts.c.verdict == "spam") != (verdicts.c.other_verdict == "spam")
            yield verdicts.c.verdict.not_in(("untrained", "unscored"))


def _normalize_term(term: str) -> str:
    return escape_unprintable(term.strip()).casefold()


def _contains_term(text: str, term: str) -> bool:
    return _normalize_term(term) in text.casefold()


def _build_text_condition(term: str) -> ColumnElement[bool]:
    is_unindexed = verdicts.c.searchable == ""
    condition = verdicts.c.searchable.contains(term, autoescape=True) | is_unindexed
    can_be_part_of_id = term.isalnum() and not term.isalpha()
    return condition | verdicts.c.id.contains(term.upper()) if can_be_part_of_id else condition
