"""The metadata of a quarantined message, and its serializers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import RowMapping

from bayesfilter.log import escape_unprintable
from bayesfilter.mail.envelope import Envelope, parse_path_address
from bayesfilter.users import normalize_mailbox

_MAX_SEARCHABLE_SENDER_LENGTH = 200
_MAX_SEARCHABLE_LENGTH = 650


def encode_argument(argument: str) -> bytes:
    """Return the stored form of a MAIL or RCPT `argument`, preserving bytes that are not UTF-8."""
    return argument.encode(errors="surrogateescape")


def decode_argument(argument: bytes) -> str:
    """Return the text of a stored MAIL or RCPT `argument`."""
    return argument.decode(errors="surrogateescape")


@dataclass(frozen=True)
class QuarantinedMessage:
    """A quarantined message's envelope and summary, without its content."""

    id: str
    quarantined_at: float
    probability: float
    author: str
    subject: str
    size_bytes: int
    next_hop: str
    envelope: Envelope
    """Lists only the recipients for whom the message is still quarantined."""
    lmtp: bool = False
    unconfirmed_arguments: Sequence[str] = ()
    """The RCPT arguments for which a release got no final reply, so that the message may have been delivered."""

    def to_dict(self) -> dict[str, Any]:
        """Return the public JSON representation."""
        return {
            "id": self.id,
            "held_at": self.quarantined_at,
            "probability": self.probability,
            "subject": self.subject,
            "size": self.size_bytes,
            "sender": self.envelope.sender,
            "recipients": self.envelope.recipients,
            "client": self.envelope.client,
            "from": self.author,
        }

    def to_row(self) -> dict[str, Any]:
        """Return the row of `quarantined_messages`."""
        sender = self.envelope.sender[:_MAX_SEARCHABLE_SENDER_LENGTH]
        searchable_text = escape_unprintable(f"{self.author} {self.subject} {sender} {self.id}").lower()
        return {
            "id": escape_unprintable(self.id),
            "held_at": self.quarantined_at,
            "probability": self.probability,
            "author": escape_unprintable(self.author),
            "subject": escape_unprintable(self.subject),
            "size": self.size_bytes,
            "next_hop": escape_unprintable(self.next_hop),
            "client": escape_unprintable(self.envelope.client),
            "mail_argument": encode_argument(self.envelope.mail_argument),
            "lmtp": self.lmtp,
            "searchable": searchable_text[:_MAX_SEARCHABLE_LENGTH],
        }

    def to_recipient_rows(self) -> list[dict[str, Any]]:
        """Return the rows of `recipients`."""
        return [
            {
                "id": self.id,
                "position": position,
                "argument": encode_argument(argument),
                "mailbox": normalize_mailbox(parse_path_address(argument)),
            }
            for position, argument in enumerate(self.envelope.rcpt_arguments)
        ]

    @classmethod
    def from_rows(cls, row: RowMapping, recipient_rows: Sequence[RowMapping]) -> "QuarantinedMessage":
        """Return the message in `row` of `quarantined_messages`, with the recipients in `recipient_rows`."""
        rcpt_arguments = tuple(decode_argument(recipient["argument"]) for recipient in recipient_rows)
        unconfirmed_arguments = [
            decode_argument(recipient["argument"]) for recipient in recipient_rows if recipient["may_have_it"]
        ]
        return cls(
            id=row["id"],
            quarantined_at=row["held_at"],
            probability=row["probability"],
            author=row["author"],
            subject=row["subject"],
            size_bytes=row["size"],
            next_hop=row["next_hop"],
            envelope=Envelope(decode_argument(row["mail_argument"]), rcpt_arguments, row["client"]),
            lmtp=row["lmtp"],
            unconfirmed_arguments=unconfirmed_arguments or (),
        )
