"""Matching of search words against a history record's recipients."""

import pytest

from bayesfilter.store.history.records import HistoryRecord
from bayesfilter.store.history.search import HistoryQuery

RECORD = HistoryRecord(
    id="ID",
    timestamp=0.0,
    verdict="ham",
    probability=0.1,
    log_odds=-2.2,
    action="delivered",
    message_id="<1@example.org>",
    sender="cy@example.org",
    recipients=["ann@example.net", "bob@example.net"],
    author="cy@example.org",
    subject="Hello",
    other_verdict=None,
    identity=None,
    context=None,
    contributions=[],
    strongest_features=[],
    reason=None,
)


@pytest.mark.parametrize("word", ["[", "]", "'", ",", "['ann", "net', 'bob", "net']"])
def test_search_does_not_match_list_repr_punctuation(word):
    assert word in repr(RECORD.recipients)
    assert not HistoryQuery(words=[word]).matches(RECORD)
    assert not HistoryQuery(recipient=word).matches(RECORD)


@pytest.mark.parametrize("word", ["ann@example.net", "BOB@"])
def test_search_matches_any_recipient(word):
    assert HistoryQuery(words=[word]).matches(RECORD)
    assert HistoryQuery(recipient=word).matches(RECORD)
