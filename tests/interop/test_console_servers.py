"""The console with real Postfix, on two nodes, and behind nginx."""

import http.client
import re
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
import trustme

from tests.support import mail
from tests.support.installation import InstallationDriver, wait_until_listening
from tests.support.ports import reserve_port
from tests.support.postfix import Postfix
from tests.support.sink import wait_until
from tests.support.web import CONSOLE, PASSWORD, HttpClient, send_digests

ANN = "ann@example.net"
BOB = "bob@example.net"
CONSOLE_DOCS_PATH = Path(__file__).parents[2] / "docs/console.md"


@pytest.mark.parametrize("mode", ["after-queue", "before-queue"])
def test_release_through_postfix(installation, sink, require, mode):
    with Postfix(require("postfix", as_root=True), sink) as postfix:
        postfix.connect(installation, mode).start()
        operator = HttpClient(installation.serve(**CONSOLE)).sign_in()
        assert postfix.send(postfix.filtered, mail.make_spam(), [ANN, BOB]) == 250
        quarantined_id = wait_until(installation.list_quarantine)[0]["id"]
        assert (
            operator.submit_action(action="release", id=quarantined_id, mailbox=ANN) == "1 released and learnt as ham."
        )
        (delivery,) = wait_until(lambda: sink.deliveries)
        assert len(delivery.recipients) == 1
        assert ANN.encode() in delivery.recipients[0]
        assert b"X-Bayesfilter: released" in delivery.content
        assert delivery.content.endswith(mail.make_spam())
        assert installation.list_quarantine()[0]["recipients"] == [BOB]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_console_state_is_shared_between_nodes(installation, sink, database, tmp_path):
    installation.configure(self_teaching=None)
    with InstallationDriver(tmp_path / "second") as second_node:
        daemons = [
            node.serve(sink, database_url=database, console_url="http://x", **CONSOLE)
            for node in (installation, second_node)
        ]
        first_client = HttpClient(daemons[0]).sign_in()
        second_client = HttpClient(daemons[1])
        second_client.cookies = dict(first_client.cookies)
        for message in (mail.make_spam(), mail.make_ham() + b"quince medlar\r\n"):
            daemons[0].send(message)
        quarantined_id = installation.list_quarantine()[0]["id"]
        _, digest_link = send_digests(installation, sink)[BOB]
        first_client.submit_action(action="confirm", id=quarantined_id)
        assert second_client.submit_action(action="release", id=quarantined_id).startswith("1 had been deleted")
        assert second_client.submit_action("/bin", id=quarantined_id).startswith("1 restored to the quarantine")

        def classify_probe(client):
            return client.call_api("POST", "/classify", mail.compose_message("quince medlar"))

        wait_until(lambda: "(self-teaching)" in classify_probe(second_client)["plugins"])
        wait_until(lambda: classify_probe(first_client) == classify_probe(second_client))
        first_client.submit_action("/rules", action="block", pattern="@example.org")
        wait_until(lambda: daemons[1].send(mail.make_ham()) and len(installation.list_quarantine()) > 1)
        assert HttpClient(daemons[1]).get(digest_link).status == 303
        first_client.submit_action("/access", action="revoke", address=BOB)
        first_client.post("/sign-out")
        assert HttpClient(daemons[1]).get(digest_link).status == 401
        assert second_client.get("/").status == 401


def test_console_works_behind_documented_nginx_configuration(installation, sink, require, tmp_path):
    port = reserve_port()
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    daemon = installation.serve(sink, console_url=f"https://127.0.0.1:{port}", **CONSOLE)
    server_block = re.search(r"```nginx\n(.*?)```", CONSOLE_DOCS_PATH.read_text(), re.DOTALL)[1]
    server_block = server_block.replace("listen 443", f"listen 127.0.0.1:{port}").replace(
        "8025", str(daemon.get_address("http")[1])
    )
    server_block = re.sub(r"/etc/ssl/\S+(?=;)", str(tmp_path / "server.pem"), server_block)
    temp_paths = "".join(
        f"{module}_temp_path {tmp_path}/{module};" for module in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
        f"http {{ access_log {tmp_path}/log; {temp_paths} {server_block} }}"
    )
    context = ssl.create_default_context()
    authority.configure_trust(context)

    def send_request(method, path, body=None, **headers):
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=context)
        connection.request(method, path, body, headers)
        return connection.getresponse()

    with subprocess.Popen([require("nginx"), "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx:
        try:
            wait_until_listening(nginx, ("127.0.0.1", port))
            sign_in_response = send_request("POST", "/sign-in", urlencode({"password": PASSWORD, "back": "/history"}))
            cookie = sign_in_response.headers.get_all("Set-Cookie")[0]
            assert sign_in_response.getheader("Location") == "/history"
            assert "Secure" in cookie
            assert send_request("GET", "/history", Cookie=cookie.partition(";")[0]).status == 200
            large_message = mail.make_ham() + b"x" * 3_000_000
            assert (
                send_request("POST", "/api/classify", large_message, Authorization=f"Bearer {PASSWORD}").status == 200
            )
            assert send_request("GET", "/enter?pass=secret").status == 401
            assert send_request("GET", "/metrics").status == 404
        finally:
            nginx.terminate()
    for log_path in tmp_path.glob("log"):
        assert "secret" not in log_path.read_text()
