"""Find the files that may contain mail, under the paths that a user gives."""

import os
import re
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from bayesfilter.errors import InputError
from bayesfilter.mailboxes.folders import Role, parse_folder_path

_METADATA_NAME = re.compile(
    r"\..*|dovecot(?:[.-].*)?|courierimap.*|subscriptions|maildirfolder|maildirsize|cyrus\..*|__MACOSX"
    r"|.*\.(?:msf|mozmsgs|emlxpart|sieve|svbin)"
)
_THUNDERBIRD_NON_MAIL_DIRECTORY = re.compile(r"Feeds(?:-\d+)?|smart mailboxes")


class MailFile(NamedTuple):
    """A file to read."""

    path: str
    name: str = ""
    """The path below the directory that the user gave, from which the role is inferred. Empty if given directly."""


def is_metadata_name(name: str) -> bool:
    """Return whether `name` is that of a hidden file, or of a mail program's index or configuration."""
    return bool(_METADATA_NAME.fullmatch(name))


def list_files(paths: Iterable[str], *, whole_accounts: bool = False) -> list[MailFile]:
    """Return the files under `paths`, in order. Raises InputError if a path is missing.

    With `whole_accounts`, Maildir subfolders are included, and the last component of each path counts as a folder name.
    """
    files: list[MailFile] = []
    for path in paths:
        name = _get_account_name(path) if whole_accounts else ""
        if os.path.isdir(path):
            files += _walk_directory(path, name, whole_accounts, set())
        elif path == "-" or os.path.exists(path):
            files.append(MailFile(path, name))
        else:
            raise InputError(f"{path}: no such file or directory")
    return files


def list_maildir_subfolders(path: str) -> list[str]:
    """Return the sorted directory names of the Maildir++ subfolders in `path`."""
    return [name for name in sorted(os.listdir(path)) if name.startswith(".") and _is_maildir(os.path.join(path, name))]


def _get_account_name(path: str) -> str:
    """Return the last component of `path`, unless it only mentions spam, as in an export "all mail with spam"."""
    name = os.path.basename(os.path.abspath(path))
    return "account" if parse_folder_path(name).role is Role.UNCLEAR else name


def _is_maildir(path: str) -> bool:
    return any(os.path.isdir(os.path.join(path, name)) for name in ("cur", "new"))


def _walk_directory(
    directory: str, name: str, is_whole_account: bool, visited_inodes: set[tuple[int, int]]
) -> Iterator[MailFile]:
    status = os.stat(directory)
    inode = (status.st_dev, status.st_ino)
    if inode in visited_inodes:  # Maildirs often contain symbolic links, such as .Spam to .Junk
        return
    visited_inodes.add(inode)
    with os.scandir(directory) as scan:
        entries = sorted(scan, key=attrgetter("name"))
    subdirectories = {entry.name for entry in entries if entry.is_dir()}
    is_maildir = "cur" in subdirectories or {"new", "tmp"} <= subdirectories
    is_thunderbird_profile = any(entry.name == "prefs.js" for entry in entries)

    def can_contain_mail(entry: os.DirEntry[str]) -> bool:
        if is_thunderbird_profile:
            return entry.name in ("Mail", "ImapMail")
        if entry.name not in subdirectories:
            return entry.is_file() and not (is_maildir or is_metadata_name(entry.name))
        if is_maildir and (not is_whole_account or entry.name == "tmp"):  # tmp/ has incomplete deliveries
            return entry.name in ("cur", "new")
        if entry.name.startswith("."):
            return is_whole_account and (entry.name.endswith(("thunderbird", "maildir")) or _is_maildir(entry.path))
        is_apple_attachments = entry.name == "Attachments" and "Messages" in subdirectories
        is_thunderbird_non_mail = name.endswith("Mail") and _THUNDERBIRD_NON_MAIL_DIRECTORY.fullmatch(entry.name)
        return not (is_apple_attachments or is_thunderbird_non_mail or is_metadata_name(entry.name))

    # Symbolic links come last, so that a directory is visited under its real name.
    for entry in sorted(filter(can_contain_mail, entries), key=lambda entry: entry.is_symlink()):
        entry_name = f"{name}/{entry.name}" if name else entry.name
        if entry.name in subdirectories:
            yield from _walk_directory(entry.path, entry_name, is_whole_account, visited_inodes)
        else:
            yield MailFile(entry.path, entry_name)
