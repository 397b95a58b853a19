"""Anomalies in the headers, such as a Reply-To that differs from From."""

import re
from collections.abc import Iterator

from bayesfilter import Message, binned, hookimpl

__version__ = "2"

_EXPECTED_HEADERS = ("from", "to", "date", "subject", "message-id", "mime-version")
_MAX_SEARCHED_CHARACTERS = 300  # at the end of a header value, where its address is
_ADDRESS = re.compile(r"""[^\s<>,;:"'()@]{1,64}+@[\w.-]{1,255}""")
_MESSAGE_ID = re.compile(r"<[^\s<>@]+@(?P<domain>[^\s<>@]+)>")
_DATE = re.compile(
    r"(?:\w{3}, +)?\d\d? \w{3} (?:19|20)\d\d \d\d:\d\d(?::\d\d)? (?:[+-](?:0\d|1[0-4])[034][05]|[A-Z]{2,3})"
)


def _find_addresses(value: str) -> list[str]:
    return _ADDRESS.findall(value[-_MAX_SEARCHED_CHARACTERS:].lower()) if value else []


def _get_domain(address: str) -> str:
    return address.rpartition("@")[2]


@hookimpl
def extract_features(message: Message) -> Iterator[str]:
    """Yield a token for each anomaly in the headers of `message`, and its binned recipient and hop counts."""
    get_header = message.headers.undecoded
    values = {name: get_header(name) for name in _EXPECTED_HEADERS}
    for name, value in values.items():
        if not value:
            yield f"missing {name}"

    from_addresses = _find_addresses(values["from"])
    from_address = from_addresses[-1] if from_addresses else ""
    from_domain = _get_domain(from_address)
    if from_address:
        decoded_addresses = _find_addresses(message.headers.get("from", ""))
        if set(map(_get_domain, decoded_addresses)) - {from_domain}:
            yield "from name shows another domain"
    reply_addresses = _find_addresses(get_header("reply-to"))
    if reply_addresses and reply_addresses[-1] != from_address:
        yield "reply-to differs from from"
        if _get_domain(reply_addresses[-1]) != from_domain:
            yield "reply-to in another domain"
    if from_address and from_address in values["to"].lower():
        yield "to equals from"
    yield binned("recipients", values["to"].count("@") + get_header("cc").count("@"))
    yield binned("hops", message.headers.names.count("received"))

    if message_id := values["message-id"]:
        match = _MESSAGE_ID.match(message_id)
        if not match:
            yield "malformed message-id"
        elif from_address and not match["domain"].lower().endswith(from_domain):
            yield "message-id in another domain"
    if values["date"] and not _DATE.match(values["date"]):
        yield "malformed date"

    subject = message.subject
    if subject.isupper():
        yield "subject in capitals"
    if "     " in subject:
        yield "subject padded"
    if subject[:3].lower() == "re:":
        has_parent = get_header("in-reply-to") or get_header("references")
        yield "reply" if has_parent else "reply to nothing"
