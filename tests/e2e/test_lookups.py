"""Plugins that read the envelope, load a file, yield fixed contributions or perform lookups."""

import math
import os
import shutil
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dns.message
import dns.rcode
import dns.rrset
import pytest

from tests.conftest import both_databases
from tests.support import mail
from tests.support.installation import write_spool_file
from tests.support.milter import MilterClient
from tests.support.sink import wait_until

LISTED_ADDRESS, UNLISTED_ADDRESS, UNANSWERED_ADDRESS = "198.51.100.7", "198.51.100.8", "198.51.100.9"


class _DnsListHandler(socketserver.BaseRequestHandler):
    def handle(self):
        query = dns.message.from_wire(self.request[0])
        name = str(query.question[0].name)
        self.server.query_names.append(name)
        response = dns.message.make_response(query)
        if name == "7.100.51.198.list.example.":
            response.answer.append(dns.rrset.from_text(name, 60, "IN", "A", "127.0.0.2"))
        else:
            response.set_rcode(dns.rcode.NXDOMAIN)
        if not name.startswith("9."):
            self.request[1].sendto(response.to_wire(), self.client_address)


@pytest.fixture
def dns_queries(installation):
    """Install the example DNS list plugin, and yield the names that it queries from a loopback server."""
    with socketserver.UDPServer(("127.0.0.1", 0), _DnsListHandler) as server:
        server.query_names = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        shutil.copy(Path(__file__).parents[2] / "plugins/dns_list/dns_list.py", installation.directory / "plugins")
        plugin_settings = {"zone": "list.example", "nameserver": "127.0.0.1", "port": server.server_address[1]}
        installation.configure(**{f"plugins__dns_list__{key}": value for key, value in plugin_settings.items()})
        yield server.query_names
        server.shutdown()


def send_from_address(daemon, client_address, message):
    started_at = time.monotonic()
    with daemon.open_raw_client() as client:
        assert client.exchange(f"XFORWARD ADDR={client_address} HELO=out.example\r\n".encode()) == [250]
        assert client.send(message, sender="<ann@example.org> AUTH=ann+2Bx") == 250
    return time.monotonic() - started_at


@both_databases
def test_stored_lookup_results_are_reused_for_training(installation, sink, spool, dns_queries):
    plugin_body = (
        "envelope = message.envelope\nif envelope:\n    yield f'{envelope.client} {envelope.helo} {envelope.login}'"
    )
    installation.install_plugin("client", plugin_body)
    installation.run("rebuild")
    daemon = installation.serve(sink)
    for number in range(3):
        send_from_address(daemon, LISTED_ADDRESS, mail.make_bulletin(number))
    wait_until(lambda: len(installation.run_json("history")) == 3)
    write_spool_file(spool, "1", b"spam bob\n" + sink.deliveries[0].content)
    daemon.wait_for_log("event=taught")
    installation.train("spam", sink.deliveries[1].content)

    def get_contributions(client_address):
        previous_count = len(installation.run_json("history"))
        send_from_address(daemon, client_address, mail.make_ham())
        wait_until(lambda: len(installation.run_json("history")) > previous_count)
        contributions = installation.run_json("history")[0]["evidence"]
        return contributions["client"], contributions["dns_list"]

    assert min(get_contributions(LISTED_ADDRESS)) > 0
    assert get_contributions(UNLISTED_ADDRESS) == (0, 0)
    installation.run("rebuild")
    assert len(dns_queries) == 5
    assert min(get_contributions(LISTED_ADDRESS)) > 0


def test_lookup_timeout_delays_only_its_message(installation, sink, dns_queries):
    daemon = installation.serve(sink, quarantine_above=0.9)
    with ThreadPoolExecutor() as pool:
        slow_delivery = pool.submit(send_from_address, daemon, UNANSWERED_ADDRESS, mail.make_spam())
        wait_until(lambda: dns_queries)
        send_from_address(daemon, UNLISTED_ADDRESS, mail.make_ham())
        assert slow_delivery.result() >= 1.5
    assert [mail.get_verdict(delivery.content) for delivery in sink.deliveries] == ["ham", "spam"]
    assert "no answer in 1.5 s" in daemon.log


def test_milter_passes_envelope_to_plugins(installation, sink):
    installation.install_plugin(
        "client", "open('seen', 'w').write(f'{message.envelope.client} {message.envelope.helo}')"
    )
    with MilterClient(installation.serve(sink, milter="127.0.0.1:0").get_address("milter")) as client:
        client.send(mail.make_ham())
    assert (installation.directory / "seen").read_text() == "127.0.0.1 client.example"


WORD_LIST_PLUGIN = """from bayesfilter import *
@hookimpl
def load(read):
    return read("words.txt").split()
@hookimpl
async def look_up(sender):
    return {"site": sender.site}
@hookimpl
def extract_features(message, loaded, found):
    if found and any(word in message.subject for word in loaded):
        yield FixedEvidence(f"listed word from {found['site']}", 20)
"""


@pytest.fixture
def word_list_path(installation):
    """Install WORD_LIST_PLUGIN, and return the path of its data file, which does not exist yet."""
    (installation.directory / "plugins/listed.py").write_text(WORD_LIST_PLUGIN)
    return installation.directory / "plugins/words.txt"


def test_missing_plugin_data_file_is_a_configuration_error(installation, word_list_path):
    assert word_list_path.name in installation.run("status", status=os.EX_CONFIG).err


def test_fixed_contribution_is_explained(installation, word_list_path):
    probe = mail.compose_message("Hello", "tulips")
    word_list_path.write_text("tulips\nroses\n")
    installation.run("rebuild")
    (explanation,) = installation.run_json("explain", installation.save_messages(probe))
    assert explanation["plugins"]["(listed: listed word from example.org)"] == pytest.approx(math.log(20))
    assert installation.get_scores(probe) == [explanation["log_odds"]]


def test_normalized_data_file_is_part_of_plugin_version(installation, word_list_path):
    word_list_path.write_text("tulips\nroses\n")
    installation.run("rebuild")
    for content, is_due in ((b"\xef\xbb\xbftulips\r\nroses\r\n\r\n", False), (b"tulips\n", True)):
        word_list_path.write_bytes(content)
        assert installation.run_json("status")[0]["rebuild_due"] == is_due


def test_synchronous_lookup_hook_is_a_configuration_error(installation, word_list_path):
    word_list_path.write_text("tulips\n")
    (installation.directory / "plugins/listed.py").write_text(WORD_LIST_PLUGIN.replace("async ", ""))
    assert "async def" in installation.run("status", status=os.EX_CONFIG).err
