"""Classifies a message that the milter has received completely, executes the decision, and returns the response.

The MTA owns the message throughout. It is told to discard the message only after the quarantine has committed it.
In trial mode no message is refused: a refusal is only logged, and the message continues with its header changes.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from bayesfilter.classification import pipeline
from bayesfilter.classification.executor import (
    DELIVERED,
    QUARANTINED,
    QuarantineRequest,
    execute_decision,
    get_failure_action,
)
from bayesfilter.classification.pipeline import Decision, Mail
from bayesfilter.classification.policy import Action
from bayesfilter.config import Settings
from bayesfilter.delivery import replies
from bayesfilter.delivery.replies import Reply
from bayesfilter.frontends.backend import Backend
from bayesfilter.frontends.milter import protocol
from bayesfilter.frontends.milter.protocol import Connection
from bayesfilter.frontends.milter.transaction import MilterTransaction
from bayesfilter.mail.envelope import Envelope
from bayesfilter.store.history.records import HeaderSummary, VerdictEvent


class _Response(NamedTuple):
    """The packets for the MTA, and the action and SMTP refusal to report."""

    packets: bytes
    action: str
    refusal: Reply | None = None


def _encode_delivery(connection: Connection, decision: Decision, settings: Settings) -> bytes:
    changes = connection.encode_header_changes(
        decision.get_added_headers(settings), decision.get_removed_headers(settings)
    )
    return changes + protocol.CONTINUE


def _build_refusal(refusal: Reply, connection: Connection, decision: Decision, settings: Settings) -> _Response:
    if settings.trial:
        return _Response(_encode_delivery(connection, decision, settings), DELIVERED, refusal)
    return _Response(protocol.encode_smtp_reply(str(refusal)), get_failure_action(refusal.code), refusal)


@dataclass
class _MilterHandler:
    """The executor's `MessageHandler` for the current message of `connection`."""

    settings: Settings
    connection: Connection
    envelope: Envelope
    mail: Mail
    summary: HeaderSummary

    def reject(self, decision: Decision) -> _Response:
        return _build_refusal(replies.get_rejection_reply(decision.defect), self.connection, decision, self.settings)

    def build_quarantine_request(self, decision: Decision) -> QuarantineRequest:
        content = decision.get_output_content(self.mail, self.settings)
        return QuarantineRequest(self.envelope, content, self.summary, timeout_seconds=self.settings.relay_timeout)

    def confirm_quarantine(self, decision: Decision) -> _Response:
        return _Response(protocol.DISCARD, QUARANTINED)

    async def deliver(self, decision: Decision) -> _Response:
        return _Response(_encode_delivery(self.connection, decision, self.settings), DELIVERED)


class MessageProcessor:
    """Processes the messages that a worker receives over the milter protocol."""

    def __init__(self, settings: Settings, backend: Backend, count_in_transit: Callable[[], int]) -> None:
        self._settings = settings
        self._backend = backend
        self._count_in_transit = count_in_transit

    async def process_message(self, connection: Connection, transaction: MilterTransaction) -> bytes:
        """Return the end-of-message response packets for the complete `transaction` of `connection`."""
        settings, backend = self._settings, self._backend
        envelope = connection.build_envelope()
        started_at = time.perf_counter()
        if transaction.login:
            backend.record_correspondents(transaction.take_content(), envelope)
            return protocol.ACCEPT
        if transaction.is_discarded:
            decision = pipeline.create_unscored_decision()
            summary = HeaderSummary()
            refusal = replies.get_overflow_reply(transaction.size_bytes, settings.max_message_size)
            response = _build_refusal(refusal, connection, decision, settings)
        else:
            raw = connection.build_received_header() + transaction.take_content()
            mail, decision = await backend.classify(raw, envelope, None, self._count_in_transit)
            summary = HeaderSummary.from_message(mail.message)
            exceeds_removal_limit = transaction.verdict_header_counts.total() > protocol.MAX_REMOVED_HEADERS
            if exceeds_removal_limit and decision.action is not Action.REJECT:
                response = _build_refusal(replies.TOO_MANY_FORGED_HEADERS, connection, decision, settings)
            else:
                handler = _MilterHandler(settings, connection, envelope, mail, summary)
                response = await execute_decision(decision, handler, backend)
        event = VerdictEvent(
            decision.id,
            time.time(),
            decision.classification,
            response.action,
            envelope.sender,
            envelope.recipients,
            summary,
            decision.other_verdict,
        )
        backend.report_message(
            event,
            time.perf_counter() - started_at,
            client_address=envelope.client,
            size_bytes=transaction.size_bytes,
            reply=response.refusal,
        )
        return response.packets
