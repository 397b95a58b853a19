"""`bayesfilter demo`: run the real daemon and commands on sample mail, relaying to a local Maildir."""

import asyncio
import email
import json
import mailbox
import os
import re
import secrets
import shlex
import signal
import smtplib
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from email.message import EmailMessage
from importlib.resources import files
from pathlib import Path

from aiosmtpd.handlers import Mailbox
from aiosmtpd.smtp import SMTP

from bayesfilter.errors import BayesfilterError, UsageError

_RECIPIENT = "you@harbour.example"
_QUARANTINE_ABOVE = 0.99


def run_demo(state_dir: str | None) -> None:
    """Run the demo in `state_dir`, or in a new temporary directory. Raises UsageError if it is not empty."""
    directory = Path(state_dir or tempfile.mkdtemp(prefix="bayesfilter-demo-")).absolute()
    directory.mkdir(0o700, parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise UsageError(f"{directory} is not empty, and the demo's training examples must not mix with real ones")
    asyncio.run(_Demo(directory).run())


def _compose_message(number: int, author: str, subject: str, text: str) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = author, _RECIPIENT, subject
    message["Message-ID"] = f"<{number}@{author.rpartition('@')[2]}"
    message.set_content(text)
    return message


class _Demo:
    """One run of the demo. All of its files are in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._config_path = directory / "bayesfilter.toml"
        self._command = [sys.executable, "-m", "bayesfilter", "--config", str(self._config_path)]
        self._environment = {key: value for key, value in os.environ.items() if not key.startswith("BAYESFILTER_")}
        self._password = secrets.token_hex(8)
        self._stop_requested = threading.Event()
        self._sample_mail = tomllib.loads((files(__name__) / "sample.toml").read_text())

    async def run(self) -> None:
        maildir = Mailbox(self._directory / "Maildir")
        loop = asyncio.get_running_loop()
        async with await loop.create_server(lambda: SMTP(maildir, hostname="localhost"), "127.0.0.1", 0) as sink:
            sink_port = sink.sockets[0].getsockname()[1]
            self._config_path.write_text(
                f'state_dir = "state"\nlisten = "127.0.0.1:0"\nrelay = "127.0.0.1:{sink_port}"\n'
                f"workers = 1\nquarantine_above = {_QUARANTINE_ABOVE}\n"
                f'http = "127.0.0.1:0"\nhttp_password = "{self._password}"\n'
            )
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(signal_number, self._stop_requested.set)
            await asyncio.to_thread(self._run_steps)

    def _run_steps(self) -> None:
        log_path = self._directory / "daemon.log"
        with (
            log_path.open("w") as log_file,
            subprocess.Popen([*self._command, "serve"], stderr=log_file, env=self._environment) as daemon,
        ):
            try:
                port, console_address = _wait_for_ports(daemon, log_path)
                print(f"1. The daemon listens on 127.0.0.1:{port}, and relays to a Maildir in {self._directory}.\n")
                self._train_model()
                self._send_messages(port)
                self._explain_verdict()
                self._show_console_address(console_address)
            finally:
                daemon.terminate()

    def _show_console_address(self, address: str) -> None:
        print(f"\nThe console is at http://{address}/ with the password {self._password}")
        if sys.stdin.isatty() and sys.stdout.isatty():
            print("Press Ctrl-C to end the demo.")
            self._stop_requested.wait()
        else:
            print("It stops when the demo exits. In a terminal, the demo keeps running until Ctrl-C.")

    def _explain_verdict(self) -> None:
        quarantined_id = self._show_outcomes()
        print("\n5. Why it was quarantined:\n")
        print(self._run_command("explain", quarantined_id, "--tokens", "2"))
        program = shlex.quote(sys.argv[0]) if sys.argv[0].endswith("bayesfilter") else "bayesfilter"
        print(
            "What to do next:\n\n"
            f"  List the quarantine      {program} --config {shlex.quote(str(self._config_path))} quarantine list\n"
            f"  Train on your own mail   {program} train --spam ~/Maildir/.Junk --ham ~/Maildir\n"
            f"  Run the relay            {program} serve --listen 127.0.0.1:10025 --relay 127.0.0.1:10026\n"
            f"  Connect Postfix to it    {program} setup postfix"
        )

    def _run_command(self, *arguments: str) -> str:
        process = subprocess.run([*self._command, *arguments], capture_output=True, text=True, env=self._environment)
        if process.returncode:
            raise BayesfilterError(f"`bayesfilter {arguments[0]}` failed: {process.stderr.strip()}")
        return process.stdout.rstrip("\n") + "\n"

    def _train_model(self) -> None:
        for label in ("spam", "ham"):
            mbox = mailbox.mbox(self._directory / f"{label}.mbox")
            for number, (author, subject, text) in enumerate(self._sample_mail[label]):
                mbox.add(_compose_message(number, author, subject, text))
            mbox.close()
        paths = (str(self._directory / "spam.mbox"), "--ham", str(self._directory / "ham.mbox"))
        print(
            "2. bayesfilter train --spam spam.mbox --ham ham.mbox\n  ",
            self._run_command("train", "--spam", *paths),
        )

    def _send_messages(self, port: int) -> None:
        print("3. New messages are sent over SMTP:")
        with smtplib.SMTP("127.0.0.1", port, "localhost") as client:
            for number, (author, subject, text) in enumerate(self._sample_mail["incoming"], 100):
                client.send_message(_compose_message(number, author, subject, text))
                print(f"   {subject}")

    def _show_outcomes(self) -> str:
        """Print the outcome of each message, and return the id of the quarantined one."""
        print("\n4. Outcomes:")
        delivered = [email.message_from_bytes(path.read_bytes()) for path in self._directory.glob("Maildir/new/*")]
        delivered.sort(key=lambda message: message["Message-ID"])  # Maildir's file names do not sort by time
        for message in delivered:
            outcome = "tagged" if message["X-Spam-Flag"] else "delivered"
            print(f"   {outcome:11} {message['Subject']:28} X-Bayesfilter: {message['X-Bayesfilter']}")
        quarantined = json.loads(self._run_command("quarantine", "list", "--json", "--limit", "1"))
        print(
            f"   quarantined {quarantined['subject']:28} "
            f"probability {quarantined['probability']:.4f}, id {quarantined['id']}"
        )
        return str(quarantined["id"])


def _wait_for_ports(daemon: "subprocess.Popen[bytes]", log_path: Path) -> tuple[int, str]:
    """Return the SMTP port and the console's address once `daemon` logs them."""
    while daemon.poll() is None:
        if listening := re.search(r"event=listening listen=\S+:(\d+) http=(\S+)", log_path.read_text()):
            return int(listening[1]), listening[2]
        time.sleep(0.05)
    raise BayesfilterError(f"the daemon did not start: {log_path.read_text().strip()}")
