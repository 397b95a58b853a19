"""The parser class, and the arguments that several commands share. Importing this module loads no library."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from bayesfilter.errors import UsageError

Subcommands: TypeAlias = "argparse._SubParsersAction[CommandParser]"
Handler = Callable[[argparse.Namespace], int | None]  # returns the exit status; None is success

DEFAULT_ROW_LIMIT = 50
MAIL_PATH_HELP = "a message, an mbox, a Maildir, a directory or an archive of these, or - for standard input"
_GLOBAL_FLAGS = (
    ("--config", "FILE", "settings file (default: /etc/bayesfilter/bayesfilter.toml, if it exists)"),
    ("--state-dir", "DIR", "directory for training examples, snapshots and the quarantine"),
    ("--plugin-dir", "DIR", "directory in which each .py file is a plugin"),
    ("--database-url", "URL", "postgresql://..., to share training examples, quarantine and history among nodes"),
)


class CommandParser(argparse.ArgumentParser):
    """Accepts the global flags before or after any subcommand, and exits with EX_USAGE on a usage error."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        group = self.add_argument_group("settings")
        for flag, metavar, help_text in _GLOBAL_FLAGS:
            # With a default, a subcommand's parser would overwrite a value from before the subcommand.
            group.add_argument(flag, metavar=metavar, help=help_text, default=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        """Print the usage and `message`, and exit."""
        self.print_usage(sys.stderr)
        self.exit(os.EX_USAGE, f"{self.prog}: {message}\n")


def add_subcommands(parser: CommandParser) -> Subcommands:
    """Make `parser` require a subcommand, and return the collection to add subcommands to."""
    return parser.add_subparsers(title="commands", metavar="COMMAND", required=True)


def add_command(
    commands: Subcommands, name: str, handler: Handler | None, summary: str, *, has_json: bool = False
) -> CommandParser:
    """Add the command `name`, which runs `handler`, to `commands` and return its parser.

    `summary` is its help text, and `has_json` adds the --json flag.
    """
    parser = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
    parser.set_defaults(handler=handler)
    if has_json:
        parser.add_argument("--json", action="store_true", help="print JSON, one object per line")
    return parser


def add_command_group(commands: Subcommands, name: str, summary: str) -> Subcommands:
    """Add the group `name` with the help text `summary` to `commands`, and return its collection of subcommands."""
    return add_subcommands(add_command(commands, name, None, summary))


def add_labeled_mail_arguments(parser: CommandParser, metavar: str, help_text: str) -> None:
    """Add the flags that `LabeledMailReader` reads to `parser`. `metavar` and `help_text` are for --spam and --ham."""
    for flag in ("--spam", "--ham"):
        parser.add_argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=help_text)
    account_help = (
        "a Maildir, a directory of Maildirs, a Thunderbird profile, Apple Mail's directory, a Takeout or "
        "imaps://USER@HOST: Junk is spam, and read mail is ham"
    )
    parser.add_argument("--account", nargs="+", action="extend", default=[], metavar="PATH|URL", help=account_help)
    add_since_argument(parser, "only mail that arrived within this period")
    add_unwrap_argument(parser)
    add_credential_arguments(parser)


def add_unwrap_argument(parser: CommandParser) -> None:
    """Add --unwrap to `parser`."""
    help_text = "use the messages attached to reports, even if the reports are external and so could be forged"
    parser.add_argument("--unwrap", action="store_true", help=help_text)


def add_since_argument(parser: CommandParser, help_text: str) -> None:
    """Add --since to `parser`, with `help_text` and an example."""
    parser.add_argument("--since", metavar="AGE", help=f"{help_text}, such as 30d")


def add_credential_arguments(parser: CommandParser) -> None:
    """Add the IMAP login flags to `parser`."""
    group = parser.add_argument_group("IMAP login (by default $BAYESFILTER_IMAP_PASSWORD, or a prompt)")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--password-file", metavar="FILE", help="its first line is the password")
    source.add_argument("--password-command", metavar="COMMAND", help="prints the password; run for each connection")
    group.add_argument("--oauth2", action="store_true", help="the secret is an OAuth2 access token, not a password")


def add_user_argument(parser: CommandParser, help_text: str) -> None:
    """Add --user to `parser`, with `help_text`."""
    parser.add_argument("--user", metavar="ADDRESS", help=help_text)


def add_workers_argument(parser: CommandParser) -> None:
    """Add --workers to `parser`."""
    parser.add_argument("--workers", metavar="N", help="worker processes (default: one per core, up to 4)")


def parse_count(text: str) -> int:
    """Return `text` as a non-negative integer. Raises ArgumentTypeError if it is not one."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def parse_cutoff_time(age: str, flag: str) -> float:
    """Return the timestamp that lies the duration `age` in the past. Raises UsageError, naming `flag`, if invalid."""
    from bayesfilter.config import parse_duration

    try:
        return time.time() - parse_duration(age)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from error
