"""Executes a decision: rejects, quarantines or delivers a message, for every frontend that can do so.

Exactly one of the three happens. A quarantined message is confirmed to the frontend only after the quarantine has
committed it; if the quarantine fails or times out, the message is delivered with its verdict headers instead.

The SMTP relay and the milter each implement `MessageHandler`. spamd, `filter` and the IMAP filter use only the verdict,
and ignore the decision's action.
"""

from typing import NamedTuple, Protocol, TypeVar

from bayesfilter.classification.pipeline import Decision
from bayesfilter.classification.policy import Action
from bayesfilter.mail.envelope import Envelope
from bayesfilter.store.history.records import HeaderSummary

# What happened to a message: the values of `action` in the log, the metrics and the history.
DELIVERED = "delivered"
QUARANTINED = "held"
DEFERRED = "deferred"
REFUSED = "refused"

Response_co = TypeVar("Response_co", covariant=True)


class QuarantineRequest(NamedTuple):
    """A message to store in the quarantine, and the time limit for storing it."""

    envelope: Envelope
    content: bytes
    summary: HeaderSummary
    timeout_seconds: float


class QuarantineBackend(Protocol):
    """Write access to the quarantine."""

    async def quarantine_message(self, decision: Decision, request: QuarantineRequest) -> bool:
        """Store `request` under the ID of `decision`. Return True once committed, or log the cause and return False."""


class MessageHandler(Protocol[Response_co]):
    """A frontend's protocol-specific operations on one message. The frontend defines the type of the response."""

    def reject(self, decision: Decision) -> Response_co:
        """Return the response that rejects the message for the defect or score in `decision`."""

    def build_quarantine_request(self, decision: Decision) -> QuarantineRequest:
        """Return what the quarantine is to store for `decision`."""

    def confirm_quarantine(self, decision: Decision) -> Response_co:
        """Return the response that accepts the message, now stored under the ID of `decision`, without delivery."""

    async def deliver(self, decision: Decision) -> Response_co:
        """Pass the message on with the header changes of `decision`, and return the response."""


async def execute_decision(
    decision: Decision, handler: MessageHandler[Response_co], backend: QuarantineBackend
) -> Response_co:
    """Apply the action of `decision` through `handler` and `backend`, and return the handler's response."""
    if decision.action is Action.REJECT:
        return handler.reject(decision)
    if decision.action is Action.QUARANTINE:
        is_committed = await backend.quarantine_message(decision, handler.build_quarantine_request(decision))
        if is_committed:
            return handler.confirm_quarantine(decision)
    return await handler.deliver(decision)


def get_failure_action(reply_code: int) -> str:
    """Return DEFERRED or REFUSED for a message that was answered with the negative SMTP `reply_code`."""
    return DEFERRED if reply_code < 500 else REFUSED
