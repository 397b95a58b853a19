"""Run another program to read its configuration."""

import os
import shutil
import subprocess

from bayesfilter.errors import ConfigError


def capture_output(program: str, *arguments: str) -> str | None:
    """Return the standard output of `program` with `arguments`, or None if it is not installed.

    Raises ConfigError if it exits with an error.
    """
    executable = shutil.which(program, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")
    if executable is None:
        return None
    result = subprocess.run(
        [executable, *arguments], capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL
    )
    if result.returncode:
        raise ConfigError(f"{program} cannot read its configuration: {result.stderr.strip()}")
    return result.stdout
