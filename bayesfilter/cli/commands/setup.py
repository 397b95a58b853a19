"""The `setup` group: print configuration or a script for the operator to apply. These commands change nothing."""

import os
from argparse import Namespace

from bayesfilter.cli.arguments import Subcommands, add_command, add_command_group, add_credential_arguments
from bayesfilter.cli.output import print_warning
from bayesfilter.cli.startup import pause_gc, read_settings
from bayesfilter.errors import UsageError


def register_commands(commands: Subcommands) -> None:
    """Add the `setup` group to `commands`."""
    subcommands = add_command_group(commands, "setup", "print configuration")

    parser = add_command(subcommands, "postfix", _print_postfix_entries, "print the entries for Postfix's master.cf")
    parser.add_argument("--before-queue", action="store_true", help="as a milter, not a content filter")

    parser = add_command(subcommands, "dovecot", _print_dovecot_script, "print a script that trains on moves to Junk")
    parser.add_argument("--junk", metavar="NAME", help="the spam folder (default: the one with the \\Junk flag)")
    parser.add_argument("--trash", default=[], action="append", metavar="NAME", help="an additional name for Trash")
    parser.add_argument("--etc", default="/etc/dovecot", metavar="DIR", help="default: /etc/dovecot")
    parser.add_argument(
        "--account", default="bayesfilter", metavar="NAME", help="the daemon's account (default: bayesfilter)"
    )

    add_command(subcommands, "systemd", _print_systemd_script, "print a script that installs a systemd service")

    parser = add_command(subcommands, "imap", _print_imap_script, "print a script that runs `imap` as a user service")
    parser.add_argument("url", metavar="imaps://USER@HOST")
    add_credential_arguments(parser)

    add_command(subcommands, "config", _print_sample_config, "print a commented bayesfilter.toml")


def _print_postfix_entries(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.config.settings import DEFAULT_MILTER
        from bayesfilter.setup import postfix
        from bayesfilter.setup.authentication import check_authentication
        from bayesfilter.setup.postfix_config import PostfixConfig

    settings = read_settings(arguments)
    config = PostfixConfig.read()
    if config is None:
        print_warning("Postfix is not set up here, so these entries are for its stock configuration")
    print(
        postfix.render_master_entries(config or PostfixConfig(), settings, before_queue=arguments.before_queue), end=""
    )
    if config:
        for finding in check_authentication(config, settings):
            if finding.level != "ok":
                print_warning(f"{finding.text} {finding.fix}")
    if arguments.before_queue and not settings.milter:
        print_warning(f'set milter = "{DEFAULT_MILTER}", or the daemon will not listen there')
    elif not (arguments.before_queue or settings.is_relaying):
        print_warning("set listen or unset milter, or the daemon will not run the relay")


def _print_dovecot_script(arguments: Namespace) -> None:
    with pause_gc():
        from pathlib import Path

        from bayesfilter.config.settings import SERVICE_SPOOL_DIR, SERVICE_STATE_DIR
        from bayesfilter.setup import dovecot
        from bayesfilter.setup.dovecot_config import DovecotConfig

    settings = read_settings(arguments)
    spool_dir = settings.spool_dir or SERVICE_SPOOL_DIR
    config_dir = Path(arguments.etc).absolute()
    config = DovecotConfig.read(config_dir / "dovecot.conf")
    if config is None:
        print_warning(
            f"Dovecot is not set up in {config_dir}, so this script is for the stock configuration of version 2.3"
        )
    if not settings.spool_dir and settings.state_dir != SERVICE_STATE_DIR:
        print_warning(f'set spool_dir = "{spool_dir}", or the daemon will not read that directory')
    script_text = dovecot.build_script(
        config or DovecotConfig(), str(config_dir), str(spool_dir), arguments.account, arguments.junk, arguments.trash
    )
    print(script_text, end="")


def _print_systemd_script(_arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.setup import systemd

    if inaccessible_path := systemd.find_inaccessible_path():
        print_warning(
            f"the service will not be able to access {inaccessible_path}; "
            "install bayesfilter under /opt, and run this again"
        )
    print(systemd.build_script(), end="")


def _print_imap_script(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.mailboxes.imap import Account
        from bayesfilter.setup import systemd

    account = Account.parse(arguments.url)
    settings = read_settings(arguments)
    flags = ["--state-dir", str(settings.state_dir)]
    if arguments.oauth2:
        flags.append("--oauth2")
    if config_path := getattr(arguments, "config", None) or os.environ.get("BAYESFILTER_CONFIG"):
        flags += ["--config", os.path.abspath(config_path)]
    if arguments.password_file:
        flags += ["--password-file", os.path.abspath(os.path.expanduser(arguments.password_file))]
    elif arguments.password_command:
        flags += ["--password-command", arguments.password_command]
    else:
        raise UsageError("a service cannot prompt for the password; add --password-file or --password-command")
    print(systemd.build_imap_script(f"{account.user}-{account.host}", [arguments.url, *flags]), end="")


def _print_sample_config(_arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.config.sample import render_sample_config

    print(render_sample_config(), end="")
