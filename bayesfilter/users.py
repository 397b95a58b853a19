"""Map logins and recipient addresses to canonical user names, so that a user's training applies to their mail."""

from collections.abc import Container

from bayesfilter.config import Settings
from bayesfilter.errors import UsageError
from bayesfilter.log import escape_unprintable

OPERATOR = ""  # the operator's name as a labeler
_MAX_ADDRESS_CHARS = 320


def normalize_mailbox(address: str) -> str:
    """Return `address` in lower case, without angle brackets and without its `+detail`."""
    bare_address = address.strip().strip("<>").lower()[:_MAX_ADDRESS_CHARS]
    local_part, separator, domain = escape_unprintable(bare_address).partition("@")
    return (local_part.partition("+")[0] or local_part) + separator + domain


def resolve_user(name: str, settings: Settings) -> str:
    """Return the canonical user for the login or address `name`, applying `settings.aliases`."""
    mailbox = normalize_mailbox(name)
    return normalize_mailbox(settings.aliases.get(mailbox, mailbox))


def resolve_labeler(name: str | None, settings: Settings) -> str:
    """Return the canonical user for `name` under `settings`, or OPERATOR if `name` is None.

    Raises UsageError if `name` is empty, so that an unset shell variable does not grant the operator's privileges.
    """
    if name is None:
        return OPERATOR
    user = resolve_user(name, settings)
    if not user:
        raise UsageError("the user's name is empty; give an address or a login")
    return user


def find_labelers(recipient: str, labelers: Container[str], settings: Settings) -> list[str]:
    """Return the `labelers` that denote `recipient`.

    A login without a domain matches that local part in all of `settings.domains`, or in any domain if none is set.
    """
    user = resolve_user(recipient, settings)
    login, separator, domain = user.partition("@")
    is_local = separator and (not settings.domains or domain in settings.domains)
    candidates = (user, login) if is_local else (user,)
    return [name for name in candidates if name in labelers]
