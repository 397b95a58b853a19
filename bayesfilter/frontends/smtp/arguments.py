"""Parsing and validation of SMTP command arguments, without I/O."""

import re

from bayesfilter.mail.envelope import split_path

XFORWARD_ATTRIBUTES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")

_MAX_HOSTNAME_CHARACTERS = 255
_XTEXT_ESCAPE = re.compile(r"\+(?P<hex>[2-7][\dA-F])")
_CONTROL_CHARACTER = re.compile(r"[\0\r\n]")
_INVALID_HOSTNAME_CHARACTER = re.compile(r"[^\w.:\[\]-]", re.ASCII)


def parse_path_argument(argument: str | None, keyword: str) -> str | None:
    """Return what follows `keyword` ("FROM:" or "TO:") in `argument`, or None if it is invalid or unsafe to forward."""
    if not argument or argument[: len(keyword)].upper() != keyword or _CONTROL_CHARACTER.search(argument):
        return None
    path_and_parameters = argument[len(keyword) :]
    return path_and_parameters if split_path(path_and_parameters) else None


def get_mail_parameter(mail_argument: str, prefix: str) -> str:
    """Return the value of the ESMTP parameter in `mail_argument` that starts with `prefix` (as "SIZE="), or ""."""
    parsed_path = split_path(mail_argument)
    if parsed_path is None:
        return ""
    _, parameters = parsed_path
    for parameter in parameters:
        if parameter.upper().startswith(prefix):
            return parameter[len(prefix) :]
    return ""


def get_declared_size(mail_argument: str) -> int:
    """Return the SIZE parameter of `mail_argument` in bytes, or 0 if it is missing or invalid."""
    size = get_mail_parameter(mail_argument, "SIZE=")
    return int(size) if size.isdecimal() else 0


def parse_xforward_argument(argument: str | None) -> dict[str, str] | None:
    """Return the attributes in XFORWARD's `argument` by upper-case name, or None if it is invalid."""
    if not argument or _CONTROL_CHARACTER.search(argument):
        return None
    attributes = {}
    for assignment in argument.split(" "):
        if assignment:
            name, separator, value = assignment.partition("=")
            if not separator or name.upper() not in XFORWARD_ATTRIBUTES:
                return None
            attributes[name.upper()] = value
    return attributes


def is_xforward_placeholder(value: str) -> bool:
    """Return whether the XFORWARD `value` stands for missing information, as [UNAVAILABLE] does."""
    return value.startswith("[") and value[1:-1].isalpha()


def decode_xtext(xtext: str) -> str:
    """Return `xtext` with its escapes decoded (RFC 3461 §4), except those below +20 or above +7F."""
    return _XTEXT_ESCAPE.sub(lambda match: chr(int(match["hex"], 16)), xtext)


def sanitize_hostname(hostname: str) -> str:
    """Return the HELO `hostname`, truncated and with "?" for each character that is unsafe in a header."""
    return _INVALID_HOSTNAME_CHARACTER.sub("?", hostname[:_MAX_HOSTNAME_CHARACTERS])
