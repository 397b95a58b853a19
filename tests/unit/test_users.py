"""Resolution of the shared label from votes, and of a recipient to labelers."""

import os

import pytest

from bayesfilter.config import load_settings
from bayesfilter.model.counts import HAM, SPAM, UNLABELED
from bayesfilter.model.votes import Vote, VoteScope, resolve_shared_label
from bayesfilter.users import find_labelers

ANN = "ann@example.net"


@pytest.mark.parametrize(
    ("votes", "label"),
    [
        ({"": Vote(HAM), "a": Vote(SPAM), "b": Vote(SPAM)}, HAM),
        ({"a": Vote(SPAM, VoteScope.DECIDING)}, SPAM),
        ({"a": Vote(SPAM, VoteScope.PERSONAL)}, UNLABELED),
        ({"a": Vote(SPAM, VoteScope.PERSONAL), "b": Vote(SPAM, VoteScope.PERSONAL)}, SPAM),
        ({"a": Vote(SPAM), "b": Vote(HAM)}, UNLABELED),
        ({"a": Vote(SPAM), "b": Vote(HAM), "c": Vote(HAM)}, HAM),
        ({}, UNLABELED),
    ],
)
def test_shared_label_is_resolved_from_votes(votes, label):
    assert resolve_shared_label(votes) == label


@pytest.mark.parametrize(
    ("recipient", "expected_labelers"),
    [
        ("Ann+Lists@Example.net", [ANN]),
        ("SALES@example.net", [ANN]),
        ("bob@example.net", ["bob"]),
        ("bob@elsewhere.example", []),
        ("cy@example.net", []),
    ],
)
def test_recipient_is_mapped_to_labelers(recipient, expected_labelers):
    settings = load_settings(os.devnull, aliases={"Sales@example.net": "Ann@example.net"}, domains=["example.net"])
    assert find_labelers(recipient, {ANN, "bob"}, settings) == expected_labelers
