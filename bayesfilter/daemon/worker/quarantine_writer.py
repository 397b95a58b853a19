"""A worker's access to the quarantine. Writes run in a thread with a timeout, so a slow store cannot block mail."""

import asyncio
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from bayesfilter.config import Settings
from bayesfilter.daemon.failure_logger import FailureLogger
from bayesfilter.errors import BayesfilterError
from bayesfilter.installation import Installation
from bayesfilter.log import get_logger
from bayesfilter.quarantine.actions import QuarantineService
from bayesfilter.store.database.factory import can_store_exist
from bayesfilter.store.quarantine.message import QuarantinedMessage
from bayesfilter.store.quarantine.quarantine_store import Quarantine
from bayesfilter.store.quarantine.tables import SCHEMA

_MAX_WRITE_SECONDS = 3.5
_MAX_EXPIRY_INTERVAL_SECONDS = 600.0


class QuarantineWriter:
    """Adds messages to the quarantine, and deletes them after `quarantine_retention`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._installation = Installation(settings)
        self._writer_thread = ThreadPoolExecutor(max_workers=1)

    @property
    def _quarantine(self) -> Quarantine:
        """Opened on first use, which must be in a thread because it blocks."""
        return self._installation.quarantine

    async def store(self, record: QuarantinedMessage, content: bytes, timeout_seconds: float) -> bool:
        """Store `content` under `record`, and return True once it is committed.

        After an error or `timeout_seconds`, log the cause and return False; the caller must then deliver the message.
        """
        max_bytes = self._settings.quarantine_size
        write_future = self._writer_thread.submit(lambda: self._quarantine.add(record, content, max_bytes))
        try:
            await asyncio.wait_for(asyncio.wrap_future(write_future), min(timeout_seconds, _MAX_WRITE_SECONDS))
        except Exception as error:
            write_future.add_done_callback(partial(self._undo_late_write, record))
            problem = str(error) or "the write timed out: the quarantine is slow or locked"
            get_logger().error("not_held", id=record.id, problem=problem, outcome="delivered with its tag")
            return False
        return True

    def _undo_late_write(self, record: QuarantinedMessage, write_future: Future[None]) -> None:
        """Delete `record` if its write succeeded after the timeout: it duplicates the delivered message."""

        def delete_record() -> None:
            with suppress(BayesfilterError):
                self._quarantine.delete(record)

        if not (write_future.cancelled() or write_future.exception()):
            self._writer_thread.submit(delete_record)

    async def run_maintenance(self) -> None:
        """Delete expired messages periodically, until cancelled. Only the primary worker runs this."""
        if self._settings.quarantine_above:
            with FailureLogger("quarantine_unavailable"):  # open it now, so that no message waits for a migration
                await asyncio.to_thread(lambda: self._quarantine.get_usage())
        interval_seconds = _MAX_EXPIRY_INTERVAL_SECONDS
        if retention_seconds := self._settings.quarantine_retention:
            interval_seconds = min(interval_seconds, retention_seconds / 2)
        failure_logger = FailureLogger("held_mail_not_expired")
        while True:
            with failure_logger:
                await asyncio.to_thread(self._delete_expired)
            await asyncio.sleep(interval_seconds)

    def _delete_expired(self) -> None:
        if not can_store_exist(SCHEMA, self._settings):
            return
        quarantine_service = QuarantineService(self._installation)
        quarantine_service.expire_trash()
        retention_seconds = self._settings.quarantine_retention
        if not retention_seconds:
            return
        expired_before = time.time() - retention_seconds
        deleted_count = quarantine_service.purge(expired_before, "expired", "after quarantine_retention")
        if deleted_count:
            get_logger().info("held_mail_expired", deleted=deleted_count)
