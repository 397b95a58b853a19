"""Decode bytes by their charset label or, if that is missing or wrong, by the result of turbohtml's detector."""

import codecs
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import webencodings
from turbohtml.detect import detect

ASCII_BYTES = bytes(range(128))
_MAIL_ONLY_LABEL = re.compile(r"(?ai)utf-?7|(?:cp|ibm)(?:437|85[0278])|cp9(?:32|36|49|50)")
_MAX_LABEL_CHARACTERS = 40
_MIN_UTF8_BYTES = 8  # fewer bytes in another charset can be valid UTF-8 by chance
_SAMPLE_BYTES = 32 * 1024
_ESCAPE_OR_NON_ASCII = re.compile(rb"[\x1b\x80-\xff]")
_META_TAG = re.compile(rb"(?i)<meta")
_EMPTY_JIS_RUN = re.compile(rb"\x1b\([BJ](?=\x1b)")  # joined encoded words have these, which WHATWG counts as errors
_LATIN_SEPARATORS = "\xa0•·–—…".encode("cp1252")  # Latin text has runs of these too
_IS_NON_LATIN = bytes(byte >= 128 and byte not in _LATIN_SEPARATORS for byte in range(256))
_MIN_NON_LATIN_RUN_BYTES = 6
_VALID_NON_ASCII_RUN = re.compile(r"(?:[^\0-\x7f\ufffd] ?){12}")


@lru_cache(maxsize=256)
def _look_up_encoding(label: str) -> Any:
    if _MAIL_ONLY_LABEL.fullmatch(label):
        return webencodings.Encoding(label, codecs.lookup(label))
    encoding = webencodings.lookup(label) if label.isascii() else None
    return webencodings.UTF8 if encoding is None or encoding.name == "replacement" else encoding


def decode_as_labelled(data: bytes, charset: str) -> str:
    """Return `data` decoded by the label `charset`, with U+FFFD for invalid bytes.

    Labels are interpreted as browsers do (WHATWG), with a few additions for mail; an unknown label means UTF-8.
    Message identities depend on the result, so it must not change.
    """
    text: str = webencodings.decode(data, _look_up_encoding(charset[:_MAX_LABEL_CHARACTERS]), errors="replace")[0]
    return text.encode(errors="replace").decode() if charset.endswith("7") else text  # UTF-7 can hold lone surrogates


def _decode_with_extensions(data: bytes, encoding_name: str) -> str:
    """Decode Japanese with turbohtml's codecs, since Python's lack half-width katakana and vendor extensions."""
    if encoding_name in ("iso-2022-jp", "euc-jp"):
        return _EMPTY_JIS_RUN.sub(b"", data).decode(f"whatwg-{encoding_name}")
    return decode_as_labelled(data, encoding_name)


def _is_misdecoded(data: bytes, text: str, encoding_name: str) -> bool:
    """Return whether `text`, which is `data` decoded as `encoding_name`, indicates a wrong charset label."""
    if "\x1b$" in text:  # ISO-2022-JP
        return data.isascii()
    if encoding_name == "windows-1252":  # a default of many mailers, which decodes any bytes
        return b"\1" * _MIN_NON_LATIN_RUN_BYTES in data.translate(_IS_NON_LATIN)
    if encoding_name.startswith("utf-16") or not (error_count := text.count("\ufffd")):
        return False
    if encoding_name != "utf-8":
        return 8 * error_count > len(data.translate(None, ASCII_BYTES))
    # Text in other charsets contains occasional valid UTF-8 sequences.
    # Invalid bytes in hidden text must not change the charset.
    valid_count = len(text) - len(text.encode("ascii", "ignore")) - error_count
    return error_count > 2 * valid_count and not (valid_count and _VALID_NON_ASCII_RUN.search(text))


def _detect_encoding(data: bytes) -> str:
    if b"\x1b" not in data and len(set(data.translate(None, ASCII_BYTES))) == 1:
        return "windows-1252"  # one character, such as a pound sign, is not enough input for the detector
    match = _ESCAPE_OR_NON_ASCII.search(data)
    start = match.start() if match else 0
    max_end = start + 2 * _SAMPLE_BYTES
    line_end = data.find(b"\n", start + _SAMPLE_BYTES, max_end)  # cutting there splits no character
    sample = data[max(0, start - 20) : line_end if line_end > 0 else max_end]
    return (detect(_META_TAG.sub(b"", sample)).encoding or "").lower()  # a `meta` tag would repeat the wrong label


def decode_text(data: bytes, charset: str) -> str:
    """Return `data` decoded as a mail client would. `charset` is its label, which may be empty, unknown or wrong."""
    encoding_name = _look_up_encoding(charset[:_MAX_LABEL_CHARACTERS]).name
    if data.isascii():
        if not (b"\x1b" in data or b"\0" in data or encoding_name.endswith("7")):
            return data.decode()
    elif len(data) >= _MIN_UTF8_BYTES:
        with suppress(UnicodeDecodeError):
            return data.decode().removeprefix("\ufeff")
    if encoding_name == "windows-1252" and "ascii" in charset.lower():
        encoding_name = "utf-8"  # `us-ascii` does not specify the non-ASCII bytes
    text = _decode_with_extensions(data, encoding_name)
    if _is_misdecoded(data, text, encoding_name):
        return _decode_with_extensions(data, _detect_encoding(data))
    return text
