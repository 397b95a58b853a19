"""Parse and format Postfix's configuration syntax: lists, endpoints and master.cf entries."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bayesfilter.config import Address

PORT_BY_SERVICE_NAME = {"smtp": 25, "submission": 587, "submissions": 465, "smtps": 465}

_LOOPBACK_HOST = re.compile(r"localhost|127\..*|::1")
_WILDCARD_HOSTS = ("0.0.0.0", "::")
_SENDMAIL_STYLE_ENDPOINT = re.compile(r"inet6?:(?P<port>\d+)@(?P<host>.*)")
_HOST_AND_PORT = re.compile(r"(?:(?:\[(?:IPv6:)?(?P<bracketed_host>[^]]*)\]|(?P<host>[^:\[\]]*)):)?(?P<port>\w+)$")
_COMMAND_ARGUMENT = re.compile(r"(?P<option_flag>-o\s*)?(?P<word>\{(?:[^{}]|\{[^{}]*\})*\}|\S+)")


class Endpoint(NamedTuple):
    """A TCP endpoint. `host` is empty if unspecified, and `port` is 0 for a Unix socket or an unknown service name."""

    host: str
    port: int


def split_list(text: str) -> list[str]:
    """Return the items of the list `text`, which are separated by commas or whitespace. `{ ... }` is one item."""
    items = []
    item = ""
    brace_depth = 0
    for character in text + " ":
        if character == "{":
            brace_depth += 1
        elif character == "}":
            brace_depth -= 1
        if brace_depth or character not in ", \t":
            item += character
        elif item:
            items.append(item)
            item = ""
    return items


def parse_endpoint(text: str) -> Endpoint:
    """Return the endpoint in `text`, which is a service name, a content filter or a milter."""
    items = split_list(text.strip("{} "))
    address = items[0] if items else ""
    if match := _SENDMAIL_STYLE_ENDPOINT.fullmatch(address):
        return Endpoint(match["host"], int(match["port"]))
    match = _HOST_AND_PORT.search(address)
    if not match or address.startswith(("unix:", "local:")):
        return Endpoint("", 0)
    port = int(match["port"]) if match["port"].isdecimal() else PORT_BY_SERVICE_NAME.get(match["port"], 0)
    return Endpoint(match["bracketed_host"] or match["host"] or "", port)


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address."""
    return bool(_LOOPBACK_HOST.fullmatch(host))


def matches_address(text: str, address: Address | None) -> bool:
    """Return whether the endpoint in `text` is `address`, allowing for wildcard hosts and loopback aliases."""
    host, port = parse_endpoint(text)
    if address is None or not port or port != address.port:
        return False
    has_wildcard = not host or host in _WILDCARD_HOSTS or address.host in _WILDCARD_HOSTS
    return has_wildcard or host == address.host or (is_loopback(host) and is_loopback(address.host))


@dataclass(frozen=True)
class Service:
    """An entry of master.cf. `str` formats it."""

    name: str
    kind: str
    """The type column, such as `inet` or `unix`."""
    columns: tuple[str, ...]
    """Private, unprivileged, chroot, wake-up and process limit."""
    command: str
    options: dict[str, str] = field(default_factory=dict)
    """The `-o` overrides."""

    @classmethod
    def parse(cls, line: str) -> "Service":
        """Return the entry in `line` of the output of `postconf -M`."""
        name, kind, *columns, command_line = line.split(None, 7)
        command_words = []
        options = {}
        for argument in _COMMAND_ARGUMENT.finditer(command_line):
            word = argument["word"]
            if argument["option_flag"]:
                assignment = word[1:-1] if word.startswith("{") else word
                key, _, value = assignment.partition("=")
                options[key.strip()] = value.strip()
            else:
                command_words.append(word)
        return cls(name, kind, tuple(columns), " ".join(command_words), options)

    def replace_options(self, **changes: str | None) -> "Service":
        """Return a copy with `changes` applied to its options. None removes an option."""
        options = {key: value for key, value in (self.options | changes).items() if value is not None}
        return replace(self, options=options)

    @property
    def program(self) -> str:
        """The first word of `command`."""
        return self.command.split()[0]

    def __str__(self) -> str:
        columns = "".join(f"{column:7} " for column in self.columns)
        lines = [f"{self.name:9} {self.kind:5} {columns}{self.command}"]
        for key, value in self.options.items():
            lines.append(f"  -o {{ {key} = {value} }}" if re.search(r"\s", value) else f"  -o {key}={value}")
        return "\n".join(lines) + "\n"
