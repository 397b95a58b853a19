"""`demo`: run the filter on sample mail."""

from argparse import Namespace

from bayesfilter.cli.arguments import Subcommands, add_command
from bayesfilter.cli.startup import pause_gc


def register_commands(commands: Subcommands) -> None:
    """Add `demo` to `commands`."""
    add_command(commands, "demo", _run_demo, "demonstrate the filter and its console on sample mail")


def _run_demo(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.demo import run_demo

    run_demo(getattr(arguments, "state_dir", None))
