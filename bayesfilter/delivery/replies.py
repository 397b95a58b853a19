"""SMTP replies: the type that carries the next hop's replies unmodified, and the replies that bayesfilter generates."""

from typing import NamedTuple

from bayesfilter.classification.pipeline import Defect


class Reply(NamedTuple):
    """An SMTP reply."""

    code: int
    wire: bytes
    """All lines in wire format, each with its code and CRLF."""

    @classmethod
    def from_text(cls, text: str) -> "Reply":
        """Return the reply for `text`, which starts with the code and lacks the final CRLF."""
        return cls(int(text[:3]), text.encode() + b"\r\n")

    @property
    def is_success(self) -> bool:
        """Whether the code is 2xx."""
        return 200 <= self.code < 300

    @property
    def lines(self) -> list[str]:
        """The text of each line, without the code."""
        return [line[4:] for line in self.wire.decode(errors="replace").splitlines()]

    def __str__(self) -> str:
        return f"{self.code} {' '.join(self.lines)}"


OK = Reply.from_text("250 2.0.0 OK")
CANNOT_VERIFY = Reply.from_text("252 2.0.0 Cannot verify the address, but delivery will be attempted")
SEND_DATA = Reply.from_text("354 End data with <CR><LF>.<CR><LF>")
BYE = Reply.from_text("221 2.0.0 Bye")
START_TLS = Reply.from_text("220 2.0.0 Ready to start TLS")

SHUTTING_DOWN = Reply.from_text("421 4.3.2 Shutting down, try again shortly")
TOO_MANY_CONNECTIONS = Reply.from_text("421 4.7.0 Too many connections, try again later")
TOO_MANY_COMMANDS = Reply.from_text("421 4.7.0 Too many commands without a message")
CLIENT_TIMEOUT = Reply.from_text("421 4.4.2 Timed out waiting for client input")
LOCAL_ERROR = Reply.from_text("451 4.3.0 The filter failed, try again later")
NEXT_HOP_UNAVAILABLE = Reply.from_text("451 4.4.1 The next hop is unavailable, try again later")
BUFFER_FULL = Reply.from_text("452 4.3.1 Too much mail in transit, try again later")
TOO_MANY_RECIPIENTS = Reply.from_text("452 4.5.3 Too many recipients")

SYNTAX_ERROR = Reply.from_text("501 5.5.4 Syntax error in the argument")
TLS_UNAVAILABLE = Reply.from_text("502 5.5.1 STARTTLS is not available")
HELO_REQUIRED = Reply.from_text("503 5.5.1 Send EHLO first, or LHLO for LMTP")
MAIL_REQUIRED = Reply.from_text("503 5.5.1 Send MAIL first")
IN_TRANSACTION = Reply.from_text("503 5.5.1 A transaction is in progress")
NOT_TRUSTED = Reply.from_text("550 5.7.1 Your address is not in trusted_networks")
SPAM = Reply.from_text("550 5.7.1 Refused as spam")
MESSAGE_TOO_LARGE = Reply.from_text("552 5.3.4 The message is larger than max_message_size")
TOO_MANY_FORGED_HEADERS = Reply.from_text("552 5.3.4 Too many X-Bayesfilter, X-Spam-Status and X-Spam-Flag headers")
NO_RECIPIENTS = Reply.from_text("554 5.5.1 No valid recipients")
NO_SERVICE = Reply.from_text("554 5.7.1 No service: your address is not in trusted_networks")
RELAY_DENIED = Reply.from_text("554 5.7.1 Relay access denied")
MAIL_LOOP = Reply.from_text("554 5.4.6 Mail loop: too many Received headers")

_REJECTIONS = {None: SPAM, Defect.TOO_MANY_FORGERIES: TOO_MANY_FORGED_HEADERS, Defect.MAIL_LOOP: MAIL_LOOP}


def get_rejection_reply(defect: Defect | None) -> Reply:
    """Return the reply for a message that is rejected for `defect`, or for its score if `defect` is None."""
    return _REJECTIONS[defect]


def get_overflow_reply(size_bytes: int, max_message_bytes: int) -> Reply:
    """Return the reply for a message of `size_bytes` that was discarded during receipt.

    It is 5xx if the message exceeds `max_message_bytes`. Otherwise `max_buffered` was reached, and it is 4xx.
    """
    return MESSAGE_TOO_LARGE if size_bytes > max_message_bytes else BUFFER_FULL
