"""`classify`: print the verdict for each message in some files."""

import os
import sys
from argparse import Namespace

from bayesfilter.cli.arguments import MAIL_PATH_HELP, Subcommands, add_command, add_user_argument, add_workers_argument
from bayesfilter.cli.results import format_verdict_line, serialize_verdict, warn_about_plugin_failures
from bayesfilter.cli.startup import load_pipeline_with_warnings, pause_gc, read_settings


def register_commands(commands: Subcommands) -> None:
    """Add `classify` to `commands`."""
    parser = add_command(commands, "classify", _classify_files, "print each message's verdict", has_json=True)
    parser.add_argument("paths", nargs="+", metavar="PATH", help=MAIL_PATH_HELP)
    add_workers_argument(parser)
    add_user_argument(parser, "classify for this recipient")


def _classify_files(arguments: Namespace) -> int:
    with pause_gc():
        import json

        from bayesfilter.chunks import split_into_chunks
        from bayesfilter.classification.pipeline import parse_mail
        from bayesfilter.cli.mail_reader import MailReader
        from bayesfilter.features.hashing import MAX_BATCH_SIZE
        from bayesfilter.installation import Installation
        from bayesfilter.mailboxes.stored_message import StoredMessage

    settings = read_settings(arguments)
    reader = MailReader(settings)
    files = reader.find_files(arguments.paths)
    pipeline = load_pipeline_with_warnings(Installation(settings))
    format_line = json.dumps if arguments.json else format_verdict_line

    def classify_batch(batch: list[StoredMessage]) -> str:
        lines = []
        for chunk in split_into_chunks(batch, MAX_BATCH_SIZE):
            decisions = pipeline.look_up_and_decide([parse_mail(stored.raw, user=arguments.user) for stored in chunk])
            for stored, decision in zip(chunk, decisions, strict=True):
                warn_about_plugin_failures(stored.path, decision.classification)
                lines.append(format_line(serialize_verdict(stored.path, decision.classification)) + "\n")
        return "".join(lines)

    has_verdicts = False
    for output in reader.map_batches(classify_batch, files, settings.workers):
        sys.stdout.write(output)
        sys.stdout.flush()
        has_verdicts = True
    return os.EX_NOINPUT if reader.skipped_counts and not has_verdicts else reader.exit_status
