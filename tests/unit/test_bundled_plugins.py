"""The tokens of the bundled plugins."""

import pytest

from bayesfilter import Message, binned
from bayesfilter.testing import make_message, tokens
from bayesfilter_plugins import bigrams, header_flags, headers, structure, subject, urls, words
from tests.support import mail


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [
        (words, {"buy", "now", "!!!", "extraordinarily", "cheap"}),
        (bigrams, {"buy now", "now !!!", "!!! extraordinarily", "extraordinarily cheap"}),
        (subject, {"hi", "there", "hi there"}),
    ],
)
def test_text_plugin_tokens(plugin, expected):
    message = make_message("Buy NOW!!! Extraordinarily cheap", subject="Hi there")
    assert tokens(plugin, message) == expected


def test_word_limit_keeps_both_ends_of_text():
    message = make_message(" ".join(f"w{number}" for number in range(100)))
    assert tokens(words, message, limit=5) == {"w0", "w1", "w2", "w3", "w99"}


def test_header_tokens_are_prefixed_with_field_name():
    actual_tokens = tokens(headers, Message(b"X-Mailer: Big Mail\nPrecedence:bulk\nFrom: =?utf-8?q?Zo=C3=AB?=\n\nbody"))
    assert actual_tokens == {"x-mailer: big", "x-mailer: big mail", "precedence: bulk", "from: zoë"}


def test_header_flags_are_set_only_for_suspicious_headers():
    suspicious = make_message(
        from_="a@one.example", reply_to="b@two.example", subject="ACT NOW", date="Sat, 2 Jan 2027 10:00:00 +0000"
    )
    expected = {"reply-to differs from from", "missing message-id", "subject in capitals"}
    assert expected <= tokens(header_flags, suspicious)
    ordinary = make_message(
        from_="A <a@one.example>", reply_to="a@one.example", subject="Hi", message_id="<1@one.example>"
    )
    assert expected.isdisjoint(tokens(header_flags, ordinary))


def test_url_tokens_describe_link_hosts():
    actual_tokens = tokens(
        urls, make_message("see HTTP://bank.example@Www.Shop.co.uk:80/buy, www.b.example. or http://10.0.0.1/")
    )
    assert {
        "host:www.shop.co.uk",
        "site:shop.co.uk",
        "host:www.b.example",
        "host is a number",
        "links:2-3",
    } <= actual_tokens


@pytest.mark.parametrize(
    ("text", "is_deceptive"), [("www.<b>bank</b>.example/login", True), ("shop.example", False), ("Log in", False)]
)
def test_link_text_naming_another_host_is_flagged(text, is_deceptive):
    actual_tokens = tokens(urls, make_message(html=f'<a href="https://go.shop.example/x">{text}</a>'))
    assert ("link text names another host" in actual_tokens) == is_deceptive


def test_structure_tokens_describe_mime_parts():
    attachment = "Content-Type: application/zip\nContent-Disposition: attachment;\n"
    attachment += " filename*0*=utf-8''r%C3%A9;\n filename*1=sume.EXE\n\nx"
    actual_tokens = tokens(
        structure, Message(mail.make_multipart("mixed", "Content-Type: text/html\n\n<form><img src=x>", attachment))
    )
    assert {
        "order:From>To",
        "part:application/zip",
        "extension:exe",
        "filename: résume",
        "tag:form",
        "images:1",
    } <= actual_tokens


def test_bin_boundaries_are_powers_of_two():
    assert [binned("n", value) for value in (0, 1, 2, 3.5, 4, 1000)] == [
        "n:0",
        "n:1",
        "n:2-3",
        "n:2-3",
        "n:4-7",
        "n:512-1023",
    ]
