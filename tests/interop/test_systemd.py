"""Socket activation and the units, with systemd's own tools."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import mail
from tests.support.installation import RawSmtpClient, wait_until_listening
from tests.support.ports import reserve_port

UNIT_DIRECTORY = Path(__file__).parents[2] / "systemd"


def test_daemon_serves_activated_socket(installation, sink, require):
    port = reserve_port()
    command = [
        require("systemd-socket-activate"),
        "-l",
        f"127.0.0.1:{port}",
        *installation.program,
        "--config",
        installation.config,
        "serve",
    ]
    installation.configure(relay=sink.address)
    with subprocess.Popen(command) as process:
        try:
            wait_until_listening(process, ("127.0.0.1", port))
            with RawSmtpClient(("127.0.0.1", port)) as client:
                assert client.exchange(b"HELO c\r\n", 2) == [220, 250]
                assert client.send(mail.make_ham()) == 250
        finally:
            process.terminate()


def test_shipped_units_pass_systemd_analyze(tmp_path, require):
    shutil.copytree(UNIT_DIRECTORY, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("user"))
    executable = Path(sys.executable).with_name("bayesfilter")
    for unit in tmp_path.iterdir():
        unit.write_text(unit.read_text().replace("ExecStart=bayesfilter", f"ExecStart={executable}"))
    verification = subprocess.run(
        [require("systemd-analyze"), "verify", *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert verification.returncode == 0
    assert "bayesfilter" not in verification.stderr


def test_generated_units_run_current_installation(empty_installation, require):
    script = empty_installation.run("setup", "systemd").out
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
    units = dict(re.findall(r"(?s)cat >/etc/systemd/system/(\S+) <<'END'\n(.*?)END\n", script))
    assert {"bayesfilter.service", "bayesfilter-digest.timer"} < units.keys()
    for name, text in units.items():
        (empty_installation.directory / name).write_text(text)
    verification = subprocess.run(
        [require("systemd-analyze"), "verify", *units], cwd=empty_installation.directory, capture_output=True
    )
    assert verification.returncode == 0
    assert b"bayesfilter" not in verification.stderr
    program = re.search(r"ExecStart=(.*) serve", units["bayesfilter.service"])[1]
    assert subprocess.check_output(f"{program} --version", shell=True).startswith(b"bayesfilter")


def read_service_directives():
    return dict(re.findall(r"(?m)^(\w+)=(.*)$", (UNIT_DIRECTORY / "bayesfilter.service").read_text()))


def test_service_may_bind_privileged_ports():
    directives = read_service_directives()
    assert directives["AmbientCapabilities"] == "CAP_NET_BIND_SERVICE"
    assert directives["CapabilityBoundingSet"] == "CAP_NET_BIND_SERVICE"


def test_service_restarts_indefinitely_after_temporary_failure():
    directives = read_service_directives()
    assert "TEMPFAIL" not in directives["RestartPreventExitStatus"]
    assert directives["Restart"] == "always"
    assert directives["StartLimitIntervalSec"] == "0"
