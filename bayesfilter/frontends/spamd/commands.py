"""Executes a complete spamd request and returns its response. The client acts on the verdict itself."""

import os
import time
from collections.abc import Callable

from bayesfilter.config import Settings
from bayesfilter.frontends.backend import Backend
from bayesfilter.frontends.spamd import protocol
from bayesfilter.frontends.spamd.protocol import Request, RequestError
from bayesfilter.model.classification import Verdict
from bayesfilter.networks import is_in_networks
from bayesfilter.store.history.records import VerdictEvent
from bayesfilter.users import OPERATOR, resolve_labeler


class CommandHandler:
    """Executes a worker's spamd requests."""

    def __init__(self, settings: Settings, backend: Backend, count_in_transit: Callable[[], int]) -> None:
        self._settings = settings
        self._backend = backend
        self._count_in_transit = count_in_transit

    async def handle_request(self, request: Request, body: bytes, client_address: str) -> bytes:
        """Return the response to `request`, which has `body` and came from `client_address`.

        Raises RequestError if the request is invalid or not permitted, and BayesfilterError if training fails.
        """
        if request.verb == "PING":
            return protocol.PONG
        if request.verb == "SKIP":
            return b""
        content = request.decode_body(body, self._settings.max_message_size)
        if request.verb == "TELL":
            return await self._train(request, content, client_address)
        return await self._classify(request, content, client_address)

    async def _classify(self, request: Request, content: bytes, client_address: str) -> bytes:
        backend = self._backend
        user = request.headers.get("user")
        started_at = time.perf_counter()
        mail, decision = await backend.classify(content, None, user, self._count_in_transit)
        classification = decision.classification
        if request.verb in ("PROCESS", "HEADERS"):
            response_body = protocol.format_tagged_message(request, content, decision, self._settings)
        elif request.verb == "SYMBOLS":
            response_body = protocol.format_symbols(classification)
        elif request.verb == "REPORT" or (request.verb == "REPORT_IFSPAM" and classification.verdict is Verdict.SPAM):
            response_body = protocol.format_report(backend.pipeline.explain(mail, decision), decision.id)
        else:
            response_body = b""
        event = VerdictEvent.from_check(decision.id, classification, user, mail.message, decision.other_verdict)
        latency_seconds = time.perf_counter() - started_at
        backend.report_message(event, latency_seconds, client_address=client_address, size_bytes=len(content))
        return protocol.format_verdict_response(request, classification, response_body, self._settings)

    async def _train(self, request: Request, content: bytes, client_address: str) -> bytes:
        if not is_in_networks(client_address, self._settings.teaching_networks):
            raise RequestError(os.EX_NOPERM, "Your address is not in teaching_networks")
        label = request.get_label()
        user = request.headers.get("user")
        labeler = OPERATOR if user in (None, "root") else resolve_labeler(user, self._settings)
        has_changed = await self._backend.train(content, label, labeler)
        return protocol.format_tell_response(request, has_changed)
