"""The names of commands, flags and settings."""

import io
import os
import re
import runpy
import sys
import tomllib
from contextlib import redirect_stdout
from unittest.mock import patch

import pytest

from tests.golden.golden_files import assert_case_matches, assert_same_case_names, list_cases
from tests.support.installation import InstallationDriver


def read_help(command):
    """Run `command --help` in this process, since starting one for every command takes several seconds."""
    output = io.StringIO()
    with (
        patch.object(sys, "argv", [*command.split(), "--help"]),
        patch.dict(os.environ, COLUMNS="1000", NO_COLOR="1"),
        redirect_stdout(output),
        pytest.raises(SystemExit),
    ):
        runpy.run_module("bayesfilter", run_name="__main__")
    return output.getvalue()


def describe_command(command):
    """Return the flags, choices and subcommands of `command`, which starts with `bayesfilter`."""
    help_text = read_help(command)
    usage = help_text.partition("\n\n")[0]
    return {
        "flags": sorted(set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage))),
        "choices": re.findall(r"\{([\w,]+)\}", usage),
        "subcommands": sorted(re.findall(r"(?m)^ {4}([a-z][\w-]*)(?: {2}|$)", help_text)),
    }


def describe_command_tree(command):
    commands = {command: describe_command(command)}
    for subcommand in commands[command]["subcommands"]:
        commands |= describe_command_tree(f"{command} {subcommand}")
    return commands


@pytest.fixture(scope="module")
def commands():
    return describe_command_tree("bayesfilter")


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """The default or example value of every setting in the sample configuration."""
    sample = InstallationDriver(tmp_path_factory.mktemp("settings")).run("setup", "config").out
    values = tomllib.loads(re.sub(r"(?m)^#(?=\w\S* = )", "", sample))
    return values | {"http_password": type(values["http_password"]).__name__}  # its example is prose


def test_no_command_is_added_or_removed(commands):
    assert_same_case_names("commands", commands)


@pytest.mark.parametrize("command", list_cases("commands"))
def test_command_options_are_unchanged(commands, command):
    assert_case_matches("commands", command, commands)


def test_no_setting_is_added_or_removed(settings):
    assert_same_case_names("settings", settings)


@pytest.mark.parametrize("name", list_cases("settings"))
def test_setting_is_unchanged(settings, name):
    assert_case_matches("settings", name, settings)
