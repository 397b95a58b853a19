"""`lessons`: list training examples."""

from argparse import Namespace
from typing import Any

from bayesfilter.cli.arguments import (
    DEFAULT_ROW_LIMIT,
    Subcommands,
    add_command,
    add_since_argument,
    add_user_argument,
    parse_count,
    parse_cutoff_time,
)
from bayesfilter.cli.output import format_local_time, print_json, print_table, print_warning
from bayesfilter.cli.startup import pause_gc, read_settings


def register_commands(commands: Subcommands) -> None:
    """Add `lessons` to `commands`."""
    parser = add_command(commands, "lessons", _list_examples, "list the training examples, newest first", has_json=True)
    parser.add_argument("--suspect", action="store_true", help="only those that the other examples contradict")
    limit_help = f"default: {DEFAULT_ROW_LIMIT}, or all with --json or --suspect; 0 for all"
    parser.add_argument("--limit", type=parse_count, metavar="N", help=limit_help)
    add_since_argument(parser, "only those trained within this period")
    add_user_argument(parser, "only this user's examples")


def _list_examples(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.installation import Installation
        from bayesfilter.reporting.examples import ExampleCatalog
        from bayesfilter.users import resolve_labeler

    settings = read_settings(arguments)
    since = 0.0 if arguments.since is None else parse_cutoff_time(arguments.since, "--since")
    labeler = None if arguments.user is None else resolve_labeler(arguments.user, settings)
    limit = arguments.limit
    if limit is None and not (arguments.json or arguments.suspect):
        limit = DEFAULT_ROW_LIMIT
    catalog = ExampleCatalog(Installation(settings))
    suspects = catalog.find_suspects() if arguments.suspect else None
    examples = catalog.list_examples(since, labeler, suspects, limit or None)
    if arguments.json:
        for example in examples:
            print_json(example.to_dict())
        return
    prediction_title = ["PREDICTED"] if arguments.suspect else []
    titles = ("ID", "WHEN", "LABEL", "BY", *prediction_title, "FROM", "SUBJECT")
    print_table(titles, [_format_row(example.to_dict()) for example in examples])
    if examples and len(examples) == limit:
        print_warning(f"the first {limit}; --limit 0 lists all")
    if examples and arguments.suspect:
        print_warning("remove a mislabeled example with `bayesfilter forget ID`; keep those that are labeled correctly")


def _format_row(fields: dict[str, Any]) -> list[str]:
    row = [fields["id"], format_local_time(fields["at"]), fields["label"], fields["user"] or fields["source"]]
    if "probability" in fields:
        row.append(f"{fields['probability']:.0%} spam")
    return [*row, fields["from"][:32], fields["subject"][:50]]
