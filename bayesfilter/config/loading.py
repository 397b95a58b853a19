"""Load settings from the TOML file, the environment and flags, in increasing precedence.

The origin of every value is recorded, so that an error names the file, variable or flag to fix.
"""

import json
import os
import tomllib
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel, ValidationError

from bayesfilter.config.settings import Settings
from bayesfilter.errors import ConfigError

ENV_PREFIX = "BAYESFILTER_"
DEFAULT_CONFIG_PATH = Path("/etc/bayesfilter/bayesfilter.toml")
_CONFIG_VARIABLE = f"{ENV_PREFIX}CONFIG"
_PATH_KEYS = ("state_dir", "plugin_dir", "spool_dir", "tls_certificate", "tls_key", "relay_ca_file")
_TABLE_KEYS = ("plugins", "model")


def load_settings(config: str | Path | None = None, **flags: Any) -> Settings:
    """Return the settings from the file `config`, the environment and the `flags` that are not None.

    `config` defaults to $BAYESFILTER_CONFIG, then to DEFAULT_CONFIG_PATH if that exists. Raises ConfigError if the
    file cannot be read or a value is invalid.
    """
    explicit_path = config or os.environ.get(_CONFIG_VARIABLE)
    path = Path(explicit_path) if explicit_path else DEFAULT_CONFIG_PATH
    file_values = _read_config_file(path) if explicit_path or os.path.lexists(path) else {}
    flag_values = {key: value for key, value in flags.items() if value is not None}

    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    _merge_layer(values, file_values, origins, lambda key: f"{path}: {key}")
    _merge_layer(values, _read_environment(), origins, lambda key: ENV_PREFIX + key.upper().replace(".", "__"))
    _merge_layer(values, flag_values, origins, lambda key: "--" + key.replace("_", "-"))
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        default_origin = str(path) if file_values else "settings"  # for errors that involve several keys
        description = describe_errors(error, Settings, lambda key: origins.get(key, key or default_origin))
        raise ConfigError(description) from error
    settings._origins = origins
    return settings


def _read_environment() -> dict[str, Any]:
    variable_names = {name.upper() for name in os.environ} - {_CONFIG_VARIABLE}
    if not any(name.startswith(ENV_PREFIX) for name in variable_names):
        return {}
    from pydantic_settings import EnvSettingsSource, SettingsError  # slow to import

    class EnvironmentSource(EnvSettingsSource):
        def decode_complex_value(self, field_name: str, field: Any, value: Any) -> Any:
            """Decode only tables as JSON. Lists and addresses are parsed by their fields' validators."""
            is_top_level = field and field is Settings.model_fields.get(field_name)
            return value if is_top_level and field_name not in _TABLE_KEYS else json.loads(value)

    try:
        source = EnvironmentSource(
            cast(Any, Settings),
            case_sensitive=False,
            env_prefix=ENV_PREFIX,
            env_nested_delimiter="__",
            env_ignore_empty=True,
        )
        return source()
    except SettingsError as error:
        raise ConfigError(f"{ENV_PREFIX}*: {error}. Name one key, as in {ENV_PREFIX}MODEL__FORM.") from error


def _merge_layer(
    values: dict[str, Any],
    layer: Mapping[str, Any],
    origins: dict[str, str],
    format_origin: Callable[[str], str],
    key_prefix: str = "",
) -> None:
    """Merge `layer` into `values` recursively, and record the origin of each dotted key in `origins`."""
    for key, value in layer.items():
        dotted_key = key_prefix + key
        origins[dotted_key] = format_origin(dotted_key)
        if isinstance(value, dict) and isinstance(values.setdefault(key, {}), dict):
            _merge_layer(values[key], value, origins, format_origin, f"{dotted_key}.")
        else:
            values[key] = value


def _read_config_file(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Check the path and its permissions.") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f'{path}: {error}. Lines read `key = value`, with text in "quotes".') from error
    table = {key.lower(): value for key, value in table.items()}
    if isinstance(table.get("model"), dict):
        table["model"] = {key.lower(): value for key, value in table["model"].items()}
    for key in _PATH_KEYS:
        # Paths are relative to the file, since the daemon and the CLI have different working directories.
        if isinstance(table.get(key), str):
            table[key] = path.parent / Path(table[key]).expanduser()
    return table


def describe_errors(
    error: ValidationError,
    model: type[BaseModel],
    get_origin: Callable[[str], str],
    parent_keys: tuple[str, ...] = (),
) -> str:
    """Return one line for each invalid key in `error`, with its origin and the expected value.

    `model` is the class that failed validation and `parent_keys` the path of its table. `get_origin` maps a dotted
    key to the file, variable or flag that set it.
    """
    messages_by_origin: dict[str, list[str]] = {}
    for details in error.errors():
        keys, sibling_fields = _resolve_error_location(model, details["loc"])
        if details["type"] == "extra_forbidden":
            message = _describe_unknown_key(keys[-1], sibling_fields, model)
        else:
            message = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        origin = get_origin(".".join((*parent_keys, *keys)))
        messages_by_origin.setdefault(origin, []).append(message)
    return "\n".join(f"{origin}: {', or '.join(messages)}." for origin, messages in messages_by_origin.items())


def _resolve_error_location(model: type[BaseModel], location: tuple[int | str, ...]) -> tuple[list[str], list[str]]:
    """Return the keys in `location`, without pydantic's type tags, and the field names of the last key's table."""
    keys, field_names = [], []
    for key in map(str, location):
        keys.append(key)
        field_names = list(model.model_fields)
        field_type = model.model_fields[key].annotation if key in field_names else None
        if not (isinstance(field_type, type) and issubclass(field_type, BaseModel)):
            break
        model = field_type
    return keys, field_names


def _describe_unknown_key(key: str, field_names: list[str], root_model: type[BaseModel]) -> str:
    if key in root_model.model_fields:
        return "this setting belongs above the first [table]; move it up"
    if similar_names := get_close_matches(key, field_names, 1):
        return f"no such setting; write {similar_names[0]} if you meant that"
    return f"no such setting; remove it. The settings here are: {', '.join(field_names) or 'none'}"
