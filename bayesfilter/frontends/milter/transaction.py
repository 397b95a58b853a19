"""Reassembles one message from the milter protocol's header and body packets, without I/O."""

import io
from collections import Counter

from bayesfilter.mail.verdict_headers import VERDICT_HEADERS

_VERDICT_HEADER_NAMES = {name.encode() for name in VERDICT_HEADERS}


class MilterTransaction:
    """One message, from MAIL to the end of its body."""

    def __init__(self, mail_argument: str, login: str) -> None:
        self.login = login
        """The SMTP AUTH login. If it is not empty, the message is outgoing and is not classified."""
        self.mail_argument = mail_argument
        self.rcpt_arguments: list[str] = []
        self.size_bytes = 0
        self.is_discarded = False
        self.verdict_header_counts: Counter[str] = Counter()
        """The number of occurrences of each verdict header in the incoming message, by lower-case name."""
        self._content = io.BytesIO()
        self._is_in_body = False

    def add_headers(self, payloads: list[bytes], separator: bytes) -> None:
        """Append a header for each packet payload in `payloads`, with `separator` between its name and value."""
        lines = []
        for payload in payloads:
            name, _, value = payload.removesuffix(b"\0").partition(b"\0")
            normalized_name = name.strip().lower()
            if normalized_name in _VERDICT_HEADER_NAMES:
                self.verdict_header_counts[normalized_name.decode()] += 1
            lines.append(b"%s%s%s\n" % (name, separator, value))
        self._append(b"".join(lines).replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))

    def add_body(self, chunk: bytes) -> None:
        """Append `chunk` to the body. The body of an outgoing message is not needed, and is ignored."""
        if self.login:
            return
        if not self._is_in_body:
            self._is_in_body = True
            self._append(b"\r\n")
        self._append(chunk)

    def _append(self, data: bytes) -> None:
        self.size_bytes += len(data)
        if not self.is_discarded:
            self._content.write(data)

    def discard(self) -> None:
        """Free the buffered content. Further input only increases `size_bytes`."""
        self.is_discarded = True
        self._content = io.BytesIO()

    def take_content(self) -> bytes:
        """Return the message and clear the buffer."""
        content = self._content.getvalue()
        self._content = io.BytesIO()
        return content
