"""Test drivers that run bayesfilter's commands and daemon in separate processes."""

import json
import os
import re
import signal
import smtplib
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support import forking
from tests.support.sink import wait_until

PROGRAM = [sys.executable, "-m", "bayesfilter"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("BAYESFILTER_")}
ENVIRONMENT |= {"MAIL_CONFIG": "/nonexistent", "CONFIG_FILE": "/nonexistent"}  # hide the host's Postfix and Dovecot


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def wait_until_listening(process, *addresses, read_log=lambda: "see the captured stderr"):
    """Fail at once, with the server's log, if `process` exits before it listens on all of `addresses`."""

    def is_ready():
        assert process.poll() is None, f"{process.args[0]} exited with status {process.returncode}: {read_log()}"
        return all(map(is_listening, addresses))

    wait_until(is_ready, 60)


def write_spool_file(spool, name, content, timestamp=None):
    (spool / ".new").write_bytes(content)
    os.utime(spool / ".new", timestamp and (timestamp, timestamp))
    return (spool / ".new").rename(spool / str(name))


class InstallationDriver(ExitStack):
    # Whether `start` and `serve` fork their process. conftest.py enables it; benchmarks measure a new interpreter.
    forks_background_processes = False

    def __init__(self, directory, program=PROGRAM):
        super().__init__()
        self.directory = Path(directory)
        self.program = program
        self.state = self.directory / "state"
        self.config = self.directory / "bayesfilter.toml"
        self.environment = ENVIRONMENT | {"BAYESFILTER_CONFIG": str(self.config)}
        self.background_log_path = self.directory / "background.log"
        self._settings = {}
        self._path_count = 0
        (self.directory / "plugins").mkdir(parents=True, exist_ok=True)
        self.configure(state_dir="state", plugin_dir="plugins", listen="127.0.0.1:0", workers=1)

    def configure(self, **settings):
        """Update the configuration file. `model__form` sets `model.form`, and a value of None removes a setting."""
        self._settings |= settings
        lines = [
            f"{name.replace('__', '.')} = {json.dumps(value)}\n"
            for name, value in self._settings.items()
            if value is not None
        ]
        self.config.write_text("".join(lines))

    def install_plugin(self, name, body, preamble=""):
        source = f"from bayesfilter import *\n{preamble}\n@hookimpl\ndef extract_features(message):\n"
        source += "".join(f"    {line}\n" for line in body.split("\n"))
        (self.directory / "plugins" / f"{name}.py").write_text(source)

    def save_messages(self, *messages):
        """Write `messages` to a new directory, and return its path."""
        self._path_count += 1
        directory = self.directory / f"mail{self._path_count}"
        directory.mkdir()
        for index, message in enumerate(messages):
            (directory / f"{index:05}.eml").write_bytes(message)
        return directory

    @property
    def _can_fork(self):
        return self.program == PROGRAM and self.environment.get("PYTHONPATH") == ENVIRONMENT.get("PYTHONPATH")

    def start(self, *arguments, log_path=None, **options):
        """Start a command in the background. Its stderr is appended to `log_path`. `options` are Popen's."""
        log_path = log_path or self.background_log_path
        log_path.touch()
        if self.forks_background_processes and self._can_fork and not options:
            return forking.Process(arguments, self.environment, self.directory, stderr=log_path)
        with log_path.open("a") as log:
            defaults = {"args": [*self.program, *map(str, arguments)], "env": self.environment, "cwd": self.directory}
            return subprocess.Popen(**defaults | {"stdout": subprocess.DEVNULL, "stderr": log} | options)

    def run(self, *arguments, status=0, stdin=b"", **options):
        """Run a command, and assert its exit `status` unless that is None. `out` and `err` are the decoded output."""
        command = [*self.program, *map(str, arguments)]
        if options or not self._can_fork:
            result = subprocess.run(
                command, input=stdin, capture_output=True, env=self.environment, cwd=self.directory, **options
            )
        else:
            result = forking.run(command[len(PROGRAM) :], stdin, self.environment, self.directory)
        result.out = result.stdout.decode(errors="replace")
        result.err = result.stderr.decode()
        assert status is None or result.returncode == status, result.err
        assert "Traceback" not in result.err
        return result

    def run_json(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, "--json", **options).out.splitlines()]

    def train(self, label, *messages, user=None):
        user_flags = ["--user", user] if user else []
        return self.run("train", f"--{label}", self.save_messages(*messages), *user_flags).out.strip()

    def get_scores(self, *messages):
        return [line["log_odds"] for line in self.run_json("classify", self.save_messages(*messages))]

    def count_examples(self):
        return self.run_json("status")[0]["lessons"]

    def list_quarantine(self):
        return self.run_json("quarantine", "list")

    def serve(self, sink=None, *, popen=None, **settings):
        self.configure(**({"relay": sink.address} if sink else {}), **settings)
        self._path_count += 1
        daemon = Daemon(self, self.directory / f"daemon{self._path_count}.log", popen or {})
        self.callback(daemon.stop)
        daemon.wait_until_listening()
        return daemon


class Daemon:
    def __init__(self, installation, log_path, popen):
        self._log_path = log_path
        log_path.write_text("")
        self.process = installation.start("serve", log_path=log_path, **popen)

    def wait_until_listening(self):
        wait_until(lambda: "listening" in self.log or self.process.poll() is not None, 60)
        has_smtp_listener = re.search('listen(=|": )', self.log)
        has_failed = "listening" not in self.log  # `get_address` then fails with the log
        self.address = self.get_address("listen") if has_smtp_listener or has_failed else None

    def get_address(self, name):
        match = re.search(name + r'(?:=|": ")([^\s",]+)', self.log)
        assert match, self.log
        host, _, port = match[1].rpartition(":")
        return (host.strip("[]"), int(port)) if port.isdigit() else match[1]

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_log(self, text, times=1):
        try:
            wait_until(lambda: self.log.count(text) >= times)
        except AssertionError:
            raise AssertionError(f"expected {text!r} {times} times in the log:\n{self.log[-4000:]}") from None

    @property
    def workers(self):
        return list(map(int, Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()))

    def open_smtp_client(self):
        return smtplib.SMTP(*self.address, local_hostname="client.example", timeout=60)

    def open_raw_client(self, greet=True):
        client = RawSmtpClient(self.address)
        if greet:
            assert client.exchange(b"EHLO client.example\r\n", 2) == [220, 250]
        return client

    def send(self, message, recipients=("bob@example.net",)):
        """Send `message` on a new connection, and return the final reply code."""
        with self.open_raw_client() as client:
            return client.send(message, recipients)

    def reload(self):
        reload_count = self.log.count("event=reload")
        self.process.send_signal(signal.SIGHUP)
        self.wait_for_log("event=reload", reload_count + 1)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(40)
        finally:
            self.kill()


class RawSmtpClient:
    """An SMTP client that sends its input bytes unmodified."""

    def __init__(self, address, source=None):
        if isinstance(address, str):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(address)
        else:
            self.socket = socket.create_connection(address, source_address=source and (source, 0))
        self.socket.settimeout(60)
        self.file = self.socket.makefile("rb")
        self.text = ""

    def read_reply(self):
        """Return the next reply's code, or 0 if the server has closed the connection."""
        self.text = ""
        while line := self.file.readline().decode():
            self.text += line
            if line[3] != "-":
                return int(line[:3])
        return 0

    def exchange(self, data, replies=1):
        self.socket.sendall(data)
        return [self.read_reply() for _ in range(replies)]

    def begin(self, recipients=("bob@example.net",), sender="<ann@example.org>"):
        """Pipeline MAIL, RCPT and DATA, and return their reply codes."""
        rcpt_arguments = [recipient if "<" in recipient else f"<{recipient}>" for recipient in recipients]
        commands = [f"MAIL FROM:{sender}", *(f"RCPT TO:{argument}" for argument in rcpt_arguments), "DATA", ""]
        return self.exchange("\r\n".join(commands).encode(errors="surrogateescape"), len(recipients) + 2)

    def finish(self, message):
        """Send `message` and the end-of-data marker, and return the reply code."""
        dot_stuffed = (b"\r\n" + message).replace(b"\r\n.", b"\r\n..")[2:]
        return self.exchange(dot_stuffed + b".\r\n")[0]

    def send(self, message, recipients=("bob@example.net",), sender="<ann@example.org>"):
        codes = self.begin(recipients, sender)
        return self.finish(message) if codes[-1] == 354 else next(code for code in codes if code != 250)

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.close()

    def close(self):
        self.file.close()
        self.socket.close()
