"""The supervisor's records of its child processes and of the groups that they belong to."""

import os
import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import uvloop

from bayesfilter.daemon.backoff import Backoff
from bayesfilter.daemon.control.process import ControlProcess
from bayesfilter.daemon.group import WorkerGroup
from bayesfilter.daemon.status import ProcessStatus
from bayesfilter.daemon.supervisor.fault_attribution import ProcessState
from bayesfilter.daemon.supervisor.suspensions import PluginSuspensions
from bayesfilter.daemon.supervisor.upgrade import upgrade_model
from bayesfilter.daemon.worker.process import WorkerProcess
from bayesfilter.isolation.monitor import StageMonitor

MAX_UPGRADE_DELAY_SECONDS = 600.0

_MAX_RESTART_DELAY_SECONDS = 8.0
_MIN_STALL_SECONDS = 0.5  # the heartbeat age from which a process's state is sampled


@dataclass
class ChildProcess:
    """A process that the supervisor starts and restarts. Timestamps are from `time.monotonic`."""

    main: Callable[[], None]
    status: ProcessStatus | None
    """None for the upgrade process, which has no heartbeat."""
    backoff: Backoff
    pid: int = 0
    """0 while the process is not running."""
    started_at: float = 0.0
    restart_at: float = 0.0
    is_killed: bool = False
    stall_samples: list[ProcessState] = field(default_factory=list)
    """The states sampled since the process stopped making progress."""
    stage_monitor: StageMonitor = field(default_factory=StageMonitor)

    def check_heartbeat(self) -> None:
        """Sample the running process's state while its heartbeat is late, and kill it once it is unresponsive."""
        if not self.status or self.is_killed:
            return
        if self.status.heartbeat_age_seconds > _MIN_STALL_SECONDS:
            self.stall_samples.append(ProcessState.read(self.pid))
        else:
            self.stall_samples = []
        if self.status.is_unresponsive:
            self.is_killed = True
            os.kill(self.pid, signal.SIGKILL)


@dataclass
class SupervisedGroup(WorkerGroup):
    """A worker group with the state that only the supervisor uses."""

    children: list[ChildProcess] = field(default_factory=list)
    suspensions: PluginSuspensions = field(default_factory=PluginSuspensions)
    is_stopping: bool = False
    startup_exit_status: int = 0
    """The exit status of a process that failed to start, or 0."""

    @property
    def running_children(self) -> list[ChildProcess]:
        """The children that have been forked and not yet reaped."""
        return [child for child in self.children if child.pid]

    @property
    def is_ready(self) -> bool:
        """Whether every worker, and the control process if there is one, has recorded a heartbeat."""
        return all(child.status.is_ready for child in self.children if child.status)

    def add_server(self, process_class: type[WorkerProcess | ControlProcess], status: ProcessStatus) -> None:
        """Add a child that will run `process_class` with `status` on an event loop."""

        async def run_and_exit() -> None:
            await process_class(self, status).run()
            os._exit(0)  # without joining threads, which an unresponsive database can block indefinitely

        self.children.append(
            ChildProcess(lambda: uvloop.run(run_and_exit()), status, Backoff(_MAX_RESTART_DELAY_SECONDS))
        )

    def add_upgrade(self) -> None:
        """Add the child that rebuilds the model. It is started only when an upgrade is due."""
        self.children.append(ChildProcess(partial(upgrade_model, self), None, Backoff(MAX_UPGRADE_DELAY_SECONDS)))
