"""Structured logging: one line per event on standard error, with unprintable characters escaped."""

import sys
from functools import cache
from typing import Any
from unicodedata import category

_options = {"level": "warning", "format": "text"}


def configure_logging(level: str, log_format: str) -> None:
    """Set the minimum `level` and the `log_format` ("text" or "json") of the loggers that `get_logger` returns."""
    _options.update(level=level, format=log_format)
    get_logger.cache_clear()


def escape_unprintable(text: str) -> str:
    """Return `text` with unprintable characters escaped, since they could forge a log line or control a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or category(char) == "Zs" else ascii(char)[1:-1] for char in text)


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error`, and the file and line that raised it."""
    from traceback import extract_tb

    frame = extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({frame.filename}:{frame.lineno})"


def _render_logfmt(_logger: Any, _level: str, event: Any) -> str:
    fields = []
    for key in ("timestamp", "level", "event"):
        fields.append(f"{key}={event.pop(key)}")
    for key, value in event.items():
        text = str(value)
        if not text.isprintable() or " " in text or '"' in text or "=" in text:
            text = '"' + escape_unprintable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'
        fields.append(f"{key}={text}")
    return " ".join(fields)


class _StderrLogger:
    """Writes to standard error. Write errors, such as a full disk, are ignored so that mail is still processed."""

    def write_line(self, line: str) -> None:
        try:
            sys.stderr.write(line + "\n")
            sys.stderr.flush()
        except OSError:
            pass

    msg = debug = info = warning = error = write_line  # the methods that structlog calls


@cache
def get_logger() -> Any:
    """Return the structlog logger of this process."""
    import structlog  # slow to import, and most commands log nothing

    processors = structlog.processors
    renderer = processors.JSONRenderer() if _options["format"] == "json" else _render_logfmt
    return structlog.wrap_logger(
        _StderrLogger(),
        [processors.add_log_level, processors.TimeStamper("iso"), processors.format_exc_info, renderer],
        structlog.make_filtering_bound_logger(_options["level"]),
    ).bind()
