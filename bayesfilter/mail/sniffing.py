"""Detect an attachment's media type from its content and filename, which override its declared type."""

import re

MESSAGE, SIGNED_DATA = "message/rfc822", "application/pkcs7-mime"
HTML, CALENDAR, PDF, TNEF = "text/html", "text/calendar", "application/pdf", "application/ms-tnef"
DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
DOC, RTF, BINARY = "application/msword", "application/rtf", "application/octet-stream"

_SIGNATURES = {
    # SVG is read as HTML, in which it can be embedded.
    HTML: rb"(?i:(?:\xef\xbb\xbf)?\s*+(?:<\?xml[^>]*+>\s*+)?(?:<!--.*?-->\s*+)*+"
    rb"<(?:!doctype\s++)?(?:html|head|body|script|style|meta|title|table|div|font|form|iframe|img|svg|h1|br|[abp])[\s>/])",
    CALENDAR: rb"(?i:(?:\xef\xbb\xbf)?\s*+BEGIN:VCALENDAR)",
    PDF: rb".{0,500}?%PDF-\d",
    RTF: rb"\s*+\{\\rt",
    TNEF: rb"\x78\x9f\x3e\x22",
    SIGNED_DATA: rb"\x30.{1,5}\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02",
    MESSAGE: rb"(?i:(?:Received|Return-Path|Delivered-To|From|Subject|Date|Message-ID|MIME-Version): .*?\n[\w-]++: )",
}
_SIGNATURE = re.compile(b"|".join(b"(%s)" % pattern for pattern in _SIGNATURES.values()), re.DOTALL)
_SIGNATURE_TYPES = list(_SIGNATURES)
_TYPES_BY_DECLARED_TYPE = {"image/svg+xml": HTML, "application/xhtml+xml": HTML, "application/ics": CALENDAR}
# Without their signature, files of these types are opaque.
_TYPES_BY_DECLARED_TYPE |= dict.fromkeys((PDF, TNEF, SIGNED_DATA, DOC, DOCX, RTF), BINARY)
_TYPES_BY_EXTENSION = dict.fromkeys(("htm", "html", "shtml", "xhtml", "svg"), HTML) | {"ics": CALENDAR, "eml": MESSAGE}
# Other programs use these containers too, so the signature alone does not identify a Word document.
_WORD_CONTAINERS = {b"PK\x03\x04": DOCX, b"\xd0\xcf\x11\xe0": DOC}
_WORD_EXTENSIONS = ("doc", "docx", "docm", "dot", "dotx", "dotm", "rtf")
_TEXT_BYTES = b"\t\n\f\r\x0e\x0f\x1b" + bytes(range(32, 256))
_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
_BINARY_SAMPLE_BYTES = 1024


def is_binary(data: bytes, charset: str) -> bool:
    """Return whether the start of `data` has more control characters than text in `charset` would."""
    sample = data[:_BINARY_SAMPLE_BYTES]
    control_bytes = sample.translate(None, _TEXT_BYTES)
    if 50 * len(control_bytes) <= len(sample) or len(set(control_bytes)) < 4:
        return False
    return not (sample.startswith(_UTF16_BOMS) or charset.startswith(("utf-16", "ucs-2", "unicode")))


def sniff_type(prefix: bytes, declared_type: str, filename: str, charset: str) -> str:
    """Return the media type by the signature in the content `prefix`, else by `filename`, else `declared_type`.

    `charset` is the declared charset, which distinguishes UTF-16 text from binary data.
    """
    if declared_type.endswith("-signature"):  # the same structure as signed data, without the data
        return declared_type
    extension = filename.rpartition(".")[2].lower() if "." in filename else ""
    if word_type := _WORD_CONTAINERS.get(prefix[:4]):
        is_unspecified = declared_type == BINARY and not extension
        if extension in _WORD_EXTENSIONS or "word" in declared_type or b"word/" in prefix or is_unspecified:
            return word_type
    signature = _SIGNATURE.match(prefix)
    signature_type = _SIGNATURE_TYPES[signature.lastindex - 1] if signature and signature.lastindex else ""
    # Patches and lists of headers are declared as text, and match the signature of a message.
    if signature_type and not (signature_type == MESSAGE and declared_type.startswith("text/")):
        return signature_type
    if (
        declared_type.startswith("text/")
        and extension not in ("", "txt", *_TYPES_BY_EXTENSION)
        and is_binary(prefix, charset)
    ):
        return BINARY
    return _TYPES_BY_EXTENSION.get(extension) or _TYPES_BY_DECLARED_TYPE.get(declared_type, declared_type)
