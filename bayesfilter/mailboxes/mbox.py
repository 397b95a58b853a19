"""Split an mbox into messages, whether or not its writer quoted the `From ` lines in bodies."""

import re
from collections.abc import Iterator
from typing import IO

CHUNK_BYTES = 64 * 1024

_SENDER_AND_DATE = (
    rb"(?=[^\n]{0,1000}\d:\d\d)(?=[^\n]{0,1000}(?:(?:19|20)\d\d|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) ))[^\n]{1,1000}"
)
_SENDER_ONLY = rb"[^\s:]{0,300}[ \t\r]{0,10}"
_COMMON_FIELD = (
    rb"(?i:received|return-path|from|to|date|subject|message-id|delivered-to|status|mime-version"
    rb"|(?:x|content)-[\w-]{1,80}):"
)
_TWO_HEADER_LINES = rb"[!-9;-~]{1,100}:[^\n]{0,1000}\n(?:[ \t]|[!-9;-~]{1,100}:)"
# A body line may start with "From ", but it rarely has a separator's form and is also followed by header fields.
_SEPARATOR = re.compile(
    rb"\nFrom (?:%s|%s)\n(?=>From |%s|%s)" % (_SENDER_AND_DATE, _SENDER_ONLY, _COMMON_FIELD, _TWO_HEADER_LINES)
)
_MAX_SEPARATOR_BYTES = 2400


def split_messages(stream: IO[bytes], prefix: bytes, size_limit: int) -> Iterator[tuple[bytes, bool]]:
    """Yield each message in `prefix` followed by `stream`, and whether it is the last.

    A message longer than `size_limit` bytes is shortened, but remains longer than `size_limit`.
    """
    buffer = bytearray(prefix)
    search_start = 0
    while True:
        while separator := _SEPARATOR.search(buffer, search_start):
            message_end = separator.start() + 1
            yield bytes(buffer[:message_end]), False
            del buffer[:message_end]
            search_start = 0
        del buffer[size_limit + 1 : -_MAX_SEPARATOR_BYTES]  # the tail may be the start of a separator
        search_start = max(0, len(buffer) - _MAX_SEPARATOR_BYTES)
        chunk = stream.read(CHUNK_BYTES)
        if not chunk:
            yield bytes(buffer), True
            return
        buffer += chunk
