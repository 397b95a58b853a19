"""Classifies a completely received message, executes the decision, and returns the replies to DATA.

There is no queue: the relay never owns a message, so a crash cannot lose one.

    Step                                    Owner of the message
    1. Receipt and classification           The client
    2. Rejection                            The client, which bounces it
       or quarantining                      The client, and from the commit the quarantine
       or delivery                          The client, and from its 250 the next hop
    3. The reply                            250 releases the client, and is sent only after that commit or 250

If the client disconnects or the worker dies between steps 2 and 3, the client retries, which may cause a duplicate.

    Failure                                 Reply
    Larger than `max_message_size`          552
    `max_buffered` reached                  452
    Rejected as spam                        550
    Too many forged verdict headers         552
    Mail loop                               554
    Parsing or scoring fails                The next hop's: the message is delivered, marked `unscored`
    The quarantine fails or times out       The next hop's: the message is delivered with its verdict headers
    The next hop refuses or defers          The next hop's, unmodified
    The next hop fails or times out         451 4.4.1, even if it may have accepted the message
    Any other exception                     451 4.3.0, from the session

Over LMTP each recipient has a separate verdict and reply, and each group of recipients with the same decision has a
separate transaction with the next hop.
"""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from bayesfilter.classification import pipeline
from bayesfilter.classification.executor import (
    DELIVERED,
    QUARANTINED,
    QuarantineRequest,
    execute_decision,
    get_failure_action,
)
from bayesfilter.classification.pipeline import Decision
from bayesfilter.config import Settings
from bayesfilter.delivery import framing, replies
from bayesfilter.delivery.client import NextHopError
from bayesfilter.delivery.replies import Reply
from bayesfilter.delivery.transaction import Transaction
from bayesfilter.frontends.backend import Backend
from bayesfilter.ids import generate_id
from bayesfilter.mail.envelope import Envelope
from bayesfilter.mail.verdict_headers import format_header_block
from bayesfilter.store.history.records import HeaderSummary, VerdictEvent


class _Response(NamedTuple):
    """The result of executing a decision for a group of recipients."""

    replies: list[Reply]
    """One per recipient."""
    success_action: str = DELIVERED
    """The action to report for recipients with a 2xx reply."""
    problem: str | None = None


class _RecipientGroup(NamedTuple):
    """The recipients that share a decision, and its result."""

    decision: Decision
    recipient_indexes: list[int]
    """Indexes into the envelope's recipients."""
    response: _Response


@dataclass
class _RelayHandler:
    """The executor's `MessageHandler` for one group of recipients."""

    settings: Settings
    envelope: Envelope
    """Contains only the group's recipients."""
    content: bytes
    summary: HeaderSummary
    transaction: Transaction
    deadline: float

    def reject(self, decision: Decision) -> _Response:
        return _Response(self._repeat_reply(replies.get_rejection_reply(decision.defect)))

    def build_quarantine_request(self, decision: Decision) -> QuarantineRequest:
        remaining_seconds = self.deadline - asyncio.get_running_loop().time()
        # The other half is reserved for delivery, in case the quarantine times out.
        return QuarantineRequest(self.envelope, self.content, self.summary, timeout_seconds=remaining_seconds / 2)

    def confirm_quarantine(self, decision: Decision) -> _Response:
        reply = Reply.from_text(f"250 2.0.0 OK: accepted as {decision.id}")
        return _Response(self._repeat_reply(reply), success_action=QUARANTINED)

    async def deliver(self, decision: Decision) -> _Response:
        added_headers = format_header_block(decision.get_added_headers(self.settings), self.content)
        chunks = framing.encode_data(added_headers, self.content)
        rcpt_arguments = self.envelope.rcpt_arguments
        try:
            if len(rcpt_arguments) == len(self.transaction.accepted_rcpt_arguments):
                return _Response(await self.transaction.deliver(chunks, self.deadline))
            return _Response(await self.transaction.deliver_separately(rcpt_arguments, chunks))
        except NextHopError as error:
            return _Response(self._repeat_reply(replies.NEXT_HOP_UNAVAILABLE), problem=str(error))

    def _repeat_reply(self, reply: Reply) -> list[Reply]:
        return [reply] * len(self.envelope.rcpt_arguments)


class Relay:
    """Processes the messages that a worker receives over SMTP or LMTP."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        self._settings = settings
        self._backend = backend

    async def process_message(
        self, upload: framing.DataDecoder, transaction: Transaction, envelope: Envelope
    ) -> list[Reply]:
        """Reject, quarantine or deliver the message in `upload`, using the open `transaction` for delivery.

        Returns a reply for each recipient in `envelope`. Over SMTP they are identical.
        """
        started_at = time.perf_counter()
        recipients = envelope.recipients
        if upload.is_discarded:
            reply = replies.get_overflow_reply(upload.size_bytes, self._settings.max_message_size)
            response = _Response([reply] * len(recipients))
            groups = [_RecipientGroup(pipeline.create_unscored_decision(), list(range(len(recipients))), response)]
            summary = HeaderSummary()
        else:
            groups, summary = await self._classify_and_execute(upload, transaction, envelope, recipients)
        replies_by_index: dict[int, Reply] = {}
        for group in groups:
            replies_by_index.update(zip(group.recipient_indexes, group.response.replies, strict=True))
            latency_seconds = time.perf_counter() - started_at
            self._report_group(group, envelope, recipients, summary, upload.size_bytes, latency_seconds)
        return [replies_by_index[index] for index in range(len(recipients))]

    async def _classify_and_execute(
        self, upload: framing.DataDecoder, transaction: Transaction, envelope: Envelope, recipients: list[str]
    ) -> tuple[list[_RecipientGroup], HeaderSummary]:
        settings, backend = self._settings, self._backend
        deadline = transaction.compute_deadline()
        mail, decision = await backend.classify(upload.take_content(), envelope, None, transaction.count_in_transit)
        content = decision.get_output_content(mail, settings)
        summary = HeaderSummary.from_message(mail.message)
        del mail  # its parsed message is a second copy of the content
        if settings.lmtp:
            group_decisions = backend.pipeline.split_by_recipient(decision, recipients)
        else:
            group_decisions = [(decision, list(range(len(recipients))))]
        groups = []
        for group_decision, recipient_indexes in group_decisions:
            rcpt_arguments = tuple(envelope.rcpt_arguments[index] for index in recipient_indexes)
            group_envelope = replace(envelope, rcpt_arguments=rcpt_arguments)
            handler = _RelayHandler(settings, group_envelope, content, summary, transaction, deadline)
            response = await execute_decision(group_decision, handler, backend)
            groups.append(_RecipientGroup(group_decision, recipient_indexes, response))
        return groups, summary

    def _report_group(
        self,
        group: _RecipientGroup,
        envelope: Envelope,
        recipients: list[str],
        summary: HeaderSummary,
        size_bytes: int,
        latency_seconds: float,
    ) -> None:
        """Report one event for each distinct action among the recipients of `group`."""
        decision, response = group.decision, group.response
        first_reply_by_action: dict[str, Reply] = {}
        recipients_by_action: dict[str, list[str]] = {}
        for index, reply in zip(group.recipient_indexes, response.replies, strict=True):
            action = response.success_action if reply.is_success else get_failure_action(reply.code)
            first_reply_by_action.setdefault(action, reply)
            recipients_by_action.setdefault(action, []).append(recipients[index])
        # A success sorts first, so that its event has the ID that is in the message's headers.
        actions = sorted(first_reply_by_action, key=lambda action: first_reply_by_action[action].code)
        for action in actions:
            event_id = decision.id if action == actions[0] else generate_id()
            event = VerdictEvent(
                event_id,
                time.time(),
                decision.classification,
                action,
                envelope.sender,
                recipients_by_action[action],
                summary,
                decision.other_verdict,
            )
            self._backend.report_message(
                event,
                latency_seconds,
                client_address=envelope.client,
                size_bytes=size_bytes,
                reply=first_reply_by_action[action],
                problem=response.problem,
            )
