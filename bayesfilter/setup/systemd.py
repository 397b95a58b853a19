"""Generate shell scripts that install systemd services for the running installation of bayesfilter."""

import re
import sys
from importlib.resources import files
from pathlib import Path
from shlex import quote

from bayesfilter.config.loading import DEFAULT_CONFIG_PATH
from bayesfilter.config.sample import render_sample_config
from bayesfilter.setup.script import render_create_account, render_preamble, render_write_file

_INACCESSIBLE_DIRECTORIES = ("/home", "/root", "/tmp", "/var/tmp")  # hidden by the service's sandbox
_UNIT_DIRECTORY = "/etc/systemd/system"
_MAX_UNIT_SUFFIX_LENGTH = 200


def build_script() -> str:
    """Return a script that creates the account, state directory, configuration and units, and starts the daemon."""
    python = quote(sys.executable)
    unit_commands = [render_write_file(f"{_UNIT_DIRECTORY}/{name}", text) for name, text in render_units().items()]
    return "\n".join(
        [
            render_preamble("setup systemd"),
            render_create_account("bayesfilter"),
            "install -d -m 700 -o bayesfilter -g bayesfilter /var/lib/bayesfilter",
            f"install -d {DEFAULT_CONFIG_PATH.parent}",
            f"if [ ! -e {DEFAULT_CONFIG_PATH} ]; then",
            render_write_file(str(DEFAULT_CONFIG_PATH), render_sample_config()),
            f"chgrp bayesfilter {DEFAULT_CONFIG_PATH}\nchmod 640 {DEFAULT_CONFIG_PATH}\nfi\n",
            *unit_commands,
            f"(cd / && runuser -u bayesfilter -- {python} -m bayesfilter status)",
            "systemctl daemon-reload\nsystemctl enable --now bayesfilter\n",
        ]
    )


def render_units() -> dict[str, str]:
    """Return the text of each system unit by file name, with ExecStart set to the running interpreter."""
    command = f"{_quote_unit_argument(sys.executable)} -m bayesfilter"
    return {
        unit.name: unit.read_text().replace("ExecStart=bayesfilter", f"ExecStart={command}")
        for unit in sorted(files("bayesfilter_units").iterdir(), key=lambda unit: unit.name)
        if unit.is_file()
    }


def build_imap_script(account_name: str, arguments: list[str]) -> str:
    """Return a script that installs a user unit, named after `account_name`, to run `imap` with `arguments`."""
    command = " ".join(map(_quote_unit_argument, [sys.executable, "-m", "bayesfilter", "imap", *arguments]))
    template = files("bayesfilter_units").joinpath("user/bayesfilter-imap.service").read_text()
    _first_line, _, template_body = template.partition("\n")
    unit_text = re.sub(r"(?m)^ExecStart=.*", lambda _: f"ExecStart={command}", template_body)
    unit_suffix = re.sub(r"[^A-Za-z0-9]+", "-", account_name)[:_MAX_UNIT_SUFFIX_LENGTH]
    unit_name = f"bayesfilter-imap-{unit_suffix}.service"
    return "\n".join(
        [
            "#!/bin/sh\n# Read this, then run it as yourself.\nset -eu",
            'units="${XDG_CONFIG_HOME:-$HOME/.config}/systemd/user"\nmkdir -p "$units"\ncd "$units"',
            render_write_file(unit_name, unit_text),
            f"systemctl --user daemon-reload\nsystemctl --user enable --now {unit_name}\n",
        ]
    )


def find_inaccessible_path() -> Path | None:
    """Return the path of the interpreter or of this package if the service's sandbox would hide it, or else None."""
    for path in (Path(sys.executable), Path(sys.executable).resolve(), Path(__file__)):
        if any(path.is_relative_to(directory) for directory in _INACCESSIBLE_DIRECTORIES):
            return path
    return None


def _quote_unit_argument(argument: str) -> str:
    escaped = argument.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'
