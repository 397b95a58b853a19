"""Training examples that a mail server writes as files: a line `spam USER` or `ham USER`, and then the message.

The spool directory is world-writable, so a file's owner determines which user it may name. Files whose names start
with a dot are still being written.
"""

import os
import pwd
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bayesfilter.config import Settings
from bayesfilter.errors import InputError
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.users import resolve_user

REFUSED_SUFFIX = ".refused"
_MAX_FIRST_LINE_BYTES = 400
_MAX_INCOMPLETE_AGE_SECONDS = 86400


class SpooledExample(NamedTuple):
    """The contents of a spool file."""

    label: int
    user: str
    content: bytes


def list_pending_files(directory: Path) -> list[tuple[float, Path]]:
    """Return the modification time and path of each unprocessed file in `directory`, and delete abandoned files.

    The oldest comes first, because a later move of a message corrects an earlier one. Raises OSError if `directory`
    cannot be listed.
    """
    pending_files = []
    with os.scandir(directory) as entries:
        for entry in entries:
            with suppress(OSError):
                modified_at = entry.stat(follow_symlinks=False).st_mtime
                if entry.name.startswith("."):
                    if modified_at < time.time() - _MAX_INCOMPLETE_AGE_SECONDS:
                        os.unlink(entry)
                elif not entry.name.endswith(REFUSED_SUFFIX):
                    pending_files.append((modified_at, Path(entry)))
    return sorted(pending_files)


def read_example(path: Path, settings: Settings) -> SpooledExample:
    """Return the example in the spool file `path`.

    Raises InputError if the file is unreadable, malformed, a link, or larger than `settings.max_message_size`.
    """
    try:
        with open(path, "rb", opener=_open_untrusted) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
                raise InputError("it is not a plain file")
            if status.st_size > settings.max_message_size + _MAX_FIRST_LINE_BYTES:
                raise InputError("it is larger than max_message_size")
            first_line = file.readline(_MAX_FIRST_LINE_BYTES).decode("utf-8-sig", "replace")
            label_name, _, claimed_login = first_line.partition(" ")
            if label_name.lower() in LABEL_NAMES:
                user = resolve_user(_resolve_login(claimed_login, status.st_uid, settings), settings)
                if user:
                    return SpooledExample(LABEL_NAMES.index(label_name.lower()), user, file.read(status.st_size))
            raise InputError("its first line is not `spam USER` or `ham USER`")
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from error


def _open_untrusted(path: str, flags: int) -> int:
    """Open `path` without following a symbolic link or blocking on a FIFO."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _resolve_login(claimed_login: str, owner_uid: int, settings: Settings) -> str:
    """Return `claimed_login` if a service owns the file, or else the owner's name: a shell user could forge a login."""
    try:
        owner = pwd.getpwuid(owner_uid)
    except KeyError:
        return claimed_login
    is_service = owner.pw_shell.endswith(("nologin", "false")) or owner.pw_uid in (0, os.geteuid())
    return claimed_login if is_service or owner.pw_name in settings.mail_accounts else owner.pw_name
