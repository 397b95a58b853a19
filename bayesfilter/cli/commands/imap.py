"""`imap`: filter a hosted mailbox."""

import signal
import sys
from argparse import Namespace

from bayesfilter.cli.arguments import Subcommands, add_command, add_credential_arguments, add_user_argument
from bayesfilter.cli.startup import pause_gc, read_settings


def register_commands(commands: Subcommands) -> None:
    """Add `imap` to `commands`."""
    parser = add_command(commands, "imap", _run_imap, "filter a hosted mailbox, and train on moves to and from Junk")
    parser.add_argument("url", metavar="imaps://USER@HOST")
    parser.add_argument("--once", action="store_true", help="process the existing mail, then exit")
    parser.add_argument("--dry-run", action="store_true", help="log the planned actions, change nothing, and exit")
    add_user_argument(parser, "classify and train as this user of a shared installation (default: the operator)")
    add_credential_arguments(parser)


def _run_imap(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.cli.credentials import create_login
        from bayesfilter.cli.imap_loop import filter_mailbox, lock_account_state
        from bayesfilter.installation import Installation
        from bayesfilter.isolation.processes import call_isolated

    settings = read_settings(arguments)
    login = create_login(arguments.url, arguments, settings)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with lock_account_state(settings.state_dir, login.account, dry_run=arguments.dry_run) as state_path:
        call_isolated(lambda: filter_mailbox(arguments, Installation(settings), login, state_path))
