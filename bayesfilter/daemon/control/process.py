"""The control process trains on feedback and serves HTTP, so that neither delays mail.

It runs every plugin, including those suspended in the workers, so that no training example lacks features.
"""

import asyncio
import os
import signal
import threading
from contextlib import AsyncExitStack

from bayesfilter.daemon.control.spool_reader import SpoolReader
from bayesfilter.daemon.control.training_server import TrainingServer
from bayesfilter.daemon.failure_logger import FailureLogger
from bayesfilter.daemon.group import SHUTDOWN_SIGNALS, WorkerGroup
from bayesfilter.daemon.status import ProcessStatus
from bayesfilter.installation import Installation

_NICE_INCREMENT = 5
_HEARTBEAT_INTERVAL_SECONDS = 0.2
_SPOOL_POLL_SECONDS = 0.2
_SPOOL_RETRY_SECONDS = 2.0
_WORKER_EXIT_POLL_SECONDS = 0.05
_MAX_MODEL_IDLE_SECONDS = 10  # feedback is rare, and reloading the model takes about 0.1 s


class ControlProcess:
    """Runs the spool reader, the training server and the HTTP server."""

    def __init__(self, group: WorkerGroup, status: ProcessStatus) -> None:
        self._group = group
        self._status = status
        group.extractor.on_plugin_start = status.set_running_plugin
        self._installation = Installation(group.settings, group.extractor)
        self._stop_requested = threading.Event()

    async def run(self) -> None:
        """Serve until a shutdown signal arrives, and then finish the workers' training requests."""
        group = self._group
        os.nice(_NICE_INCREMENT)
        for signal_number in SHUTDOWN_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(signal_number, self._stop_requested.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SHUTDOWN_SIGNALS)
        training_server = TrainingServer(self._installation)
        async with await asyncio.start_unix_server(training_server.handle_connection, sock=group.training_socket):
            async with AsyncExitStack() as exit_stack:
                if group.settings.http:
                    await self._start_http_server(exit_stack)
                heartbeat_task = asyncio.create_task(self._run_heartbeat())
                await self._read_spool_until_stopped()
            # The workers are still draining, and a spamd client's request may be a TELL.
            while group.settings.spamd and any(status.is_ready for status in group.worker_statuses):
                await asyncio.sleep(_WORKER_EXIT_POLL_SECONDS)
            await training_server.drain()
        heartbeat_task.cancel()

    async def _start_http_server(self, exit_stack: AsyncExitStack) -> None:
        # Imported here, so that no other process loads the web and Prometheus libraries.
        from bayesfilter.daemon.control.metrics import Monitor
        from bayesfilter.web.server import serve_http

        group = self._group
        monitor = Monitor(self._installation, group.worker_statuses, group.extractor.namespaces)
        await exit_stack.enter_async_context(serve_http(self._installation, monitor, group.listeners["http"]))

    async def _run_heartbeat(self) -> None:
        while True:
            # Plugins run in threads here. A heartbeat while one runs would hide its hang from the supervisor.
            if self._status.running_plugin is None:
                self._status.record_heartbeat()
            self._installation.unload_if_idle(_MAX_MODEL_IDLE_SECONDS)
            await asyncio.sleep(_HEARTBEAT_INTERVAL_SECONDS)

    async def _read_spool_until_stopped(self) -> None:
        spool_directory = self._group.settings.effective_spool_dir
        failure_logger = FailureLogger("spool_not_read")
        reader = SpoolReader(self._installation, self._status)
        while not self._stop_requested.is_set():
            if spool_directory:
                with failure_logger:
                    await asyncio.to_thread(reader.process_directory, spool_directory, self._stop_requested)
            delay_seconds = _SPOOL_RETRY_SECONDS if failure_logger.is_failing else _SPOOL_POLL_SECONDS
            await asyncio.to_thread(self._stop_requested.wait, delay_seconds)
