"""Split a message into its MIME parts. Never raises, copies no body, and stops at the analysis limits.

The input has LF line endings. Content that cannot be split becomes one text part, so that it is still tokenized.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from bayesfilter.log import describe_exception
from bayesfilter.mail import limits, sniffing
from bayesfilter.mail.decoding import decode_transfer, decode_words
from bayesfilter.mail.documents.smime import extract_signed_content
from bayesfilter.mail.headers import Headers, find_body, parse_parameters, split_fields
from bayesfilter.mail.limits import Limit
from bayesfilter.mail.stages import Stage, StageRunner

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,60}/[\w.+-]{1,100}")
_KEYWORD = re.compile(r"[\w-]{1,40}")
_DELIMITER_SUFFIX = re.compile(rb"(?P<closing>--)?[ \t\r]*+(?:\n|\Z)")
_ANY_DELIMITER = re.compile(rb"\n--(?P<boundary>[!-~]{1,200})[ \t]{0,100}\n(?i:content-)")
_MESSAGE_TYPES = ("message/rfc822", "message/global", sniffing.SIGNED_DATA)
_SNIFFED_BYTES = 1400
_MAX_CACHED_TYPE_CHARACTERS = 99
_MIN_PART_HEADER_BYTES = 256  # parsed even after `limits.MAX_HEADER_BYTES` is reached
_MAX_TYPICAL_DEPTH = 10  # up to this depth, only a huge attachment can exhaust `limits.MAX_MIME_SCAN_BYTES`
_MAX_FALSE_DELIMITERS = 100_000  # lines that start with the delimiter but continue with other text
NO_HEADERS = Headers([], [], [])


def _parse_keyword(value: str) -> str:
    """Return the first word of the header `value` in lower case, or ""."""
    match = _KEYWORD.search(value) if value else None
    return match[0].lower() if match else ""


def _parse_content_type(value: str) -> tuple[str, str, dict[str, str]]:
    """Return the media type, the charset and the parameters in the Content-Type `value`."""
    match = _MEDIA_TYPE.match(value)
    media_type = match[0].lower() if match else ""
    parameters = parse_parameters(value)
    return media_type, _parse_keyword(parameters.get("charset", "")), parameters


_parse_content_type_cached = lru_cache(maxsize=256)(_parse_content_type)


class Part:
    """One node of the MIME tree. A multipart or an attached message has `children`.

    `content_type` is the declared media type, and `sniffed_type` is the type that determines how it is parsed.
    """

    __slots__ = (
        "charset",
        "children",
        "content_type",
        "encoding",
        "end",
        "headers",
        "parameters",
        "sniffed_type",
        "source",
        "start",
    )

    def __init__(self, headers: Headers, source: bytes, start: int, end: int, default_type: str) -> None:
        """The body is `source[start:end]`. `default_type` applies if `headers` has no valid Content-Type."""
        self.headers = headers
        self.source, self.start, self.end = source, start, end
        self.children: list[Part] = []
        type_header = headers.undecoded("content-type")
        parse = _parse_content_type_cached if len(type_header) <= _MAX_CACHED_TYPE_CHARACTERS else _parse_content_type
        media_type, self.charset, parameters = parse(type_header)
        self.parameters = parameters.copy()  # the cache shares the original
        self.content_type = media_type or default_type
        self.encoding = _parse_keyword(headers.undecoded("content-transfer-encoding"))
        self.sniffed_type = self.content_type
        is_text = self.content_type.startswith("text/") and self.content_type != "text/rtf"
        if not self.content_type.startswith(("multipart/", "message/")) and (not is_text or self.is_file):
            prefix = decode_transfer(source[start : min(end, start + _SNIFFED_BYTES)], self.encoding)
            self.sniffed_type = sniffing.sniff_type(prefix, self.content_type, self.filename, self.charset)

    @property
    def is_container(self) -> bool:
        """Whether it is a multipart, an attached message or S/MIME signed data."""
        return self.content_type.startswith("multipart/") or self.sniffed_type in _MESSAGE_TYPES

    @property
    def is_attachment(self) -> bool:
        """Whether its Content-Disposition is `attachment`."""
        return _parse_keyword(self.headers.undecoded("content-disposition")) == "attachment"

    @property
    def is_file(self) -> bool:
        """Whether it is an attachment or has a filename."""
        return self.is_attachment or bool(self.filename)

    @property
    def filename(self) -> str:
        """The decoded `filename` of Content-Disposition, else the `name` of Content-Type, else ""."""
        disposition = self.headers.undecoded("content-disposition")
        name = parse_parameters(disposition).get("filename") if disposition else None
        return decode_words(name or self.parameters.get("name", ""))

    @property
    def size(self) -> int:
        """The size of the transfer-encoded body in bytes, capped at 1 MiB."""
        return min(self.end - self.start, limits.MAX_REPORTED_SIZE_BYTES)

    @property
    def content(self) -> bytes:
        """The body, decoded from its transfer encoding."""
        return decode_transfer(self.source[self.start : self.end], self.encoding)

    def walk(self) -> list["Part"]:
        """Return this part and its descendants in pre-order."""
        parts = [self]
        for child in self.children:
            parts += child.walk()
        return parts


class MimeSplitter:
    """Builds the MIME tree of one message, within its limits."""

    def __init__(self, header_bytes_used: int, stages: StageRunner) -> None:
        """`header_bytes_used` is the size of the top-level header block. `stages` records limits and errors."""
        self._stages = stages
        self._header_bytes_left = limits.MAX_HEADER_BYTES - header_bytes_used
        self._parts_left = limits.MAX_MIME_PARTS
        self._false_delimiters_left = _MAX_FALSE_DELIMITERS
        self._scan_bytes_left = limits.MAX_MIME_SCAN_BYTES
        self._decode_bytes_left = limits.MAX_TEXT_BYTES

    def split(self, part: Part, depth: int = 0) -> None:
        """Populate the `children` of `part` recursively. `depth` is its nesting level."""
        if not part.is_container:
            return
        if depth >= limits.MAX_MIME_DEPTH or self._scan_bytes_left <= 0:
            self._stages.limits_reached.add(Limit.MIME_DEPTH if depth > _MAX_TYPICAL_DEPTH else Limit.ATTACHMENT_SIZE)
            return
        source = part.source
        if part.sniffed_type not in _MESSAGE_TYPES:
            spans = self._find_child_spans(part)
        elif part.encoding in ("base64", "quoted-printable") or part.sniffed_type == sniffing.SIGNED_DATA:
            source = self._decode_message(part)
            spans = [(0, len(source))]
        else:
            spans = [(part.start, part.end)]
        default_type = "message/rfc822" if part.content_type == "multipart/digest" else "text/plain"
        for start, end in spans:
            self._scan_bytes_left -= end - start
            child = self._parse_part(source, start, end, default_type)
            part.children.append(child)
            self.split(child, depth + 1)

    def _decode_message(self, part: Part) -> bytes:
        """Return the message inside `part`, which has a transfer encoding or is S/MIME signed data."""
        if part.end - part.start > self._decode_bytes_left:
            self._stages.limits_reached.add(Limit.ATTACHMENT_SIZE)
        encoded = part.source[part.start : min(part.end, part.start + self._decode_bytes_left)]
        self._decode_bytes_left -= len(encoded)
        decoded = decode_transfer(encoded, part.encoding)
        if part.sniffed_type == sniffing.SIGNED_DATA:
            decoded = self._stages.run(Stage.SMIME, extract_signed_content, decoded) or b""
        return decoded.replace(b"\r\n", b"\n")

    def _parse_part(self, source: bytes, start: int, end: int, default_type: str) -> Part:
        header_end, body_start = find_body(source, start, end, max(self._header_bytes_left, _MIN_PART_HEADER_BYTES))
        self._header_bytes_left -= header_end - start
        if self._header_bytes_left <= 0:
            self._stages.limits_reached.add(Limit.HEADER_SIZE)
        try:
            headers = Headers(*split_fields(source[start:header_end]))
            return Part(headers, source, body_start, end, default_type)
        except Exception as error:
            self._stages.record_error(Stage.MIME, describe_exception(error))
            return Part(NO_HEADERS, source, body_start, end, "text/plain")

    def _find_child_spans(self, part: Part) -> list[tuple[int, int]]:
        """Return the start and end of each child. If the declared boundary gives none, infer one from the body."""
        declared_boundary = part.parameters.get("boundary", "").encode()
        spans = list(self._iter_spans(part, declared_boundary)) if declared_boundary else []
        if not spans and (match := _ANY_DELIMITER.search(part.source, part.start - 1, part.start + part.size)):
            spans = list(self._iter_spans(part, match["boundary"]))
        return spans

    def _iter_spans(self, part: Part, boundary: bytes) -> Iterator[tuple[int, int]]:
        """Yield the spans between the delimiter lines of `boundary` (RFC 2046 §5.1.1). The closing one is optional."""
        source = part.source
        delimiter = b"\n--" + boundary
        search_offset = max(part.start - 1, 0)
        child_start = None
        while (delimiter_start := source.find(delimiter, search_offset, part.end)) >= 0:
            if self._parts_left <= 0 or self._false_delimiters_left <= 0:
                self._stages.limits_reached.add(Limit.MIME_PARTS)
                break
            search_offset = delimiter_start + len(delimiter)
            suffix = _DELIMITER_SUFFIX.match(source, search_offset, part.end)
            if suffix is None:
                self._false_delimiters_left -= 1
                continue
            self._parts_left -= 1
            if child_start is not None:
                yield child_start, max(child_start, delimiter_start)
            if suffix["closing"]:
                return
            child_start = suffix.end()
        if child_start is not None:
            yield child_start, part.end
