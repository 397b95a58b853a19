"""The notice that the console shows for an action, and the outcome that the history records."""

import html
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bayesfilter.config import load_settings
from bayesfilter.installation import Installation
from bayesfilter.quarantine.actions import QuarantineService
from tests.conftest import both_databases
from tests.support import mail
from tests.support.sink import HANG_UP, STALL, wait_until
from tests.support.web import CONSOLE, PASSWORD, HttpClient, send_digests

ANN, BOB = "ann@example.net", "bob@example.net"


@pytest.fixture
def daemon(installation, sink):
    return installation.serve(sink, console_url="http://127.0.0.1:1", relay_timeout="3s", **CONSOLE)


@pytest.fixture
def operator(daemon):
    return HttpClient(daemon).sign_in()


def quarantine_messages(installation, daemon, *messages, recipients=(BOB,)):
    for message in messages:
        assert daemon.send(message, recipients) == 250
    return [entry["id"] for entry in installation.list_quarantine()[: len(messages)]]


def open_recipient_session(daemon, link):
    client = HttpClient(daemon)
    assert client.get(link).status == 303
    return client


def get_main_text(response):
    return " ".join(re.sub("<[^>]*>", " ", response.text.partition("<main")[2]).split())


@both_databases
def test_undo_restores_quarantined_messages_with_previous_labels(installation, sink, daemon, operator):
    installation.train("ham", mail.make_gtube(1))
    message_ids = quarantine_messages(
        installation, daemon, mail.make_gtube(1), mail.make_spam(), mail.make_spam(3), recipients=(ANN, BOB)
    )
    original_quarantine = installation.list_quarantine()
    operator.post("/quarantine", action="confirm", id=message_ids)
    batch = re.search(r'name="batch" value="(\w+)"', operator.get("/quarantine").text)[1]
    assert installation.list_quarantine() == []
    assert installation.count_examples() == {"spam": 42, "ham": 40}
    assert "Undo" not in operator.get("/quarantine").text
    assert operator.submit_action("/bin", batch=batch).startswith("3 restored to the quarantine")
    assert installation.list_quarantine() == original_quarantine
    assert installation.count_examples() == {"spam": 40, "ham": 41}
    assert operator.submit_action("/bin", batch=batch) == "That is not in the trash."
    assert operator.submit_action(action="release", id=message_ids[1]) == "1 released and learnt as ham."
    assert sink.last_content.endswith(mail.make_spam())


def test_trash_is_erased_by_request_command_or_expiry(installation, daemon, operator, monkeypatch):
    message_ids = quarantine_messages(
        installation, daemon, *(mail.make_gtube(number) + b"secret%d\r\n" % number for number in range(4))
    )

    def is_on_disk(number):
        return any(b"secret%d" % (3 - number) in path.read_bytes() for path in installation.state.glob("*.sqlite*"))

    operator.submit_action(action="delete", id=message_ids[0])
    cutoff_time = time.time()
    operator.submit_action(action="delete", id=message_ids[1:])
    assert operator.submit_action("/bin", action="empty", before=cutoff_time) == "1 permanently erased."
    installation.run("quarantine", "delete", message_ids[1])
    assert list(map(is_on_disk, range(4))) == [False, False, True, True]
    for days, is_retained in ((6, True), (8, False)):
        monkeypatch.setattr(time, "time", lambda days=days: cutoff_time + days * 86400)
        QuarantineService(Installation(load_settings(installation.config))).expire_trash()
        assert is_on_disk(2) == is_retained


def test_recipient_cannot_undo_operator_action(installation, sink, daemon, operator):
    (message_id,) = quarantine_messages(installation, daemon, mail.make_spam())
    bob = open_recipient_session(daemon, send_digests(installation, sink)[BOB][1])
    operator.submit_action(action="confirm", id=message_id)
    assert bob.submit_action("/bin", id=message_id) == "That is not in the trash."
    assert (
        bob.submit_action(action="release", id=message_id) == "1 had been deleted as spam, by the postmaster already."
    )


@both_databases
def test_concurrent_actions_apply_once(installation, sink, daemon, operator):
    first, second, third = quarantine_messages(
        installation, daemon, *map(mail.make_spam, (100, 101, 102)), recipients=(ANN, BOB)
    )
    ann, bob = (open_recipient_session(daemon, link) for _, link in send_digests(installation, sink).values())
    sink.deliveries.clear()
    sink.script = lambda stage, _line: time.sleep(0.3) if stage == "END" else None
    operators = [operator, HttpClient(daemon).sign_in()]

    def submit_concurrently(clients, **form):
        with ThreadPoolExecutor() as pool:
            return sorted(pool.map(lambda client: client.submit_action(**form), clients))

    assert submit_concurrently(operators, action="release", id=first) == [
        "1 had been released already.",
        "1 released and learnt as ham.",
    ]
    assert submit_concurrently([ann, bob], action="release", id=second) == ["1 released to your inbox."] * 2
    assert sorted(len(delivery.recipients) for delivery in sink.deliveries) == [1, 1, 2]
    assert submit_concurrently(operators, action="confirm", id=third) == [
        "1 had been deleted as spam, by the postmaster already.",
        "1 learnt as spam and moved to the trash.",
    ]


def test_released_message_is_removed_before_its_claim_ends(installation, sink, daemon, monkeypatch):
    (message_id,) = quarantine_messages(installation, daemon, mail.make_spam(), recipients=(ANN,))
    live_installation = Installation(load_settings(installation.config))
    remaining_counts = []
    monkeypatch.setattr(
        live_installation.quarantine,
        "end_claim",
        lambda _: remaining_counts.append(live_installation.quarantine.count("", None)),
    )
    QuarantineService(live_installation).release(message_id)
    assert remaining_counts == [0]
    assert len(sink.deliveries) == 1


def test_partial_release_reports_refused_recipient(installation, sink, daemon, operator):
    (message_id,) = quarantine_messages(installation, daemon, mail.make_spam(), recipients=(ANN, BOB))
    sink.set_reply("RCPT", "550 mailbox full", b"bob")
    assert operator.submit_action(action="release", id=message_id) == (
        f"For {ANN}: 1 released and learnt as ham. For {BOB}: 1 refused, and still quarantined: 550 mailbox full."
    )
    assert installation.list_quarantine()[0]["recipients"] == [BOB]
    assert installation.count_examples()["ham"] == 41
    assert f"refused for {BOB}: 550 mailbox full" in get_main_text(operator.get(f"/history/{message_id}"))


def test_actions_report_training_failure_while_rebuild_is_due(installation, sink, daemon, operator):
    first, second = quarantine_messages(installation, daemon, mail.make_spam(100), mail.make_spam(101))
    installation.install_plugin("new", "yield 'x'")
    daemon.reload()
    wait_until(lambda: "rebuild" in operator.get("/").text)
    assert operator.submit_action(action="release", id=first).startswith("1 released, but not learnt as ham: ")
    assert operator.submit_action(action="confirm", id=second).startswith("1 failed, and still quarantined: ")
    assert len(sink.deliveries) == 1
    assert installation.list_quarantine()[1]["id"] == second
    assert installation.count_examples() == {"spam": 40, "ham": 40}


@pytest.mark.parametrize("fault", [HANG_UP, STALL])
def test_lost_reply_suspends_release_until_explicit_retry(installation, sink, daemon, operator, fault):
    message_ids = quarantine_messages(installation, daemon, *map(mail.make_spam, range(100, 104)))
    sink.set_reply("STORED", fault)
    notice = operator.submit_action(action="release", id=message_ids)
    assert "1 may have arrived" in notice
    assert notice.endswith("3 not attempted, and still quarantined.")
    sink.reset_replies()
    assert "may have arrived" in operator.submit_action(action="release", id=message_ids[0])
    assert len(sink.deliveries) == 1
    assert "Send it again" in operator.get(f"/quarantine/{message_ids[0]}").text
    assert operator.submit_action(action="release-again", id=message_ids[0]) == "1 released and learnt as ham."


@both_databases
def test_history_search_reports_delivery_outcomes(installation, sink, daemon, operator):
    released, deleted, purged = quarantine_messages(installation, daemon, *map(mail.make_spam, (100, 101, 102)))
    daemon.send(mail.replace_author("Jörg MÜLLER <jm@example.com>", mail.make_ham(99)))
    sink.set_reply("END", "451 disk trouble")
    daemon.send(mail.make_ham(100))
    sink.set_reply("RCPT", "550 no such user")
    daemon.send(mail.make_ham(101), ["gone@example.net"])
    sink.reset_replies()
    operator.submit_action(action="release", id=released)
    operator.submit_action(action="delete", id=deleted)
    installation.run("quarantine", "delete", purged)
    wait_until(lambda: len(installation.run_json("history")) == 6)

    def search_history(query):
        return re.findall(r'href="/history/(\w+)', operator.get(f"/history?{query}").text)

    assert search_history("outcome=released") == [released]
    assert search_history("outcome=deleted") == [deleted, purged]
    assert search_history("outcome=held") == []
    assert "451 disk trouble" in operator.get("/history?outcome=deferred").text
    assert "550 no such user" in operator.get("/history?q=gone%40").text
    page = operator.get(f"/history/{released}")
    assert f"released for {BOB}" in get_main_text(page)
    assert f"/quarantine/{released}" not in page.text
    today = time.strftime("%F")
    assert len(search_history(f"from={today}&to={today}")) == 6
    assert search_history("to=2020-01-01") == []
    assert search_history("from=2999-01-01") == []
    (delivered,) = search_history("q=m%C3%BCller")
    entries = installation.run_json("history", "--sender", "JM@example")
    assert [entry["id"] for entry in entries] == [delivered]
    assert search_history(f"q={delivered.lower()}") == [delivered]
    assert operator.submit_action(f"/history/{delivered}", action="spam").startswith("Learnt as spam")
    assert "jm@example.com" in operator.get(f"/history/{delivered}").text
    operator.submit_action("/rules", action="block", pattern="jm@example.com")
    assert [entry["pattern"] for entry in installation.run_json("rules", "list")] == ["jm@example.com"]


def test_overview_reports_delivery_failures_without_counting_retries(installation, sink):
    daemon = installation.serve(sink, quarantine_size="1KB", **CONSOLE)
    operator = HttpClient(daemon).sign_in()
    daemon.send(mail.make_gtube() + b"x" * 2000 + b"\r\n")
    sink.set_reply("END", "451 later")
    assert [daemon.send(mail.make_ham()) for _ in range(3)] == [451] * 3
    sink.set_reply("CONNECT", HANG_UP)
    wait_until(lambda: len(installation.run_json("history")) == 4)
    page = get_main_text(operator.get("/"))
    for expected_text in (
        "The next hop fails",
        "quarantine could not take it",
        "0 ham",
        "1 spam",
        "deferred 3",
        "delivered 1",
    ):
        assert expected_text in page


def test_suspect_example_is_listed_first_for_forgetting(installation, operator):
    installation.train("spam", mail.make_ham(300))
    page = operator.get("/lessons")
    example_id = re.search(r'name="forget" value="([\d-]+)"', page.text)[1]
    assert "Suspect" in page.text
    assert "of 81" in page.text
    assert operator.submit_action("/lessons", forget=example_id) == "Forgotten."
    assert installation.count_examples() == {"spam": 40, "ham": 40}


def test_revoked_credentials_stay_invalid_after_reload(installation, sink, daemon, operator):
    quarantine_messages(installation, daemon, mail.make_spam(), recipients=(ANN, BOB))
    links = {mailbox: link for mailbox, (_, link) in send_digests(installation, sink).items()}
    ann, bob = (open_recipient_session(daemon, links[mailbox]) for mailbox in (ANN, BOB))
    other_operator = HttpClient(daemon).sign_in()
    saved_cookies = dict(operator.cookies)
    operator.post("/sign-out")
    operator.cookies = saved_cookies
    other_operator.submit_action("/access", action="revoke", address="Ann@example.net")
    daemon.reload()
    assert [client.get("/quarantine").status for client in (operator, ann, bob, other_operator)] == [401, 401, 200, 200]
    assert HttpClient(daemon).get(links[ANN]).status == 401
    assert "password" not in ann.get("/quarantine").text
    other_operator.submit_action("/access", action="send", address=ANN)
    assert b"/enter?pass" in sink.last_content
    installation.run("quarantine", "revoke", "--all")
    assert [client.get("/quarantine").status for client in (bob, other_operator)] == [401, 401]
    assert HttpClient(daemon).sign_in().get("/").status == 200


def test_link_requests_are_rate_limited_without_address_disclosure(installation, sink, daemon):
    quarantine_messages(installation, daemon, mail.make_spam(), recipients=(ANN, BOB, "out@elsewhere.example"))
    anonymous_client = HttpClient(daemon)
    expired = anonymous_client.get("/enter?pass=expired")
    assert 'action="/link"' in expired.text
    assert 'type="password"' not in expired.text
    addresses = ("nobody@example.net", "out@elsewhere.example", "Bob@example.net", BOB, BOB)
    assert len({anonymous_client.post("/link", address=address).text for address in addresses}) == 1
    anonymous_client.post("/link", address=ANN)  # requests are handled in order, so this link marks the end
    wait_until(lambda: sink.deliveries and sink.deliveries[-1].recipients == [b"<ann@example.net>"])
    assert [delivery.recipients for delivery in sink.deliveries[:-1]] == [[b"<bob@example.net>"]]
    link = re.search(rb"/enter\S+", sink.deliveries[0].content.replace(b"=\r\n", b"").replace(b"=3D", b"="))[0]
    assert open_recipient_session(daemon, link.decode()).get("/quarantine").status == 200


def test_api_rejects_ambiguous_requests(installation, sink, daemon):
    (message_id,) = quarantine_messages(installation, daemon, mail.make_spam(), recipients=(ANN, BOB))
    client = HttpClient(daemon)
    for query, body in (("", f"recipient={ANN}"), ("", f'{{"recipient": "{ANN}"}}'), (f"?recipients={ANN}", None)):
        client.call_api("POST", f"/quarantine/{message_id}/release{query}", body, status=400)
    headers = {"Authorization": f"Bearer {PASSWORD}", "Content_Type": "multipart/form-data; boundary=x"}
    assert client.request("POST", "/api/learn?label=ham", b"--x\r\n" + mail.make_ham(), **headers).status == 400
    assert sink.deliveries == []
    assert installation.count_examples()["ham"] == 40


def test_api_accepts_non_ascii_password(installation, sink):
    password = "пароль-größer-als-zwölf"
    client = HttpClient(installation.serve(sink, **CONSOLE | {"http_password": password}))
    response = client.request("GET", "/api/quarantine", Authorization=f"Bearer {password}".encode())
    assert response.status == 200


@pytest.mark.parametrize(
    "redirect_target", ["//evil.example", "/\\evil.example", "https://evil.example", "/\t/evil.example"]
)
def test_sign_in_does_not_redirect_to_another_origin(daemon, redirect_target):
    response = HttpClient(daemon).post("/sign-in", password=PASSWORD, back=redirect_target)
    assert response.getheader("Location") == "/"


def test_concurrent_digest_commands_send_one_sanitized_digest(installation, sink, daemon):
    quarantine_messages(
        installation,
        daemon,
        mail.compose_message(mail.GTUBE, "Visit prize.example/win for 3.50"),
        recipients=(BOB, '"a b"@example.net', "x%y@example.net"),
    )
    sink.script = lambda stage, _line: time.sleep(1) if stage == "END" else None
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: installation.run("quarantine", "digest", status=None), range(2)))
    assert len(sink.deliveries) == 1
    assert b"prize[.]example/win for 3.50" in sink.last_content
    assert "".join(result.err for result in results).count("no digest for") == 2
    assert os.EX_TEMPFAIL in [result.returncode for result in results]


def test_history_search_is_paginated(installation, sink, daemon):
    for number in range(7):
        daemon.send(mail.compose_message("Hello", f"Note {number}"))
    wait_until(lambda: len(installation.run_json("history")) == 7)
    daemon.stop()
    program = (
        "import bayesfilter.web.pages.history as p, bayesfilter.cli as c; p._MAX_VERDICTS_PER_SEARCH = 2; c.main()"
    )
    installation.program = [sys.executable, "-c", program]
    operator = HttpClient(installation.serve()).sign_in()
    query = "?q=note"
    pages = []
    while query:
        page = operator.get(f"/history{html.unescape(query)}").text
        pages.append(re.findall(r"Note (\d)", page))
        query = "".join(re.findall(r'href="([^"]*)" rel="next"', page))
    assert pages == [["6", "5", "4"], ["3", "2", "1"], ["0"]]
