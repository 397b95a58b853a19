"""A contribution's kind is recovered from its stored label."""

import pytest

from bayesfilter.model.contributions import ContributionKind, create_contribution, deserialize_contributions
from bayesfilter.model.rules import Rule
from tests.support import mail
from tests.unit.helpers import classify_raw

KINDS_WITH_VARIABLE_LABEL = {ContributionKind.NAMESPACE, ContributionKind.PLUGIN_FIXED, ContributionKind.RULE}


@pytest.fixture
def breakdown(classifier):
    return classify_raw(classifier, mail.make_spam()).breakdown


def serialize_and_deserialize(breakdown):
    return deserialize_contributions(breakdown.to_dict())


@pytest.mark.parametrize("kind", [kind for kind in ContributionKind if kind not in KINDS_WITH_VARIABLE_LABEL])
def test_kind_with_constant_label_round_trips(breakdown, kind):
    contribution = create_contribution(kind, 1.5)
    assert contribution in serialize_and_deserialize(breakdown._replace(recipient_contributions=[contribution]))


def test_namespace_kind_round_trips(breakdown):
    labels = [item.label for item in serialize_and_deserialize(breakdown) if item.kind is ContributionKind.NAMESPACE]
    assert "words" in labels
    assert labels == breakdown.namespaces


def test_plugin_fixed_kind_round_trips(classifier):
    raw = mail.make_multipart("mixed", "\nHi", *["Content-Type: image/png\n"] * 1001)
    breakdown = classify_raw(classifier, raw).breakdown
    (contribution,) = [item for item in breakdown.message_contributions if item.kind is ContributionKind.PLUGIN_FIXED]
    assert contribution in serialize_and_deserialize(breakdown)


@pytest.mark.parametrize("action", ["allow", "block"])
@pytest.mark.parametrize("user", ["", "ann@example.net"])
def test_rule_kind_round_trips(breakdown, action, user):
    contribution = Rule("@example.org", action, user).to_contribution()
    assert contribution.kind is ContributionKind.RULE
    assert contribution in serialize_and_deserialize(breakdown._replace(recipient_contributions=[contribution]))
