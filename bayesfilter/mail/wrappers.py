"""Unwrap the message that a label applies to, when a filter or a reporting user has attached it to another.

A spammer can imitate any wrapper, and could thereby choose what is trained on when their mail is reported. They
cannot prevent the receiving server from adding its Received field, so only wrappers of local origin are unwrapped.
"""

import re
from collections.abc import Iterable

from bayesfilter.config import Settings
from bayesfilter.mail.message import Message
from bayesfilter.mail.mime import Part
from bayesfilter.mail.sender import parse_sender

_BY_CLAUSE = re.compile(r"(?i)\sby\s")
# The protocol names are those of RFC 3848.
_AUTHENTICATED_SUBMISSION = re.compile(r"(?i)\s*+[\w.-]++\s++(?:\([^()]*+\)\s++)?with\s++(?:utf8|e)smtps?a\b")
_SPAMASSASSIN_HOP = re.compile(r"(?i)received: from localhost by \S++\s++with SpamAssassin\b")
_FORWARD_PREFIX = re.compile(r"(?i)\W{0,3}(?:fwd?|wg|tr|rv|enc|vs|vb|vl|doorst|i|pd|пересл|转发|転送)\s?[:：]")
_BOUNCE_SENDER = re.compile(r"(?i)mailer-daemon|mail delivery (?:sub)?system")
_BOUNCE_SUBJECT = re.compile(r"(?i)undeliver|returned mail|failure notice|delivery (?:status|fail|has fail)")
_AUTOMATIC_MAIL_HEADERS = ("list-id", "x-failed-recipients")
_MAX_COVER_NOTE_BYTES = 4000  # including markup


def find_originals(
    message: Message, settings: Settings, reported_as: str | None = None, *, is_trusted: bool = False
) -> list[Message]:
    """Return the messages inside SpamAssassin's wrapper or inside a report, or else `[message]`.

    Args:
        message: The possible wrapper.
        settings: Provides the local domains and the trusted verifiers.
        reported_as: The label, if someone submitted `message` explicitly. None if it was only moved between
            folders, in which case it is not treated as a report.
        is_trusted: Skip the checks of the wrapper's origin, at the operator's request.
    """
    if not message.headers.undecoded("content-type").lower().startswith(("multipart/", "message/")):
        return [message]
    root = message.parts[0]
    parts = [part for part in root.children if part.parameters.get("x-spam-type") == "original"]
    if parts:
        has_spamassassin_hop = any(map(_SPAMASSASSIN_HOP.match, message.all_received))
        is_wrapper = is_trusted or (len(parts) == 1 and has_spamassassin_hop and _has_internal_origin(message))
        return (_parse_attached(parts) if is_wrapper else []) or [message]
    parts = _find_reported_parts(message, root, reported_as, is_trusted) if reported_as else []
    if not parts:
        return [message]
    if not (is_trusted or _has_internal_origin(message) or _is_from_local_user(message, settings)):
        return [message]
    originals = []
    for attached in _parse_attached(parts):
        # Without `reported_as`: the label applies to the message as it arrived, even if it has another attached.
        originals += find_originals(attached, settings)
    return originals or [message]


def get_identities(messages: Iterable[Message]) -> set[bytes]:
    """Return every identity under which one of `messages` may be stored."""
    return {identity for message in messages for identity in message.identities}


def _parse_attached(parts: list[Part]) -> list[Message]:
    messages = [Message(part.content) for part in parts]
    return [message for message in messages if message.is_mail]


def _has_internal_origin(message: Message) -> bool:
    """Return whether `message` has only internal hops and no verdict header.

    Behind a proxy, external mail also has only internal hops, but it has then passed through this filter.
    """
    return "received" not in message.headers and not message.was_filtered


def _is_from_local_user(message: Message, settings: Settings) -> bool:
    """Return whether a local user sent `message`, by SMTP authentication or an authenticated local domain."""
    sender = parse_sender(message.headers, settings)
    # The first visible Received field is the hop on which the message entered, which the local server recorded.
    by_clauses = _BY_CLAUSE.split(message.headers.undecoded("received"))[1:]
    # A second "by" was injected by the client, in a name that it chose.
    if len(by_clauses) == 1 and _AUTHENTICATED_SUBMISSION.match(by_clauses[0]):
        return sender.is_ours or not message.was_filtered
    return sender.is_ours and sender.is_authenticated


def _find_reported_parts(message: Message, root: Part, label: str, is_trusted: bool) -> list[Part]:
    """Return the attached messages under `root`, if `message` is a report of them as `label`; otherwise []."""
    attached = [root] if _is_message(root) else [part for part in root.children if _is_message(part)]
    if root.content_type == "multipart/report":  # a bounce or a receipt, unless it is an abuse report (RFC 5965)
        return attached if root.parameters.get("report-type", "").lower() == "feedback-report" else []
    if not attached or _is_automatic(message):
        return []
    if _FORWARD_PREFIX.match(message.subject) or _is_message(root):
        return attached
    # Ordinary ham often has a message attached, so a short cover note indicates a report only for spam. Without
    # Received fields, which an export may have removed, `message` could be the spam itself.
    note_bytes = sum(part.size for part in root.children if part not in attached)
    has_known_origin = is_trusted or bool(message.all_received)
    return attached if label == "spam" and note_bytes <= _MAX_COVER_NOTE_BYTES and has_known_origin else []


def _is_message(part: Part) -> bool:
    return part.content_type in ("message/rfc822", "message/global") or part.filename.lower().endswith(".eml")


def _is_automatic(message: Message) -> bool:
    """Return whether `message` is a bounce, an automatic reply or mail from a list."""
    headers = message.headers
    return bool(
        message.is_from_null_sender
        or any(name in headers for name in _AUTOMATIC_MAIL_HEADERS)
        or headers.undecoded("auto-submitted").lower().startswith("auto-replied")
        or _BOUNCE_SENDER.search(headers.undecoded("from"))
        or (_BOUNCE_SUBJECT.search(message.subject) and not _FORWARD_PREFIX.match(message.subject))
    )
