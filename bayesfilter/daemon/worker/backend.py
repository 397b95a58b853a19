"""Connects a worker's frontends to the pipeline, the quarantine, the history and the control process."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from bayesfilter.classification import pipeline
from bayesfilter.classification.executor import DEFERRED, DELIVERED, REFUSED, QuarantineRequest, get_failure_action
from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.classification.pipeline import Decision, Mail, Pipeline
from bayesfilter.classification.policy import Action, choose_action
from bayesfilter.daemon.status import ACTION_COUNTS, PLUGIN_ERRORS, STAGE_ERRORS, VERDICT_COUNTS, ProcessStatus
from bayesfilter.daemon.training_socket import send_example
from bayesfilter.daemon.worker.batcher import Batcher
from bayesfilter.daemon.worker.correspondent_writer import CorrespondentWriter
from bayesfilter.daemon.worker.history_writer import HistoryWriter
from bayesfilter.daemon.worker.model_updater import ModelUpdater
from bayesfilter.daemon.worker.quarantine_writer import QuarantineWriter
from bayesfilter.delivery.replies import Reply
from bayesfilter.features.lookups import run_lookups
from bayesfilter.ids import generate_id
from bayesfilter.log import get_logger
from bayesfilter.mail.envelope import Envelope
from bayesfilter.mail.message import Message
from bayesfilter.model.classification import UNSCORED, Verdict
from bayesfilter.model.correspondents import create_entries
from bayesfilter.store.history.records import QUARANTINE_FAILED_REASON, HeaderSummary, VerdictEvent
from bayesfilter.store.quarantine.message import QuarantinedMessage

_MAX_LOGGED_RECIPIENTS = 10
_MAX_LOGGED_PROBLEM_CHARACTERS = 500
_MAX_INLINE_PARSE_BYTES = 512 * 1024  # a larger message is parsed in a thread, so that it does not block other mail


def _parse_and_digest(raw: bytes, envelope: Envelope | None, user: str | None) -> Mail:
    mail = pipeline.parse_mail(raw, envelope, user)
    HeaderSummary.from_message(mail.message)  # computes and caches the message's digest while off the event loop
    return mail


class WorkerBackend:
    """Implements `frontends.backend.Backend`, which documents the public methods."""

    def __init__(
        self, loader: ModelLoader, status: ProcessStatus, training_address: bytes, *, is_primary: bool
    ) -> None:
        self.buffered_bytes = 0
        self.model_updater = ModelUpdater(loader, status, is_primary=is_primary)
        self.history_writer = HistoryWriter(loader.settings, is_primary=is_primary)
        self.quarantine_writer = QuarantineWriter(loader.settings)
        self.correspondent_writer = CorrespondentWriter(loader.store)
        self._loader = loader
        self._status = status
        self._training_address = training_address
        self._batcher = Batcher(self._decide_batch)
        self._parser_thread = ThreadPoolExecutor(max_workers=1)

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(self._loader.settings, self._loader.classifier)

    async def classify(
        self, raw: bytes, envelope: Envelope | None, user: str | None, count_in_transit: Callable[[], int]
    ) -> tuple[Mail, Decision]:
        if len(raw) > _MAX_INLINE_PARSE_BYTES:
            mail = await asyncio.wrap_future(self._parser_thread.submit(_parse_and_digest, raw, envelope, user))
        else:
            mail = pipeline.parse_mail(raw, envelope, user)
        if self._loader.extractor.lookup_plugins and mail.message:
            self._loader.extractor.suspended_plugins = self._status.suspended_plugins
            await run_lookups(self._loader.extractor, mail.message)
        if self.model_updater.is_behind():
            await self.model_updater.wait_for_update()
        decision = await self._batcher.submit(mail, len(raw), count_in_transit)
        for plugin_name, problem in decision.classification.plugin_failures.items():
            self._status.increment(PLUGIN_ERRORS, plugin_name)
            logged_problem = problem[:_MAX_LOGGED_PROBLEM_CHARACTERS]
            get_logger().error("plugin_failed", id=decision.id, plugin=plugin_name, problem=logged_problem)
        if mail.message:
            for stage in mail.message.stages.errors:
                self._status.increment(STAGE_ERRORS, stage)
        return mail, decision

    def _decide_batch(self, batch: Sequence[Mail]) -> list[Decision]:
        self._loader.extractor.suspended_plugins = self._status.suspended_plugins
        return self.pipeline.decide(batch)

    async def quarantine_message(self, decision: Decision, request: QuarantineRequest) -> bool:
        settings = self._loader.settings
        record = QuarantinedMessage(
            id=decision.id,
            quarantined_at=time.time(),
            probability=decision.classification.probability,
            author=request.summary.author,
            subject=request.summary.subject,
            size_bytes=len(request.content),
            next_hop=str(settings.relay),
            envelope=request.envelope,
            lmtp=settings.lmtp,
        )
        return await self.quarantine_writer.store(record, request.content, request.timeout_seconds)

    def report_message(
        self,
        event: VerdictEvent,
        latency_seconds: float,
        *,
        client_address: str,
        size_bytes: int,
        reply: Reply | None = None,
        problem: str | None = None,
    ) -> None:
        classification = event.classification
        optional_fields = {}
        if problem is not None:
            optional_fields["problem"] = problem
        if reply is not None:
            optional_fields["reply"] = str(reply)
        get_logger().info(
            "message",
            id=event.id,
            action=event.action,
            message_id=event.summary.message_id,
            verdict=classification.verdict.value,
            probability=round(classification.probability, 4),
            sender=event.sender,
            recipients=",".join(event.recipients[:_MAX_LOGGED_RECIPIENTS]),
            client=client_address,
            size=size_bytes,
            **optional_fields,
            ms=round(1000 * latency_seconds, 1),
        )
        is_failure = event.action in (DEFERRED, REFUSED)
        if not (is_failure and classification.verdict is Verdict.UNSCORED):  # "unscored" counts only mail that passed
            self._status.increment(VERDICT_COUNTS, classification.verdict)
        self._status.increment(ACTION_COUNTS, event.action)
        self._status.record_latency(latency_seconds)
        if is_failure:
            event = event._replace(reason=problem or optional_fields.get("reply", ""))
        elif event.action == DELIVERED and choose_action(classification, self._loader.settings) is Action.QUARANTINE:
            event = event._replace(reason=QUARANTINE_FAILED_REASON)
        self.history_writer.add(event)

    def report_refusal(self, envelope: Envelope, reply: Reply, problem: str = "") -> None:
        event = VerdictEvent(
            generate_id(),
            time.time(),
            UNSCORED,
            get_failure_action(reply.code),
            envelope.sender,
            envelope.recipients,
            HeaderSummary(),
            reason=problem or str(reply),
        )
        self.history_writer.add(event)

    def record_correspondents(self, header_block: bytes, envelope: Envelope) -> None:
        self.correspondent_writer.add(create_entries(Message(header_block, envelope), self._loader.settings.domains))

    def count_deferral(self) -> None:
        self._status.increment(ACTION_COUNTS, DEFERRED)

    async def train(self, content: bytes, label: int, labeler: str) -> bool:
        return await send_example(self._training_address, content, label, labeler)
