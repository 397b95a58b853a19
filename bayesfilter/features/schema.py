"""The feature schema of a model: the parser, plugins, model form and hashing that produced its counts.

A namespace is the set of one plugin's features. Its index is the position of the plugin's name in sorted order.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesfilter.features import hashing
from bayesfilter.features.hashing import SLOT_BITS, SLOT_MASK, Keys
from bayesfilter.mail import PARSER_VERSION


@dataclass
class SchemaDifferences:
    """How the running feature schema differs from a stored model's. Each list has one description per difference."""

    upgrades: list[str] = field(default_factory=list)
    """This release is newer than the model, and rebuilds it automatically."""
    downgrades: list[str] = field(default_factory=list)
    """The model is from a newer release, so this release must not modify it."""
    local_changes: list[str] = field(default_factory=list)
    """The operator changed plugins or settings, and must run `rebuild`."""

    @property
    def is_upgrade_due(self) -> bool:
        """Whether there are differences, and all of them are upgrades."""
        return bool(self.upgrades) and not (self.downgrades or self.local_changes)


@dataclass(frozen=True)
class FeatureSchema:
    """Everything that determines the meaning of a model's counts."""

    plugins: dict[str, dict[str, Any]]
    """The `version` and `settings` of each plugin, by name."""
    form: str
    hashing_version: int = hashing.VERSION
    parser_version: int = PARSER_VERSION

    def to_json(self) -> str:
        """Return the stored representation, which omits `parser_version`: that is stored separately.

        Every release that shares a database reads this text, so it must not change.
        """
        fields = {"plugins": self.plugins, "form": self.form, "hashing": self.hashing_version}
        return json.dumps(fields, sort_keys=True)

    @classmethod
    def from_json(cls, text: str, parser_version: int) -> "FeatureSchema":
        """Return the schema that `to_json` serialized as `text`, with `parser_version`."""
        fields = json.loads(text)
        return cls(fields["plugins"], fields["form"], fields["hashing"], parser_version)

    @property
    def namespaces(self) -> list[str]:
        """The plugin names, in the order of their namespace indexes."""
        return sorted(self.plugins)

    @property
    def keeps_duplicates(self) -> bool:
        """Whether a token counts once per occurrence, instead of once per message."""
        return self.form == "multinomial"

    def map_namespaces(self, source: "FeatureSchema") -> list[int]:
        """Return, for each namespace of `source`, its index in this schema, or -1 if this schema lacks it."""
        return [self.namespaces.index(name) if name in self.plugins else -1 for name in source.namespaces]

    def convert_keys(self, keys: Keys, source: "FeatureSchema") -> Keys:
        """Return `keys`, which were made under `source`, with this schema's namespace indexes.

        Keys of namespaces that this schema lacks are dropped. Both schemas must have the same `hashing_version`.
        """
        namespace_indexes = np.array(self.map_namespaces(source))[keys >> SLOT_BITS]
        renumbered_keys = (namespace_indexes << SLOT_BITS) | (keys & SLOT_MASK)
        converted_keys = renumbered_keys[namespace_indexes >= 0].astype(np.uint32)
        return converted_keys if self.keeps_duplicates else np.unique(converted_keys)

    def compare(self, stored: "FeatureSchema", bundled_plugins: Collection[str]) -> SchemaDifferences:
        """Return how this schema differs from `stored`. If there are downgrades, only those are returned.

        `bundled_plugins` names the plugins that ship with bayesfilter, whose versions are integers.
        """
        differences = SchemaDifferences()
        ordered_versions = self._get_ordered_versions(stored, bundled_plugins)
        for component, (stored_version, version) in sorted(ordered_versions.items()):
            if stored_version < version:
                differences.upgrades.append(f"{component} changed from version {stored_version} to {version}")
            elif stored_version > version:
                description = f"{component} has version {stored_version} in the model, and {version} here"
                differences.downgrades.append(description)
        if differences.downgrades:
            return SchemaDifferences(downgrades=differences.downgrades)

        local_changes = differences.local_changes
        local_changes += [f"plugin {name} was removed" for name in stored.namespaces if name not in self.plugins]
        for name, plugin in self.plugins.items():
            stored_plugin = stored.plugins.get(name)
            if stored_plugin is None:
                is_added_by_release = name in bundled_plugins and stored.parser_version < self.parser_version
                descriptions = differences.upgrades if is_added_by_release else local_changes
                descriptions.append(f"plugin {name} is new")
            elif stored_plugin["version"] != plugin["version"] and f"plugin {name}" not in ordered_versions:
                local_changes.append(
                    f"plugin {name} changed from version {stored_plugin['version']} to {plugin['version']}"
                )
            elif _has_changed_settings(stored_plugin, plugin):
                local_changes.append(f"the settings of plugin {name} changed")
        if self.form != stored.form:
            local_changes.append(f"model.form changed from {stored.form} to {self.form}")
        return differences

    def _get_ordered_versions(
        self, stored: "FeatureSchema", bundled_plugins: Collection[str]
    ) -> dict[str, tuple[int, int]]:
        """Return the stored and the running version of each component whose versions are integers."""
        versions = {
            "the parser": (stored.parser_version, self.parser_version),
            "the hashing": (stored.hashing_version, self.hashing_version),
        }
        for name in self.plugins.keys() & stored.plugins.keys() & set(bundled_plugins):
            stored_version = stored.plugins[name]["version"]
            if stored_version.isdecimal():
                versions[f"plugin {name}"] = (int(stored_version), int(self.plugins[name]["version"]))
        return versions


def _has_changed_settings(stored_plugin: dict[str, Any], plugin: dict[str, Any]) -> bool:
    if stored_plugin["version"] == plugin["version"]:
        return stored_plugin != plugin
    # A new version may add or remove a setting. That is not a local change, so only common settings are compared.
    return any(plugin["settings"].get(key, value) != value for key, value in stored_plugin["settings"].items())
