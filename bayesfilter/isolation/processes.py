"""Run a command's work in forked processes, and repeat a job whose process died in a parsing stage.

The standard library's process pools cannot do this: they do not say which job killed a worker.
"""

import os
import pickle
import select
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, Generic, NoReturn, TypeVar

from bayesfilter.errors import BayesfilterError, TemporaryError
from bayesfilter.isolation.monitor import StageMonitor, is_crash
from bayesfilter.log import describe_exception

Job = TypeVar("Job")
Result = TypeVar("Result")

_CLEANUP_SECONDS = 1.0


class JobError(TemporaryError):
    """A job raised an unexpected exception, or crashed its process outside any parsing stage."""


class IsolatedWorker(Generic[Job, Result]):
    """Calls `function` with one job at a time in a child process, which shares the parent's memory as of the fork.

    `function` must not use a database connection that the parent opened.
    """

    def __init__(self, function: Callable[[Job], Result]) -> None:
        self._function = function
        self._monitor = StageMonitor()
        self._pid = 0

    def submit(self, job: Job) -> None:
        """Start `job`. A new process inherits it, and a running one receives it pickled."""
        self._job = job
        if not self._pid:
            self._start()
            return
        with suppress(BrokenPipeError):  # `get_result` handles the death
            _send_pickled(job, self._job_pipe)

    def get_result(self) -> Result:
        """Wait for the submitted job, and return its result.

        Raises the job's BayesfilterError or OSError, JobError if it failed otherwise, and TemporaryError if an external
        signal killed the process outside any parsing stage.
        """
        while True:
            try:
                result, error = pickle.load(self._result_pipe)
            except (EOFError, pickle.UnpicklingError):
                self._restart_after_death()
                continue
            if error:
                raise error
            return result  # type: ignore[no-any-return]

    def wait_for_exit(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for the process to exit or to send a result."""
        if self._pid:
            select.select([self._result_pipe], [], [], timeout_seconds)

    def stop(self) -> int:
        """Kill the process, if there is one, and return its exit code."""
        if not self._pid:
            return 0
        os.kill(self._pid, signal.SIGKILL)
        _, wait_status = os.waitpid(self._pid, 0)
        self._pid = 0
        self._result_pipe.close()
        with suppress(BrokenPipeError):
            self._job_pipe.close()
        os.close(self._parent_alive_descriptor)
        return os.waitstatus_to_exitcode(wait_status)

    def _restart_after_death(self) -> None:
        exit_code = self.stop()
        if self._monitor.record_death(is_own_fault=is_crash(exit_code)):
            self._start()
        elif is_crash(exit_code):
            raise JobError(f"a worker process crashed with status {exit_code}; the cause may be a faulty plugin")
        else:
            raise TemporaryError(f"a worker process was killed by signal {-exit_code}; the system may be out of memory")

    def _start(self) -> None:
        job_reader, job_writer = os.pipe()
        result_reader, result_writer = os.pipe()
        parent_alive_reader, self._parent_alive_descriptor = os.pipe()
        parent_descriptors = (job_writer, result_reader, self._parent_alive_descriptor)
        child_descriptors = (job_reader, result_writer, parent_alive_reader)
        sys.stdout.flush()  # or both processes would write what is buffered
        self._pid = os.fork()
        for descriptor in child_descriptors if self._pid else parent_descriptors:
            os.close(descriptor)
        if not self._pid:
            self._serve_jobs(*child_descriptors)
        self._job_pipe = os.fdopen(job_writer, "wb")
        self._result_pipe = os.fdopen(result_reader, "rb")

    def _serve_jobs(self, job_reader: int, result_writer: int, parent_alive_reader: int) -> NoReturn:
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            threading.Thread(target=_exit_with_parent, args=(parent_alive_reader,), daemon=True).start()
            self._monitor.install()
            job_pipe = os.fdopen(job_reader, "rb")
            result_pipe = os.fdopen(result_writer, "wb")
            job = self._job
            while True:
                _send_pickled(self._run_job(job), result_pipe)
                job = pickle.load(job_pipe)
        finally:
            os._exit(os.EX_SOFTWARE)

    def _run_job(self, job: Job) -> tuple[Result | None, Exception | None]:
        try:
            result = self._function(job)
            sys.stdout.flush()
        except (BayesfilterError, OSError) as error:
            return None, error
        except Exception as error:
            return None, JobError(describe_exception(error))
        return result, None


def _send_pickled(value: Any, pipe: BinaryIO) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _exit_with_parent(parent_alive_reader: int) -> None:
    os.read(parent_alive_reader, 1)  # returns EOF when the parent exits, for whatever reason
    os._exit(os.EX_TEMPFAIL)


def call_isolated(function: Callable[[], Result]) -> Result:
    """Return `function()`, called in a child process. It is retried if a parsing stage kills the process.

    `function` must be safe to repeat. Raises as `IsolatedWorker.get_result` does.
    """
    worker = IsolatedWorker[None, Result](lambda _job: function())
    try:
        worker.submit(None)
        return worker.get_result()
    except KeyboardInterrupt:
        worker.wait_for_exit(_CLEANUP_SECONDS)  # a terminal interrupts the child too, which must restore its modes
        raise
    finally:
        worker.stop()
