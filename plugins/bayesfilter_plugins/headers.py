"""Pairs of neighbouring words in the headers, each with its header's name."""

import re
from functools import lru_cache

from bayesfilter import Message, Sender, Words, hookimpl

__version__ = "3"

# Signatures and tracking data: kilobytes of tokens that never recur. The subject has its own plugin.
_OPAQUE_HEADER = re.compile(
    r"subject|arc-.*|.*signature.*|autocrypt.*|(?:x-)?face|thread-index|x-gm-.*|x-google-smtp-source|x-sg-.*"
    r"|x-ms-.*|x-microsoft-.*|x-ymail-.*|x-sonic-.*|x-entity-id|.*ironport.*"
)
# Dates, and headers that the receiving servers add, describe when and where mail arrived. Their tokens become stale.
_ARRIVAL_HEADER = re.compile(r"date|received-spf|x-greylist|dkim-filter|.*authentication-(?:results|warning)")
_SIGNING_DOMAIN = re.compile(r"[:;]\s*d=([\w.-]{1,100})")
_BY_CLAUSE = re.compile(r"\sby\s")
_ADDRESS_HEADERS = ("from", "to", "cc", "reply-to")
_TRACE_HEADERS = ("received", "x-received")
_SENDER_IDENTITY_HEADERS = ("from", "sender", "reply-to", "message-id", "dkim-signature")
_MAX_LINE_CHARACTERS = 300


@lru_cache(maxsize=2048)
def _is_informative(name: str) -> bool:
    return not (_OPAQUE_HEADER.fullmatch(name) or _ARRIVAL_HEADER.fullmatch(name))


@hookimpl
def extract_features(message: Message, sender: Sender) -> Words:
    """Return the header lines of `message`. If `sender` is suspect, omit those that claim its identity."""
    headers = message.headers
    lines = []
    decoded_names = set()
    excluded_names = _SENDER_IDENTITY_HEADERS if sender.is_suspect else ()
    for name, line in zip(headers.names, headers.lines, strict=True):
        if name in _TRACE_HEADERS:
            from_clause = _BY_CLAUSE.split(line[:_MAX_LINE_CHARACTERS], 1)[0]
            lines.append(from_clause.partition(";")[0])  # the date follows the semicolon
        elif _is_informative(name) and name not in excluded_names:
            if "=?" not in line or name not in _ADDRESS_HEADERS:
                lines.append(line[:_MAX_LINE_CHARACTERS])
            elif name not in decoded_names:
                decoded_names.add(name)
                lines += [f"{name}: {value[:_MAX_LINE_CHARACTERS]}" for value in headers.get_all(name)]
    if not sender.is_suspect and (match := _SIGNING_DOMAIN.search(":" + headers.undecoded("dkim-signature"))):
        lines.append(f"dkim-signature: {match[1]}")
    return Words("\n".join(lines), pairs=True, labelled=True, limit=1500)
