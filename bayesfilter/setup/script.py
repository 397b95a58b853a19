"""Fragments of the shell scripts that `setup` prints."""

from shlex import quote


def render_preamble(command: str) -> str:
    """Return the first lines of a script for root that the bayesfilter subcommand `command` prints."""
    return f"#!/bin/sh\n# Read this, then run it as root: bayesfilter {command} | sh\nset -eu\numask 022\n"


def render_write_file(path: str, text: str) -> str:
    """Return a command that writes `text`, which must end with a newline, to `path`."""
    return f"cat >{quote(path)} <<'END'\n{text}END\n"


def render_create_account(name: str) -> str:
    """Return a command that creates the system account `name` unless it exists."""
    options = "--system --user-group --home-dir /var/lib/bayesfilter --shell /usr/sbin/nologin"
    return f"id {quote(name)} >/dev/null 2>&1 || useradd {options} {quote(name)}\n"
