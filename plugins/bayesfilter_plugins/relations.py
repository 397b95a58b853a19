"""Whether the sender's name and registered domain match the links, the text and the other headers."""

import re
from collections.abc import Iterator
from itertools import combinations

from bayesfilter import Message, Sender, hookimpl, host_of, site_of

__version__ = "1"

_WORD = re.compile(r"[^\W_]+")
_SIGNING_DOMAIN = re.compile(r"[:;]\s*d=([\w.-]{1,100})")
_HEADERS_WITH_DOMAINS = ("message-id", "reply-to", "list-unsubscribe", "sender")
_MAX_URLS = 40
_MAX_TEXT_CHARACTERS = 20_000
_MIN_NAME_WORD_CHARACTERS = 3
_UNMATCHABLE_DOMAIN = "\0"


def _format_boolean(relation: str, is_true: bool) -> str:
    return f"{relation}: {'yes' if is_true else 'no'}"


def _format_fraction(count: int, total_count: int) -> str:
    if not count:
        return "none"
    if count == total_count:
        return "all"
    return "most" if 2 * count >= total_count else "some"


def _normalize_text(text: str) -> bytes:
    """Return `text` in lower case and without spaces. Deleting from bytes is much faster than replacing in a str."""
    return text.lower().encode(errors="replace").translate(None, b" ")


@hookimpl
def extract_features(message: Message, sender: Sender) -> Iterator[str]:
    """Yield tokens for whether the display name and the registered domain of `sender` occur elsewhere in `message`."""
    if not sender.address:
        yield "no sender"
        return
    # A forger can make everything agree with the forged domain, so a suspect sender's domain matches nothing.
    domain = _UNMATCHABLE_DOMAIN if sender.is_suspect else sender.site
    brand = domain.partition(".")[0].replace("-", "")
    name_words = _WORD.findall(sender.name.lower())
    name = "".join(name_words)
    long_name_words = [word for word in name_words if len(word) >= _MIN_NAME_WORD_CHARACTERS]
    text = _normalize_text(message.text[:_MAX_TEXT_CHARACTERS])
    main_tokens = []  # these are also combined in pairs

    if name:
        is_name_in_domain = brand in name or any(word in brand for word in long_name_words)
        main_tokens.append(_format_boolean("name in site", is_name_in_domain))
        if not is_name_in_domain:
            yield "name in:" + ",".join(_find_matching_address_parts(sender, long_name_words))
        yield _format_boolean("name in text", _normalize_text(name) in text)
    else:
        yield "no name"

    link_domains = [site_of(host) for host in map(host_of, message.urls[:_MAX_URLS]) if host]
    if link_domains:
        main_tokens.append(f"links to site: {_format_fraction(link_domains.count(domain), len(link_domains))}")
        if long_name_words:
            joined_domains = " ".join(set(link_domains))
            yield _format_boolean("name in links", any(word in joined_domains for word in long_name_words))

    normalized_brand = _normalize_text(brand)
    main_tokens.append(_format_boolean("site in text", normalized_brand in text))
    yield from main_tokens
    for pair in combinations(main_tokens, 2):
        yield ", ".join(pair)
    yield _format_boolean("site in subject", normalized_brand in _normalize_text(message.subject))
    yield from _iter_header_tokens(message, domain)


def _find_matching_address_parts(sender: Sender, words: list[str]) -> list[str]:
    """Return which of `subdomain` and `local part` of the address of `sender` contain one of `words`."""
    address_parts = {
        "subdomain": sender.domain.removesuffix(sender.site),
        "local part": sender.address.rpartition("@")[0],
    }
    matches = []
    for part_name, text in address_parts.items():
        if any(word in text for word in words):
            matches.append(part_name)
    return matches


def _iter_header_tokens(message: Message, domain: str) -> Iterator[str]:
    """Yield tokens for whether the registered `domain` signed `message`, and occurs in its other headers."""
    headers = message.headers
    signing_domains = []
    from_clauses = []
    for name, line in zip(headers.names, headers.lines, strict=True):
        if name == "received":
            from_clauses.append(line.partition(" by ")[0])
        elif name == "dkim-signature" and (match := _SIGNING_DOMAIN.search(line)):
            signing_domains.append(site_of(match[1].lower()))
    if signing_domains:
        yield _format_boolean("signed by site", domain in signing_domains)
    elif "message-id" in headers:
        yield "not signed"
    if from_clauses:
        yield _format_boolean("site in received", domain in " ".join(from_clauses).lower())
    for name in _HEADERS_WITH_DOMAINS:
        if value := headers.undecoded(name):
            yield _format_boolean(f"site in {name}", domain in value.lower())
