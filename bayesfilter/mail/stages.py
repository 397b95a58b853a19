"""Run parsing in stages, so that an exception, a crash or a limit affects only the stage in which it occurs."""

from collections.abc import Callable
from enum import StrEnum
from typing import TypeVar, TypeVarTuple

from xxhash import xxh3_64_intdigest

from bayesfilter.isolation.monitor import NO_STAGE, StageMonitor
from bayesfilter.log import describe_exception

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

SKIPPED_ERROR = "skipped, as it crashed or hung a process"
_MAX_ERROR_CHARACTERS = 500


class Stage(StrEnum):
    """A parsing stage. The values appear in tokens, the log and the metrics."""

    HEADERS = "headers"
    MIME = "mime"
    TEXT = "text"
    HTML = "html"
    CSS = "css"
    URLS = "urls"
    CALENDAR = "calendar"
    PDF = "pdf"
    WORD = "word"
    RTF = "rtf"
    TNEF = "tnef"
    SMIME = "smime"


class StageRunner:
    """Runs one message's stages, and records their errors and the limits that they reached."""

    def __init__(self, body: bytes | memoryview) -> None:
        """`body` identifies the message at a retry, when its trace headers differ."""
        self.errors: dict[str, str] = {}
        self.limits_reached: set[str] = set()
        self._monitor = StageMonitor.installed
        self._digest = xxh3_64_intdigest(body) if self._monitor else 0

    def run(self, stage: Stage, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result | None:
        """Return `function(*arguments)`, or None if it raises or `stage` killed a process on this message before."""
        monitor = self._monitor
        key = hash((self._digest, stage))  # forked processes share the hash seed
        if monitor and not monitor.enter_stage(key):
            self.errors[stage] = SKIPPED_ERROR
            return None
        try:
            return function(*arguments)
        except Exception as error:
            self.record_error(stage, describe_exception(error))
            return None
        finally:
            if monitor:
                monitor.exit_stage(key)

    def run_together(self, function: Callable[[], object]) -> None:
        """Call `function`, which runs several stages. They share one CPU timer, as setting it takes system calls."""
        if not self._monitor:
            function()
            return
        self._monitor.enter_stage(NO_STAGE)
        try:
            function()
        finally:
            self._monitor.exit_stage(NO_STAGE)

    def record_error(self, stage: Stage, description: str) -> None:
        """Record `description` as the error of `stage`, unless it already has one."""
        self.errors.setdefault(stage, description[:_MAX_ERROR_CHARACTERS])
