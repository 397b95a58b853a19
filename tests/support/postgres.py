"""A private PostgreSQL on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import psycopg

from tests.support.ports import reserve_port
from tests.support.sink import wait_until

PASSWORD = "unlogged-secret"


class Postgres(ExitStack):
    def __init__(self, initdb):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp(prefix="postgres"))
        self.port = reserve_port()
        self.callback(shutil.rmtree, self.directory)
        self._server = Path(initdb).with_name("postgres")
        self._log_file = self.enter_context(tempfile.NamedTemporaryFile("ab", prefix="postgres", suffix=".log"))  # noqa: SIM115
        self._options = {"cwd": self.directory, "stdout": self._log_file, "stderr": self._log_file}
        if os.geteuid() == 0:
            shutil.chown(self.directory, "nobody")
            self._options["user"] = "nobody"
        command = [initdb, "-D", ".", "-U", "owner", "-A", "trust", "-E", "UTF8", "--no-sync"]
        if subprocess.run(command, **self._options).returncode:
            raise RuntimeError(f"initdb failed:\n{self.log}")
        self._database_numbers = count()
        self.start()
        self.callback(self.kill)

    @property
    def log(self):
        return Path(self._log_file.name).read_text(errors="replace")

    def get_url(self, name):
        return f"postgresql://owner:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def create_database(self):
        """Return the URL of a new database. FILE_COPY, from PostgreSQL 15, is faster than the default strategy."""
        name = f"test{next(self._database_numbers)}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} STRATEGY FILE_COPY")
        return self.get_url(name)

    def copy_database(self, source_url, target_url):
        """Replace the target database with a copy of the source. Neither may have a client."""
        source_name, target_name = (url.rpartition("/")[2] for url in (source_url, target_url))
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {target_name}")
            connection.execute(f"CREATE DATABASE {target_name} TEMPLATE {source_name} STRATEGY FILE_COPY")

    def start(self):
        def is_accepting_connections():
            with suppress(psycopg.OperationalError), psycopg.connect(self.get_url("postgres")):
                return True
            if self._process.poll() is not None:  # it exits if a killed server's backends still exist
                self._spawn_server()
            return False

        self._spawn_server()
        try:
            wait_until(is_accepting_connections, 60)
        except AssertionError:
            raise RuntimeError(f"PostgreSQL did not start. Its log ends:\n{self.log[-2000:]}") from None

    def _spawn_server(self):
        command = [self._server, "-D", ".", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        # Keep shared memory in the data directory, since a killed server would leak it in /dev/shm.
        command += ["-c", "dynamic_shared_memory_type=mmap"]
        # Tests kill the server but never the kernel, so committed data survives without these.
        command += ["-c", "fsync=off", "-c", "full_page_writes=off"]
        command += ["-c", "autovacuum=off", "-c", "jit=off", "-c", "shared_buffers=32MB"]
        self._process = subprocess.Popen(command, **self._options)

    def send(self, signal_number):
        """Send the signal `signal_number` to the postmaster and its children."""
        pid = self._process.pid
        self._process.send_signal(signal.SIGSTOP)
        for target_pid in (*Path(f"/proc/{pid}/task/{pid}/children").read_text().split(), pid):
            with suppress(ProcessLookupError):
                os.kill(int(target_pid), signal_number)

    def kill(self):
        if self._process.poll() is None:
            self.send(signal.SIGKILL)
            self._process.wait()
