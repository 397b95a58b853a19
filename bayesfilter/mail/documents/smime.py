"""Opaque S/MIME (RFC 8551 §3.5.2).

ASN.1 libraries decode a whole structure, certificates too, and fail on one that was truncated at a limit. The content
comes first, so only the BER headers before it are read here (X.690 §8.1).
"""

_OCTET_STRING, _OBJECT_IDENTIFIER = 0x04, 0x06
_CONSTRUCTED, _LONG_LENGTH = 0x20, 0x80
_ID_DATA = bytes.fromhex("2a864886f70d010701")
_CONTENT_WRAPPERS = (0xA0, _CONSTRUCTED | _OCTET_STRING)
_MIN_CHUNK_BYTES = 32


def extract_signed_content(data: bytes) -> bytes:
    """Return the MIME entity in the CMS SignedData `data`. Its signature is not checked."""
    chunks: list[bytes] = []
    offset, is_in_content = 0, False
    for _ in range(64 + len(data) // _MIN_CHUNK_BYTES):
        if offset + 2 > len(data):
            break
        tag, length = data[offset : offset + 2]
        offset += 2
        if length & _LONG_LENGTH:
            length_bytes = data[offset : offset + length - _LONG_LENGTH]
            offset += len(length_bytes)
            length = int.from_bytes(length_bytes)
        if is_in_content and tag != _OCTET_STRING and (chunks or tag not in _CONTENT_WRAPPERS):
            break
        if tag & _CONSTRUCTED:
            continue  # its first child follows
        value = data[offset : offset + length]
        offset += length
        if is_in_content:
            chunks.append(value)
        is_in_content |= tag == _OBJECT_IDENTIFIER and value == _ID_DATA
    return b"".join(chunks)
