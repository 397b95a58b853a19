"""A private Postfix on loopback. It makes no DNS queries, and relays all mail to one sink."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.installation import RawSmtpClient, is_listening
from tests.support.ports import reserve_port
from tests.support.sink import wait_until

_MAIN = """\
compatibility_level = 3.6
queue_directory = {directory}/queue
data_directory = {directory}/data
maillog_file_prefixes = {directory}
maillog_file = {directory}/log
myhostname = mx.example.net
mydestination =
mynetworks = 127.0.0.1/32
relay_domains = example.net
relay_transport = {transport}:[127.0.0.1]:{sink_port}
smtpd_authorized_xclient_hosts = 127.0.0.1
in_flow_delay = 0
alias_maps =
notify_classes =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtp_dns_support_level = disabled
lmtp_dns_support_level = disabled
smtpd_peername_lookup = no
default_transport = {transport}:[127.0.0.1]:{sink_port}
relayhost = [127.0.0.1]:{sink_port}
smtp_line_length_limit = 0
local_header_rewrite_clients =
"""
_SERVICES = """\
pickup    unix       n - n 60 1 pickup
cleanup   unix       n - n - 0 cleanup
qmgr      unix       n - n 300 1 qmgr
rewrite   unix       - - n - - trivial-rewrite
bounce    unix       - - n - 0 bounce
defer     unix       - - n - 0 bounce
trace     unix       - - n - 0 bounce
flush     unix       n - n - 0 flush
proxymap  unix       - - n - - proxymap
smtp      unix       - - n - - smtp
lmtp      unix       - - n - - lmtp
error     unix       - - n - - error
retry     unix       - - n - - error
anvil     unix       - - n - 1 anvil
scache    unix       - - n - 1 scache
"""
# Must be last in master.cf. Once the master has bound this socket it logs there, and a fatal error such as a failed
# bind is lost, since postlogd never runs. Until then it writes to the log file directly.
_LOG_SERVICE = "postlog   unix-dgram n - n - 1 postlogd\n"
UNTRUSTED_ADDRESS = "127.0.0.2"  # outside mynetworks


class Postfix(ExitStack):
    """`filtered` represents port 25, and `unfiltered` submission. Call `connect` or `add`, and then `start`."""

    def __init__(self, program, sink, transport="smtp", main=""):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp(prefix="postfix"))
        self.callback(shutil.rmtree, self.directory)
        self.directory.chmod(0o755)
        self.etc = self.directory / "etc"
        for directory in (self.directory / "queue", self.etc):
            directory.mkdir()
        (self.directory / "log").touch()
        self.filtered, self.unfiltered = (("127.0.0.1", reserve_port()) for _ in range(2))
        self._write(
            "main.cf",
            _MAIN.format(directory=self.directory, sink_port=sink.server_address[1], transport=transport) + main,
        )
        listeners = f"{self.filtered[1]} inet n - n - - smtpd\n{self.unfiltered[1]} inet n - n - - smtpd\n"
        self._write("master.cf", _SERVICES + listeners + _LOG_SERVICE)
        self._command = [program, "-c", self.etc]

    def _write(self, name, text):
        (self.etc / name).write_text(text)
        os.utime(self.etc / name, (0, 0))  # Postfix delays reading a recently modified file

    def add(self, text):
        """Add the entries in `text` to master.cf, replacing those with the same service name and type."""
        existing = (self.etc / "master.cf").read_text().replace(_LOG_SERVICE, "")
        entries = re.findall(r"(?m)^[^\s#].*\n(?:[ \t].*\n)*", existing + text + _LOG_SERVICE)
        self._write("master.cf", "".join({tuple(entry.split()[:2]): entry for entry in entries}.values()))

    def connect(self, installation, mode):
        """Assign reserved ports to `installation`, and add the output of `setup postfix` to master.cf."""
        frontend_setting = "milter" if mode == "before-queue" else "listen"
        if not hasattr(self, "_ports"):
            self._ports = {name: f"127.0.0.1:{reserve_port()}" for name in ("milter", "listen", "relay")}
        installation.configure(
            **{"listen": None, "milter": None} | {name: self._ports[name] for name in (frontend_setting, "relay")}
        )
        installation.environment |= {"MAIL_CONFIG": str(self.etc)}
        mode_flags = ["--before-queue"] if mode == "before-queue" else []
        self.add(installation.run("setup", "postfix", *mode_flags).out)
        return self

    def start(self):
        self.run_command("start")
        self.callback(self.run_command, "stop")
        wait_until(lambda: is_listening(self.unfiltered))
        return self

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def run_command(self, action):
        status = subprocess.run([*self._command, action]).returncode
        if status:  # not an assert, whose message pytest may truncate
            raise RuntimeError(f"`postfix {action}` exited with status {status}. Its log:\n{self.log}")

    def open_raw_client(self, address, source=None):
        client = RawSmtpClient(address, source)
        assert client.read_reply() == 220  # from version 3.9, Postfix drops a client that sends before the greeting
        assert client.exchange(b"EHLO client.example\r\n") == [250]
        return client

    def send(self, address, *arguments, source=None):
        with self.open_raw_client(address, source) as client:
            return client.send(*arguments)
