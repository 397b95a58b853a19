"""Multiple nodes that share one PostgreSQL database."""

import math
import os
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count

import psycopg
import pytest

from bayesfilter import Message
from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.config import load_settings
from bayesfilter.errors import StateError, TemporaryError
from bayesfilter.installation import Installation
from bayesfilter.model.counts import HAM, SPAM
from bayesfilter.reporting.service import ReportingService
from bayesfilter.store.history.search import HistoryQuery
from bayesfilter.training.recovery import RecoveryService
from bayesfilter.training.service import TrainingService
from tests.support import mail
from tests.support.installation import InstallationDriver, wait_until_listening
from tests.support.ports import reserve_port
from tests.support.postgres import PASSWORD, Postgres
from tests.support.sink import wait_until

# A separate PostgreSQL server, for tests that send it SIGKILL or SIGSTOP.
private_server = pytest.mark.parametrize("server", ["private"], indirect=True)


@pytest.fixture
def server(request, require):
    if getattr(request, "param", "shared") == "shared":
        yield request.getfixturevalue("postgres")
    else:
        with Postgres(require("initdb")) as server:
            yield server


@pytest.fixture
def nodes(server, tmp_path, trained_backup):
    """Three installations that share one trained database."""
    url = server.create_database()
    with ExitStack() as stack:
        drivers = [stack.enter_context(InstallationDriver(tmp_path / f"node{index}")) for index in range(3)]
        for driver in drivers:
            driver.configure(database_url=url)
        drivers[0].run("restore", trained_backup)
        yield drivers


def open_installation(node):
    return Installation(load_settings(node.config))


def get_database_url(node):
    return load_settings(node.config).database_url.get_secret_value()


def wait_until_replicated(nodes):
    """Wait until each node's daemon has saved a snapshot of the latest commit, which it has therefore applied."""
    latest_nonce = ModelLoader(load_settings(nodes[0].config)).replica.commit.nonce

    def has_latest_snapshot(live_installation):
        try:
            snapshots = RecoveryService(live_installation).list_snapshots()
            return any(snapshot.nonce == latest_nonce for snapshot, _ in snapshots)
        except StateError:  # the daemon deleted an older snapshot after it was listed
            return False

    for live_installation in map(open_installation, nodes):
        wait_until(partial(has_latest_snapshot, live_installation))


def check_with_spamd(daemon, message):
    with socket.create_connection(daemon.get_address("spamd"), 60) as client:
        client.sendall(b"CHECK SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s" % (len(message), message))
        return client.makefile("rb").read()


def relay_spam(daemon, sink):
    """Send a spam message through `daemon`, and return the verdict with which it reaches `sink`."""
    assert daemon.send(mail.make_spam()) == 250
    return mail.get_verdict(sink.last_content)


def count_lock_waiters(node):
    with psycopg.connect(get_database_url(node)) as connection:
        query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        return connection.execute(query).fetchone()[0]


@pytest.mark.new_interpreter  # so that the nodes have different hash seeds
def test_concurrently_trained_nodes_converge_to_identical_scores(nodes, sink):
    with ThreadPoolExecutor() as pool:
        daemons = list(pool.map(lambda node: node.serve(sink, snapshot_interval="3s"), nodes))

    def train_node(node_index):
        live_installation = open_installation(nodes[node_index])
        for number in range(15):
            message = Message(mail.make_bulletin(100 * node_index + number))
            label = SPAM if number % 2 else HAM
            labeler = "bob" if number % 3 == 2 else ""
            TrainingService(live_installation).train_feedback([message], label, labeler)

    with ThreadPoolExecutor() as pool:
        bulk_training = pool.submit(nodes[0].train, "spam", *map(mail.make_spam, range(100, 130)))
        list(pool.map(train_node, range(3)))
        bulk_training.result()
    wait_until_replicated(nodes)
    probe = mail.make_bulletin(999)
    for daemon in daemons:
        daemon.send(probe)
    wait_until(lambda: len(nodes[1].run_json("history")) == 3)
    (classification,) = nodes[2].run_json("classify", nodes[2].save_messages(probe), "--user", "bob@example.net")
    assert {record["log_odds"] for record in nodes[1].run_json("history")} == {classification["log_odds"]}
    counts_by_labeler = ReportingService(open_installation(nodes[0])).count_by_labeler()
    assert {labeler: sum(counts) for labeler, counts in counts_by_labeler.items()} == {"": 140, "bob": 15}


def test_writer_waits_for_earlier_uncommitted_writer(nodes):
    loader = ModelLoader(load_settings(nodes[0].config))
    training_service = TrainingService(open_installation(nodes[1]))
    with ThreadPoolExecutor() as pool:
        with loader.store.begin_write() as transaction:
            first_commit = transaction.append_commit("train")
            second_write = pool.submit(training_service.train_feedback, [Message(mail.make_spam())], SPAM, "")
            wait_until(lambda: second_write.done() or count_lock_waiters(nodes[1]))
            assert not second_write.done()
        second_write.result()
    assert loader.replica.commit.id == first_commit.id + 1


def test_concurrent_releases_from_other_nodes_deliver_once(nodes, sink):
    nodes[0].serve(sink, quarantine_above=0.9).send(mail.make_spam())
    quarantined_id = nodes[1].list_quarantine()[0]["id"]
    sink.script = lambda stage, _line: (
        time.sleep(1) if stage == "END" else None
    )  # a slow next hop, so that both overlap
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda node: node.run("quarantine", "release", quarantined_id, status=None), nodes[1:]))
    assert sum("released" in result.out for result in results) == 1
    assert len(sink.deliveries) == 1
    assert nodes[0].list_quarantine() == []
    assert nodes[0].count_examples()["ham"] == 41


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
@private_server
@pytest.mark.slow(15)
def test_database_outage_under_load_neither_loses_nor_blocks_mail(server, nodes, sink, fault):
    daemon = nodes[0].serve(sink, quarantine_above=0.9)
    is_finished = threading.Event()
    is_down = threading.Event()
    outage_started_at = math.inf
    accepted_messages = set()
    acknowledged_examples = []
    outage_spam_latency_by_client = {}

    def send_messages(client_number):
        for number in count(10_000 * client_number):
            if is_finished.wait(0.03):
                return
            started_at = time.monotonic()
            label = "spam" if number % 2 else "ham"
            message = mail.make_sample(label, number)
            assert daemon.send(message) == 250
            latency_seconds = time.monotonic() - started_at
            accepted_messages.add(message)
            if is_down.is_set() and started_at > outage_started_at and label == "spam":
                outage_spam_latency_by_client[client_number] = latency_seconds

    def train_messages():
        live_installation = open_installation(nodes[1])
        for number in count():
            if is_finished.wait(0.05):
                return
            message = mail.make_bulletin(number)
            with suppress(TemporaryError):
                TrainingService(live_installation).train_feedback([Message(message)], HAM, "")
                acknowledged_examples.append(message)

    with ThreadPoolExecutor(5) as pool:
        jobs = [pool.submit(train_messages)]
        jobs += [pool.submit(send_messages, client_number) for client_number in range(1, 5)]
        try:
            wait_until(lambda: len(acknowledged_examples) > 3)
            if fault == "SIGKILL":
                server.kill()
            else:
                server.send(signal.SIGSTOP)
            outage_started_at = time.monotonic()
            is_down.set()
            daemon.wait_for_log("event=not_held", 5)
            wait_until(lambda: len(outage_spam_latency_by_client) == 4)  # no client blocks until the outage ends
            is_down.clear()
            if fault == "SIGKILL":
                server.start()
            else:
                server.send(signal.SIGCONT)
            example_count = len(acknowledged_examples)
            quarantined_count = daemon.log.count("action=held")
            wait_until(lambda: len(acknowledged_examples) > example_count + 3)
            wait_until(lambda: daemon.log.count("action=held") > quarantined_count + 3)
        finally:
            is_finished.set()
    for job in jobs:
        job.result()
    quarantine = open_installation(nodes[2]).quarantine
    quarantined_messages = {quarantine.get_content(entry.id) for entry in quarantine.iter_newest_first()}
    delivered_messages = {mail.strip_verdict_headers(delivery.content) for delivery in sink.deliveries}
    assert accepted_messages <= quarantined_messages | delivered_messages
    # 5 s is the timeout for quarantining. The minimum latency is the least affected by load.
    assert min(outage_spam_latency_by_client.values()) < 5
    assert nodes[2].train("ham", *acknowledged_examples).startswith("0 learnt")
    assert PASSWORD not in daemon.log


@private_server
def test_node_restarts_from_snapshot_during_database_outage(server, nodes, sink):
    node = nodes[1]
    daemon = node.serve(sink, quarantine_above=0.9, spamd="127.0.0.1:0")
    daemon.wait_for_log("snapshot_saved")  # the first snapshot must predate the training example
    nodes[0].train("spam", mail.make_bulletin(1))
    expected_scores = nodes[0].get_scores(mail.make_bulletin(2))
    wait_until(lambda: b" ; %.1f / " % expected_scores[0] in check_with_spamd(daemon, mail.make_bulletin(2)))
    snapshot_count = daemon.log.count("snapshot_saved")
    server.kill()
    daemon.wait_for_log("snapshot_saved", snapshot_count + 1)
    daemon.kill()

    restarted_daemon = node.serve()
    daemon_without_snapshot = nodes[2].serve(sink)
    assert relay_spam(restarted_daemon, sink) == "spam"
    assert relay_spam(daemon_without_snapshot, sink) == "untrained"
    assert node.get_scores(mail.make_bulletin(2)) == expected_scores
    assert PASSWORD not in node.run("train", "--ham", node.save_messages(mail.make_ham()), status=os.EX_TEMPFAIL).err

    server.start()
    daemon_without_snapshot.wait_for_log("model_ready")
    restarted_daemon.send(mail.make_spam())
    assert len(node.list_quarantine()) == 1


def test_configuration_mismatch_between_nodes_is_reported(nodes, sink):
    daemon = nodes[1].serve(sink, disabled_plugins=["urls"], model__prior=0.2)
    assert "plugin urls was removed" in daemon.log
    assert "model.prior is 0.2 here, and was 0.5" in daemon.log
    assert "Nodes differ" in nodes[1].run("status").out


def test_snapshot_is_restorable_after_training_on_another_node(nodes):
    expected_scores = nodes[1].get_scores(mail.make_spam())
    nodes[1].run("snapshot", "save")
    nodes[2].train("ham", *map(mail.make_spam, range(100, 150)))
    nodes[1].run("snapshot", "restore")
    assert nodes[0].get_scores(mail.make_spam()) == expected_scores


def test_newer_database_format_is_reported_without_blocking_mail(nodes, sink):
    running_daemon = nodes[0].serve(sink, quarantine_above=0.9)
    with psycopg.connect(get_database_url(nodes[0])) as connection:
        connection.execute("UPDATE bayesfilter_versions SET version = 99")
    restarted_daemon = nodes[0].serve()
    daemon_without_snapshot = nodes[1].serve(sink)
    for daemon, expected_verdict in (
        (running_daemon, "spam"),
        (restarted_daemon, "spam"),
        (daemon_without_snapshot, "untrained"),
    ):
        daemon.wait_for_log("format 99, from a newer bayesfilter")
        assert relay_spam(daemon, sink) == expected_verdict
    for command in (["status"], ["train", "--ham", nodes[0].save_messages(mail.make_ham())]):
        assert "newer bayesfilter" in nodes[0].run(*command, status=os.EX_DATAERR).err


def test_node_works_through_pgbouncer_in_transaction_mode(server, nodes, sink, require):
    node = nodes[0]
    port = reserve_port()
    pooled_url = get_database_url(node).replace(f":{server.port}/", f":{port}/")
    config_path = server.directory / "pgbouncer.ini"
    config_path.write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port} user=owner\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
    )
    with subprocess.Popen([require("pgbouncer"), config_path], user="nobody" if os.geteuid() == 0 else None) as pooler:
        try:
            wait_until_listening(pooler, ("127.0.0.1", port))
            history = open_installation(nodes[1]).history
            daemon = node.serve(sink, database_url=pooled_url, workers=2, quarantine_above=0.9)
            for number in range(30):
                daemon.send(mail.make_spam(number))
                if number % 3 == 2:  # ten batches: by default, psycopg prepares a statement after five executions
                    wait_until(lambda number=number: len(history.find(HistoryQuery(), None)) > number)
            node.train("ham", *map(mail.make_ham, range(100, 120)))
            node.run("forget", node.save_messages(mail.make_ham(100)))
            node.run("backup", "backup")
            daemon.stop()
            assert len(node.list_quarantine()) == 30
            assert len(node.run_json("history")) == 30
            assert node.count_examples()["ham"] == 59
            assert "level=error" not in daemon.log
        finally:
            pooler.kill()
