"""`report`: summarize verdicts, corrections and error rates."""

import time
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from bayesfilter.cli.arguments import Subcommands, add_command, add_since_argument, parse_cutoff_time
from bayesfilter.cli.output import format_local_time, print_json, print_warning
from bayesfilter.cli.startup import open_installation, pause_gc


def register_commands(commands: Subcommands) -> None:
    """Add `report` to `commands`."""
    parser = add_command(
        commands, "report", _run_report, "summarize verdicts, corrections and error rates", has_json=True
    )
    add_since_argument(parser, "the period (default: the whole history)")


def _run_report(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.reporting.service import ReportingService

    installation = open_installation(arguments)
    history_start = time.time() - installation.settings.history_retention
    since = history_start if arguments.since is None else parse_cutoff_time(arguments.since, "--since")
    if since < history_start - 1:
        print_warning(f"verdicts from before {format_local_time(history_start)} are not kept; see history_retention")
    report = ReportingService(installation).build_accuracy_report(since)
    if arguments.json:
        print_json(report)
    else:
        _print_report(report, since)


def _print_report(report: Mapping[str, Any], since: float) -> None:
    print(f"Since        {format_local_time(since)}")
    print(f"Verdicts     {_format_counts(report['verdicts'])}")
    print(f"Outcomes     {_format_counts(report['outcomes'])}")
    for key, title, label in (("ham_tagged", "Ham tagged ", "ham"), ("spam_missed", "Spam missed", "spam")):
        rate = report["error_rates"][key]
        rate_text = "" if rate is None else f", {rate:.2%} of the {label}"
        print(f"{title}  {report['corrections'][key]} corrected{rate_text}")
    if trial := report["trial"]:
        confirmed = trial["right"]
        print(f"Trial        agreed on {trial['agreed']}")
        print(f"             spam only for bayesfilter: {trial['only_we']}; only for the other: {trial['only_other']}")
        print(f"             training confirmed bayesfilter on {confirmed['we']}, the other on {confirmed['other']}")
        print("             `bayesfilter history --disagreements` lists them")
    for warning in report["stale"]:
        print(f"Model drift  {warning['sign']}\n             {warning['teach']}")
    print("\nOnly errors that someone corrected are counted, so the true rates may be higher.")


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"
