"""Check that the Sieve scripts installed by `setup dovecot` are current."""

from collections.abc import Iterator
from pathlib import Path

from bayesfilter.errors import ConfigError
from bayesfilter.finding import Finding
from bayesfilter.setup.dovecot import INSTALLED_SCRIPT_PATH, is_folder_in_script
from bayesfilter.setup.dovecot_config import DovecotConfig

_RERUN_SETUP = "Run the script from `bayesfilter setup dovecot` again."


def check_dovecot() -> Iterator[Finding]:
    """Yield one finding, or none if Dovecot is not configured to use bayesfilter's scripts."""
    try:
        config = DovecotConfig.read()
    except ConfigError as error:  # doveconf reads the TLS keys, which only root can do
        yield Finding("warning", f"Dovecot was not checked: {error}", "Run this as root.")
        return
    if config is None:
        return
    script_paths = _find_installed_scripts(config)
    if not script_paths:
        return
    if "learn" not in script_paths:
        text = "Dovecot uses outdated bayesfilter scripts, with which deleting spam can train it as ham."
        yield Finding("failure", text, _RERUN_SETUP)
        return
    training_sieve = script_paths["learn"].read_text()
    for folder in config.list_flagged_folders("\\Junk") + config.list_flagged_trash_folders():
        if not is_folder_in_script(folder, training_sieve):
            yield Finding("failure", f"learn.sieve does not match Dovecot's folder {folder}.", _RERUN_SETUP)
            return
    yield Finding("ok", "Dovecot's Junk and Trash folders are known.")


def _find_installed_scripts(config: DovecotConfig) -> dict[str, Path]:
    """Return the paths of bayesfilter's Sieve scripts that `config` refers to, by name."""
    script_paths = {}
    for block in config.settings.values():
        for value in block.values():
            if match := INSTALLED_SCRIPT_PATH.search(value):
                script_paths[match["name"]] = Path(match.group())
    return script_paths
