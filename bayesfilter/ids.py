"""Generate and recognize ids. Verdicts and quarantined messages have ULIDs, which are unique and sort by time."""

import os
import re
import time

_BASE32_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_BYTE_TO_DIGIT = _BASE32_DIGITS.encode() * 8
_RANDOM_DIGIT_COUNT = 16


def generate_id() -> str:
    """Return a new ULID for the current time."""
    random_digits = os.urandom(_RANDOM_DIGIT_COUNT).translate(_BYTE_TO_DIGIT).decode()
    return _encode_timestamp(time.time_ns() // 1_000_000) + random_digits


def is_verdict_id(argument: str) -> bool:
    """Return whether the path-or-id `argument` is a ULID. An existing file of that name takes precedence."""
    return bool(re.fullmatch(r"[0-7][0-9A-Za-z]{25}", argument)) and not os.path.exists(argument)


def is_example_id(argument: str) -> bool:
    """Return whether `argument` is a training example's id, MESSAGE_NUMBER-ROW_ID, and not an existing file."""
    return bool(re.fullmatch(r"[0-9]{1,9}-[0-9]{1,9}", argument)) and not os.path.exists(argument)


def get_min_id_at(timestamp: float) -> str:
    """Return the lowest ULID that can be generated at `timestamp`, in Unix seconds."""
    return _encode_timestamp(max(0, int(1000 * timestamp))) + "0" * _RANDOM_DIGIT_COUNT


def _encode_timestamp(milliseconds: int) -> str:
    return "".join([_BASE32_DIGITS[milliseconds >> shift & 31] for shift in range(45, -1, -5)])
