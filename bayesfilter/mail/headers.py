"""Parse a header block: its end, its fields and their MIME parameters. The input has LF line endings."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeVar, overload
from urllib.parse import unquote_to_bytes

from bayesfilter.mail import limits
from bayesfilter.mail.charsets import decode_as_labelled, decode_text
from bayesfilter.mail.decoding import decode_words
from bayesfilter.mail.line_endings import LF
from bayesfilter.mail.verdict_headers import BEFORE_COLON

Default = TypeVar("Default")

_MAX_NAME_CHARACTERS = 100  # bounds the size of cache keys
_SPACE_AND_CONTROLS = "".join(map(chr, range(33)))
_FIELDS = re.compile(rb"(?:[!-9;-~]++%s:.*+(?:\n[ \t].*+)*+(?:\n|\Z))*+" % BEFORE_COLON)
_ESSENTIAL_FIELD = re.compile(
    rb"\n(?i:from|to|subject|date|message-id|mime-version|content-type|content-transfer-encoding):"
)
_CHARSET = re.compile(rb'(?i:charset)="?(?!(?i:utf-?16|unicode|ucs))([\w-]+)')
_PARAMETER = re.compile(r'[;\s]([\w-]{1,40})(?:\*(\d{1,3}))?(\*)?\s*+=\s*+(?:"((?:\\.|[^"\\])*+)"?|([^;]*))')
_FOLD = re.compile("\n[ \t]")
_QUOTED_PAIR = re.compile(r"\\(.)")


def find_body(data: bytes, start: int, end: int, max_bytes: int) -> tuple[int, int]:
    """Return the offsets of the end of the header block and of the start of the body in `data[start:end]`.

    The header block is truncated to `max_bytes`.
    """
    max_header_end = min(end, start + max_bytes)
    fields = _FIELDS.match(data, start, max_header_end)
    fields_end = fields.end() if fields else start
    if fields_end == end or (fields_end < max_header_end and data[fields_end] == LF):
        return fields_end, min(fields_end + 1, end)
    separator_offset = data.find(b"\n\n", max(start, fields_end - 1), end)
    if fields_end == max_header_end:
        return fields_end, separator_offset + 2 if separator_offset >= 0 else fields_end
    # A line that is not a field starts the body, unless an essential field follows it before the first empty line.
    block_end = separator_offset + 1 if separator_offset >= 0 else end
    header_end = min(block_end, max_header_end)
    if not data.startswith(b"--", fields_end) and _ESSENTIAL_FIELD.search(data, fields_end, header_end):
        return header_end, min(block_end + 1, end)
    return fields_end, fields_end


@lru_cache(maxsize=2048)
def _normalize_name(name: str) -> str:
    return name.rstrip(_SPACE_AND_CONTROLS).lower()


def _get_body_charset(block: bytes) -> str:
    """Return the charset that `block` declares, or "". Headers that are not UTF-8 (RFC 6532) usually share it."""
    match = _CHARSET.search(block)
    return match[1].decode() if match else ""


def split_fields(block: bytes) -> tuple[list[str], list[str], list[str]]:
    """Return the `names`, `spellings` and `lines` of the header `block`, as arguments for `Headers`.

    Message identities depend on how this decodes `block`, so that must not change.
    """
    try:
        text = block.decode()
    except UnicodeDecodeError:
        text = decode_as_labelled(block, _get_body_charset(block) or "windows-1252")
    return _split_text(text)


def split_fields_with_detection(block: bytes) -> tuple[list[str], list[str], list[str]]:
    """Return the same as `split_fields`, but detect the charset of `block` if it is undeclared or wrong."""
    return _split_text(decode_text(block, _get_body_charset(block)))


def _split_text(text: str) -> tuple[list[str], list[str], list[str]]:
    unfolded = _FOLD.sub(" ", text)
    lines = [line for line in unfolded.split("\n", limits.MAX_HEADER_FIELDS)[: limits.MAX_HEADER_FIELDS] if ":" in line]
    spellings = [line.partition(":")[0][:_MAX_NAME_CHARACTERS] for line in lines]
    return list(map(_normalize_name, spellings)), spellings, lines


class Headers:
    """The fields of a header block in order, with case-insensitive lookup by name. Values are unfolded and decoded."""

    __slots__ = ("_first_line_by_name", "lines", "names", "spellings")

    def __init__(self, names: list[str], spellings: list[str], lines: list[str]) -> None:
        self.names = names  # in lower case
        self.spellings = spellings  # the names in their original case
        self.lines = lines  # `Name: value`, unfolded but not decoded
        self._first_line_by_name = dict(zip(reversed(names), reversed(lines), strict=True))

    def undecoded(self, name: str) -> str:
        """Return the first value of the lower-case `name` without decoding its encoded words, or "" if absent."""
        line = self._first_line_by_name.get(name)
        return "" if line is None else line.partition(":")[2].strip()

    @overload
    def get(self, name: str) -> str | None: ...
    @overload
    def get(self, name: str, default: Default) -> str | Default: ...
    def get(self, name: str, default: object = None) -> object:
        """Return the first value of `name`, or `default` if there is no such field."""
        line = self._first_line_by_name.get(name.lower())
        return default if line is None else _decode_value(line)

    def get_all(self, name: str) -> list[str]:
        """Return every value of `name`, in order."""
        name = name.lower()
        return [
            _decode_value(line) for field_name, line in zip(self.names, self.lines, strict=True) if field_name == name
        ]

    def items(self) -> list[tuple[str, str]]:
        """Return the name, in its original case, and the value of every field, including repeated ones."""
        return [(line.partition(":")[0].rstrip(), _decode_value(line)) for line in self.lines]

    def __getitem__(self, name: str) -> str:
        return _decode_value(self._first_line_by_name[name.lower()])

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._first_line_by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def _decode_value(line: str) -> str:
    return decode_words(line.partition(":")[2].strip())


class _Section(NamedTuple):
    """One section of a parameter value that has continuations or a charset (RFC 2231)."""

    number: int
    is_percent_encoded: bool
    text: str


def parse_parameters(value: str) -> dict[str, str]:
    """Return the parameters in the MIME header `value` by lower-case name, with RFC 2231 sections decoded."""
    parameters: dict[str, str] = {}
    sections_by_name: dict[str, list[_Section]] = {}
    for name, section_number, asterisk, quoted_text, bare_text in _PARAMETER.findall(value):
        text = _QUOTED_PAIR.sub(r"\1", quoted_text) if "\\" in quoted_text else quoted_text or bare_text.strip()
        if section_number or asterisk:
            section = _Section(int(section_number or 0), bool(asterisk), text)
            sections_by_name.setdefault(name.lower(), []).append(section)
        else:
            parameters.setdefault(name.lower(), text)
    for name, sections in sections_by_name.items():
        parameters[name] = _join_sections(sorted(sections))
    return parameters


def _join_sections(sections: list[_Section]) -> str:
    charset = ""
    data = bytearray()
    for number, is_percent_encoded, text in sections:
        if is_percent_encoded and number == 0 and text.count("'") >= 2:
            charset, _language, text = text.split("'", 2)
        data += unquote_to_bytes(text) if is_percent_encoded else text.encode()
    return decode_text(bytes(data), charset)
