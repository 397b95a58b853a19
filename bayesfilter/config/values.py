"""The value types of settings, and the parsers of their text forms."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_BYTES_PER_UNIT = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


@dataclass(frozen=True)
class Address:
    """A TCP endpoint, or a Unix socket if `path` is set."""

    host: str = ""
    port: int = 0
    path: str = ""

    @classmethod
    def parse(cls, value: object) -> "Address":
        """Parse `value` as HOST:PORT, [IPv6]:PORT, unix:PATH or an absolute path. Raises ValueError otherwise."""
        text = str(value).strip()
        if text.startswith(("unix:", "/")):
            return cls(path=text.removeprefix("unix:"))
        match = re.fullmatch(r"(?:\[(?P<ipv6>[\w:.%-]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})", text)
        if not match or int(match["port"]) > 65535:
            raise ValueError('write HOST:PORT, such as "127.0.0.1:10025" or "[::1]:10025", or a socket\'s path')
        return cls((match["ipv6"] or match["host"]).lower(), int(match["port"]))

    def __str__(self) -> str:
        if self.path:
            return self.path
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_duration(value: object) -> float:
    """Return the duration `value`, such as "30d", in seconds. Raises ValueError if it is malformed.

    The unit is required: a retention of 30, meant as days but read as seconds, would delete a month of mail.
    """
    pattern = r"(\d+(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?|y|years?)"
    match = re.fullmatch(pattern, str(value).strip().lower())
    if not match:
        raise ValueError('write a number and a unit, such as "90s", "10m", "12h" or "30d"')
    amount, unit = match.groups()
    return float(amount) * _SECONDS_PER_UNIT[unit[0]]


def _parse_size(value: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match:
        raise ValueError('write a number of bytes, or a size such as "500KB", "64MB" or "2GB"')
    amount, unit = match.groups(default="")
    return int(float(amount) * _BYTES_PER_UNIT[unit])


def _split_list(value: Any) -> Any:
    return re.findall(r"[^\s,\"'\[\]]+", value) if isinstance(value, str) else value


def _normalize_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_normalize_case)
CommaSeparated = BeforeValidator(_split_list)
Endpoint = Annotated[Address, PlainValidator(Address.parse)]
Duration = Annotated[float, Field(gt=0), BeforeValidator(parse_duration)]
Age = Annotated[float, BeforeValidator(parse_duration)]  # a Duration that may be zero
Size = Annotated[int, Field(gt=0), BeforeValidator(_parse_size)]
Probability = Annotated[float, Field(gt=0, le=1)]
LocalPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
