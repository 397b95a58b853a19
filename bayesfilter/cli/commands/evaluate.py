"""`evaluate`: measure accuracy by replaying labeled mail through a model in memory."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bayesfilter.cli.arguments import (
    MAIL_PATH_HELP,
    Subcommands,
    add_command,
    add_labeled_mail_arguments,
    add_workers_argument,
    parse_count,
)
from bayesfilter.cli.output import print_json, print_table, print_warning, show_progress
from bayesfilter.cli.startup import pause_gc, read_settings
from bayesfilter.errors import InputError, UsageError
from bayesfilter.log import escape_unprintable

if TYPE_CHECKING:
    from bayesfilter.evaluation.replay import ReplayOutcome, Sample


def register_commands(commands: Subcommands) -> None:
    """Add `evaluate` to `commands`."""
    summary = "measure accuracy on labeled mail, without changing the live model"
    parser = add_command(commands, "evaluate", _run_evaluation, summary, has_json=True)
    parser.add_argument("index", nargs="?", metavar="INDEX", help="lines of `spam PATH` and `ham PATH`, in order")
    add_labeled_mail_arguments(parser, "PATH", MAIL_PATH_HELP)
    parser.add_argument("--scores", metavar="FILE", help="write each message's path, label and log-odds")
    parser.add_argument("--report", metavar="FILE.html", help="write an HTML report with charts")
    parser.add_argument("--by-plugin", action="store_true", help="also replay without each plugin in turn")
    start_help = "train on the first N messages in bulk, and classify the rest"
    parser.add_argument("--start", type=parse_count, default=0, metavar="N", help=start_help)
    feedback = parser.add_mutually_exclusive_group()
    feedback_help = "train on: every message (the default); tagged ham and half the missed spam, with a delay; or none"
    feedback.add_argument("--feedback", choices=("all", "reports", "none"), default="all", help=feedback_help)
    mistakes_help = "train only on wrong or unsure verdicts"
    feedback.add_argument(
        "--mistakes-only", dest="feedback", action="store_const", const="mistakes", help=mistakes_help
    )
    add_workers_argument(parser)


def _run_evaluation(arguments: Namespace) -> int:
    with pause_gc():
        from pathlib import Path

        from bayesfilter.cli.labeled_mail import LabeledMailReader
        from bayesfilter.cli.mail_reader import MailReader
        from bayesfilter.cli.samples import read_samples, read_samples_by_arrival
        from bayesfilter.evaluation.replay import Simulation
        from bayesfilter.evaluation.summary import summarize_replay
        from bayesfilter.features.extraction import load_extractor

    _validate_arguments(arguments)
    settings = read_settings(arguments)
    extractor = load_extractor(settings)
    simulation = Simulation(settings, extractor)
    reader: MailReader | LabeledMailReader
    if arguments.index:
        reader = MailReader(settings)
        samples = read_samples(Path(arguments.index), reader, simulation.classifier, settings.workers)
    else:
        reader = LabeledMailReader(settings, arguments, {"spam": arguments.spam, "ham": arguments.ham})
        samples = read_samples_by_arrival(reader, simulation.classifier)
        reader.print_summary(with_table=not arguments.json)
    start_index, feedback = arguments.start, arguments.feedback
    _check_samples(samples, start_index)

    ablation_outcomes = {}
    ablated_plugins = extractor.namespaces if arguments.by_plugin else []
    with show_progress("Replaying", len(samples) * (1 + len(ablated_plugins))) as advance_progress:
        outcomes = simulation.replay(samples, feedback, start_index, advance_progress)
        for namespace_index, plugin in enumerate(ablated_plugins):
            ablated_samples = [sample.remove_namespace(namespace_index) for sample in samples]
            ablation_outcomes[plugin] = Simulation(settings, extractor).replay(
                ablated_samples, feedback, start_index, advance_progress
            )

    summary = summarize_replay(
        outcomes, settings.spam_above, ablation_outcomes, start_index, feedback in ("all", "mistakes")
    )
    _write_results(arguments, len(samples), outcomes, summary)
    return reader.exit_status


def _validate_arguments(arguments: Namespace) -> None:
    from pathlib import Path

    if bool(arguments.index) == bool(arguments.spam or arguments.ham or arguments.account):
        raise UsageError("name either an INDEX, or --spam PATH... and --ham PATH..., or --account PATH...")
    for output_path in (arguments.scores, arguments.report):
        if output_path and (not os.access(Path(output_path).parent, os.W_OK) or os.path.isdir(output_path)):
            raise UsageError(f"{output_path} cannot be written; name a file in a writable directory")


def _check_samples(samples: Sequence[Sample], start_index: int) -> None:
    """Raise InputError unless both classes occur from `start_index` on, and warn about plugin failures."""
    scored_samples = samples[start_index:]
    if len({sample.label for sample in scored_samples}) < 2:
        message = "accuracy can only be measured on both spam and ham"
        if start_index:
            message += f", and --start {start_index} leaves {len(scored_samples)} of the {len(samples)} messages"
        raise InputError(message)
    errors_by_plugin: dict[str, str] = {}
    for sample in samples:
        errors_by_plugin.update(sample.features.plugin_failures)
    for plugin, error_text in errors_by_plugin.items():
        print_warning(f"plugin {plugin} failed on some messages: {error_text}")


def _write_results(
    arguments: Namespace, sample_count: int, outcomes: Sequence[ReplayOutcome], summary: dict[str, Any]
) -> None:
    """Write the --scores and --report files, and print `summary`."""
    from pathlib import Path

    from bayesfilter.evaluation.report import render_report
    from bayesfilter.evaluation.tables import build_tables
    from bayesfilter.model.counts import LABEL_NAMES

    if arguments.scores:
        lines = [
            f"{escape_unprintable(outcome.path)}\t{LABEL_NAMES[outcome.label]}\t{outcome.log_odds!r}\n"
            for outcome in outcomes
        ]
        Path(arguments.scores).write_text("".join(lines), "utf-8")
    if arguments.report:
        source = arguments.index or f"{sample_count:,} messages in order of arrival"
        Path(arguments.report).write_text(
            render_report(source, outcomes, build_tables(summary), arguments.start), "utf-8"
        )
    if arguments.json:
        print_json(summary)
        return
    for table in build_tables(summary):
        print(f"{table.title}\n")
        print_table(table.columns, table.rows)
        print()
