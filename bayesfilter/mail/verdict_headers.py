"""Remove incoming verdict headers from a raw message, and prepend bayesfilter's. All other bytes are preserved."""

import re
import sys
from collections.abc import Sequence
from functools import cache

Header = tuple[str, str]

# What may separate a field's name from its colon. Control characters count as whitespace, so that a field that has
# them can neither end the header block nor evade removal.
BEFORE_COLON = rb"[\0-\t\v- ]*+"
MAX_FORGED_HEADER_RUNS = 10_000
RELEASED_HEADERS = [("X-Bayesfilter", "released")]

BAYESFILTER_HEADERS = ("x-bayesfilter", "x-bayesfilter-category")
VERDICT_HEADERS = (*BAYESFILTER_HEADERS, "x-spam-status", "x-spam-flag")

# The headers of SpamAssassin, amavis, Rspamd, bogofilter and CRM114. The group captures only a spam verdict.
_OTHER_FILTER_VERDICT = re.compile(
    rb"(?im)^(?:x-spam(?:-flag|-status)?|x-spamd-result|x-rspamd-action|x-bogosity|x-crm114-status):\s*+"
    rb"(?:default:\s*+)?(?:(yes|true|spam|add header|rewrite subject)|no|false|ham|good|unsure)\b"
)
_MAX_SEARCHED_BYTES = 256 * 1024
_BLANK_LINE = re.compile(rb"\n\r?\n")
_BOM_AND_MBOX_SEPARATOR = re.compile(rb"(?:\xef\xbb\xbf)?(?:From (?![ \t]*:).*\n)?")


def get_header_length(content: bytes) -> int:
    """Return the offset of the first empty line (LF or CRLF) in `content`, or its length if there is none."""
    if content.startswith((b"\n", b"\r\n")):
        return 0
    blank_line = _BLANK_LINE.search(content)
    return blank_line.start() + 1 if blank_line else len(content)


@cache
def _compile_run_patterns(names: tuple[str, ...]) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Return patterns for a run of consecutive fields with `names`: one for offset 0, and one for later offsets."""
    suffixes = "|".join(name.removeprefix("x-") for name in names).encode()
    field = rb"[Xx]-(?i:%s)%s:.*+(?:\n[ \t].*+)*+" % (suffixes, BEFORE_COLON)
    return re.compile(rb"(?:%s(?:\n|\Z))*+" % field), re.compile(rb"\n%s(?:\n%s)*+" % (field, field))


def remove_verdict_headers(
    content: bytes, names: tuple[str, ...] = VERDICT_HEADERS, max_runs: int = MAX_FORGED_HEADER_RUNS
) -> bytes | None:
    """Return `content` without the header fields in `names`, each of which starts with `x-`.

    Return None if more than `max_runs` separate runs of such fields follow the first other field.
    """
    header_length = get_header_length(content)
    leading_pattern, inner_pattern = _compile_run_patterns(names)
    leading_run = leading_pattern.match(content, 0, header_length)
    start = leading_run.end() if leading_run else 0
    view = memoryview(content)
    kept_slices: list[memoryview] = []
    for run in inner_pattern.finditer(content, start, header_length):
        if len(kept_slices) == max_runs:
            return None
        kept_slices.append(view[start : run.start()])
        start = run.end()
    return b"".join((*kept_slices, view[start:])) if kept_slices else content[start:]


def parse_other_filter_verdict(content: bytes) -> str:
    """Return another filter's verdict in the headers of `content`: `spam`, `ham` or `none`.

    Some filters add no header to ham, which gives `none`.
    """
    header_length = get_header_length(content[:_MAX_SEARCHED_BYTES])
    spam_keywords = _OTHER_FILTER_VERDICT.findall(content, 0, header_length)  # b"" for a verdict other than spam
    if any(spam_keywords):
        return "spam"
    return "ham" if spam_keywords else "none"


def format_header_block(headers: Sequence[Header], content: bytes, line_ending: str = "\r\n") -> bytes:
    """Return `headers` as the bytes to prepend to `content`, with `line_ending` after each."""
    lines = [f"{name}: {value}{line_ending}" for name, value in headers]
    if content.startswith((b" ", b"\t")):  # the first line would otherwise be a continuation of the last of `headers`
        lines.append(f"X-Bayesfilter-Leading-Text:{line_ending}")
    return "".join(lines).encode()


def replace_verdict_headers(raw: bytes, headers: Sequence[Header], removed_names: tuple[str, ...]) -> bytes:
    """Return the message `raw`, from a file or a pipe, without the fields in `removed_names` and with `headers` added.

    The new fields use the message's line ending, and follow any BOM and mbox separator.
    """
    prefix_match = _BOM_AND_MBOX_SEPARATOR.match(raw)
    prefix = prefix_match[0] if prefix_match else b""
    content = remove_verdict_headers(raw[len(prefix) :], removed_names, sys.maxsize) or b""
    first_line = content[: content.find(b"\n") + 1]
    line_ending = "\r\n" if first_line.endswith(b"\r\n") else "\n"
    return prefix + format_header_block(headers, content, line_ending) + content
