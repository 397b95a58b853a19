"""Read the index of a labeled corpus."""

from pathlib import Path
from typing import NamedTuple

import webencodings

from bayesfilter.errors import InputError
from bayesfilter.model.counts import LABEL_NAMES


class IndexEntry(NamedTuple):
    """One line of an index."""

    name: str
    """The path as the index spells it."""
    path: str
    label: int


def read_index(index_path: Path) -> list[IndexEntry]:
    """Return the entries of the TREC-style index at `index_path`: one `spam PATH` or `ham PATH` on each line.

    Raises InputError if the index is unreadable, a line is malformed, or a listed file does not exist.
    """
    try:
        text, _ = webencodings.decode(index_path.read_bytes(), "utf-8", "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{index_path}: {getattr(error, 'strerror', error)}") from error
    entries = []
    for line_number, raw_line in enumerate(text.splitlines(), 1):
        line = raw_line.strip()
        if not line or line.startswith("#"):
            continue
        fields = line.split(None, 1)
        label_name = fields[0].lower()
        if len(fields) != 2 or label_name not in LABEL_NAMES:
            raise InputError(f"{index_path}:{line_number}: expected `spam PATH` or `ham PATH`, not {line[:60]!r}")
        name = fields[1]
        path = index_path.parent / name
        if not path.is_file():
            raise InputError(f"{index_path}:{line_number}: {path} is not a file")
        entries.append(IndexEntry(name, str(path), LABEL_NAMES.index(label_name)))
    return entries
