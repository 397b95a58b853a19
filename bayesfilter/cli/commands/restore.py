"""`restore`: load a file that `backup` wrote."""

from argparse import Namespace

from bayesfilter.cli.arguments import Subcommands, add_command
from bayesfilter.cli.startup import open_installation, pause_gc


def register_commands(commands: Subcommands) -> None:
    """Add `restore` to `commands`."""
    parser = add_command(commands, "restore", _restore_backup, "restore a backup into an empty installation")
    parser.add_argument("file", metavar="FILE")


def _restore_backup(arguments: Namespace) -> None:
    with pause_gc():
        from pathlib import Path

        from bayesfilter.reporting.service import ReportingService
        from bayesfilter.training.recovery import RecoveryService

    installation = open_installation(arguments)
    RecoveryService(installation).restore_backup(Path(arguments.file))
    ham_count, spam_count = ReportingService(installation).count_examples()
    print(f"restored {spam_count} spam and {ham_count} ham training examples, the quarantine and the history")
