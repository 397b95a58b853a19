"""The child process that rebuilds an earlier release's model and then exits. It is safe to kill at any time."""

import os
import signal
import time

from bayesfilter.daemon.group import SHUTDOWN_SIGNALS, WorkerGroup
from bayesfilter.installation import Installation
from bayesfilter.log import get_logger
from bayesfilter.training.service import TrainingService

_NICE_INCREMENT = 10


def upgrade_model(group: WorkerGroup) -> None:
    """Rebuild the model with the settings and plugins of `group`. Raises BayesfilterError if that fails."""
    os.nice(_NICE_INCREMENT)
    for inherited_socket in group.all_sockets:
        inherited_socket.close()
    for signal_number in SHUTDOWN_SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SHUTDOWN_SIGNALS)
    started_at = time.monotonic()
    dropped_count = TrainingService(Installation(group.settings, group.extractor)).upgrade_model(wait=True)
    if dropped_count is not None:
        get_logger().info("upgraded", seconds=round(time.monotonic() - started_at, 1), lessons_dropped=dropped_count)
