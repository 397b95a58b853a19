"""All frontends give a message the same score, regardless of forged verdict headers."""

import base64
import quopri
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bayesfilter.config import load_settings
from bayesfilter.store.history.history_store import History
from tests.support import mail
from tests.support.milter import MilterClient
from tests.support.sink import wait_until
from tests.support.web import PASSWORD, HttpClient

BOB = "bob@example.net"
ENCODERS = {"8bit": bytes, "base64": base64.encodebytes, "quoted-printable": quopri.encodestring}
HEADER_FIELDS = [
    "From: Prize Desk <desk@lottery.example>",
    "To: bob@example.net",
    "Subject: =?utf-8?q?cheap_casino_b=C3=B6nus?=",
    "Return-Path: <bounce@lottery.example>",
    "Received: from out.example (out.example [198.51.100.7])\n\tby mx.example.net",
    "Received: from localhost ([127.0.0.1]) by mx.example.net",
    "Message-ID: <1@example.org>",
    "List-Id: <weekly.wetland.example>",
]
BODY_LINES = [
    mail.generate_words("spam", 12),
    mail.generate_words("ham", 12),
    "<p>From today, cash",
    ">From here",
    ".",
    "Grüße",
    "",
    " a",
]

forged_headers = st.builds(
    "{}{}:{}".format,
    st.sampled_from(["X-Bayesfilter", "x-bayesFILTER", "X-Spam-Flag", "X-Spam-Status"]),
    st.sampled_from(["", " ", "\t", "\f", "\v"]),
    st.sampled_from(["", " ham; probability=0.0001; id=01MBCNTX61NC65C9DQ83JDFKQ9", " No,\n\tscore=-9", " released"]),
)


@st.composite
def generate_message_pair(draw):
    """Draw a message, and a copy of it with forged verdict headers."""
    encoding = draw(st.sampled_from(list(ENCODERS)))
    subtype = draw(st.sampled_from(["plain", "html"]))
    mime_fields = [f"Content-Type: text/{subtype}; charset=utf-8", f"Content-Transfer-Encoding: {encoding}"]
    other_fields = draw(st.lists(st.sampled_from(HEADER_FIELDS), unique=True))
    fields = draw(st.permutations(other_fields + mime_fields))
    lines = draw(st.lists(st.sampled_from(BODY_LINES), min_size=1, max_size=6))
    body = ENCODERS[encoding]("\n".join(lines).encode())
    forged_fields = list(fields)
    for forged_header in draw(st.lists(forged_headers, min_size=1, max_size=3)):
        forged_fields.insert(draw(st.integers(0, len(forged_fields))), forged_header)
    return [serialize_message(fields, body), serialize_message(forged_fields, body)]


def serialize_message(fields, body):
    header = "\n".join([*fields, "", ""]).encode()
    return (header + body + b"\n").replace(b"\n", b"\r\n")


def make_base64_pair(header_name):
    header_template = b"Content-Transfer-Encoding: base64\r\n%sFrom: desk@lottery.example\r\n\r\n"
    return [
        header_template % forged_line + base64.b64encode(BODY_LINES[0].encode()) + b"\r\n"
        for forged_line in (b"", header_name + b": ham\r\n")
    ]


@pytest.mark.slow(10)
@pytest.mark.parametrize("example_count", [5, pytest.param(30, marks=pytest.mark.long)])
def test_all_frontends_give_the_same_score(installation, sink, example_count):
    installation.train("ham", mail.make_spam(), user=BOB)
    daemon = installation.serve(
        sink, milter="127.0.0.1:0", spamd="127.0.0.1:0", http="127.0.0.1:0", http_password=PASSWORD
    )
    lmtp_daemon = installation.serve(lmtp=True, milter=None)
    history = History(load_settings(installation.config))

    def get_recorded_score(tagged_output):
        """Return the exact score from the history. `tagged_output` must have exactly one verdict header."""
        (verdict_id,) = re.findall(rb"(?im)^x-bayesfilter\s*:.*?(\w*)\r$", tagged_output)
        assert len(re.findall(rb"(?im)^x-spam-status\s*:", tagged_output)) == 1
        return wait_until(lambda: history.get(verdict_id.decode())).log_odds

    def send_to_relay(frontend, greeting, raw):
        with frontend.open_raw_client(greet=False) as client:
            assert client.exchange(greeting + b" client.example\r\n", 2) == [220, 250]
            assert client.send(raw, [BOB]) == 250
        return sink.last_content

    def send_to_spamd(raw):
        with socket.create_connection(daemon.get_address("spamd"), 30) as client, client.makefile("rb") as response:
            client.sendall(
                b"PROCESS SPAMC/1.5\r\nUser: %s\r\nContent-length: %d\r\n\r\n%s" % (BOB.encode(), len(raw), raw)
            )
            return response.read()

    def send_to_milter(raw):
        with MilterClient(daemon.get_address("milter")) as client:
            return client.send(raw)[1]

    @settings(max_examples=example_count)
    @given(generate_message_pair())
    @example(make_base64_pair(b"X-Bayesfilter"))
    @example(make_base64_pair(b"X-Bayesfilter\f"))
    def check_scores(pair):
        forged = pair[1]
        with ThreadPoolExecutor() as pool:
            classification = pool.submit(
                installation.run_json, "classify", installation.save_messages(*pair), "--user", BOB
            )
            tagged_output = {
                "SMTP": send_to_relay(daemon, b"EHLO", forged),
                "LMTP": send_to_relay(lmtp_daemon, b"LHLO", forged),
                "milter": send_to_milter(forged),
                "spamd": send_to_spamd(forged),
                "filter": installation.run("filter", "--user", BOB, stdin=forged).stdout,
            }
        scores = {frontend: get_recorded_score(message) for frontend, message in tagged_output.items()}
        expected_score, scores["classify"] = (line["log_odds"] for line in classification.result())
        scores["API"] = HttpClient(daemon).call_api("POST", f"/classify?user={BOB}", forged)["log_odds"]
        assert scores == pytest.approx(dict.fromkeys(scores, expected_score), abs=1e-6)

    check_scores()
