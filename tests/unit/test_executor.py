"""`execute_decision` rejects, quarantines or delivers a message: exactly one of the three."""

import pytest

from bayesfilter import Envelope, Message
from bayesfilter.classification.executor import QuarantineRequest, execute_decision, get_failure_action
from bayesfilter.classification.pipeline import Decision
from bayesfilter.classification.policy import Action
from bayesfilter.model.classification import UNSCORED
from bayesfilter.store.history.records import HeaderSummary
from tests.support import mail

CONTENT = mail.make_spam()
REQUEST = QuarantineRequest(
    Envelope("<>", ("<ann@example.net>",)), CONTENT, HeaderSummary.from_message(Message(CONTENT)), 5.0
)


class CallRecorder:
    """A `MessageHandler` and a `QuarantineBackend` that records the calls to both in order."""

    def __init__(self, can_commit=True):
        self.can_commit = can_commit
        self.calls = []

    def reject(self, decision):
        self.calls.append(("reject", decision))
        return "rejected"

    def build_quarantine_request(self, decision):
        self.calls.append(("build", decision))
        return REQUEST

    async def quarantine_message(self, decision, request):
        self.calls.append(("store", decision, request))
        return self.can_commit

    def confirm_quarantine(self, decision):
        self.calls.append(("confirm", decision))
        return "quarantined"

    async def deliver(self, decision):
        self.calls.append(("deliver", decision))
        return "delivered"


def make_decision(action):
    return Decision("ID", UNSCORED, action)


async def test_reject_action_only_rejects():
    decision = make_decision(Action.REJECT)
    recorder = CallRecorder()
    assert await execute_decision(decision, recorder, recorder) == "rejected"
    assert recorder.calls == [("reject", decision)]


async def test_deliver_action_only_delivers():
    decision = make_decision(Action.DELIVER)
    recorder = CallRecorder()
    assert await execute_decision(decision, recorder, recorder) == "delivered"
    assert recorder.calls == [("deliver", decision)]


async def test_quarantine_is_confirmed_after_commit():
    decision = make_decision(Action.QUARANTINE)
    recorder = CallRecorder()
    assert await execute_decision(decision, recorder, recorder) == "quarantined"
    assert recorder.calls == [("build", decision), ("store", decision, REQUEST), ("confirm", decision)]


async def test_message_is_delivered_after_failed_quarantine():
    decision = make_decision(Action.QUARANTINE)
    recorder = CallRecorder(can_commit=False)
    assert await execute_decision(decision, recorder, recorder) == "delivered"
    assert recorder.calls == [("build", decision), ("store", decision, REQUEST), ("deliver", decision)]


@pytest.mark.parametrize(
    ("reply_code", "expected"), [(421, "deferred"), (499, "deferred"), (500, "refused"), (554, "refused")]
)
def test_failure_action_follows_reply_class(reply_code, expected):
    assert get_failure_action(reply_code) == expected
