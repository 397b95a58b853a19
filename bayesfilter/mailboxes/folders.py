"""Infer the role of a mail folder from its name or its path on disk."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from bayesfilter.mailboxes.folder_names import DRAFTS_NAMES, JUNK_NAMES, SENT_NAMES, TRASH_NAMES

_SPAM_RELATED_WORD = re.compile(r"spam|junk(?![a-z])|quarant|phish")
_DUPLICATE_SUFFIX = re.compile(r"-\d$")  # as in Thunderbird's Junk-1
# Path components and suffixes that belong to the storage format, not to the folder's name.
_STORAGE_COMPONENT = re.compile(r"cur|new|Data|Messages|\d|[\dA-F]{8}(?:-[\dA-F]{4}){3}-[\dA-F]{12}")
_STORAGE_SUFFIX = re.compile(r"(?:\.(?:sbd|mbox|imapmbox|mbx|gz|bz2|xz|zst|zip|tar|tgz))+$", re.IGNORECASE)


class Role(StrEnum):
    """The purpose of a folder, or the equivalent status that a message's flags give it."""

    KEPT = "kept"
    """The inbox, or any other folder without a special purpose."""
    JUNK = "junk"
    TRASH = "trash"
    DELETED = "deleted"
    DRAFTS = "drafts"
    SENT = "sent"
    UNCLEAR = "unclear"
    """A folder such as "Not spam" or "Junk/Old", which could contain either class."""


class ParsedFolder(NamedTuple):
    """A folder's name, with slashes between its levels, and its role."""

    name: str
    role: Role


def _normalize_name(name: str) -> str:
    composed_name = unicodedata.normalize("NFC", name)  # macOS stores file names decomposed
    return _DUPLICATE_SUFFIX.sub("", composed_name.strip().casefold())


def _compile_prefix_pattern(names: Iterable[str]) -> re.Pattern[str]:
    alternatives = "|".join(re.escape(name.casefold()) for name in names)
    return re.compile(f"(?:{alternatives})(?![a-z])")


@lru_cache(maxsize=1)
def _get_prefix_patterns() -> dict[Role, re.Pattern[str]]:
    return {
        Role.TRASH: _compile_prefix_pattern(TRASH_NAMES),
        Role.SENT: _compile_prefix_pattern(SENT_NAMES),
        Role.DRAFTS: _compile_prefix_pattern(DRAFTS_NAMES),
    }


_NORMALIZED_JUNK_NAMES = frozenset(map(_normalize_name, JUNK_NAMES))


@lru_cache(maxsize=1024)
def get_role_by_name(name: str) -> Role:
    """Return the role that one level's `name` implies. Junk needs an exact match; other roles match a prefix."""
    normalized_name = _normalize_name(name)
    if normalized_name in _NORMALIZED_JUNK_NAMES:
        return Role.JUNK
    for role, pattern in _get_prefix_patterns().items():
        if pattern.match(normalized_name):
            return role
    return Role.UNCLEAR if _SPAM_RELATED_WORD.search(normalized_name) else Role.KEPT


def resolve_nested_role(level_roles: Sequence[Role]) -> Role:
    """Return the role of a nested folder from `level_roles`, the role of each level starting at the top."""
    for inherited_role in (Role.TRASH, Role.SENT, Role.DRAFTS):
        if inherited_role in level_roles:
            return inherited_role
    if level_roles and level_roles[-1] is not Role.KEPT:
        return level_roles[-1]
    return Role.UNCLEAR if Role.JUNK in level_roles else Role.KEPT


@lru_cache(maxsize=1024)
def parse_folder_path(relative_path: str) -> ParsedFolder:
    """Return the name and role of the folder that a mail program stores at `relative_path`."""
    encoded_levels: list[str] = []
    for component in relative_path.split("/"):
        if _STORAGE_COMPONENT.fullmatch(component):
            continue
        name = _STORAGE_SUFFIX.sub("", component)
        is_maildir_plus_plus = name.startswith((".", "INBOX."))
        encoded_levels += name.split(".") if is_maildir_plus_plus else [name]
    levels = [_decode_imap_utf7(level) for level in encoded_levels if level]
    return ParsedFolder("/".join(levels), resolve_nested_role([get_role_by_name(level) for level in levels]))


def _decode_imap_utf7(name: str) -> str:
    """Decode modified UTF-7 (RFC 3501 §5.1.3), which IMAP servers also use for names on disk."""
    if not re.search(r"&[A-Za-z0-9+,]{3,}-", name):
        return name
    from imapclient import imap_utf7

    try:
        return str(imap_utf7.decode(name.encode()))
    except ValueError:
        return name
