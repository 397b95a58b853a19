"""A worker group: the processes started from one reading of the settings, and the state that they inherit."""

import signal
import socket
from dataclasses import dataclass

from bayesfilter.config import Settings
from bayesfilter.daemon.status import ProcessStatus
from bayesfilter.features.extraction import Extractor

STOP_SIGNAL = signal.SIGTERM
RETIRE_SIGNAL = signal.SIGUSR1  # a new group has taken over, and connected clients get a grace period
SHUTDOWN_SIGNALS = (STOP_SIGNAL, RETIRE_SIGNAL)  # blocked in a new child until it has installed its handlers


@dataclass
class WorkerGroup:
    """The state that the supervisor prepares before it forks a group's processes."""

    settings: Settings
    extractor: Extractor
    listeners: dict[str, list[socket.socket]]
    """The listening sockets, by the setting that has their address: "listen", "milter", "spamd" and "http"."""
    training_socket: socket.socket
    worker_statuses: list[ProcessStatus]

    @property
    def primary_status(self) -> ProcessStatus:
        """The status of the primary worker, which also saves snapshots and deletes expired data."""
        return self.worker_statuses[0]

    @property
    def all_sockets(self) -> set[socket.socket]:
        """The listening sockets and the training socket."""
        return {self.training_socket}.union(*self.listeners.values())
