"""Assemble the top-level argument parser from the modules in `commands`."""

import argparse
from typing import Any

from bayesfilter.cli.arguments import CommandParser, add_subcommands
from bayesfilter.cli.commands import (
    backup,
    classify,
    demo,
    doctor,
    evaluate,
    explain,
    filter,
    forget,
    history,
    imap,
    lessons,
    plugins,
    quarantine,
    rebuild,
    report,
    restore,
    rules,
    serve,
    setup,
    snapshot,
    status,
    train,
)

# In the order in which --help lists them.
_COMMAND_MODULES = (
    demo,
    serve,
    imap,
    train,
    forget,
    lessons,
    rebuild,
    rules,
    classify,
    filter,
    history,
    report,
    explain,
    evaluate,
    quarantine,
    snapshot,
    status,
    plugins,
    doctor,
    backup,
    restore,
    setup,
)


class _VersionAction(argparse.Action):
    """Prints the version. Unlike argparse's own action, it reads the package metadata only when it is invoked."""

    def __call__(self, parser: argparse.ArgumentParser, *_arguments: Any, **_options: Any) -> None:
        from importlib.metadata import version

        print("bayesfilter", version("bayesfilter"))
        parser.exit()


def build_parser() -> CommandParser:
    """Return the parser for all commands. The `handler` attribute of its result is the function to call."""
    parser = CommandParser(prog="bayesfilter", description="A naive Bayes spam filter that relays SMTP.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="print the version")
    commands = add_subcommands(parser)
    for module in _COMMAND_MODULES:
        module.register_commands(commands)
    return parser
