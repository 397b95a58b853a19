"""The pipeline from raw bytes and an envelope to a decision."""

import pytest

from bayesfilter import Envelope, Message
from bayesfilter.classification.pipeline import Defect, Pipeline, parse_mail
from bayesfilter.classification.policy import Action
from bayesfilter.config import load_settings
from bayesfilter.model.counts import SPAM
from bayesfilter.training.trainer import Trainer
from tests.support import mail


def make_envelope(*names):
    return Envelope("<>", tuple(f"<{name}@example.net>" for name in names))


@pytest.fixture
def settings(installation):
    return load_settings(installation.config, quarantine_above=0.9, reject_above=1)


@pytest.fixture
def pipeline(settings, loader):
    return Pipeline(settings, loader.classifier)


def test_action_follows_score_thresholds(pipeline):
    actions = [pipeline.check(raw).action for raw in (mail.make_ham(), mail.make_spam(), mail.make_gtube())]
    assert actions == [Action.DELIVER, Action.QUARANTINE, Action.REJECT]


def test_ham_headers_omit_spam_flag(pipeline, settings):
    headers = pipeline.check(mail.make_ham()).get_added_headers(settings)
    assert [name for name, _ in headers] == ["X-Bayesfilter", "X-Spam-Status"]


def test_spam_headers_identify_decision(pipeline, settings):
    decision = pipeline.check(mail.make_spam())
    headers = dict(decision.get_added_headers(settings))
    assert headers["X-Bayesfilter"].endswith(f"id={decision.id}")
    assert headers["X-Spam-Flag"] == "YES"


def test_recipients_are_grouped_by_personal_verdict(pipeline, loader):
    Trainer(loader).train_messages([Message(mail.make_ham())], SPAM, "bob")
    assert pipeline.check(mail.make_ham(), make_envelope("bob")).classification.verdict == "spam"
    shared_envelope = make_envelope("ann", "bob", "cy")
    shared = pipeline.check(mail.make_ham(), shared_envelope)
    groups = pipeline.split_by_recipient(shared, shared_envelope.recipients)
    assert [(decision.classification.verdict, indexes) for decision, indexes in groups] == [
        ("ham", [0, 2]),
        ("spam", [1]),
    ]
    assert groups[0][0].id == shared.id != groups[1][0].id


def test_mail_loop_of_internal_hops_is_rejected(pipeline):
    decision = pipeline.check(b"Received: from localhost ([127.0.0.1]) by mx\r\n" * 101 + mail.make_ham())
    assert decision.action == Action.REJECT
    assert decision.defect == Defect.MAIL_LOOP


def test_forged_verdicts_cannot_push_other_headers_past_the_limit(pipeline):
    forged = pipeline.check(b"X-Spam-Status: %s\r\n" % (b"No " * 100_000) + mail.make_spam())
    assert forged.classification.log_odds == pipeline.check(mail.make_spam()).classification.log_odds


def test_fault_in_one_message_does_not_affect_its_batch(pipeline):
    batch = [parse_mail(raw) for raw in (mail.make_ham(), mail.make_spam(1), mail.make_spam())]
    batch[1].message.text = None
    assert [decision.classification.verdict for decision in pipeline.decide(batch)] == ["ham", "unscored", "spam"]
