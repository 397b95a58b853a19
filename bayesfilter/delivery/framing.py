"""Encoding and decoding of SMTP DATA (dot-stuffing, RFC 5321 §4.5.2), without I/O.

Only CRLF.CRLF terminates a message. To prevent SMTP smuggling, a sequence that a more lenient next hop might accept
as the terminator becomes an ordinary dot-stuffed line: a bare LF becomes CRLF, and so does a bare CR before a lone dot.
"""

import io
from collections.abc import Iterator

import numpy as np

from bayesfilter.mail.line_endings import CR, LF, has_bare_line_endings, to_crlf

_CRLF = b"\r\n"
_TERMINATOR = b"\r\n.\r\n"
_CHUNK_BYTES = 256 * 1024


def _replace_dots(data: bytes, old: bytes, new: bytes) -> bytes:
    """`data.replace`, with a fast path for base64, which has no dots: a single-byte search is much faster."""
    return data.replace(old, new) if b"." in data else data


def _unstuff_and_normalize(wire: bytes) -> bytes:
    """Remove dot-stuffing from `wire`, which has bare line endings, and convert these to CRLF.

    A client that ends lines with LF may not dot-stuff them, so after a bare LF only a doubled dot counts as stuffing.
    """
    padded = np.frombuffer(b"--" + wire + b"-", np.uint8)  # so that every byte has two predecessors and a successor
    is_dot = padded == ord(".")
    # A dot, after LF, and either that LF is after CR or another dot follows.
    is_stuffing = is_dot[2:-1] & (padded[1:-2] == LF) & ((padded[:-3] == CR) | is_dot[3:])
    if is_stuffing.any():
        wire = padded[2:-1].compress(~is_stuffing).tobytes()
    return to_crlf(wire)


def _escape_false_terminators(content: bytes) -> bytes:
    # Two passes, because adjacent matches share a CR.
    return content.replace(b"\r.\r", b"\r\n.\r").replace(b"\r.\r", b"\r\n.\r")


def normalize_line_endings(content: bytes) -> bytes:
    """Return `content` with the line endings that `encode_data` requires. `DataDecoder`'s output already has them."""
    if not content.endswith(b"\n"):
        content += _CRLF
    if has_bare_line_endings(content):
        return _escape_false_terminators(to_crlf(content))
    return content


def _find_split_offset(wire: bytes) -> int:
    """Return the length of the longest prefix of `wire` whose decoding cannot depend on later input."""
    for offset in range(len(wire) - len(_TERMINATOR) + 1, 0, -1):
        before = wire[max(0, offset - 2) : offset]
        after = wire[offset : offset + 1]
        if before[-1:] + after not in (b"\r\n", b"\n.") and before + after != b"\n..":
            return offset
    return 0


class DataDecoder:
    """Incrementally decodes the bytes that follow a 354 reply into a message."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self.is_discarded = False
        self.reserved_bytes = 0
        """The bytes that the server has counted against `max_buffered` for this message."""
        self._content = io.BytesIO()
        # A synthetic CRLF precedes the message, so that its first line needs no special case.
        self._undecoded = _CRLF
        self._synthetic_bytes = len(_CRLF)
        self._has_bare_line_endings = False

    def feed(self, chunk: bytes) -> bytes | None:
        """Decode `chunk`. Return the bytes after the terminator, or None if the terminator has not arrived."""
        wire = self._undecoded + chunk
        terminator_offset = wire.find(_TERMINATOR) if b"." in wire else -1
        if terminator_offset >= 0:
            self._decode(wire[: terminator_offset + len(_CRLF)])
            return wire[terminator_offset + len(_TERMINATOR) :]
        split_offset = _find_split_offset(wire)
        self._decode(wire[:split_offset])
        self._undecoded = wire[split_offset:]
        return None

    def discard(self) -> None:
        """Free the buffered content. Further input is only counted and searched for the terminator."""
        self.is_discarded = True
        self._content = io.BytesIO()

    def take_content(self) -> bytes:
        """Return the decoded message and clear the buffer."""
        content = self._content.getvalue()
        self._content = io.BytesIO()
        return _escape_false_terminators(content) if self._has_bare_line_endings else content

    def _decode(self, wire: bytes) -> None:
        if not wire:
            return
        if self.is_discarded:
            content = wire
        elif has_bare_line_endings(wire):
            self._has_bare_line_endings = True
            content = _unstuff_and_normalize(wire)
        else:
            content = _replace_dots(wire, b"\n.", b"\n")
        self.size_bytes += len(content) - self._synthetic_bytes
        if not self.is_discarded:
            self._content.write(memoryview(content)[self._synthetic_bytes :])
        self._synthetic_bytes = 0


def encode_data(*parts: bytes) -> Iterator[bytes]:
    """Yield the concatenation of `parts`, dot-stuffed and terminated, in chunks of bounded size.

    Every line must end in CRLF; see `normalize_line_endings`.
    """
    output = b""
    is_at_line_start = True
    for part in parts:
        for start in range(0, len(part), _CHUNK_BYTES):
            if len(output) >= _CHUNK_BYTES:
                yield output
                output = b""
            chunk = part[start : start + _CHUNK_BYTES]
            if is_at_line_start and chunk.startswith(b"."):
                output += b"."
            output += _replace_dots(chunk, b"\n.", b"\n..")
            is_at_line_start = chunk.endswith(b"\n")
    yield output + b".\r\n"
