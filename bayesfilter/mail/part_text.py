"""Decode a text part within its share of `limits.MAX_TEXT_BYTES`. Content that is not displayed is removed first."""

import re

from bayesfilter.mail import limits, plain_text
from bayesfilter.mail.charsets import decode_text
from bayesfilter.mail.decoding import decode_transfer
from bayesfilter.mail.limits import Limit
from bayesfilter.mail.mime import Part
from bayesfilter.mail.sniffing import HTML, is_binary
from bayesfilter.mail.stages import StageRunner

_META_CHARSET = re.compile(rb"""(?i)charset=["']?(?!utf-?16|unicode)([\w-]+)""")
_EMBEDDED_FILE = re.compile(rb";base64,[A-Za-z0-9+/=\r\n]{1000,}+")
_COMMENT = re.compile(rb"(?s)<!--.*?(?:-->|\Z)")
_MAX_COMMENTS = 100_000
_PADDING_BLOCK_BYTES = 32 * 1024


def allocate_bytes(parts: list[Part]) -> dict[Part, int]:
    """Return the byte limit of each of `parts`. The smallest are allocated first, so a huge one cannot starve them."""
    max_bytes_by_part = {}
    bytes_left = limits.MAX_TEXT_BYTES
    for index, part in enumerate(sorted(parts, key=lambda part: part.end - part.start)):
        max_bytes_by_part[part] = min(part.end - part.start, bytes_left // (len(parts) - index))
        bytes_left -= max_bytes_by_part[part]
    return max_bytes_by_part


def _remove_repeats(source: bytes, start: int, end: int) -> bytes:
    """Return `source[start:end]` with periodic blocks truncated to a few periods. Base64 and markup stay aligned."""
    pieces = []
    for offset in range(start, end, _PADDING_BLOCK_BYTES):
        block = source[offset : min(end, offset + _PADDING_BLOCK_BYTES)]
        period = block.find(block[:256], 1, 2048)
        is_padding = period > 0 and block.startswith(block[period:])
        pieces.append(block[: len(block) % (4 * period)] if is_padding else block)
    return b"".join(pieces)


def _decode_both_ends(body: bytes, encoding: str, max_bytes: int) -> bytes:
    """Decode `max_bytes` of `body`, half from each end, since padding can precede the text or follow it."""
    if len(body) <= max_bytes:
        return decode_transfer(body, encoding)
    tail_start = len(body) - max_bytes // 2
    tail_start = max(tail_start, body.find(b"\n", tail_start, tail_start + 100))  # a line start keeps base64 aligned
    head, tail = body[: max_bytes // 2], body[tail_start:]
    return decode_transfer(head, encoding) + b"\n" + decode_transfer(tail, encoding)


def _decode_oversized_part(part: Part, max_bytes: int, stages: StageRunner) -> bytes:
    stages.limits_reached.add(Limit.TEXT_SIZE)
    body = _remove_repeats(part.source, part.start, part.end)
    if part.sniffed_type != HTML:
        return _decode_both_ends(body, part.encoding, max_bytes)
    scan_bytes = max_bytes * limits.MAX_HTML_SCAN_BYTES // limits.MAX_TEXT_BYTES
    markup = _EMBEDDED_FILE.sub(b";base64,", _decode_both_ends(body, part.encoding, scan_bytes))
    if len(markup) > max_bytes:
        if not part.is_file:
            stages.limits_reached.add(Limit.HTML_SIZE)
        markup = _COMMENT.sub(b"", markup, _MAX_COMMENTS * max_bytes // limits.MAX_TEXT_BYTES + 1)
    return _decode_both_ends(markup, "", max_bytes)


def decode_part(part: Part, max_bytes: int, stages: StageRunner) -> str:
    """Return the text or markup of `part`, from at most `max_bytes` of it. Limits are recorded in `stages`."""
    content = part.content if part.end - part.start <= max_bytes else _decode_oversized_part(part, max_bytes, stages)
    charset = part.charset
    if part.sniffed_type != HTML:
        if is_binary(content, charset):
            content = plain_text.extract_phrases(content)
    elif not charset and (meta_charset := _META_CHARSET.search(content, 0, 1024)):
        charset = meta_charset[1].decode()
    text = decode_text(content, charset)
    return text.replace("\r\n", "\n") if "\r" in text else text
