"""`backup`: write the installation's data to one file."""

from argparse import Namespace

from bayesfilter.cli.arguments import Subcommands, add_command
from bayesfilter.cli.startup import open_installation, pause_gc


def register_commands(commands: Subcommands) -> None:
    """Add `backup` to `commands`."""
    summary = "write the training examples, the quarantine and the history to one file"
    parser = add_command(commands, "backup", _create_backup, summary)
    parser.add_argument("file", metavar="FILE")


def _create_backup(arguments: Namespace) -> None:
    with pause_gc():
        from pathlib import Path

        from bayesfilter.training.recovery import RecoveryService

    installation = open_installation(arguments)
    RecoveryService(installation).create_backup(Path(arguments.file))
    print(f"wrote {arguments.file}")
