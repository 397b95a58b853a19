"""Access control over HTTP: the console, the API and digests."""

import asyncio
import os
import re

import pytest

from bayesfilter.config import load_settings
from bayesfilter.installation import Installation
from bayesfilter.web.authentication import Authenticator, TooManyFailuresError
from tests.conftest import both_databases
from tests.support import mail
from tests.support.sink import wait_until
from tests.support.web import CONSOLE, PASSWORD, HttpClient, send_digests

ANN, BOB = "ann@example.net", "bob@example.net"


@pytest.fixture
def daemon(installation, sink):
    return installation.serve(sink, console_url="http://127.0.0.1:1", **CONSOLE)


def open_recipient_session(daemon, link):
    client = HttpClient(daemon)
    assert client.get(link).status == 303
    return client


def test_only_monitoring_endpoints_are_public(installation, sink, daemon):
    daemon.send(mail.make_spam())
    message_id = installation.list_quarantine()[0]["id"]
    client = HttpClient(daemon)
    for path in (
        "/",
        "/quarantine",
        f"/quarantine/{message_id}",
        "/history",
        f"/history/{message_id}",
        "/try",
        "/enter?pass=x",
    ):
        assert client.get(path).status == 401
    for path in ("/quarantine", "/try", "/api/classify", "/api/learn", f"/api/quarantine/{message_id}/release"):
        assert client.post(path, action="release", id=message_id).status == 401
    assert client.request("GET", "/api/quarantine", Authorization="Bearer wrong").status == 401
    assert [client.get(path).status for path in ("/health", "/metrics")] == [200, 200]
    assert client.get("/").getheader("Content-Security-Policy").startswith("default-src 'none'")
    assert sink.deliveries == []


@pytest.mark.parametrize("proxy", ["forwards X-Forwarded-For", "omits X-Forwarded-For"])
@pytest.mark.slow(10)
def test_password_attempts_are_rate_limited_without_lockout(daemon, proxy):
    def try_password(number):
        forged_headers = {} if proxy == "omits X-Forwarded-For" else {"X_Forwarded_For": f"198.51.100.{number}"}
        response = HttpClient(daemon).request(
            "GET", "/api/quarantine", Authorization=f"Bearer guess {number}", **forged_headers
        )
        return response.status

    statuses = list(map(try_password, range(14)))
    assert statuses[:10] == [401] * 10
    assert statuses[-1] == 429
    HttpClient(daemon).sign_in()


async def test_password_flood_does_not_block_known_address(installation):
    authenticator = Authenticator(Installation(load_settings(installation.config, http_password=PASSWORD)))
    assert await authenticator.verify_password(PASSWORD, "known")
    attempts = [asyncio.ensure_future(authenticator.verify_password("guess", str(number))) for number in range(100)]
    await asyncio.sleep(0)
    with pytest.raises(TooManyFailuresError):
        await authenticator.verify_password(PASSWORD, "unknown")
    assert await authenticator.verify_password(PASSWORD, "known")
    for attempt in attempts:
        attempt.cancel()
    await asyncio.gather(*attempts, return_exceptions=True)


def test_unset_password_rejects_all_credentials(installation, sink, daemon):
    client = HttpClient(daemon).sign_in()
    installation.configure(http_password=None)
    daemon.stop()
    client.address = installation.serve().get_address("http")
    assert client.get("/").status == client.post("/sign-in", password="").status == 401
    assert client.request("GET", "/api/quarantine", Authorization="Bearer ").status == 401


def test_invalid_password_setting_is_not_disclosed(installation):
    installation.configure(http_password="short")
    error_text = installation.run("status", status=os.EX_CONFIG).err
    assert "http_password: must have at least 12 characters" in error_text
    assert "short" not in error_text


def test_form_post_requires_same_origin_csrf_token(installation, sink, daemon):
    daemon.send(mail.make_spam())
    client = HttpClient(daemon).sign_in()
    other_client = HttpClient(daemon).sign_in()
    message_id = installation.list_quarantine()[0]["id"]
    valid_token, foreign_token = (
        re.search(r'name="csrf" value="(\w+)"', session.get("/").text)[1] for session in (client, other_client)
    )
    for token, fetch_site in (("", "same-origin"), (foreign_token, "same-origin"), (valid_token, "cross-site")):
        body = f"action=delete&id={message_id}&csrf={token}"
        assert client.request("POST", "/quarantine", body, Sec_Fetch_Site=fetch_site).status == 403
    assert len(installation.list_quarantine()) == 1


@both_databases
def test_recipient_access_is_limited_to_their_copy(installation, sink, daemon):
    daemon.send(mail.make_spam(1), ["Ann+shop@example.net", BOB, "out@elsewhere.example"])
    daemon.send(mail.make_spam(2), [BOB])
    bob_only_id, shared_id = (entry["id"] for entry in installation.list_quarantine())
    digests = send_digests(installation, sink)
    assert sorted(digests) == [ANN, BOB]
    assert send_digests(installation, sink) == {}
    ann = open_recipient_session(daemon, digests[ANN][1])
    assert len(installation.list_quarantine()) == len(sink.deliveries) == 2

    visible_text = digests[ANN][0] + "".join(ann.get(path).text for path in ("/quarantine", f"/quarantine/{shared_id}"))
    assert shared_id in visible_text
    assert not re.search(f"bob|elsewhere|{bob_only_id}", visible_text)
    assert shared_id not in ann.get("/quarantine?q=bob").text
    assert [ann.get(path).status for path in (f"/quarantine/{bob_only_id}", "/history", "/try")] == [404, 403, 403]
    for _ in range(2):
        assert ann.post("/quarantine", action="release", id=[shared_id, bob_only_id], mailbox=BOB).status == 303
    assert [delivery.recipients for delivery in sink.deliveries[2:]] == [[b"<Ann+shop@example.net>"]]
    assert installation.run_json("status")[0]["users"] == {ANN: 1}

    open_recipient_session(daemon, digests[BOB][1]).post("/quarantine", action="confirm", id=[shared_id, bob_only_id])
    assert [entry["recipients"] for entry in installation.list_quarantine()] == [["out@elsewhere.example"]]
    assert not any(secret in daemon.log for secret in (PASSWORD, digests[ANN][1].partition("=")[2]))


def test_altered_or_expired_link_is_rejected(installation, sink, daemon):
    daemon.send(mail.make_spam())
    installation.configure(link_lifetime="3s")
    link = send_digests(installation, sink)[BOB][1]
    client = open_recipient_session(daemon, link)
    assert HttpClient(daemon).get(link.replace("pass=W", "pass=X").replace("pass=.", "pass=")).status == 401
    wait_until(lambda: HttpClient(daemon).get(link).status == 401, 10)
    assert HttpClient(daemon).get(link).status == client.get("/quarantine").status == 401


def test_rejected_digest_is_resent_as_plain_text(installation, sink, daemon):
    daemon.send(mail.compose_message(mail.GTUBE, "=?utf-8?q?<b>win</b>=0D=0ABcc:_x_http://spam.example?="))
    sink.set_reply("RCPT", "450 later")
    installation.run("quarantine", "digest", status=os.EX_TEMPFAIL)
    sink.reset_replies()
    assert "Subject: <b>win</b>\\r\\nBcc: x http[://]spam[.]example" in send_digests(installation, sink)[BOB][0]
    assert b"Content-Type: text/plain" in sink.last_content


@both_databases
def test_api_session_covers_all_operations(installation, sink, daemon):
    client = HttpClient(daemon)
    result = client.call_api("POST", "/classify", mail.make_spam())
    assert result["log_odds"] == installation.get_scores(mail.make_spam())[0]
    assert client.call_api("POST", "/learn?label=spam&user=ann", mail.make_ham())["learnt"] == 1
    assert client.call_api("POST", "/classify?user=ann", mail.make_ham())["verdict"] == "spam"
    for path, body in (("/learn", mail.make_ham()), ("/learn?label=ham", b""), ("/classify?tokens=x", mail.make_ham())):
        assert client.call_api("POST", path, body, status=400)["error"]
    for number in range(3):
        daemon.send(mail.make_gtube(number), [ANN, BOB])
    third_id, second_id, first_id = (entry["id"] for entry in client.call_api("GET", "/quarantine?q=TEST+bob%40"))
    assert client.call_api("GET", "/quarantine?q=%25") == []
    assert client.call_api("GET", f"/quarantine/{first_id}")["text"] == mail.GTUBE
    assert client.call_api("POST", f"/quarantine/{first_id}/release?recipient={ANN}")["recipients"] == [ANN]
    client.call_api("POST", f"/quarantine/{second_id}/confirm")
    client.call_api("DELETE", f"/quarantine/{third_id}")
    client.call_api("DELETE", f"/quarantine/{third_id}", status=404)
    assert [entry["recipients"] for entry in client.call_api("GET", "/quarantine")] == [[BOB]]
    assert "in quarantine" in client.sign_in().get("/").text
