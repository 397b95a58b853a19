"""Decode transfer encodings and encoded words as leniently as mail clients do."""

import binascii
import re
from itertools import islice

from bayesfilter.mail.charsets import decode_text

_BASE64_LINES = re.compile(rb"(?:[ \t]*+[A-Za-z0-9+/=]*+[ \t]*+(?:\n|\Z))*+")
_BASE64_RUN = re.compile(rb"[^=]+")
_NON_BASE64_BYTES = bytes(byte for byte in range(256) if not re.match(rb"[A-Za-z0-9+/=]", bytes([byte])))
_FOOTER_PREFIXES = (b"--", b"__")
_MAX_BASE64_RUNS = 20_000
# The groups are the charset, the encoding and the payload.
_ENCODED_WORD = re.compile(r"=\?([^?\s*]{1,40})(?:\*[^?\s]{0,40})?\?([bBqQ])\?([^?]{0,4096})\?=")
_MAX_ENCODED_VALUE_CHARACTERS = 16 * 1024
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]+\n")


def decode_base64(data: bytes) -> bytes:
    """Return `data` decoded. Tolerates missing or embedded padding, invalid characters and a mailing list's footer."""
    valid_lines = _BASE64_LINES.match(data)
    if valid_lines and valid_lines.end() > len(data) // 8:
        remainder = data[valid_lines.end() :]
        if remainder.lstrip().startswith(_FOOTER_PREFIXES):
            data = valid_lines[0]
    chunks = []
    for match in islice(_BASE64_RUN.finditer(data.translate(None, _NON_BASE64_BYTES)), _MAX_BASE64_RUNS):
        run = match[0]
        if len(run) % 4 == 1:
            run = run[:-1]  # a single trailing character encodes less than a byte
        chunks.append(binascii.a2b_base64(run + b"=="))
    return b"".join(chunks)


def decode_transfer(data: bytes, encoding: str) -> bytes:
    """Return `data` decoded from the lower-case Content-Transfer-Encoding `encoding`; unchanged if that is unknown."""
    if encoding == "base64":
        return decode_base64(data)
    if encoding == "quoted-printable":
        return binascii.a2b_qp(_PADDED_SOFT_BREAK.sub(b"=\n", data))
    return data


def decode_words(value: str) -> str:
    """Return the header `value` with its encoded words (RFC 2047) decoded.

    Adjacent words with the same charset are concatenated first, because senders split characters across them.
    """
    if "=?" not in value:
        return value
    pieces: list[str] = []
    pending_charset = ""
    pending_bytes = bytearray()
    offset = 0
    for word in _ENCODED_WORD.finditer(value, 0, _MAX_ENCODED_VALUE_CHARACTERS):
        charset, encoding, payload = word.groups()
        charset = charset.lower()
        preceding_text = value[offset : word.start()]
        if offset and preceding_text.isspace():  # whitespace between two encoded words is not displayed
            preceding_text = ""
        if preceding_text or charset != pending_charset:
            pieces += (decode_text(bytes(pending_bytes), pending_charset), preceding_text)
            pending_charset, pending_bytes = charset, bytearray()
        if encoding in "bB":
            pending_bytes += decode_base64(payload.encode())
        else:
            pending_bytes += binascii.a2b_qp(payload.encode(), header=True)
        offset = word.end()
    pieces += (decode_text(bytes(pending_bytes), pending_charset), value[offset:])
    return "".join(pieces)
