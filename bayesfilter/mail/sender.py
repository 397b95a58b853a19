"""Parse a message's From header, and authenticate it by the Authentication-Results of trusted verifiers."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from bayesfilter.mail.addresses import parse_addresses, parse_display_name
from bayesfilter.mail.headers import Headers
from bayesfilter.mail.urls import site_of

if TYPE_CHECKING:
    from bayesfilter.config import Settings

# A verifier removes only the forged fields that it can parse, so only a strict subset of the grammar of RFC 8601 is
# trusted. Quoted strings and comments contain sender-controlled text, which could imitate a result.
_COMMENT = r'\([^()"\\]*+\)'
_QUOTED = r'"[^()"\\]++"'
_WORD = r"[a-z0-9_@+/-]++"
_VALUE = rf"(?:{_WORD}(?:\.{_WORD})*+|{_QUOTED})"
_SEPARATOR = rf"[ \t]++(?:{_COMMENT}[ \t]++)?"
_PROPERTY = rf"{_SEPARATOR}(?:header|smtp|policy)\.[a-z-]++={_VALUE}"
_REASON = rf"{_SEPARATOR}reason=(?:{_WORD}|{_QUOTED})"
# The groups are the method, the result and the properties.
_CLAUSE = re.compile(
    rf";[ \t]*+([a-z-]++)=([a-z]++)(?:{_REASON})?((?:{_PROPERTY}){{0,8}}+)(?:[ \t]++{_COMMENT})?[ \t]*+"
)
# The first two groups are the authserv-id and all clauses.
_FIELD = re.compile(rf"[ \t]*+([a-z0-9_-]++(?:\.[a-z0-9_-]++)*+)((?:{_CLAUSE.pattern}){{1,8}}+)")
_FREE_TEXT = re.compile(rf'{_COMMENT}|"(?:[^"]*@)?([\w.-]*)"|{_QUOTED}')
_DOMAIN_PATTERNS_BY_METHOD = {
    method: re.compile(rf"\s{property_name}\s*+=\s*+(?:[^\s@]*+@)*+([\w.-]++)")
    for method, property_name in {"spf": r"smtp\.mailfrom", "dkim": r"header\.[di]", "dmarc": r"header\.from"}.items()
}
_MAX_FIELD_CHARACTERS = 2000
_MAX_FIELD_DOTS = 150
_MAX_FIELDS = 20


class AuthenticationResult(NamedTuple):
    """One check in a trusted Authentication-Results field."""

    method: str
    result: str
    domain: str
    is_aligned: bool
    """`domain` has the same registered domain as From."""


class Sender(NamedTuple):
    """The parsed From header, in lower case except for `name`. Without an address, only `name` can be set."""

    address: str = ""
    name: str = ""
    site: str = ""
    """The registered domain of `address`."""
    results: tuple[AuthenticationResult, ...] = ()
    is_authenticated: bool = False
    """DMARC passed, or SPF or DKIM passed for its registered domain."""
    is_ours: bool = False
    """Its domain is within the `domains` setting."""
    is_suspect: bool = False
    """DMARC failed, or `is_ours` is true without authentication. Its reputation must be ignored."""

    @property
    def has_failed_dmarc(self) -> bool:
        """Whether `results` has a DMARC failure."""
        return any(check.method == "dmarc" and check.result == "fail" for check in self.results)

    @property
    def domain(self) -> str:
        """The domain of `address`."""
        return self.address.rpartition("@")[2]


def is_within_domains(domain: str, domains: Collection[str]) -> bool:
    """Return whether `domain` is one of `domains` or a subdomain of one."""
    return any(domain == parent or domain.endswith("." + parent) for parent in domains)


def _parse_clauses(line: str, authserv_ids: Collection[str]) -> list[tuple[str, str, str]]:
    """Return the method, result and properties of each clause in `line`, if its authserv-id is in `authserv_ids`."""
    name, _, value = line.lower().partition(":")
    is_plain = name == "authentication-results" and len(line) <= _MAX_FIELD_CHARACTERS and line.isascii()
    if not is_plain or line.count(".") > _MAX_FIELD_DOTS:
        return []
    field = _FIELD.fullmatch(value)
    return _CLAUSE.findall(field[2]) if field and field[1] in authserv_ids else []


def _get_trusted_results(
    headers: Headers, settings: "Settings", registered_domain: str
) -> tuple[AuthenticationResult, ...]:
    """Return the results from trusted fields in `headers`, aligned against `registered_domain`.

    For each method, only the topmost field counts: a forged field that was not removed is below the verifier's.
    """
    results: list[AuthenticationResult] = []
    lines = [line for name, line in zip(headers.names, headers.lines, strict=True) if name == "authentication-results"]
    for line in lines[:_MAX_FIELDS]:
        clauses = _parse_clauses(line, settings.authserv_ids)
        # By default OpenDKIM removes a forged field only if it has a DKIM result. Forging a failure gains nothing.
        is_unforgeable = settings.authserv_removes_all or any(method == "dkim" for method, _, _ in clauses)
        settled_methods = {result.method for result in results}
        for method, result, properties in clauses:
            is_trusted = is_unforgeable or result == "fail"
            if is_trusted and method in _DOMAIN_PATTERNS_BY_METHOD and method not in settled_methods:
                domain_match = _DOMAIN_PATTERNS_BY_METHOD[method].search(_FREE_TEXT.sub(r"\1", properties))
                domain = domain_match[1] if domain_match else ""
                is_aligned = site_of(domain) == registered_domain if domain_match else method == "dmarc"
                results.append(AuthenticationResult(method, result, domain, is_aligned))
    return tuple(results)


def parse_sender(headers: Headers, settings: "Settings | None") -> Sender:
    """Return the sender in `headers`. If `settings` is None, no domain is local and no result is trusted."""
    value = headers.undecoded("from")
    if not (addresses := parse_addresses(value)):
        return Sender(name=parse_display_name(value + "<"))
    domain = addresses[0].rpartition("@")[2]
    registered_domain = site_of(domain)
    results = _get_trusted_results(headers, settings, registered_domain) if settings and settings.authserv_ids else ()
    is_ours = settings is not None and is_within_domains(domain, settings.domains)
    sender = Sender(addresses[0], parse_display_name(value), registered_domain, results, is_ours=is_ours)
    if results and sender.has_failed_dmarc:
        return sender._replace(is_suspect=True)
    # With several From addresses, a mail client may display one that was not verified.
    is_only_sender = len(addresses) == headers.names.count("from") == 1
    if is_only_sender and any(check.is_aligned and check.result == "pass" for check in results):
        return sender._replace(is_authenticated=True)
    return sender._replace(is_suspect=True) if sender.is_ours else sender
