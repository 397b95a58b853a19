"""`serve`: run the daemon. Each flag overrides the setting of the same name."""

from argparse import Namespace

from bayesfilter.cli.arguments import Subcommands, add_command, add_workers_argument
from bayesfilter.cli.startup import pause_gc, read_settings


def register_commands(commands: Subcommands) -> None:
    """Add `serve` to `commands`."""
    parser = add_command(commands, "serve", _run_daemon, "relay mail, tagging or quarantining spam")
    parser.add_argument("--listen", metavar="ADDRESS", help="address for incoming mail (default: 127.0.0.1:10025)")
    parser.add_argument("--relay", metavar="ADDRESS", help="the next hop (default: 127.0.0.1:10026)")
    parser.add_argument("--quarantine-above", metavar="P", help="quarantine mail at or above this spam probability")
    parser.add_argument("--reject-above", metavar="P", help="reject mail at or above this spam probability")
    parser.add_argument("--lmtp", action="store_true", default=None, help="use LMTP for clients and the next hop")
    parser.add_argument("--milter", metavar="ADDRESS", help="listen as a milter; relay only if --listen is also set")
    parser.add_argument(
        "--trial", action="store_true", default=None, help="only add X-Bayesfilter, beside another filter"
    )
    parser.add_argument("--spamd", metavar="ADDRESS", help="also listen for spamc clients")
    parser.add_argument("--http", metavar="ADDRESS", help="also serve the console, the API and metrics")
    add_workers_argument(parser)


def _run_daemon(arguments: Namespace) -> int:
    with pause_gc():
        from bayesfilter.daemon.supervisor.process import Supervisor

    return Supervisor(lambda: read_settings(arguments)).run()
