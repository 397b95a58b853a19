"""Limit the work that a pure-Python library spends on a malicious file.

Lines are counted rather than seconds, so that every machine extracts the same text from a file. Counting calls is
not enough, as some loops over every byte make none.
"""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bayesfilter.mail import limits

for _library in ("olefile", "pypdf", "tnefparse"):  # their warnings quote the file
    logging.getLogger(_library).setLevel(logging.CRITICAL + 1)


class _BudgetExceeded(BaseException):
    """Not an `Exception`, which the libraries would catch."""


class WorkBudget:
    """The work that libraries may do for one message, in lines of Python."""

    def __init__(self) -> None:
        self.lines_left = limits.MAX_LIBRARY_LINES

    def consume(self, line_count: int) -> None:
        """Subtract `line_count` from the budget, for work in native code or for lines that are not traced."""
        self.lines_left = max(0, self.lines_left - line_count)

    def run(self, function: Callable[[], None]) -> None:
        """Call `function`, and end it early once `lines_left` reaches 0. Its exceptions pass through."""

        def count_event(_frame: object, _event: str, _argument: object) -> Any:
            if self.lines_left <= 0:
                raise _BudgetExceeded
            self.lines_left -= 1
            return count_event

        previous_tracer = sys.gettrace()
        with suppress(_BudgetExceeded):
            try:
                sys.settrace(count_event)
                function()
            finally:
                sys.settrace(previous_tracer)
