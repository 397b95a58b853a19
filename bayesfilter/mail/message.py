"""`Message`: the parsed message that plugins receive, its identity, and the copy that is stored for training."""

import hashlib
import math
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import compress
from typing import Any, Generic, TypeVar

from bayesfilter.mail import display, limits, normalization
from bayesfilter.mail.context import parse_context, serialize_context
from bayesfilter.mail.decoding import decode_words
from bayesfilter.mail.envelope import Envelope
from bayesfilter.mail.folding import to_display_text
from bayesfilter.mail.headers import Headers, find_body, split_fields, split_fields_with_detection
from bayesfilter.mail.html.reader import Html
from bayesfilter.mail.limits import Limit
from bayesfilter.mail.line_endings import LF
from bayesfilter.mail.mime import NO_HEADERS, MimeSplitter, Part
from bayesfilter.mail.stages import Stage, StageRunner
from bayesfilter.mail.urls import find_embedded_urls, find_urls

_FIELD = re.compile(rb".+(?:\n[ \t].*)*\n?")
_IDENTIFYING_HEADERS = ("from", "date", "subject", "message-id")
_MAX_COPY_BYTES = 8 * 1024 * 1024
_MAX_LOGGED_CHARACTERS = 200

Value = TypeVar("Value")


class _cached_property(Generic[Value]):
    """`functools.cached_property` without its lock, which in Python 3.11 lets one message block all others."""

    def __init__(self, compute: Callable[["Message"], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, message: "Message", _owner: object = None) -> Value:
        value = self._compute(message)
        setattr(message, self._compute.__name__, value)
        return value


def _find_body_end(data: bytes, start: int) -> int:
    """Return the end of `data[start:]` without trailing newlines, which mailboxes and SMTP add and remove."""
    end = len(data)
    window_bytes = 16
    while end > start and data[end - 1] == LF:
        tail = data[max(start, end - window_bytes) : end]
        end -= len(tail) - len(tail.rstrip(b"\n"))
        window_bytes *= 2
    return end


def _find_attachments(part: Part) -> list[Part]:
    """Return the outermost parts in the tree of `part` whose bodies a stored copy omits."""
    # The children of an encoded message have no offsets in the raw message, so it is omitted as a whole.
    is_encoded_message = any(child.source is not part.source for child in part.children)
    if part.is_file or is_encoded_message or not part.content_type.startswith(display.TEXT_TYPES):
        return [part]
    attachments = []
    for child in part.children:
        attachments += _find_attachments(child)
    return attachments


class Message:
    """A parsed message, without the headers that delivery, mailboxes and spam filters add.

    Parsing is lazy: each stage runs once, when a property first needs it.
    """

    def __init__(self, raw: bytes, envelope: Envelope | None = None) -> None:
        """`raw` may be any bytes. `envelope` is None unless a frontend received the message with one."""
        self.envelope = envelope
        self.lookup_results: dict[str, Any] = {}
        """The result of each plugin's `look_up` hook, by plugin name."""
        self.lookup_errors: dict[str, str] = {}
        """The error message of each `look_up` hook that failed, by plugin name."""

        data = normalization.normalize_raw(raw)
        self._raw_with_quoted_from: bytes | None = None  # the identity unquotes it by a different rule
        if normalization.has_quoted_from(data):
            self._raw_with_quoted_from = raw
            data = normalization.unquote_from_lines(data)
        self._data = data
        self._header_end, self._body_start = find_body(data, 0, len(data), limits.MAX_HEADER_BYTES)
        self._body_end = _find_body_end(data, self._body_start)
        self.stages = StageRunner(memoryview(data)[self._body_start : self._body_end])

        header_block = data[: self._header_end]
        names, spellings, lines = split_fields(header_block)
        if len(header_block) >= limits.MAX_HEADER_BYTES or len(names) >= limits.MAX_HEADER_FIELDS:
            self.stages.limits_reached.add(Limit.HEADER_SIZE)
        self.is_from_null_sender = "return-path" in names and lines[names.index("return-path")].endswith("<>")
        self.was_filtered = "x-bayesfilter" in names
        """Whether it has an X-Bayesfilter header. A sender can forge one, but cannot prevent its addition."""
        self.all_received = [line for name, line in zip(names, lines, strict=True) if name == "received"]
        """Every Received field, including those of internal hops, which `headers` omits."""

        self._visibility_mask = normalization.get_visibility_mask(names, lines)
        self.headers, self._has_subject_tag = self._select_headers(names, spellings, lines)
        self._identifying_headers = self.headers  # the identity must not depend on charset detection
        if not header_block.isascii() or b"\x1b" in header_block:  # ESC occurs in ISO-2022
            self._detect_header_charset(header_block, names)

    def _detect_header_charset(self, header_block: bytes, names: list[str]) -> None:
        """Replace `headers` with `header_block` in its detected charset, unless that changes the field `names`."""
        fields = self.stages.run(Stage.HEADERS, split_fields_with_detection, header_block)
        if fields:
            detected_names, spellings, lines = fields
            if detected_names == names:
                self.headers, _ = self._select_headers(names, spellings, lines)

    def _select_headers(self, names: list[str], spellings: list[str], lines: list[str]) -> tuple[Headers, bool]:
        """Return the visible fields without subject tags, and whether there was such a tag."""
        has_subject_tag = False
        if "subject" in names:
            index = names.index("subject")
            original_line = lines[index]
            lines[index] = self._decode_header(normalization.remove_subject_tags, original_line)
            has_subject_tag = lines[index] != original_line
        mask = self._visibility_mask
        headers = Headers([*compress(names, mask)], [*compress(spellings, mask)], [*compress(lines, mask)])
        return headers, has_subject_tag

    def _decode_header(self, decode: Callable[[str], str], value: str) -> str:
        """Return `decode(value)`, or `value` if its encoded words cause a fault."""
        decoded = self.stages.run(Stage.HEADERS, decode, value) if "=?" in value else decode(value)
        return value if decoded is None else decoded

    @property
    def context(self) -> str | None:
        """`envelope` and `lookup_results` as JSON, or None if there is neither."""
        return serialize_context(self.envelope, self.lookup_results)

    @classmethod
    def from_context(cls, raw: bytes, context: str | None) -> "Message":
        """Return the message `raw`, with the envelope and the lookup results that were stored as `context`."""
        envelope, lookup_results = parse_context(context)
        message = cls(raw, envelope)
        message.lookup_results = lookup_results
        return message

    @_cached_property
    def subject(self) -> str:
        """The decoded Subject, without spam filters' tags."""
        return to_display_text(self._decode_header(decode_words, self.headers.undecoded("subject")))

    @_cached_property
    def parts(self) -> list[Part]:
        """The MIME tree in pre-order, including the parts of attached messages. The first is the message itself."""
        root = self.stages.run(Stage.MIME, self._parse_tree, self.headers) or self._parse_tree(NO_HEADERS)
        return root.walk()

    def _parse_tree(self, headers: Headers) -> Part:
        root = Part(headers, self._data, self._body_start, self._body_end, "text/plain")
        if root.is_container:
            MimeSplitter(self._header_end, self.stages).split(root)
        return root

    @_cached_property
    def _displayed_content(self) -> display.DisplayedContent:
        return display.read_displayed_content(self.parts[0], self.stages)

    @_cached_property
    def text(self) -> str:
        """The text that a mail client displays: the HTML alternative if there is one, without markup or hidden text."""
        return to_display_text(self._displayed_content.text)

    @_cached_property
    def certain_text(self) -> str:
        """`text` without possibly hidden text, which some clients do not display or which is barely legible."""
        content = self._displayed_content
        return self.text if content.certain_text is content.text else to_display_text(content.certain_text)

    @property
    def html(self) -> Html | None:
        """The links, images, tags and hidden text of the displayed HTML parts, or None if there are none."""
        return self._displayed_content.html

    @_cached_property
    def urls(self) -> list[str]:
        """Distinct URLs: link targets, those in the text and in files, remote images, and then URLs embedded in any."""
        return self.stages.run(Stage.URLS, self._collect_urls, self.text) or []

    def _collect_urls(self, text: str) -> list[str]:
        urls = find_urls(text) + self._displayed_content.file_urls
        if html := self.html:
            remote_images = [url for url in html.images if "//" in url[:8]]
            urls = [link.url for link in html.links] + urls + remote_images
        urls = list(dict.fromkeys(urls))
        if len(urls) >= limits.MAX_URLS:
            self.stages.limits_reached.add(Limit.URLS)
            del urls[limits.MAX_URLS :]
        urls += find_embedded_urls(urls)
        return list(dict.fromkeys(urls))[: limits.MAX_URLS]

    def parse(self) -> None:
        """Run every parsing stage that has not run yet."""
        if "urls" not in vars(self):  # `urls` depends on every stage of the body
            self.stages.run_together(lambda: (self.subject, self.urls))

    @property
    def limits_reached(self) -> set[str]:
        """The names of the analysis limits that prevented part of the message from being parsed."""
        self.parse()
        return self.stages.limits_reached

    @property
    def stage_errors(self) -> dict[str, str]:
        """The error message of each parsing stage that failed, by stage name."""
        self.parse()
        return self.stages.errors

    @property
    def log_fields(self) -> dict[str, str]:
        """The log fields that identify this message. They are not decoded, because decoding may be what failed."""
        return {
            "message_id": self.headers.undecoded("message-id")[:_MAX_LOGGED_CHARACTERS],
            "subject": self.headers.undecoded("subject")[:_MAX_LOGGED_CHARACTERS],
        }

    @property
    def size(self) -> int:
        """The size of the body in bytes, capped at 1 MiB."""
        return self.parts[0].size

    @_cached_property
    def raw(self) -> bytes:
        """The undecoded visible headers and body, with LF line endings."""
        return self._format_visible_headers() + self._data[self._body_start : self._body_end] + b"\n"

    @_cached_property
    def identity(self) -> bytes:
        """A digest that is equal for every copy of one message. A Message-ID alone could be reused or forged."""
        return self._compute_identity(keep_subject_tags=False)

    @property
    def identities(self) -> list[bytes]:
        """`identity`, and then the identity under which storage format 1 recorded this message, if that differs."""
        if self._has_subject_tag:
            return [self.identity, self._compute_identity(keep_subject_tags=True)]
        return [self.identity]

    def _compute_identity(self, *, keep_subject_tags: bool) -> bytes:
        """Return the SHA-256 digest of the identifying headers and the body.

        The training store indexes examples by it, so its input must not change when the parser does.
        """
        data, headers = self._data, self._identifying_headers
        body_start, body_end = self._body_start, self._body_end
        if self._raw_with_quoted_from:
            data = normalization.normalize_raw(self._raw_with_quoted_from)
            for _ in range(3):  # levels of mbox quoting
                data = data.replace(b">From ", b"From ", 10_000)
        if self._raw_with_quoted_from or keep_subject_tags:
            header_end, body_start = find_body(data, 0, len(data), limits.MAX_HEADER_BYTES)
            body_end = _find_body_end(data, body_start)
            headers = Headers(*split_fields(data[:header_end]))
        values = {name: headers.undecoded(name) for name in _IDENTIFYING_HEADERS}
        if self._has_subject_tag and not keep_subject_tags:
            values["subject"] = self._identifying_headers.undecoded("subject")
        normalized_lines = [" ".join(value.split()) + "\n" for value in values.values()]
        digest = hashlib.sha256("".join(normalized_lines).encode())
        digest.update(memoryview(data)[body_start:body_end])
        return digest.digest()

    @property
    def arrival_time(self) -> float:
        """The Unix time of the newest Received field, else of Date, which senders can forge; else infinity."""
        from email.utils import mktime_tz, parsedate_tz  # slow to import

        received_dates = [line.rpartition(";")[2] for line in self.all_received[:10]]
        for date in (*received_dates, self.headers.undecoded("date")):
            with suppress(ValueError, OverflowError, IndexError):
                if parsed_date := parsedate_tz(date[:100]):
                    return mktime_tz(parsed_date)
        return math.inf

    @property
    def is_mail(self) -> bool:
        """False for an empty or a binary file."""
        has_header = any(name in self.headers for name in (*_IDENTIFYING_HEADERS, "content-type"))
        return has_header or (bool(self.text.strip()) and b"\0" not in self._data[:1024])

    @property
    def has_attached_text(self) -> bool:
        """Whether an attachment has extractable text, so that `copy_without_attachments` may give different tokens.

        It is also true of that copy, in which tabs replace such an attachment.
        """
        attachments = _find_attachments(self.parts[0])
        return any(display.is_readable(part) or part.source.startswith(b"\t", part.start) for part in attachments)

    def copy_without_attachments(self) -> bytes:
        """Return a copy of at most `_MAX_COPY_BYTES`, in which padding of the same `size` replaces each attachment.

        The padding is tabs if the attachment has extractable text, and spaces otherwise.
        """
        pieces = [self._format_visible_headers()]
        offset = self._body_start
        for part in _find_attachments(self.parts[0]):
            padding_byte = b"\t" if display.is_readable(part) else b" "
            pieces.append(self._data[offset : part.start])
            pieces.append(padding_byte * part.size)
            offset = part.end
        pieces.append(self._data[offset : min(self._body_end, offset + _MAX_COPY_BYTES)])
        return b"".join(pieces)[:_MAX_COPY_BYTES]

    def _format_visible_headers(self) -> bytes:
        """Return the raw bytes of the visible fields, followed by the empty line."""
        fields = [field for field in _FIELD.findall(self._data, 0, self._header_end) if b":" in field]
        header_block = b"".join(compress(fields, self._visibility_mask)).removesuffix(b"\n")
        return header_block + b"\n\n" if header_block else b"\n"
