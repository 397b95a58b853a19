"""Find URLs in text, and determine the host and the registered domain that each leads to. Nothing is fetched."""

import re
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import ada_url

from bayesfilter.mail import limits, redirectors

_URL_CHARACTERS = r"""[^\s<>"'()\[\]]{1,2000}"""
# Each pattern starts with a literal, which the regex engine searches for quickly.
_URL_WITH_SCHEME = re.compile(rf"://(?i:(?<=(https)://)|(?<=(http)://)|(?<=(ftp)://))({_URL_CHARACTERS})")
_LAST_LABEL = re.compile(rf"\.(?<=\w\.)([a-z]{{2,24}}+|[A-Z]{{2,24}}+)(?![\w@(-]|\.\w)(/{_URL_CHARACTERS})?")
_REVERSED_LABELS = re.compile(r"[\w-]++(?:\.[\w-]++)*+(?![/@\\=%])")
_BARE_DOMAIN = re.compile(r"((?:[\w-]{1,63}\.){1,10}[\w-]{2,24})(?::\d+)?(?:[/?#]|$)")
_ORIGIN = re.compile(r"(?i)[\0- ]*+(?:(?:https?|ftp):[/\\]*+|[/\\]{2,}+)([^/\\?#]*+)")
_TRAILING_PUNCTUATION = ".,;:!?"
_MAX_TEXT_CHARACTERS = 256 * 1024
_MAX_URL_CHARACTERS = 4000
_MAX_AUTHORITY_CHARACTERS = 300
_MAX_REDIRECTS = 4


@cache
def _load_public_suffix_list() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_encoded_idn=False)  # it loads three times as fast without encoded IDNs


@lru_cache(maxsize=4096)
def site_of(host: str) -> str:
    """Return the registered domain of `host` by the public suffix list, such as `example.co.uk` or `name.github.io`.

    Return `host` itself if it is an IP address or has no registered domain.
    """
    labels = host.split(".")
    is_punycode = "xn--" in host and host.isascii()
    unicode_host = ada_url.idna_to_unicode(host) if is_punycode else host
    unicode_domain = _load_public_suffix_list().privatesuffix(unicode_host)
    if not unicode_domain or labels[-1].isdigit():
        return host
    label_count = unicode_domain.count(".") + 1
    return ".".join(labels[-label_count:])


@lru_cache(maxsize=1024)
def _is_top_level_domain(label: str) -> bool:
    return bool(_load_public_suffix_list().publicsuffix(f"a.{label}", accept_unknown=False))


def _find_bare_urls(text: str) -> list[str]:
    """Return the URLs without a scheme in `text`, such as `example.com/page`, which mail clients turn into links."""
    urls = []
    for last_label in islice(_LAST_LABEL.finditer(text), limits.MAX_URLS):
        # A regex cannot match backwards, so the preceding labels are matched in reversed text.
        preceding_text = text[max(0, last_label.start() - 120) : last_label.start()]
        match = _REVERSED_LABELS.match(preceding_text[::-1])
        if not match:
            continue
        reversed_labels = match[0]
        if reversed_labels.lower().endswith(".www") or _is_top_level_domain(last_label[1]):
            urls.append(f"http://{reversed_labels[::-1]}{last_label[0]}")
    return urls


def find_urls(text: str) -> list[str]:
    """Return up to `limits.MAX_URLS` URLs in the plain `text`: those with a scheme, and then those without."""
    text = text[:_MAX_TEXT_CHARACTERS]
    urls = [f"{https or http or ftp}://{remainder}" for https, http, ftp, remainder in _URL_WITH_SCHEME.findall(text)]
    urls += _find_bare_urls(text)
    return [url.rstrip(_TRAILING_PUNCTUATION) for url in urls[: limits.MAX_URLS]]


def normalize_base(url: str) -> str:
    """Return `url`, the `href` of a `base` element, in ASCII, or "" if it is invalid.

    The result is truncated, so that resolving each link against it is cheap.
    """
    try:
        base = ada_url.URL(resolve_url(url[:_MAX_URL_CHARACTERS]))
    except ValueError:
        return ""
    return f"{base.protocol}//{base.host[-_MAX_AUTHORITY_CHARACTERS:]}{base.pathname[:_MAX_AUTHORITY_CHARACTERS]}"


def resolve_url(url: str, base: str = "") -> str:
    """Return the link target `url` resolved against `base`, which is a result of `normalize_base`.

    Without `base`, a target such as `example.com/page` is treated as an HTTP URL, as mail clients do.
    """
    if url.startswith(("https://", "http://")):
        return url
    if base:
        with suppress(ValueError):
            return ada_url.join_url(base, url[:_MAX_URL_CHARACTERS])
    domain = _BARE_DOMAIN.match(url)
    is_domain = domain and (url.startswith("www.") or _is_top_level_domain(domain[1].rpartition(".")[2]))
    return f"http://{url}" if is_domain else url


@lru_cache(maxsize=4096)
def _parse_authority(authority: str) -> tuple[str, redirectors.Decoder | None]:
    """Return the WHATWG-normalized host in `authority` ("" if invalid), and its decoder if it is a redirector."""
    try:
        host = ada_url.URL(f"http://{authority}").hostname.rstrip(".")
    except ValueError:
        return "", None
    return host, redirectors.get_decoder(host)


def _resolve_redirects(url: str) -> tuple[str, str]:
    """Return the host, and the path and query, of the final target of `url` after known redirectors."""
    host = path_and_query = ""
    for _ in range(_MAX_REDIRECTS):
        if not url.isprintable():  # browsers ignore tabs and newlines in a URL
            url = url.replace("\t", "").replace("\n", "").replace("\r", "")
        origin = _ORIGIN.match(url)
        if not origin:
            break
        host_and_port = origin[1].rpartition("@")[2]
        next_host, decode_target = _parse_authority(host_and_port[-_MAX_AUTHORITY_CHARACTERS:])
        if not next_host:
            break
        host = next_host
        path_and_query = url[origin.end() : origin.end() + _MAX_URL_CHARACTERS]
        target = decode_target(host, path_and_query) if decode_target else ""
        if not target:
            break
        url = f"//{target}" if _BARE_DOMAIN.match(target) else target
    return host, path_and_query


_resolve_redirects_cached = lru_cache(maxsize=512)(_resolve_redirects)  # several plugins resolve the same links


def host_of(url: str) -> str:
    """Return the host that `url` leads to after known redirectors, in lower-case ASCII, or "" if it has none."""
    resolve = _resolve_redirects_cached if len(url) <= _MAX_URL_CHARACTERS else _resolve_redirects
    host, _ = resolve(url)
    return host


def find_embedded_urls(urls: list[str]) -> list[str]:
    """Return the URLs embedded in the paths and queries of `urls`, as by unknown redirectors and click trackers."""
    embedded_urls = []
    for url in urls:
        if url.find("http", 4) > 0:  # after the scheme
            _, path_and_query = _resolve_redirects(url)
            if embedded_url := redirectors.find_embedded_url(path_and_query):
                embedded_urls.append(embedded_url)
    return embedded_urls
