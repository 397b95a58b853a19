"""`plugins`: list the installed feature plugins."""

from argparse import Namespace
from typing import Any

from bayesfilter.cli.arguments import Subcommands, add_command
from bayesfilter.cli.output import print_json, print_table
from bayesfilter.cli.startup import open_installation, pause_gc


def register_commands(commands: Subcommands) -> None:
    """Add `plugins` to `commands`."""
    add_command(commands, "plugins", _list_plugins, "list the plugins, with their settings", has_json=True)


def _list_plugins(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.features.plugins import find_plugins, load_plugins
        from bayesfilter.reporting.service import ReportingService

    installation = open_installation(arguments)
    enabled_plugins = {plugin.name: plugin for plugin in load_plugins(installation.settings)}
    suspended_plugins = ReportingService(installation).get_suspended_plugins()
    rows = []
    for candidate in find_plugins(installation.settings):
        plugin = enabled_plugins.get(candidate.name)
        fields = {
            "name": candidate.name,
            "enabled": bool(plugin),
            "origin": candidate.origin,
            "switched_off": candidate.name in suspended_plugins,
            "version": plugin.version if plugin else "",
            "settings": plugin.settings if plugin else {},
            "summary": plugin.summary if plugin else "",
        }
        if arguments.json:
            print_json(fields)
        else:
            rows.append(_format_row(fields))
    if not arguments.json:
        print_table(("NAME", "STATE", "VERSION", "FROM", "TOKENS AND SETTINGS"), rows)


def _format_row(fields: dict[str, Any]) -> tuple[str, ...]:
    import json

    state = "on" if fields["enabled"] else "off"
    if fields["switched_off"]:
        state = "suspended"
    settings_text = " ".join(f"{key}={json.dumps(value)}" for key, value in fields["settings"].items())
    return fields["name"], state, fields["version"], fields["origin"], f"{fields['summary']} {settings_text}".strip()
