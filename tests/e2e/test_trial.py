"""In trial mode, or without a verdict, another filter's headers are preserved."""

import re

import pytest

from bayesfilter.mail.verdict_headers import parse_other_filter_verdict
from tests.support import mail

OTHER_FILTER_HEADERS = b"X-Spam-Flag: YES\r\nX-Spam-Status: Yes, score=9\r\n"


def strip_first_verdict_header(delivered):
    verdict_header, _, remainder = delivered.partition(b"\r\n")
    assert re.fullmatch(rb"X-Bayesfilter: \w+; probability=.*", verdict_header)
    return remainder


@pytest.mark.parametrize("state", ["trial", "untrained", "unscored"])
def test_other_filter_headers_are_preserved(installation, sink, state):
    if state == "unscored":
        installation.install_plugin("corrupting", "message.text = None")
    installation.configure(trial=state == "trial", model__minimum_lessons=1000 if state == "untrained" else None)
    daemon = installation.serve(sink, quarantine_above=0.9, reject_above=0.95)
    for message in (OTHER_FILTER_HEADERS + mail.make_ham(), mail.make_spam()):
        assert daemon.send(b"X-Bayesfilter: forged\r\n" + message) == 250
        assert strip_first_verdict_header(sink.last_content) == message
        assert strip_first_verdict_header(installation.run("filter", stdin=message).stdout) == message


def test_other_verdict_is_recorded_only_in_trial_mode(installation, sink):
    messages = [
        OTHER_FILTER_HEADERS + mail.make_ham(),
        b"X-Spam-Status: No, tests=BAYES_00\r\n" + mail.make_ham(),
        mail.make_spam(),
    ]
    trial_options = {"args": [*installation.program, "serve", "--trial"]}
    for popen_options in (trial_options, None):
        daemon = installation.serve(sink, popen=popen_options)
        for message in messages:
            daemon.send(message)
        daemon.stop()
    other_verdicts = [entry["other_verdict"] for entry in installation.run_json("history")]
    assert other_verdicts == [None, None, None, "none", "ham", "spam"]
    result = installation.run("history", "--disagreements")
    assert re.findall(r"\w+ \(other: \w+\)", result.out) == [
        "spam (other: none)",
        "ham (other: spam)",
    ]


@pytest.mark.parametrize(
    ("header", "verdict"),
    [
        ("X-Spam: Yes", "spam"),
        ("X-Spamd-Result: default: False [1.20 / 15.00];", "ham"),
        ("X-Rspamd-Action: add header", "spam"),
        ("X-Rspamd-Action: no action", "ham"),
        ("x-bogosity: Unsure, tests=bogofilter", "ham"),
        ("X-CRM114-Status: SPAM ( -12.0 )", "spam"),
        ("X-Spam-Level: ***", "none"),
    ],
)
def test_other_filter_verdict_is_parsed(header, verdict):
    assert parse_other_filter_verdict(mail.compose_message("X-Spam-Flag: YES", headers=header + "\n")) == verdict
