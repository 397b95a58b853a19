"""Terminal output: warnings, tables, JSON and progress bars. Unprintable characters from mail are escaped.

Importing this module loads no library.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bayesfilter.log import escape_unprintable


def format_local_time(timestamp: float) -> str:
    """Return `timestamp` in the local time zone, to the minute."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def print_warning(text: str) -> None:
    """Print `text` on standard error, after the program's name."""
    print(f"bayesfilter: {escape_unprintable(text)}", file=sys.stderr)


def print_json(value: Any) -> None:
    """Print `value` as one line of JSON."""
    import json

    print(json.dumps(value))


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` in left-aligned columns under `titles`."""
    lines = [titles]
    for row in rows:
        lines.append([escape_unprintable(str(cell)) for cell in row])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


@contextmanager
def show_progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a progress bar titled `description` on standard error, if that is a terminal.

    Yields a function that advances the bar by a number of items. `total` is None if it is unknown.
    """
    if not sys.stderr.isatty():
        yield lambda _item_count: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    # auto_refresh would start a thread, and worker processes are forked while the bar is shown.
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, redirect_stdout=False) as bar:
        task_id = bar.add_task(description, total=total)
        (task,) = bar.tasks

        def advance_progress(item_count: int) -> None:
            bar.advance(task_id, item_count)
            if total is not None and task.completed > total:  # `total` counts files, and an mbox has many messages
                task.total = None
            bar.refresh()

        yield advance_progress
