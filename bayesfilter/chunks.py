"""Split collections into chunks, to stay within the size limits of SQL statements and requests."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def split_into_chunks(items: Iterable[Item], size: int = 500) -> Iterator[list[Item]]:
    """Return consecutive lists of at most `size` of the `items`, which are consumed immediately."""
    all_items = list(items)
    return (all_items[start : start + size] for start in range(0, len(all_items), size))
