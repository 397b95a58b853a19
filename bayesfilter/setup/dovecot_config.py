"""The installation's Dovecot configuration as `doveconf` reports it: its folders and its Sieve settings."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from bayesfilter.mailboxes.folder_names import JUNK_NAMES, TRASH_NAMES
from bayesfilter.setup.programs import capture_output

_SETTING = re.compile(r"([\w-]+) = ?(.*)")


def _unquote_value(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith('"') else text


@dataclass
class DovecotConfig:
    """Dovecot's non-default settings."""

    settings: dict[tuple[str, ...], dict[str, str]] = field(default_factory=dict)
    """By the path of the enclosing blocks, such as ("namespace inbox", "mailbox Junk"), and then by name."""
    is_version_2_3: bool = True

    @classmethod
    def read(cls, file: Path | None = None) -> "DovecotConfig | None":
        """Return the configuration in `file`, or None if it or `doveconf` is missing.

        Like doveconf, `file` defaults to $CONFIG_FILE. Raises ConfigError if doveconf fails.
        """
        file = file or Path(os.environ.get("CONFIG_FILE") or "/etc/dovecot/dovecot.conf")
        text = capture_output("doveconf", "-n", "-c", str(file)) if file.exists() else None
        if text is None:
            return None
        config = cls(is_version_2_3="dovecot_config_version" not in text)
        open_blocks: list[str] = []
        for line in map(str.strip, text.splitlines()):
            if setting := _SETTING.fullmatch(line):
                name, value = setting.groups()
                config.settings.setdefault(tuple(open_blocks), {})[name] = _unquote_value(value)
            elif line.endswith("{"):
                open_blocks.append(line[:-1].strip())
            elif line == "}" and open_blocks:
                open_blocks.pop()
        return config

    @property
    def plugin_settings(self) -> dict[str, str]:
        """The settings in the `plugin` block."""
        return self.settings.get(("plugin",), {})

    @property
    def inbox_prefix(self) -> str:
        """The prefix of the namespace that contains the inbox."""
        for path in self.settings:
            if path and path[0].startswith("namespace"):
                namespace = self._get_namespace_settings(path[0])
                if namespace.get("inbox") == "yes":
                    return namespace.get("prefix", "")
        return ""

    def list_flagged_folders(self, flag: str) -> list[str]:
        """Return the full names of the folders with the special-use `flag`, automatically created ones first."""
        names = []
        for path, values in self.settings.items():
            if not path or not path[-1].startswith("mailbox "):
                continue
            special_use = values.get("special_use") or values.get("mailbox_special_use", "")
            if flag.lower() in special_use.lower().replace("\\\\", "\\").split():
                is_in_namespace = len(path) > 1
                if is_in_namespace:
                    prefix = self._get_namespace_settings(path[0]).get("prefix", "")
                else:
                    prefix = self.inbox_prefix
                names.append(prefix + _unquote_value(path[-1].removeprefix("mailbox ")))
        # Debian's default configuration flags Junk whether or not that folder exists.
        return sorted(names, key=lambda name: not self._is_auto_created(name))

    def list_junk_folders(self, explicit_name: str | None) -> list[str]:
        """Return `explicit_name`, the flagged folders and the common names, in full. Spam is filed in the first."""
        prefix = self.inbox_prefix
        names = []
        if explicit_name:
            names.append(explicit_name if explicit_name.startswith(prefix) else prefix + explicit_name)
        names += self.list_flagged_folders("\\Junk")
        for common_prefix in (prefix, "INBOX.", "INBOX/"):
            names += [common_prefix + name for name in JUNK_NAMES]
        return list(dict.fromkeys(names))

    def list_flagged_trash_folders(self) -> list[str]:
        """Return the folders that are flagged as trash, without the inbox prefix: trash counts at any depth."""
        return [name.removeprefix(self.inbox_prefix) for name in self.list_flagged_folders("\\Trash")]

    def list_trash_folders(self, explicit_names: list[str]) -> list[str]:
        """Return `explicit_names`, the flagged trash folders and the common names."""
        return list(dict.fromkeys([*explicit_names, *self.list_flagged_trash_folders(), *TRASH_NAMES]))

    def _get_namespace_settings(self, block: str) -> dict[str, str]:
        return {key.removeprefix("namespace_"): value for key, value in self.settings.get((block,), {}).items()}

    def _is_auto_created(self, full_name: str) -> bool:
        name = full_name.removeprefix(self.inbox_prefix)
        blocks = (f"mailbox {name}", f'mailbox "{name}"')
        return any(
            path and path[-1] in blocks and values.get("auto", "no") != "no" for path, values in self.settings.items()
        )
