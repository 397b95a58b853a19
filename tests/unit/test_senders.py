"""Sender parsing and authentication, rule matching, and correspondents."""

import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesfilter import Envelope, Message
from bayesfilter.config import load_settings
from bayesfilter.errors import UsageError
from bayesfilter.features.extraction import load_extractor
from bayesfilter.features.hashing import SLOT_BITS
from bayesfilter.mail.addresses import parse_addresses
from bayesfilter.mail.sender import parse_sender
from bayesfilter.model import correspondents
from bayesfilter.model.rules import Rule, Rules, parse_pattern
from tests.support import mail

SIGNED = "Authentication-Results: mx.example.net; dkim=pass header.d=example.org\n"


def make_sender(author="ann@example.org", headers="", **settings):
    settings = load_settings(os.devnull, domains=["example.net"], authserv_ids=["mx.example.net"], **settings)
    return parse_sender(Message(mail.replace_author(author, mail.make_ham(), headers)).headers, settings)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ('"boss@example.net" <Eve@Evil.Example>', ["eve@evil.example"]),
        ("=?utf-8?q?boss=40example.net_<boss@example.net>?= <eve@evil.example>", ["eve@evil.example"]),
        ("eve@evil.example (boss@example.net)", ["eve@evil.example"]),
        (
            '"Doe, J" <j@a.example>, Team: k@b.example, <l@bücher.example>;',
            ["j@a.example", "k@b.example", "l@xn--bcher-kva.example"],
        ),
        ("undisclosed-recipients:;", []),
    ],
)
def test_address_in_display_name_is_ignored(value, expected):
    assert parse_addresses(value) == expected


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ("mx.example.net; dkim=pass header.d=example.org", True),
        ("MX.Example.NET;\n\tdkim=pass (2048-bit key; unprotected) header.i=@mail.example.org", True),
        ("mx.example.net; spf=pass smtp.mailfrom=bounce@example.org", True),
        ("mx.example.net; dmarc=pass header.from=example.org", True),
        ('mx.example.net; spf=pass (for a@example.org) smtp.mailfrom="b+c=d@example.org"; dkim-atps=neutral', True),
        # OpenDKIM does not remove these forged fields.
        ("mx.example.net.; dkim=pass header.d=example.org", False),
        ("mx.example.net; dkim=pass reason=a.b header.d=example.org", False),
        ("mx.example.net; dkim=pass header.d=example.org; ;x", False),
        ('mx.example.net; dkim=pass header.b=" header.d=example.org" header.d=evil.example', False),
        ("mx.example.net; dkim=pass header.d=evil.example", False),
        ("mx.example.net; dkim=fail header.d=example.org", False),
        ("mx.example.net; dkim=pass header.d=example.org; dmarc=fail header.from=example.org", False),
        ("mx.example.net.evil.example; dkim=pass header.d=example.org", False),
        ("evil.example (mx.example.net); dkim=pass header.d=example.org", False),
        ('mx.example.net; spf=fail smtp.mailfrom="; dkim=pass header.d=example.org "@evil.example', False),
        ("mx.example.net; dkim=none (; dkim=pass header.d=example.org)", False),
        ("mx.example.net; dkim=none\nAuthentication-Results: mx.example.net; dkim=pass header.d=example.org", False),
        ("mx.example.net; dkim=pass header.d=example.org\nFrom: other@example.org", False),
    ],
)
def test_authentication_requires_aligned_pass_from_trusted_authserv_id(results, expected):
    headers = f"Authentication-Results: {results}\n"
    assert make_sender(headers=headers, authserv_removes_all=True).is_authenticated == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (["spf=pass smtp.mailfrom=example.org"], []),
        (["dmarc=pass header.from=example.org; dkim-atps=neutral"], []),
        (["dmarc=pass header.from=example.org", "dkim=fail header.d=example.org"], ["dkim=fail"]),
        (["dkim=none", "spf=pass smtp.mailfrom=example.org"], ["dkim=none"]),
        (["dmarc=pass header.from=example.org", "dmarc=fail header.from=example.org"], ["dmarc=fail"]),
        (["dkim=none; spf=pass smtp.mailfrom=example.org"], ["dkim=none", "spf=pass"]),
    ],
)
def test_field_without_dkim_result_reports_only_failures_by_default(fields, expected):
    headers = "".join(f"Authentication-Results: mx.example.net; {field}\n" for field in fields)
    assert [f"{result.method}={result.result}" for result in make_sender(headers=headers).results] == expected


def test_results_are_ignored_without_authserv_ids(extractor):
    signed = Message(mail.replace_author("ann@example.org", mail.make_ham(), SIGNED))
    unsigned = Message(mail.replace_author("ann@example.org", mail.make_ham(), ""))
    assert extractor.parse_sender(signed) == extractor.parse_sender(unsigned)


@given(st.text('a@<>"(),;:\\ =?.', max_size=40), st.text('a=;()" .@', max_size=40))
def test_arbitrary_header_text_parses_as_unauthenticated(author, results):
    assert not make_sender(author, f"Authentication-Results: mx.example.net; {results}\n").is_authenticated


def test_forged_sender_shares_few_tokens_with_authenticated_sender():
    extractor = load_extractor(load_settings(os.devnull, authserv_ids=["mx.example.net"]))

    def extract_sender_keys(headers):
        (features,) = extractor.extract([Message(mail.replace_author("ann@example.org", mail.make_ham(), headers))])
        return {key for key in features.keys.tolist() if extractor.namespaces[key >> SLOT_BITS] == "sender"}

    signed_keys = extract_sender_keys(SIGNED)
    forged_keys = extract_sender_keys("")
    assert len(signed_keys & forged_keys) < len(signed_keys) / 4


def test_features_are_independent_of_receiving_server_or_date(extractor):
    def make_received_message(server, day):
        date = f"{day} Jan 2027 10:00:{day} +0000"
        hop = f"Received: from out.example.org ([198.51.100.7]) by {server} with ESMTP id {day}; {date}\nDate: {date}\n"
        return Message(mail.replace_author("ann@example.org", mail.make_ham(), hop))

    first, second = extractor.extract(
        [make_received_message("mx1.example.net", 11), make_received_message("new.example.net", 22)]
    )
    assert first.keys.tolist() == second.keys.tolist()


@pytest.mark.parametrize(
    ("user_input", "pattern"),
    [
        (" Ann@Example.ORG\r", "ann@example.org"),
        ("Ann Lee <ann@example.org>", "ann@example.org"),
        *[(spelling, "@example.org") for spelling in ("@Example.org.", "*@example.org", "example.org")],
        ("@bücher.example", "@xn--bcher-kva.example"),
    ],
)
def test_rule_pattern_is_normalized(user_input, pattern):
    assert parse_pattern(user_input) == pattern


@pytest.mark.parametrize("user_input", ["", "@", "ann", "ann@", "a*@example.org", "@*.example.org", "a@b.org, c@d.org"])
def test_invalid_rule_pattern_is_rejected(user_input):
    with pytest.raises(UsageError):
        parse_pattern(user_input)


def test_most_specific_rule_takes_precedence():
    domain_rule = Rule("@example.org", "block")
    address_rule = Rule("ann@example.org", "allow")
    user_rule = Rule("@example.org", "allow", "bob", True)
    rules = Rules([domain_rule, address_rule, user_rule])
    assert rules.match([], make_sender("ann+news@example.org", SIGNED), "") == address_rule
    assert (
        rules.match([], make_sender(), "")
        == rules.match([], make_sender("cy@mail.example.org", SIGNED), "")
        == domain_rule
    )
    assert rules.match(["bob"], make_sender(), "") == user_rule
    assert rules.match([], make_sender("ann@notexample.org"), "") is None
    assert rules.match(["bob"], make_sender("eve@evil.example"), "Bounce@Example.org") == domain_rule


OUTGOING = mail.compose_message("Hello", headers="Cc: Cy <Cy@example.com>\nMessage-ID: <1@example.net>\n")


def record_correspondents(raw, envelope=None):
    """Return the correspondents of the outgoing message `raw`. Every entry is merged twice, to test deduplication."""
    entries = correspondents.create_entries(Message(raw, envelope), ["example.net"])
    shards = {
        index: correspondents.merge_into_shard(b"", shard_entries * 2)
        for index, shard_entries in correspondents.group_by_shard(entries).items()
    }
    return correspondents.Correspondents(shards)


def test_outgoing_message_records_correspondents():
    known = record_correspondents(OUTGOING)
    assert len(known) == 2
    assert "cy@example.com" in known
    assert "<1@example.net>" in known
    assert "di@example.com" not in known


def test_automatic_reply_records_no_correspondents():
    assert not record_correspondents(b"Auto-Submitted: auto-replied\r\n" + OUTGOING)
    assert not record_correspondents(OUTGOING, Envelope("<>", ("<cy@example.com>",)))


def test_old_message_records_no_correspondents():
    assert not record_correspondents(b"Date: 1 Jan 2001 10:00 +0000\r\n" + OUTGOING)


def test_correspondents_expire_after_one_year(monkeypatch):
    known = record_correspondents(OUTGOING)
    assert "cy@example.com" in known
    later = time.time() + 366 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert "cy@example.com" not in known
    assert not any(correspondents.merge_into_shard(shard, []) for shard in known.shards.values())
