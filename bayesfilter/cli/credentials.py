"""Obtain the password or token for an IMAP account. It is never an argument, since other users can read those."""

import getpass
import subprocess
import sys
from argparse import Namespace
from functools import cache, partial
from pathlib import Path

from bayesfilter.config import Settings
from bayesfilter.errors import ConfigError, TemporaryError, UsageError
from bayesfilter.mail.charsets import decode_as_labelled
from bayesfilter.mailboxes.imap import Account, Login

_COMMAND_TIMEOUT_SECONDS = 120


def create_login(url: str, arguments: Namespace, settings: Settings) -> Login:
    """Return the login for `url`. Its secret is from the flags in `arguments`, else `settings`, else a prompt.

    Raises UsageError if there is no source for the secret.
    """
    account = Account.parse(url)
    if arguments.password_file:
        return Login(
            account, partial(_read_password_file, Path(arguments.password_file).expanduser()), arguments.oauth2
        )
    if arguments.password_command:
        return Login(account, partial(_run_password_command, arguments.password_command), arguments.oauth2)
    if settings.imap_password:
        return Login(account, settings.imap_password.get_secret_value, arguments.oauth2)
    if sys.stdin.isatty():
        return Login(account, cache(partial(getpass.getpass, f"Password for {account}: ")), arguments.oauth2)
    raise UsageError(f"{account} needs --password-file, --password-command or $BAYESFILTER_IMAP_PASSWORD")


def _decode_first_line(content: bytes, source: object) -> str:
    lines = decode_as_labelled(content, "utf-8").strip("\r\n").splitlines()
    if not lines:
        raise ConfigError(f"{source} gave no password")
    return lines[0]


def _read_password_file(path: Path) -> str:
    try:
        return _decode_first_line(path.read_bytes(), path)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error


def _run_password_command(command: str) -> str:
    try:
        process = subprocess.run(command, shell=True, stdout=subprocess.PIPE, timeout=_COMMAND_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise TemporaryError(f"--password-command timed out after {_COMMAND_TIMEOUT_SECONDS} s") from error
    if process.returncode:
        raise TemporaryError(f"--password-command failed with status {process.returncode}")
    return _decode_first_line(process.stdout, "--password-command")
