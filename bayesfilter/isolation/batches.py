"""Process a batch so that an exception for one item does not fail the others."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def process_with_fallback(
    process: Callable[[Sequence[Item]], list[Result]],
    items: Sequence[Item],
    handle_error: Callable[[Item, Exception], Result],
) -> list[Result]:
    """Return `process(items)`, which has one result for each item.

    If it raises, each item is retried alone. `handle_error` supplies the result for an item that still fails.
    """
    try:
        return process(items)
    except Exception as error:
        if len(items) == 1:
            return [handle_error(items[0], error)]
    results = []
    for item in items:
        results += process_with_fallback(process, [item], handle_error)
    return results
