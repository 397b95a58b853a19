"""Relay access control for untrusted clients. The next hop trusts the relay, so only this prevents an open relay."""

import re

from bayesfilter.config import Settings
from bayesfilter.mail.envelope import parse_path_address

# No %, ! or second @: a next hop that trusts the relay would route such an address to another host.
_PLAIN_ADDRESS = re.compile(r"[^@%!\\<>(),:;]+@(?P<domain>[^@]+)")


def is_local_recipient(rcpt_argument: str, settings: Settings) -> bool:
    """Return whether `rcpt_argument` names the postmaster, or a plain address in the `domains` of `settings`."""
    address = parse_path_address(rcpt_argument).lower()
    if address == "postmaster":  # RFC 5321 §4.5.1
        return True
    match = _PLAIN_ADDRESS.fullmatch(address)
    if match is None or match["domain"] not in settings.domains:
        return False
    return rcpt_argument.count("<") <= 1  # the next hop might use a second path among the parameters instead
