"""Files through which running daemons tell commands which plugins are suspended.

Each daemon has one file, named after its process id, with a JSON object of expiry timestamps by plugin name.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from bayesfilter.store.files import set_owner_from_parent, write_atomically

_FILE_PREFIX = "switched-off-"


def publish_suspensions(state_dir: Path, expiry_by_plugin: dict[str, float]) -> None:
    """Write `expiry_by_plugin` to this process's file in `state_dir`, or delete the file if there is no suspension."""
    path = state_dir / f"{_FILE_PREFIX}{os.getpid()}.json"
    with suppress(OSError):  # the log and the metrics also report suspensions
        if expiry_by_plugin:
            with write_atomically(path) as temporary_path:
                set_owner_from_parent(temporary_path)
                temporary_path.write_text(json.dumps(expiry_by_plugin))
        else:
            path.unlink(missing_ok=True)


def read_suspensions(state_dir: Path) -> dict[str, float]:
    """Return the expiry timestamp of each suspended plugin, and delete dead processes' files in `state_dir`."""
    expiry_by_plugin: dict[str, float] = {}
    for path in state_dir.glob(f"{_FILE_PREFIX}*.json"):
        with suppress(OSError, ValueError):
            pid = int(path.stem.removeprefix(_FILE_PREFIX))
            if _is_running(pid):
                expiry_by_plugin |= json.loads(path.read_text())
            else:
                path.unlink()
    return {plugin: expiry for plugin, expiry in expiry_by_plugin.items() if expiry > time.time()}


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
