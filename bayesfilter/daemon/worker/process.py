"""One worker process: its frontend servers, its replica of the model, and its background tasks."""

import asyncio
import gc
import signal
from typing import Any

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.daemon.failure_logger import FailureLogger
from bayesfilter.daemon.group import RETIRE_SIGNAL, SHUTDOWN_SIGNALS, STOP_SIGNAL, WorkerGroup
from bayesfilter.daemon.status import ProcessStatus
from bayesfilter.daemon.worker.backend import WorkerBackend
from bayesfilter.frontends.milter.server import MilterServer
from bayesfilter.frontends.server import FrontendServer
from bayesfilter.frontends.smtp.server import SmtpServer
from bayesfilter.frontends.spamd.server import SpamdServer
from bayesfilter.training.pruning import Pruner

_RETIRE_GRACE_SECONDS = 30.0
_DRAIN_TIMEOUT_SECONDS = 20.0
_FINAL_WRITE_TIMEOUT_SECONDS = 5.0
_PRUNE_INTERVAL_SECONDS = 600.0
_HEARTBEAT_INTERVAL_SECONDS = 0.25


class WorkerProcess:
    """Serves the SMTP, milter and spamd frontends."""

    def __init__(self, group: WorkerGroup, status: ProcessStatus) -> None:
        self._group = group
        self._status = status
        self._is_primary = status is group.primary_status
        group.extractor.on_plugin_start = status.set_running_plugin
        training_address = group.training_socket.getsockname()
        group.training_socket.close()  # so that connecting fails immediately once no process can accept
        self._loader = ModelLoader(group.settings, group.extractor)
        self._backend = WorkerBackend(self._loader, status, training_address, is_primary=self._is_primary)
        self._servers_by_setting: dict[str, FrontendServer[Any]] = {
            "listen": SmtpServer(group.settings, self._backend),
            "milter": MilterServer(group.settings, self._backend),
            "spamd": SpamdServer(group.settings, self._backend),
        }
        self._stop_requested = asyncio.Event()

    async def run(self) -> None:
        """Serve until a shutdown signal arrives, and then finish the messages in progress and the queued writes."""
        loop = asyncio.get_running_loop()
        backend = self._backend
        loop.add_signal_handler(STOP_SIGNAL, self._stop_accepting, 0.0)
        loop.add_signal_handler(RETIRE_SIGNAL, self._stop_accepting, _RETIRE_GRACE_SECONDS)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SHUTDOWN_SIGNALS)
        gc.freeze()
        for setting_name, server in self._servers_by_setting.items():
            await server.listen(self._group.listeners[setting_name])
        updater_task = asyncio.create_task(backend.model_updater.run())
        writer_tasks = [asyncio.create_task(backend.history_writer.run())]
        periodic_tasks = [asyncio.create_task(self._run_heartbeat())]
        if self._is_primary:
            periodic_tasks.append(asyncio.create_task(backend.quarantine_writer.run_maintenance()))
            periodic_tasks.append(asyncio.create_task(self._prune_training_store()))

        await self._stop_requested.wait()

        await asyncio.gather(*(server.drain(_DRAIN_TIMEOUT_SECONDS) for server in self._servers_by_setting.values()))
        backend.model_updater.stop()
        backend.history_writer.stop()
        if backend.correspondent_writer.flush_task:
            writer_tasks.append(backend.correspondent_writer.flush_task)
        await asyncio.gather(updater_task, asyncio.wait(writer_tasks, timeout=_FINAL_WRITE_TIMEOUT_SECONDS))
        for task in periodic_tasks:
            task.cancel()

    def _stop_accepting(self, grace_seconds: float) -> None:
        for server in self._servers_by_setting.values():
            server.stop_accepting(grace_seconds)
        self._stop_requested.set()

    async def _prune_training_store(self) -> None:
        """Periodically delete the old generations, which become unreferenced as snapshots are rotated out."""
        failure_logger = FailureLogger("ledger_not_pruned")
        pruner = Pruner(self._loader)
        while True:
            with failure_logger:
                await asyncio.to_thread(pruner.remove_leftovers)
            await asyncio.sleep(_PRUNE_INTERVAL_SECONDS)
            with failure_logger:
                await asyncio.to_thread(pruner.prune)

    async def _run_heartbeat(self) -> None:
        """Record heartbeats, and enforce the clients' timeouts at the same interval."""
        while True:
            self._status.record_heartbeat()
            for server in self._servers_by_setting.values():
                server.close_expired_connections()
            await asyncio.sleep(_HEARTBEAT_INTERVAL_SECONDS)
