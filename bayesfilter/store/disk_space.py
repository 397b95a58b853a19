"""A reserve file that makes deletion possible on a full disk, since deleting from a database needs free space."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesfilter.store.files import set_owner_from_parent

RESERVE_BYTES = 2 * 1024 * 1024
_RESERVE_FILE_NAME = "reserve"


def get_free_bytes(directory: Path) -> int:
    """Return the free space of the file system that contains `directory`."""
    return shutil.disk_usage(directory).free


def ensure_reserve(state_dir: Path) -> None:
    """Allocate the full reserve file in `state_dir`, unless the disk is nearly full. Errors are ignored."""
    with suppress(OSError):
        if get_free_bytes(state_dir) >= 3 * RESERVE_BYTES:
            _allocate_file(state_dir / _RESERVE_FILE_NAME, RESERVE_BYTES)


@contextmanager
def borrow_reserve(state_dir: Path) -> Iterator[None]:
    """Free RESERVE_BYTES in `state_dir` for the block, if the disk is full.

    The reserve file is deleted first, and then automatic snapshots, which the training store can reproduce.
    """
    reserve_path = state_dir / _RESERVE_FILE_NAME
    is_borrowed = False
    with suppress(OSError):
        is_borrowed = get_free_bytes(state_dir) < RESERVE_BYTES and reserve_path.exists()
        automatic_snapshots = sorted(state_dir.glob("snapshots/*-auto.snapshot"))
        for path in (reserve_path, *automatic_snapshots):
            if get_free_bytes(state_dir) < RESERVE_BYTES:
                path.unlink(missing_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            # Reallocate at once, or whatever filled the disk would use the space that the next deletion needs.
            if is_borrowed:
                _allocate_file(reserve_path, min(RESERVE_BYTES, get_free_bytes(state_dir)))


def _allocate_file(path: Path, size_bytes: int) -> None:
    if path.exists() and path.stat().st_size >= size_bytes:
        return
    path.unlink(missing_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        set_owner_from_parent(path)
        os.posix_fallocate(descriptor, 0, size_bytes)
    finally:
        os.close(descriptor)
