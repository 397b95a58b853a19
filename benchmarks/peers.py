"""bogofilter and Rspamd, set up to use their Bayes classifiers alone and no network but loopback."""

import http.client
import json
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from benchmarks.measuring import run_command
from tests.support.installation import is_listening
from tests.support.ports import reserve_port
from tests.support.sink import wait_until

_RSPAMD_SETTINGS = """
logging {{ type = console; level = error; }}
options {{
  filters = ""; disable_monitoring = true; allow_raw_input = true; words_decay = 600;
  url_tld = "$SHAREDIR/effective_tld_names.dat";
  pidfile = "{directory}/rspamd.pid"; tempdir = "{directory}"; hs_cache_dir = "{directory}";
  dns {{ nameserver = ["127.0.0.1:{resolver}"]; }}
}}
actions {{ reject = 100; }}
worker normal {{ count = 1; bind_socket = "127.0.0.1:{scanner}"; }}
worker controller {{ count = 1; bind_socket = "127.0.0.1:{controller}"; secure_ip = "127.0.0.1"; }}
classifier bayes {{
  backend = redis; servers = "127.0.0.1:{redis}"; new_schema = true; timeout = 30s;
  min_learns = 1; min_tokens = 1; cache {{ }}
  tokenizer {{ name = osb; }}
  statfile {{ spam = true; symbol = BAYES_SPAM; }}
  statfile {{ spam = false; symbol = BAYES_HAM; }}
}}
"""


class Bogofilter:
    is_installed = bool(shutil.which("bogofilter"))

    def __init__(self, directory):
        self._directory = directory

    def _run_bulk(self, mode, paths):
        return run_command(
            ["bogofilter", "-C", "-e", "-d", self._directory, mode, "-b"], "\n".join(map(str, paths)).encode()
        )

    def train(self, spam, ham):
        """Train an empty database on the paths `spam` and `ham`, and return the CPU seconds."""
        shutil.rmtree(self._directory, ignore_errors=True)
        self._directory.mkdir()
        return self._run_bulk("-s", spam).cpu_seconds + self._run_bulk("-n", ham).cpu_seconds

    def classify(self, paths):
        return self._run_bulk("-TT", paths).cpu_seconds


class Rspamd(ExitStack):
    """An untrained Rspamd with a dedicated Redis."""

    is_installed = bool(shutil.which("rspamd") and shutil.which("redis-server"))

    def __init__(self, directory):
        super().__init__()
        self._ports = {name: reserve_port() for name in ("redis", "scanner", "controller")}
        resolver = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))  # never responds
        resolver.bind(("127.0.0.1", 0))
        directory.mkdir()
        self.callback(shutil.rmtree, directory)
        config_path = directory / "rspamd.conf"
        config_path.write_text(
            _RSPAMD_SETTINGS.format(directory=directory, resolver=resolver.getsockname()[1], **self._ports)
        )
        directory_flags = [
            f"--var={name}={directory}" for name in ("CONFDIR", "LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")
        ]
        user_flags = ["--insecure"] if os.geteuid() == 0 else []
        self.pids = [
            self._start(
                "redis-server",
                "--bind",
                "127.0.0.1",
                "--port",
                str(self._ports["redis"]),
                "--save",
                "",
                "--dir",
                directory,
            ),
            self._start("rspamd", "--no-fork", "--config", config_path, *directory_flags, *user_flags),
        ]
        wait_until(lambda: all(is_listening(("127.0.0.1", port)) for port in self._ports.values()), 60)

    def _start(self, *command):
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        self.callback(process.terminate)
        return process.pid

    def _post(self, server, path, message):
        with closing(http.client.HTTPConnection("127.0.0.1", self._ports[server])) as connection:
            connection.request("POST", path, message)
            return connection.getresponse().read()

    def learn(self, labeled_messages, client_count):
        with ThreadPoolExecutor(client_count) as pool:
            responses = list(
                pool.map(lambda pair: self._post("controller", f"/learn{pair[0]}", pair[1]), labeled_messages)
            )
        assert sum(b"success" in response for response in responses) > len(responses) / 2, responses[:3]

    def scan(self, messages, client_count):
        with ThreadPoolExecutor(client_count) as pool:
            responses = list(pool.map(lambda message: json.loads(self._post("scanner", "/checkv2", message)), messages))
        return sum(bool(response.get("symbols")) for response in responses)
