"""The verdict history and the metrics."""

import os
import re
import signal
import sqlite3
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.conftest import both_databases
from tests.support import mail
from tests.support.sink import wait_until
from tests.support.web import HttpClient


@both_databases
def test_history_explains_verdict_as_originally_scored(installation, sink, daemon):
    (original,) = installation.run_json("explain", installation.save_messages(mail.make_spam(1000)))
    with daemon.open_raw_client() as client:
        client.send(mail.make_spam(1000), ["Cy@example.net"], "<100%_real@example.org>")
        verdict_id = re.search(rb"id=(\w+)", sink.last_content)[1].decode()
        client.send(mail.compose_message("text", "\x1b[2J \0"))
    wait_until(lambda: len(installation.run_json("history")) == 2)
    installation.train("ham", mail.make_spam(1000))
    for query in ([verdict_id.lower()], ["<1000.spam@example.org>"], ["--sender", "%_REAL"], ["--recipient", "cy@"]):
        (entry,) = installation.run_json("history", *query)
        assert entry["id"] == verdict_id
        assert entry["log_odds"] == original["log_odds"]
        assert entry["action"] == "delivered"
    assert installation.run_json("history", "--sender", "cy@") == []
    assert "\x1b" not in installation.run("history").out

    (recorded,) = installation.run_json("explain", verdict_id)
    assert recorded["log_odds"] == original["log_odds"]
    assert recorded["plugins"] == pytest.approx(original["plugins"])
    contributions = {(token["plugin"], token["token"]): token["evidence"] for token in original["tokens"]}
    assert len(recorded["tokens"]) == 12
    for token, strongest in zip(recorded["tokens"], original["tokens"], strict=False):
        assert token["evidence"] == pytest.approx(contributions[token["plugin"], token["token"]])
        assert abs(token["evidence"]) == pytest.approx(abs(strongest["evidence"]))
    installation.run("explain", "0" * 26, status=os.EX_NOINPUT)


@both_databases
def test_verdicts_expire_after_retention(installation, sink):
    installation.serve(sink, history_retention="3s").send(mail.make_ham())
    wait_until(lambda: installation.run_json("history"))
    wait_until(lambda: not installation.run_json("history"))


def test_locked_history_does_not_block_delivery(installation, sink, daemon):
    installation.run("history")
    with closing(sqlite3.connect(installation.state / "history.sqlite")) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        assert daemon.send(mail.make_ham()) == 250
        daemon.wait_for_log("history_not_written")
        assert daemon.send(mail.make_spam()) == 250
    daemon.stop()
    assert len(installation.run_json("history")) == 2


def test_aggregated_metrics_survive_worker_exit(installation, sink):
    installation.install_plugin(
        "failing", 'if message.subject == "odd": raise ValueError\nif message.subject == "bad": message.text = None'
    )
    daemon = installation.serve(sink, workers=2, http="127.0.0.1:0", quarantine_above=0.9)
    for message in [
        *map(mail.make_ham, range(10)),
        mail.make_spam(),
        mail.compose_message("", "odd"),
        mail.compose_message("", "bad"),
    ]:
        daemon.send(message)
    sink.set_reply("RCPT", "450 later")
    daemon.send(mail.make_ham())
    os.kill(daemon.workers[0], signal.SIGKILL)
    daemon.wait_for_log("worker_died")
    client = HttpClient(daemon)
    samples = {}
    for metric in text_string_to_metric_families(client.get("/metrics").text):
        for sample in metric.samples:
            name = sample.name.removeprefix("bayesfilter_")
            samples[name, *sample.labels.values()] = sample.value
    assert samples["verdicts_total", "ham"] >= 10
    assert samples["plugin_seconds_total", "words"] > 0
    expected = {
        ("messages_total", "delivered"): 12,
        ("messages_total", "held"): 1,
        ("deferrals_total",): 1,
        ("unscored_total",): 1,
        ("plugin_errors_total", "failing"): 1,
        ("latency_seconds_count",): 13,
        ("lessons", "spam"): 40,
        ("quarantine_messages",): 1,
    }
    assert {key: samples[key] for key in expected} == expected
    assert client.get("/health").status == 200
