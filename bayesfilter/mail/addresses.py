"""Parse the addresses and the display name in a header such as From (RFC 5322 §3.4). Malformed input never raises."""

import re

from bayesfilter.mail.decoding import decode_words
from bayesfilter.mail.folding import to_display_text
from bayesfilter.mail.urls import host_of

_MAX_VALUE_CHARACTERS = 16 * 1024
_MAX_NAME_CHARACTERS = 1000
_MAX_LOCAL_PART_CHARACTERS = 100
_MAX_DOMAIN_CHARACTERS = 255
_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = r"\((?:[^()\\]++|\\.|\([^()]*+\))*+\)"
_ATOM = r'(?:[^\s<>,;:"()@\\]++|\\.?)++'
# The groups are an address in angle brackets, a bare address and a separator. An address inside a quoted string, a
# comment or an encoded word is part of a display name, and is not captured. Quoted pairs are consumed outside those
# too, and the repetition in angle brackets is bounded; otherwise unclosed delimiters would take quadratic time.
_TOKEN = re.compile(
    rf"<\s*+((?:{_QUOTED}|[^<>\"]++){{0,8}}+)>|{_QUOTED}(?!@)|{_COMMENT}|=\?[^?\s]++\?.\?[^?]*+\?="
    rf"|((?:{_QUOTED}|{_ATOM})@{_ATOM})|([,;])|(?:{_ATOM}|@)++",
    re.DOTALL,
)
_FINAL_SEPARATOR = ("", "", ",")


def normalize_address(address: str) -> str:
    """Return `address` in lower case with its domain in ASCII, or "" if it lacks a local part or a domain."""
    local_part, _, domain = address.strip().lower().rpartition("@")
    if not domain.isascii():
        domain = host_of(f"//{domain}")
    if not (local_part and domain):
        return ""
    return f"{local_part[-_MAX_LOCAL_PART_CHARACTERS:]}@{domain.rstrip('.')[-_MAX_DOMAIN_CHARACTERS:]}"


def parse_addresses(value: str) -> list[str]:
    """Return the normalized addresses in the header `value`, whose encoded words must not have been decoded."""
    addresses: list[str] = []
    bracketed_address = bare_address = ""
    tokens = _TOKEN.findall(value, 0, _MAX_VALUE_CHARACTERS)
    for bracketed_token, bare_token, separator in [*tokens, _FINAL_SEPARATOR]:
        bracketed_address = bracketed_token or bracketed_address
        bare_address = bare_token or bare_address
        if separator:
            if address := normalize_address(bracketed_address or bare_address):
                addresses.append(address)
            bracketed_address = bare_address = ""
    return addresses


def parse_display_name(value: str) -> str:
    """Return the decoded name in the header `value`: the text before the last `<`, or else after the first `(`."""
    value = value[:_MAX_NAME_CHARACTERS]
    name, bracket, _ = value.rpartition("<")
    if not bracket:
        name = value.partition("(")[2]
    return to_display_text(decode_words(name)).strip(" \t\"'()")
