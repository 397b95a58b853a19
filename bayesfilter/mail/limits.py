"""The analysis limits for one message. One that exceeds a limit is scored on what was parsed, and relayed in full."""

from enum import StrEnum

MAX_HEADER_BYTES = 256 * 1024  # total for all parts
MAX_HEADER_FIELDS = 5000  # per part
MAX_MIME_DEPTH = 32
MAX_MIME_PARTS = 1000
MAX_MIME_SCAN_BYTES = 160 * 1024 * 1024  # each nesting level scans its content for boundaries once
MAX_TEXT_BYTES = 2 * 1024 * 1024  # total for text and HTML parts
MAX_HTML_SCAN_BYTES = 16 * 1024 * 1024  # of oversized HTML, scanned for embedded images and comments to remove
MAX_ATTACHED_TEXT_BYTES = 64 * 1024  # a larger text attachment is treated as an opaque file
MAX_HTML_TAGS = 8000  # the remaining text is still extracted, but its markup is ignored
MAX_HTML_ELEMENTS = 10_000  # the tree builder copies unclosed formatting elements, so elements can outnumber tags
MAX_CSS_WORK = 8000  # roughly, distinct declarations parsed; the remaining text is marked as possibly hidden
MAX_DOCUMENT_BYTES = 4 * 1024 * 1024  # total for PDF, Word, RTF and TNEF files
MAX_DOCUMENT_STREAM_BYTES = 512 * 1024  # per decompressed stream in such a file
MAX_LIBRARY_LINES = 600_000  # lines of Python executed by the libraries that parse those files
MAX_URLS = 500
MAX_REPORTED_SIZE_BYTES = 1024 * 1024  # caps `size` attributes, so that a stored copy has the original's sizes


class Limit(StrEnum):
    """The values of `Message.limits_reached`. They also appear in tokens."""

    HEADER_SIZE = "header size"
    MIME_DEPTH = "mime depth"
    MIME_PARTS = "mime parts"
    TEXT_SIZE = "text size"
    HTML_SIZE = "html size"
    HTML_TAGS = "html tags"
    CSS_WORK = "css work"
    ATTACHMENT_SIZE = "attachment size"
    LIBRARY_WORK = "library work"
    URLS = "urls"
