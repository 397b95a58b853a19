"""`history`: search past verdicts."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from bayesfilter.cli.arguments import (
    DEFAULT_ROW_LIMIT,
    Subcommands,
    add_command,
    add_since_argument,
    parse_count,
    parse_cutoff_time,
)
from bayesfilter.cli.output import format_local_time, print_json, print_table, print_warning
from bayesfilter.cli.startup import open_installation, pause_gc
from bayesfilter.errors import UsageError

if TYPE_CHECKING:
    from bayesfilter.store.history.records import HistoryRecord


def register_commands(commands: Subcommands) -> None:
    """Add `history` to `commands`."""
    parser = add_command(commands, "history", _search_history, "search past verdicts, newest first", has_json=True)
    parser.add_argument("words", nargs="*", metavar="TEXT", help="part of an id, Message-ID, address or subject")
    for field in ("message-id", "sender", "recipient"):
        parser.add_argument(f"--{field}", metavar="TEXT", help=f"part of the {field}")
    parser.add_argument("--outcome", type=str.lower, metavar="WORD", help="such as held, released, deferred or refused")
    add_since_argument(parser, "only verdicts within this period")
    parser.add_argument("--disagreements", action="store_true", help="only where a trial and the other filter differ")
    limit_help = f"default: {DEFAULT_ROW_LIMIT}; 0 for all"
    parser.add_argument("--limit", type=parse_count, default=DEFAULT_ROW_LIMIT, metavar="N", help=limit_help)


def _search_history(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.ids import get_min_id_at
        from bayesfilter.store.history.search import OUTCOMES, HistoryQuery

    query = HistoryQuery(
        words=arguments.words,
        message_id=arguments.message_id or "",
        sender=arguments.sender or "",
        recipient=arguments.recipient or "",
        outcome=arguments.outcome or "",
        first_id="" if arguments.since is None else get_min_id_at(parse_cutoff_time(arguments.since, "--since")),
        disagreements=arguments.disagreements,
    )
    if query.outcome and query.outcome not in OUTCOMES:
        raise UsageError(f"--outcome must be one of: {', '.join(OUTCOMES)}")
    records = open_installation(arguments).history.find(query, arguments.limit or None)
    if arguments.json:
        for record in records:
            print_json(record.to_dict())
    else:
        print_table(("ID", "WHEN", "VERDICT", "SPAM", "OUTCOME", "FROM", "TO", "SUBJECT"), map(_format_row, records))
    if records and len(records) == arguments.limit:
        print_warning(f"the newest {len(records)}; --limit 0 lists all")


def _format_row(record: HistoryRecord) -> tuple[str, ...]:
    verdict = record.verdict
    if record.other_verdict:
        verdict += f" (other: {record.other_verdict})"
    if record.rule:
        verdict += f" ({record.rule})"
    return (
        record.id,
        format_local_time(record.timestamp),
        verdict,
        f"{record.probability:.4f}",
        ", ".join(record.states),
        (record.sender or record.author)[:32],
        ", ".join(record.recipients)[:32],
        record.subject[:50],
    )
