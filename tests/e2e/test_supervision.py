"""Plugin suspension, its fault attribution and reporting, and the daemon's resource bounds."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import mail
from tests.support.installation import write_spool_file
from tests.support.sink import wait_until
from tests.support.web import CONSOLE, HttpClient

TRIGGER_MESSAGE = b"Subject: poison\r\n" + mail.make_spam()


def install_faulty_plugin(installation, fault):
    installation.install_plugin(
        "faulty", f"if message.subject == 'poison':\n    {fault}\nyield 'seen'", "import os, signal, time"
    )
    installation.run("rebuild")


@pytest.mark.parametrize("process", ["worker", "control"])
def test_stopped_process_is_replaced_without_suspending_plugin(installation, sink, spool, process):
    install_faulty_plugin(
        installation, "os.path.exists('once') or (open('once', 'w').close(), os.kill(os.getpid(), signal.SIGSTOP))"
    )
    daemon = installation.serve(sink, quarantine_above=0.9)
    if process == "worker":
        daemon.send(TRIGGER_MESSAGE)
    else:
        write_spool_file(spool, 1, b"spam bob\n" + TRIGGER_MESSAGE)
    daemon.wait_for_log("worker_stuck")
    wait_until(lambda: not os.listdir(spool))
    assert daemon.send(mail.make_spam()) == 250
    assert len(installation.list_quarantine()) == 1
    assert "plugin" not in daemon.log


@pytest.mark.slow(35)
def test_plugin_suspension_lifecycle(installation, sink):
    install_faulty_plugin(installation, "os.abort()")
    daemon = installation.serve(sink, **CONSOLE)
    client = HttpClient(daemon).sign_in()

    def get_suspension_indicators():
        return [
            "faulty hung or crashed" in installation.run("doctor", status=None).out,
            "Degraded" in installation.run("status").out,
            bool(re.search("faulty +suspended", installation.run("plugins").out)),
            json.loads(client.get("/health").text)["status"] == "degraded",
            'plugin_switched_off{plugin="faulty"} 1.0' in client.get("/metrics").text,
            "faulty hung or crashed" in client.get("/").text,
        ]

    assert daemon.send(TRIGGER_MESSAGE) == 0
    daemon.wait_for_log("plugin_switched_off")
    assert get_suspension_indicators() == [True] * 6
    client.call_api("POST", "/learn?label=ham", mail.make_bulletin(1))
    tokens = installation.run_json("explain", "-", stdin=mail.make_bulletin(1))[0]["tokens"]
    assert [token["ham"] for token in tokens if token["plugin"] == "faulty"] == [41]
    assert daemon.send(mail.make_spam()) == 250
    assert installation.list_quarantine() == []
    wait_until(lambda: "plugin_switched_on" in daemon.log, 90)
    assert get_suspension_indicators() == [False] * 6
    assert daemon.send(mail.make_spam()) == 250
    assert len(installation.list_quarantine()) == 1


def test_example_that_crashes_plugin_is_rejected_without_suspension(installation, sink, spool):
    install_faulty_plugin(installation, "os.abort()")
    for number, message in enumerate([mail.make_spam(100), TRIGGER_MESSAGE, mail.make_spam(101)]):
        write_spool_file(spool, number, b"spam bob\n" + message, 1e9 + number)
    daemon = installation.serve(sink, quarantine_above=0.9)
    wait_until(lambda: os.listdir(spool) == ["1.refused"])
    assert installation.run_json("status")[0]["users"] == {"bob": 2}
    assert daemon.send(mail.make_spam()) == 250
    assert len(installation.list_quarantine()) == 1


@pytest.mark.parametrize("fix", ["rebuild", "forget and train"])
def test_features_lost_to_plugin_failure_are_recoverable(installation, fix):
    installation.install_plugin("flaky", "yield open('word').read()")
    (installation.directory / "word").write_text("seen")
    installation.run("rebuild")
    installation.run("snapshot", "save")
    (installation.directory / "word").unlink()
    installation.train("ham", mail.make_bulletin(1))
    installation.run("snapshot", "save")
    (installation.directory / "word").write_text("seen")
    if fix == "rebuild":
        installation.run("rebuild")
    else:
        installation.run("forget", installation.save_messages(mail.make_bulletin(1)))
        installation.train("ham", mail.make_bulletin(1))
    tokens = installation.run_json("explain", "-", stdin=mail.make_bulletin(1))[0]["tokens"]
    assert [token["ham"] for token in tokens if token["plugin"] == "flaky"] == [41]


def test_process_count_is_bounded_across_reloads(installation, sink):
    daemon = installation.serve(sink, spamd="127.0.0.1:0")
    max_process_count = 0
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(daemon.open_raw_client())
            daemon.reload()
            max_process_count = max(max_process_count, len(daemon.workers))
        assert daemon.send(mail.make_ham()) == 250
    assert max_process_count <= 6


@pytest.mark.slow(10)
def test_concurrent_uploads_have_bounded_memory(installation, sink):
    daemon = installation.serve(sink, **CONSOLE)
    message = mail.compose_message("x" * 20_000_000)
    status_path = Path(f"/proc/{daemon.workers[1]}/status")

    def measure_peak_bytes(upload_count):
        with ThreadPoolExecutor(upload_count) as pool:
            list(pool.map(lambda _: HttpClient(daemon).call_api("POST", "/classify", message), range(upload_count)))
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status_path.read_text())[1])

    single_upload_peak = measure_peak_bytes(1)
    assert measure_peak_bytes(24) < single_upload_peak + 6 * len(message)


def test_unassigned_listen_address_is_a_temporary_failure(installation):
    assert "yet" in installation.run("serve", "--listen", "192.0.2.1:10025", status=os.EX_TEMPFAIL).err


def test_suspensions_are_not_reported_after_daemon_is_killed(installation, sink):
    install_faulty_plugin(installation, "os.kill(os.getpid(), signal.SIGSEGV)")
    daemon = installation.serve(sink)
    daemon.send(TRIGGER_MESSAGE)
    wait_until(lambda: installation.run_json("status")[0]["switched_off"] == ["faulty"])
    daemon.kill()
    assert installation.run_json("status")[0]["switched_off"] == []
