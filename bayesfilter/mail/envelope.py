"""The SMTP envelope. Command arguments are stored exactly as the client sent them."""

import re
from dataclasses import dataclass
from typing import Any

_PATH = re.compile(r'\s*(?:<((?:"(?:\\.|[^"\\])*"|[^>"])*)>|([^\s<>]+))(.*)', re.DOTALL)


def split_path(argument: str) -> tuple[str, list[str]] | None:
    """Return the address and the ESMTP parameters in the `argument` of MAIL FROM or RCPT TO; None if malformed."""
    match = _PATH.fullmatch(argument)
    if not match:
        return None
    bracketed_address, bare_address, parameters = match.groups()
    return bracketed_address or bare_address or "", parameters.split()


def parse_path_address(argument: str) -> str:
    """Return the address in the `argument` of MAIL FROM or RCPT TO, or `argument` itself if it is malformed."""
    path = split_path(argument)
    if path is None:
        return argument
    address, _parameters = path
    return address


@dataclass(frozen=True)
class Envelope:
    """The arguments of MAIL and RCPT, and the client's address, HELO name and login if the frontend knows them."""

    mail_argument: str
    rcpt_arguments: tuple[str, ...]
    client: str = ""
    helo: str = ""
    login: str = ""

    @property
    def sender(self) -> str:
        """The address in `mail_argument`. Empty for the null sender."""
        return parse_path_address(self.mail_argument)

    @property
    def recipients(self) -> list[str]:
        """The addresses in `rcpt_arguments`."""
        return [parse_path_address(argument) for argument in self.rcpt_arguments]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys that a stored message context has."""
        return {
            "mail_argument": self.mail_argument,
            "rcpt_arguments": self.rcpt_arguments,
            "client": self.client,
            "helo": self.helo,
            "login": self.login,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Envelope":
        """Return the envelope that `to_dict` serialized as `fields`."""
        return cls(
            mail_argument=fields["mail_argument"],
            rcpt_arguments=tuple(fields["rcpt_arguments"]),
            client=fields.get("client", ""),
            helo=fields.get("helo", ""),
            login=fields.get("login", ""),
        )
