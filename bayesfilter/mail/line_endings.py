"""Check and convert line endings, at a cost that does not depend on the line count."""

import io

import numpy as np

CR, LF = 13, 10
_CHUNK_BYTES = 256 * 1024  # other threads can run between chunks


def has_bare_line_endings(data: bytes) -> bool:
    """Return whether any CR or LF in `data` is not part of a CRLF."""
    if data[:1] == b"\n" or data[-1:] == b"\r":
        return True
    octets = np.frombuffer(data, np.uint8)
    cr_mask: bytes = (octets[:-1] == CR).tobytes()
    next_lf_mask: bytes = (octets[1:] == LF).tobytes()
    return cr_mask != next_lf_mask


def to_lf(data: bytes) -> bytes:
    """Return `data` with each CRLF replaced by LF. A bare CR is preserved."""
    if b"\r" not in data:
        return data
    if len(data) <= _CHUNK_BYTES:  # fast path for a small message that has only CRLF
        without_cr = data.replace(b"\r", b"")
        if without_cr.replace(b"\n", b"\r\n") == data:
            return without_cr
    output = io.BytesIO()
    start = 0
    while start < len(data):
        end = start + _CHUNK_BYTES
        if data[end : end + 1] == b"\n":  # do not split a CRLF
            end += 1
        chunk = data[start:end]
        output.write(chunk.replace(b"\r\n", b"\n") if has_bare_line_endings(chunk) else chunk.translate(None, b"\r"))
        start = end
    return output.getvalue()


def to_crlf(data: bytes) -> bytes:
    """Return `data` with each bare LF replaced by CRLF."""
    return to_lf(data).replace(b"\n", b"\r\n")
