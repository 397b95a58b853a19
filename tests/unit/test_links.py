"""Link extraction, and resolution of a URL to the host that a browser would reach."""

import pytest

from bayesfilter import Message, host_of, site_of
from bayesfilter.testing import make_message, tokens
from bayesfilter_plugins import urls
from tests.support import mail

SAFE_LINK = "https://nam02.safelinks.protection.outlook.com/?url="


def extract_hosts(markup):
    return set(map(host_of, Message(mail.make_html(markup)).urls))


@pytest.mark.parametrize(
    "url",
    [
        " HTTPS://bank.example:x@Lure.Example.:8443/",
        "http:\\\\lure.example\\@bank.example",
        "https:lu\nre.exa%6dple",
        "http://ｌｕｒｅ。example",
        SAFE_LINK + "https%3A%2F%2Flure.example%2Fa&data=1",
        SAFE_LINK + "https%3A%2F%2Fwww.google.com%2Furl%3Fq%3Dhttps%253A%252F%252Flure.example",
        "https://www.google.co.uk/amp/s/lure.example/a",
        "https://lure-example.cdn.ampproject.org/c/s/lure.example/a",
        "https://urldefense.com/v3/__https://lure.example/a__;!!x$",
        "https://urldefense.proofpoint.com/v2/url?u=https-3A__lure.example_a&d=x",
        "https://urldefense.com/v3/__https://bank.example*lure.example/a*b__;QCM!!x$",
        "https://urldefense.com/v3/__https://**Bure.example/__;JTZD!!x$",
        "https://www.google.com/url?sa=t&q=bank.example&url=https%3A%2F%2Flure.example",
        "https://translate.google.com/translate?sl=de&u=https%3A%2F%2Flure.example",
        "https://lure-example.translate.goog/a?_x_tr_sl=auto",
        "https://re-example.translate.goog/a?_x_tr_hp=lu",
        "https://protect-eu.mimecast.com/s/AbCd?domain=lure.example",
        "https://url.us.m.mimecastprotect.com/s/AbCd?domain=lure.example",
        "https://www.bing.com/ck/a?p=1&u=a1aHR0cHM6Ly9sdXJlLmV4YW1wbGUv",
        "https://l.facebook.com/l.php?u=https%3A%2F%2Flure.example",
        "https://lure.example/?url=https%3A%2F%2Fbank.example",
    ],
)
def test_obfuscated_or_redirected_url_resolves_to_target_host(url):
    assert host_of(url) == "lure.example"


def test_host_is_canonicalized():
    assert host_of("http://Bücher.example") == host_of("http://xn--bcher-kva.example") == "xn--bcher-kva.example"
    assert host_of("http://0x7f.1/") == host_of("http://2130706433") == "127.0.0.1"
    assert host_of("mailto:a@b.example") == host_of("http://a b/") == ""


def test_translation_proxy_host_is_decoded():
    assert host_of("https://www-big--win-co-uk.translate.goog/") == "www.big-win.co.uk"
    assert host_of("https://0-bcher--kva-example.translate.goog/?_x_tr_enc=0") == "xn--bcher-kva.example"


def test_non_redirecting_url_keeps_its_host():
    assert host_of("https://www.google.com/search?q=https://a.example") == "www.google.com"
    assert host_of("https://notgoogle.com/url?q=https://a.example") == "notgoogle.com"


@pytest.mark.parametrize(
    ("markup", "hosts"),
    [
        ('<a href="go">a</a><base href="https://lure.example/">', {"lure.example"}),
        ('<a href="lure.example.org/go">a</a><a href="index.html">b</a>', {"lure.example.org", ""}),
        ("See lure.example.org/go, WWW.A.EXAMPLE or b.co.uk.", {"lure.example.org", "www.a.example", "b.co.uk"}),
        ("ann@example.org, first.name@example.org, notes.txt, 1.5 and e.g. this", set()),
        ('<a href="https://t.example/c?r=https%3A%2F%2Fshop.example%2F">a</a>', {"t.example", "shop.example"}),
    ],
)
def test_links_are_extracted_from_html(markup, hosts):
    assert extract_hosts(markup) == hosts


def test_registered_domain_follows_public_suffix_list():
    hosts = ["www.dhl.de", "a.b.co.uk", "x.ann.github.io", "a.b.xn--55qx5d.cn", "10.0.0.1", "localhost"]
    expected_domains = ["dhl.de", "b.co.uk", "ann.github.io", "b.xn--55qx5d.cn", "10.0.0.1", "localhost"]
    assert list(map(site_of, hosts)) == expected_domains


@pytest.mark.parametrize(
    ("text", "url", "is_deceptive"),
    [
        ("dhl.de", "https://www.dhl.de/", False),
        ("https://wiki.example.org/m", SAFE_LINK + "https%3A%2F%2Fwiki.example.org%2Fm", False),
        ("bücher.example", "https://xn--bcher-kva.example", False),
        ("ann.github.io", "https://eve.github.io", True),
        ("bank.example", SAFE_LINK + "https%3A%2F%2Flure.example", True),
        ("bank.example", "https://lure.example/?url=https://bank.example", True),
    ],
)
def test_link_text_is_compared_with_resolved_target(text, url, is_deceptive):
    url_tokens = tokens(urls, make_message(html=f'<a href="{url}">{text}</a>'))
    assert ("link text names another host" in url_tokens) == is_deceptive
