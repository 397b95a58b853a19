"""Parsing of spamd requests and formatting of their responses, without I/O."""

import os
import re
import zlib
from typing import NamedTuple

from bayesfilter.classification.explanation import Explanation
from bayesfilter.classification.pipeline import Decision
from bayesfilter.config import Settings
from bayesfilter.log import escape_unprintable
from bayesfilter.mail import verdict_headers
from bayesfilter.model.classification import Classification, Verdict
from bayesfilter.model.counts import LABEL_NAMES, UNLABELED
from bayesfilter.model.posterior import to_log_odds

MAX_HEAD_BYTES = 8192
PONG = b"SPAMD/1.5 0 PONG\r\n"

_REQUEST_LINE = re.compile(
    r"(?P<verb>PING|SKIP|CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|PROCESS|HEADERS|TELL) SPAMC/(?P<version>\d\.\d+)"
)
_MAX_CONTENT_LENGTH_DIGITS = 18
_MAX_REASON_CHARACTERS = 500
_MAX_REPORTED_TOKENS = 10
_MAX_TOKEN_CHARACTERS = 50


class RequestError(Exception):
    """An error that is answered with a sysexits(3) `status` and a `reason`. `wire` is the response."""

    def __init__(self, status: int, reason: str) -> None:
        # Only the status line: if a blank line followed, spamc would report success.
        self.wire = f"SPAMD/1.5 {status} {escape_unprintable(reason)[:_MAX_REASON_CHARACTERS]}\r\n".encode()
        super().__init__(reason)


class Request(NamedTuple):
    """The head of a spamd request: its request line and headers."""

    verb: str
    version: float
    headers: dict[str, str]
    """By lower-case name."""

    @classmethod
    def parse(cls, head: bytes) -> "Request":
        """Return the request in `head`. Raises RequestError if a line is malformed."""
        request_line, *header_lines = head.decode(errors="replace").strip().split("\n")
        match = _REQUEST_LINE.fullmatch(request_line.strip().upper())
        if not match:
            raise RequestError(os.EX_PROTOCOL, "Bad header line")
        headers = {}
        for line in header_lines:
            name, colon, value = line.partition(":")
            if not colon:
                raise RequestError(os.EX_PROTOCOL, "Bad header line")
            headers[name.strip().lower()] = value.strip()
        return cls(match["verb"], float(match["version"]), headers)

    def get_content_length(self) -> int | None:
        """Return the body's length, or None if it ends at EOF. Raises RequestError if Content-length is invalid."""
        if self.verb in ("PING", "SKIP"):
            return 0
        content_length = self.headers.get("content-length")
        if content_length is None:
            return None
        if not content_length.isdecimal() or len(content_length) > _MAX_CONTENT_LENGTH_DIGITS:
            raise RequestError(os.EX_PROTOCOL, "Bad Content-length")
        return int(content_length)

    def decode_body(self, body: bytes, max_bytes: int) -> bytes:
        """Return the message in `body`, decompressed if the request has a Compress header.

        Raises RequestError if the compressed data is invalid or expands to more than `max_bytes`.
        """
        if "compress" not in self.headers:
            return body
        try:
            decompressor = zlib.decompressobj()
            content = decompressor.decompress(body, max_bytes + 1)
        except zlib.error as error:
            raise RequestError(os.EX_DATAERR, f"The message is not zlib data: {error}") from error
        check_size(len(content), max_bytes)
        if not decompressor.eof:
            raise RequestError(os.EX_DATAERR, "The compressed message is truncated")
        return content

    def get_targets(self, header_name: str) -> list[str]:
        """Return which of "local" and "remote" occur in TELL's header `header_name` ("set" or "remove")."""
        value = self.headers.get(header_name, "").lower()
        return [target for target in ("local", "remote") if target in value]

    def get_label(self) -> int:
        """Return the label that a TELL request sets, or `UNLABELED` if it removes one.

        Raises RequestError unless it does exactly one of these.
        """
        label_name = self.headers.get("message-class", "").lower()
        is_set = "local" in self.get_targets("set")
        is_remove = "local" in self.get_targets("remove")
        if is_set and not is_remove and label_name in LABEL_NAMES:
            return LABEL_NAMES.index(label_name)
        if is_remove and not is_set:
            return UNLABELED
        raise RequestError(os.EX_USAGE, "TELL takes Message-class with Set: local, or Remove: local")


def check_size(size_bytes: int, max_bytes: int) -> None:
    """Raise RequestError if a message's `size_bytes` exceeds `max_bytes`."""
    if size_bytes > max_bytes:
        raise RequestError(os.EX_DATAERR, "The message is larger than max_message_size")


def _format_success_head(header_lines: list[str]) -> bytes:
    return "\r\n".join(("SPAMD/1.1 0 EX_OK", *header_lines, "", "")).encode()


def format_verdict_response(request: Request, classification: Classification, body: bytes, settings: Settings) -> bytes:
    """Return the response to `request`: the score of `classification`, the threshold in `settings`, and `body`."""
    threshold = round(to_log_odds(settings.spam_above), 1)
    score = 0.0 if classification.missing_examples else round(classification.log_odds, 1)
    is_spam = classification.verdict is Verdict.SPAM
    # Clients compare the score with the threshold themselves, so rounding must not change the outcome.
    score = max(score, threshold) if is_spam else min(score, threshold - 0.1)
    header_lines = [f"Spam: {is_spam} ; {score:.1f} / {threshold}"]
    # Exim requests a report with version 1.2, and cannot parse a response that has Content-length.
    if request.verb in ("PROCESS", "HEADERS") or (request.verb != "CHECK" and request.version >= 1.3):
        header_lines.insert(0, f"Content-length: {len(body)}")
    return _format_success_head(header_lines) + body


def format_tell_response(request: Request, has_changed: bool) -> bytes:
    """Return the response to the TELL `request`, which confirms the target "local" only if `has_changed`.

    `spamc -C` also names the target "remote". There is no remote database to update, so it is always confirmed.
    """
    header_lines = []
    for request_header, response_header in (("set", "DidSet"), ("remove", "DidRemove")):
        targets = [target for target in request.get_targets(request_header) if has_changed or target == "remote"]
        if targets:
            header_lines.append(f"{response_header}: {','.join(targets)}")
    return _format_success_head(header_lines)


def format_tagged_message(request: Request, content: bytes, decision: Decision, settings: Settings) -> bytes:
    """Return `content` with the header changes of `decision` under `settings`; for HEADERS, without the body.

    Raises RequestError if `request` is HEADERS and `content` contains a NUL byte.
    """
    tagged = verdict_headers.replace_verdict_headers(
        content, decision.get_added_headers(settings), decision.get_removed_headers(settings)
    )
    if request.verb == "PROCESS":
        return tagged
    if b"\0" in content:  # spamc would erase the body from that byte on, but after an error it passes the message on
        raise RequestError(os.EX_DATAERR, "spamc --headers damages a message that has a NUL byte; omit that flag")
    blank_line_end = tagged.find(b"\n", verdict_headers.get_header_length(tagged))
    return tagged if blank_line_end < 0 else tagged[: blank_line_end + 1]


def format_symbols(classification: Classification) -> bytes:
    """Return the body of a SYMBOLS response: a single rule name for the verdict of `classification`."""
    return f"BAYESFILTER_{classification.verdict.upper()}".encode()


def format_report(explanation: Explanation, verdict_id: str) -> bytes:
    """Return the body of a REPORT response for `explanation` and `verdict_id`, in ASCII: Exim puts it in a header."""
    classification = explanation.classification
    lines = [f"bayesfilter: {classification.verdict}, probability {classification.probability:.4f}, id {verdict_id}"]
    if classification.missing_examples:
        lines.append(f"The model needs {classification.missing_examples} lessons.")
    if explanation.log_odds_by_source:
        contributions = {"prior": explanation.prior, **explanation.log_odds_by_source}
        lines += ["", "Evidence, in log-odds:"]
        for source in sorted(contributions, key=lambda source: -abs(contributions[source])):
            lines.append(f"{contributions[source]:+8.2f} {source}")
        lines += ["", "Strongest tokens:"]
        for token in explanation.tokens[:_MAX_REPORTED_TOKENS]:
            lines.append(f"{token.log_odds:+8.2f} {token.plugin}: {token.token[:_MAX_TOKEN_CHARACTERS]}")
    return "".join(escape_unprintable(line) + "\n" for line in lines).encode("ascii", "backslashreplace")
