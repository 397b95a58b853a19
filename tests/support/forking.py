"""Run a command or a daemon in a process that is forked from one with the modules loaded (see `preload`).

Most of a short command's CPU time is imports.
"""

import gc
import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", __name__, "tests.support.preload"])

# Starting a process polls all the others. If two threads poll one at once, the second reads exit status 255.
_POLL_LOCK = threading.Lock()


def _run_main(arguments, environment, directory, stream_paths):
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(stream_paths):
        file_descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT if descriptor else os.O_RDONLY, 0o666)
        os.dup2(file_descriptor, descriptor)
        os.close(file_descriptor)
    sys.argv = ["bayesfilter", *arguments]
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    from bayesfilter.cli import main

    try:
        main()
    finally:
        gc.collect()  # closes the databases, as interpreter shutdown would


class Process:
    """A forked `bayesfilter`, with the interface of `subprocess.Popen`. The three streams are paths."""

    def __init__(self, arguments, environment, directory, stdin=os.devnull, stdout=os.devnull, stderr=os.devnull):
        self.args = [str(argument) for argument in arguments]
        stream_paths = (stdin, stdout, stderr)
        self._process = _CONTEXT.Process(target=_run_main, args=(self.args, environment, directory, stream_paths))
        with _POLL_LOCK:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _POLL_LOCK:
            return self._process.exitcode

    @property
    def returncode(self):
        return self.poll()

    def wait(self, timeout=None):
        if not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, signal_number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, exception_type, *_exception):
        if exception_type:
            self.kill()
        self.wait()


class Command:
    """A running command whose output is captured."""

    def __init__(self, arguments, stdin, environment, directory):
        self._temporary_directory = tempfile.TemporaryDirectory()
        self._paths = {name: Path(self._temporary_directory.name, name) for name in ("stdin", "stdout", "stderr")}
        self._paths["stdin"].write_bytes(stdin)
        self._paths["stdout"].touch()
        self._paths["stderr"].touch()
        self._process = Process(arguments, environment, directory, **self._paths)

    def kill(self):
        self._process.kill()

    def wait(self):
        with self._temporary_directory:
            status = self._process.wait()
            stdout = self._paths["stdout"].read_bytes()
            stderr = self._paths["stderr"].read_bytes()
        return subprocess.CompletedProcess(self._process.args, status, stdout, stderr)


def run(arguments, stdin, environment, directory):
    return Command(arguments, stdin, environment, directory).wait()
