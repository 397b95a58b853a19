"""Recognize compressed files, archives and unsupported mailbox formats by their first bytes."""

import re
import sys

_DECOMPRESSOR_BY_SIGNATURE = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ\0": "lzma",
    b"\x28\xb5\x2f\xfd": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
IMAP_ADVICE = "use `train --account imaps://USER@HOST`"
_DOVECOT_ADVICE = f"{IMAP_ADVICE}, or copy it with `doveadm backup -u USER maildir:DIR`"
# Signatures as regular expressions, with a description and conversion advice.
_UNSUPPORTED_FORMATS = {
    rb"2 M[\da-f]+ C[\da-f]+\n": f"Dovecot's mdbox or sdbox format; {_DOVECOT_ADVICE}",
    rb"Dovecot-LZ4\r": f"compressed with Dovecot's LZ4; {_DOVECOT_ADVICE} and compression off",
    rb"CRYPTED\x03\x07": f"encrypted by Dovecot; {IMAP_ADVICE}",
    rb"\x04\x22\x4d\x18": "compressed with LZ4; unpack it with `lz4 -d`",
    rb"\x1f\x9d": "compressed with compress; unpack it with `gzip -d`",
    rb"7z\xbc\xaf\x27\x1c": "a 7-Zip archive; unpack it with `7z x`",
    rb"Rar!\x1a\x07": "a RAR archive; unpack it with `unrar x`",
    rb"!BDN": "an Outlook PST or OST file; convert it with `readpst -r`",
    rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": "an Outlook .msg or other Office file; convert a .msg with `msgconvert`",
    rb"\xcf\xad\x12\xfe": "an Outlook Express .dbx file; convert it with `undbx`",
    rb"\x01\x01\x01\x01\r?\n": "an MMDF mailbox; save it as an mbox, as mutt can",
    rb"BABYL OPTIONS:": "an Rmail Babyl file; convert it with Emacs's `unrmail`",
}
_UNSUPPORTED_SIGNATURE = re.compile(b"|".join(b"(%s)" % pattern for pattern in _UNSUPPORTED_FORMATS))


def describe_unsupported_format(prefix: bytes) -> str | None:
    """Return a description and conversion advice if `prefix` starts a known unsupported format, or else None."""
    match = _UNSUPPORTED_SIGNATURE.match(prefix)
    if not match:
        return None
    format_index = (match.lastindex or 1) - 1
    return list(_UNSUPPORTED_FORMATS.values())[format_index]


def find_decompressor(prefix: bytes) -> str | None:
    """Return the name of the module that decompresses a file that starts with `prefix`, or None."""
    for signature, module_name in _DECOMPRESSOR_BY_SIGNATURE.items():
        if prefix.startswith(signature):
            return module_name
    return None


def is_zip(prefix: bytes) -> bool:
    """Return whether `prefix` starts a zip archive, which may be empty."""
    return prefix.startswith((b"PK\3\4", b"PK\5\6"))


def is_tar(prefix: bytes) -> bool:
    """Return whether `prefix` starts a POSIX or GNU tar archive."""
    return prefix[257:263] in (b"ustar\0", b"ustar ") and b"\0" in prefix[:257]
