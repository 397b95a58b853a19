"""Decode the target from the URL of a known redirector: a service that redirects to a URL embedded in its own."""

import re
import string
from collections.abc import Callable
from urllib.parse import unquote

from bayesfilter.mail.decoding import decode_base64

Decoder = Callable[[str, str], str]
"""Takes a URL's host and its path and query. Returns the target URL, or "" if there is none."""

_URL_SAFE_BASE64 = string.ascii_uppercase + string.ascii_lowercase + string.digits + "-_"
_PROOFPOINT_V3 = re.compile(r"/v3/__(.+?)__;([\w-]*+)")
_PROOFPOINT_PLACEHOLDER = re.compile(r"\*(?:\*([A-Za-z0-9_-]))?")
_TRANSLATION_HOST_PARAMETER = re.compile(r"[?&]_x_tr_(hp|enc)=([^&#]++)")


def _decode_url_safe_base64(text: str) -> str:
    return decode_base64(text.replace("-", "+").replace("_", "/").encode()).decode(errors="replace")


def _make_parameter_pattern(name: str, path: str = "") -> str:
    """Return a pattern for the value of the query parameter `name`, in a URL whose path starts with `path`."""
    return (rf"^/(?:{path})\b.*?" if path else "") + rf"[?&;]{name}=([^&#]++)"


def _make_decoder(*patterns: str) -> Decoder:
    """Return a decoder whose target is the group of the first of `patterns` that matches."""

    def decode_target(_host: str, path_and_query: str) -> str:
        target = ""
        for pattern in patterns:
            if match := re.search(pattern, path_and_query):
                target = match[1]
                break
        if target.startswith("a1aHR0"):  # Bing: `a1`, and then URL-safe base64
            return _decode_url_safe_base64(target[2:])
        if target.startswith(("http-3A", "https-3A")):  # Proofpoint, version 2
            target = target.replace("-", "%").replace("_", "/")
        return unquote(target)

    return decode_target


def _decode_proofpoint(host: str, path_and_query: str) -> str:
    """In version 3, `*` replaces one character of a base64 list after the URL, and `**A` replaces two or more."""
    match = _PROOFPOINT_V3.match(path_and_query)
    if not match:
        return _make_decoder(_make_parameter_pattern("u"))(host, path_and_query)
    characters = _decode_url_safe_base64(match[2])

    def take_characters(placeholder: re.Match[str]) -> str:
        nonlocal characters
        count = _URL_SAFE_BASE64.index(placeholder[1]) + 2 if placeholder[1] else 1
        replacement, characters = characters[:count], characters[count:]
        return replacement

    return _PROOFPOINT_PLACEHOLDER.sub(take_characters, unquote(match[1]), 100)


def _decode_translation_proxy(host: str, path_and_query: str) -> str:
    """The first label of `host` is the target's host, with `-` for a dot and `--` for a hyphen."""
    parameters = dict(_TRANSLATION_HOST_PARAMETER.findall(path_and_query))
    label = parameters.get("hp", "") + host.removesuffix("translate.goog").rstrip(".")
    flags = unquote(parameters.get("enc", "")).split(",")
    if "1" in flags:
        label = label.removeprefix("1-")
    if "0" in flags:
        label = "xn----" + label.removeprefix("0-")
    if not label:
        return ""
    target_host = "-".join(piece.replace("-", ".") for piece in label.split("--"))
    return f"//{target_host}{path_and_query}"


_GOOGLE_DOMAIN = r"google\.(?:com|[a-z]{2}|com?\.[a-z]{2})"
# Only these domains are trusted. Any other host could embed one URL and redirect to another.
_DECODERS_BY_DOMAIN: dict[str, Decoder] = {
    r"safelinks\.protection\.(?:outlook\.com|office365\.us)|(?:check\.)?trendmicro\.com|slack-redir\.net": (
        _make_decoder(_make_parameter_pattern("url"))
    ),
    # With both parameters, `q` is the search that led to `url`.
    _GOOGLE_DOMAIN: _make_decoder(
        r"^/amp/(?:s/)?(.++)",
        _make_parameter_pattern("url", "url"),
        _make_parameter_pattern("q", "url"),
        _make_parameter_pattern("u", "translate|website"),
    ),
    r"translate\.goog": _decode_translation_proxy,
    r"cdn\.ampproject\.org": _make_decoder(r"^/[a-z]{1,2}/(?:s/)?(.++)"),
    r"googleadservices\.com|doubleclick\.net": _make_decoder(_make_parameter_pattern("adurl")),
    r"youtube\.com": _make_decoder(_make_parameter_pattern("q", "redirect")),
    r"lm?\.(?:facebook|instagram|messenger)\.com|bing\.com": _make_decoder(_make_parameter_pattern("u")),
    r"linkedin\.com": _make_decoder(_make_parameter_pattern("url", "redir|safety")),
    r"duckduckgo\.com": _make_decoder(_make_parameter_pattern("uddg")),
    r"vk\.com": _make_decoder(_make_parameter_pattern("to", "away")),
    r"urldefense\.(?:proofpoint\.)?(?:com|us)": _decode_proofpoint,
    r"mimecast(?:protect)?\.com": _make_decoder(_make_parameter_pattern("domain", "s")),
    r"linkprotect\.cudasvc\.com": _make_decoder(_make_parameter_pattern("a")),
    r"secure-web\.cisco\.com": _make_decoder(r"^/[^/]++/(.++)"),
    r"protect\.checkpoint\.com|url\.avanan\.click": _make_decoder(r"^.*?___(.+?)(?:___|\Z)"),
    r"awstrack\.me": _make_decoder(r"^/L0/([^/]++)"),
}
_REDIRECTOR_HOST = re.compile(r"(?:[\w-]++\.)*?(?:" + "|".join(f"({domain})" for domain in _DECODERS_BY_DOMAIN) + ")")
_DECODERS = list(_DECODERS_BY_DOMAIN.values())
_EMBEDDED_URL = re.compile(r"(?i)[=/?](https?(?::/|%3A%2F|%253A)[^&#]++)")


def get_decoder(host: str) -> Decoder | None:
    """Return the decoder for URLs on `host`, or None if it is not a known redirector."""
    match = _REDIRECTOR_HOST.fullmatch(host)
    return _DECODERS[match.lastindex - 1] if match and match.lastindex else None


def find_embedded_url(path_and_query: str) -> str:
    """Return the first URL embedded in `path_and_query`, or "". It is not necessarily a redirect target."""
    match = _EMBEDDED_URL.search(path_and_query)
    return unquote(unquote(match[1])) if match else ""
