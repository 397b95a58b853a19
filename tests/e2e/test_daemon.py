"""The daemon as a service: signals, supervision and systemd notifications."""

import json
import os
import re
import signal
import socket
import time

import pytest

from tests.support import mail
from tests.support.installation import is_listening
from tests.support.mail import get_verdict
from tests.support.ports import reserve_port
from tests.support.sink import wait_until


@pytest.mark.new_interpreter
def test_sigterm_drains_active_transactions(daemon, sink):
    with daemon.open_raw_client() as busy_client, daemon.open_raw_client() as idle_client:
        assert busy_client.begin()[-1] == 354
        daemon.process.terminate()
        assert idle_client.read_reply() == 421
        wait_until(lambda: not is_listening(daemon.address))
        assert busy_client.finish(mail.make_ham()) == 250
    assert daemon.process.wait(20) == 0
    assert len(sink.deliveries) == 1


@pytest.mark.new_interpreter
def test_sighup_applies_only_valid_settings_without_dropping_clients(installation, sink, daemon):
    with daemon.open_raw_client() as client:
        client.begin()
        installation.configure(reject_above=0.9)
        daemon.reload()
        assert client.finish(mail.make_ham()) == client.send(mail.make_ham()) == 250
    assert daemon.send(mail.make_spam()) == 550

    installation.configure(reject_above=7)
    daemon.reload()
    installation.configure(reject_above=None, tls_certificate="missing.pem")
    daemon.reload()
    assert daemon.log.count("reload_failed") == 2
    assert "reject_above: it should be less" in daemon.log
    assert daemon.send(mail.make_spam()) == 550
    wait_until(lambda: len(daemon.workers) == 1)


def test_sighup_changes_listen_port(installation, daemon):
    old_address = daemon.address
    port = reserve_port()
    installation.configure(listen=f"127.0.0.1:{port}")
    daemon.reload()
    daemon.address = ("127.0.0.1", port)
    assert daemon.send(mail.make_ham()) == 250
    wait_until(lambda: not is_listening(old_address))


def test_address_in_use_is_a_configuration_error(installation, daemon):
    result = installation.run("serve", "--listen", "{}:{}".format(*daemon.address), status=os.EX_CONFIG)
    assert "Address already in use" in result.err


@pytest.mark.new_interpreter
def test_replacement_worker_exits_with_killed_supervisor(daemon):
    os.kill(daemon.workers[0], signal.SIGKILL)
    daemon.wait_for_log("worker_died")
    assert daemon.send(mail.make_ham()) == 250
    daemon.kill()
    wait_until(lambda: not is_listening(daemon.address))


@pytest.mark.parametrize("fault", ["time.sleep(1000)", "re.match('(a+)+b', 'a' * 100)", "os.abort()"])
@pytest.mark.slow(10)
def test_retry_succeeds_after_faulty_plugin_is_suspended(installation, sink, fault):
    installation.install_plugin("faulty", f"if message.subject == 'poison':\n    {fault}", "import os, re, time")
    daemon = installation.serve(sink, workers=2, quarantine_above=0.9)
    trigger_message = b"Subject: poison\r\n" + mail.make_gtube()
    assert daemon.send(trigger_message) == 0
    wait_until(
        lambda: daemon.send(trigger_message) == 250, 60
    )  # under load, a hang may be attributed to CPU starvation
    daemon.wait_for_log("event=plugin_switched_off plugin=faulty")
    assert [daemon.send(trigger_message) for _ in range(5)] == [250] * 5
    assert [get_verdict(delivery.content) for delivery in sink.deliveries] == ["spam"] * 6


def test_scoring_failure_delivers_message_as_unscored(installation, sink):
    installation.install_plugin("corrupting", "message.text = None")
    assert installation.serve(sink).send(mail.make_spam()) == 250
    assert get_verdict(sink.last_content) == "unscored"
    assert mail.strip_verdict_headers(sink.last_content) == mail.make_spam()


def test_json_log_records_message_event(installation, sink):
    daemon = installation.serve(sink, log_format="json")
    daemon.send(mail.make_spam())
    last_record = json.loads(daemon.log.splitlines()[-1])
    assert last_record["event"] == "message"
    assert last_record["verdict"] == "spam"
    assert last_record["action"] == "delivered"


@pytest.mark.new_interpreter
def test_systemd_is_notified_of_state_changes(installation, sink):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        socket_name = f"bayesfilter-test-{os.getpid()}"
        systemd.bind("\0" + socket_name)
        systemd.settimeout(20)

        def receive_state_change():
            return next(text for text in iter(lambda: systemd.recv(100), b"") if text != b"WATCHDOG=1")

        installation.environment |= {"NOTIFY_SOCKET": f"@{socket_name}", "WATCHDOG_USEC": "3000000"}
        daemon = installation.serve(sink)
        assert receive_state_change() == b"READY=1"
        assert systemd.recv(100) == b"WATCHDOG=1"
        daemon.reload()
        assert receive_state_change()[:11] == b"RELOADING=1"
        assert receive_state_change() == b"READY=1"
        daemon.stop()
        assert receive_state_change() == b"STOPPING=1"


def test_worker_restarts_use_exponential_backoff(daemon):
    for crash_count in range(1, 5):
        assert daemon.send(mail.make_ham()) == 250
        os.kill(daemon.workers[0], signal.SIGSEGV)
        daemon.wait_for_log("worker_died", crash_count)
    crashed_at = time.monotonic()
    assert re.findall(r"restart_in=(\S+)", daemon.log) == ["0.0", "0.25", "0.5", "1.0"]
    wait_until(lambda: daemon.workers)
    assert time.monotonic() - crashed_at > 0.5
    assert daemon.send(mail.make_ham()) == 250
