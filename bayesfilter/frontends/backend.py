"""The interface that the daemon's frontends call. `daemon/worker/backend.py` implements it on a worker's event loop."""

from collections.abc import Callable
from typing import Protocol

from bayesfilter.classification.executor import QuarantineBackend
from bayesfilter.classification.pipeline import Decision, Mail, Pipeline
from bayesfilter.delivery.replies import Reply
from bayesfilter.mail.envelope import Envelope
from bayesfilter.store.history.records import VerdictEvent


class Backend(QuarantineBackend, Protocol):
    """Non-blocking access to the pipeline, the quarantine, the history and training."""

    buffered_bytes: int
    """The total size of the mail that the worker's frontends have in memory."""

    @property
    def pipeline(self) -> Pipeline:
        """The pipeline with the worker's current model."""

    async def classify(
        self, raw: bytes, envelope: Envelope | None, user: str | None, count_in_transit: Callable[[], int]
    ) -> tuple[Mail, Decision]:
        """Return the parsed message `raw` and its decision, for the recipients in `envelope` or else for `user`.

        `count_in_transit` returns the number of messages that the frontend is receiving, which may share a batch.
        """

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
        """Write `event` to the log, the metrics and the history.

        Args:
            event: The message's classification and action.
            latency_seconds: The time from the end of the message to its reply.
            client_address: The IP address of the client that sent the message.
            size_bytes: The size of the message as received.
            reply: The SMTP reply to the message, if there is one.
            problem: The error that prevented delivery, if there was one.
        """

    def report_refusal(self, envelope: Envelope, reply: Reply, problem: str = "") -> None:
        """Record in the history that MAIL or RCPT in `envelope` got the negative `reply`, because of `problem`."""

    def record_correspondents(self, header_block: bytes, envelope: Envelope) -> None:
        """Record the correspondents of a local user's outgoing message, from its `header_block` and `envelope`."""

    def count_deferral(self) -> None:
        """Count a 4xx reply to MAIL or RCPT in the metrics."""

    async def train(self, content: bytes, label: int, labeler: str) -> bool:
        """Train on `content` with `label` from `labeler`, or forget it if `label` is `UNLABELED`.

        Returns whether anything changed. Raises BayesfilterError if training fails.
        """
