"""File operations in the state directory: owner-only permissions, atomic replacement and locks."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from bayesfilter.errors import ConfigError

TEMPORARY_SUFFIX = ".unfinished"


class TemporaryFiles(NamedTuple):
    """The temporary files in a directory, by whether the process that created them is still running."""

    orphaned: list[Path]
    in_use: list[Path]


def set_owner_from_parent(path: Path) -> None:
    """If running as root, give `path` the owner and group of its directory, so that the service can still use it."""
    if os.geteuid() == 0:
        parent_status = path.parent.stat()
        os.chown(path, parent_status.st_uid, parent_status.st_gid, follow_symlinks=False)


@contextmanager
def _translate_access_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError) as error:
        raise ConfigError(
            f"state cannot be stored in {path}: {error.strerror}. Run as the directory's owner, or set state_dir."
        ) from error


def ensure_directory(path: Path) -> Path:
    """Create the directory `path` with mode 0700 if it is missing, and return it. Raises ConfigError on failure."""
    with _translate_access_errors(path):
        if not path.is_dir():
            path.mkdir(0o700, parents=True, exist_ok=True)
            set_owner_from_parent(path)
    return path


def ensure_file(path: Path) -> Path:
    """Create the file `path` with mode 0600 if it is missing, and return it. Raises ConfigError if not accessible."""
    # An existing file is never opened here: closing it would drop this process's SQLite locks.
    with _translate_access_errors(path):
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            set_owner_from_parent(path)
        if not os.access(path, os.R_OK | os.W_OK):
            raise PermissionError(0, "Permission denied")
    return path


@contextmanager
def create_temporary_file(directory: Path) -> Iterator[tuple[int, Path]]:
    """Yield the descriptor and path of a new file in `directory`. The caller renames or deletes it.

    The file is locked until the block or the process ends, which lets `find_temporary_files` detect orphans.
    """
    while True:
        descriptor, name = tempfile.mkstemp(TEMPORARY_SUFFIX, dir=directory)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink:  # otherwise another process deleted it as an orphan before the lock
                yield descriptor, Path(name)
                return
        finally:
            os.close(descriptor)


def find_temporary_files(directory: Path) -> TemporaryFiles:
    """Return the files that `create_temporary_file` made in `directory`, split into orphaned and in use."""
    temporary_files = TemporaryFiles(orphaned=[], in_use=[])
    for path in directory.glob(f"*{TEMPORARY_SUFFIX}"):
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            temporary_files.orphaned.append(path)
        except FileNotFoundError:
            pass
        except OSError:
            temporary_files.in_use.append(path)
    return temporary_files


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which durably replaces `path` unless the block raises."""
    with create_temporary_file(path.parent) as (descriptor, temporary_path):
        try:
            yield temporary_path
            os.fsync(descriptor)
            os.replace(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory_descriptor)
    finally:
        os.close(directory_descriptor)


@contextmanager
def lock_directory(directory: Path, *, wait: bool = True) -> Iterator[bool]:
    """Lock `directory` exclusively until the block or the process ends.

    Yields whether the lock was acquired, which is always true with `wait`.
    """
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_acquired = True
        except BlockingIOError:
            is_acquired = False
        yield is_acquired
    finally:
        os.close(descriptor)


class CommitSignal:
    """A file whose content changes with each commit, so that local workers need not wait for their next poll."""

    def __init__(self, state_dir: Path) -> None:
        self._descriptor = os.open(ensure_file(state_dir / "doorbell"), os.O_RDWR | os.O_NOFOLLOW)

    def send(self) -> None:
        """Write a new random value. Errors are ignored, because workers also poll the database."""
        with suppress(OSError):
            os.pwrite(self._descriptor, os.urandom(8), 0)

    def read(self) -> bytes:
        """Return the value that was last sent."""
        return os.pread(self._descriptor, 8, 0)

    def close(self) -> None:
        """Close the file."""
        os.close(self._descriptor)
