"""`doctor`: check the installation. The exit status is EX_CONFIG if any check fails."""

import os
from argparse import Namespace

from bayesfilter.cli.arguments import Subcommands, add_command
from bayesfilter.cli.output import print_json
from bayesfilter.cli.startup import pause_gc, read_settings
from bayesfilter.errors import ConfigError
from bayesfilter.log import escape_unprintable


def register_commands(commands: Subcommands) -> None:
    """Add `doctor` to `commands`."""
    add_command(commands, "doctor", _run_checks, "check the installation, and suggest fixes", has_json=True)


def _run_checks(arguments: Namespace) -> int:
    with pause_gc():
        from bayesfilter.finding import Finding
        from bayesfilter.reporting.doctor import run_all_checks

    findings: list[Finding]
    try:
        findings = list(run_all_checks(read_settings(arguments)))
    except ConfigError as error:
        findings = [Finding("failure", line) for line in str(error).split("\n")]
    for finding in findings:
        if arguments.json:
            print_json(finding.to_dict())
        else:
            print(f"{finding.level:8} {escape_unprintable(finding.text)}")
            if finding.fix:
                print(f"{'':8} {finding.fix}")
    return os.EX_CONFIG if any(finding.level == "failure" for finding in findings) else os.EX_OK
