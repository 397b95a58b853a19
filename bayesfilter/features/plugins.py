"""Discover feature plugins in entry points and in `plugin_dir`, import them, and validate their settings."""

import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pluggy
from pydantic import BaseModel, ValidationError

from bayesfilter.config import Settings, describe_errors
from bayesfilter.errors import ConfigError
from bayesfilter.features import hookspecs
from bayesfilter.features.hashing import MAX_NAMESPACES
from bayesfilter.mail.message import Message
from bayesfilter.mail.sender import Sender

DEFAULT_LOOKUP_TIMEOUT_SECONDS = 2.0
MAX_LOOKUP_TIMEOUT_SECONDS = 30.0


class Hooks(NamedTuple):
    """A plugin's hooks, with all arguments bound except the message and its sender."""

    extract: Callable[[Message, Sender], Any]
    look_up: Callable[[Message, Sender], Awaitable[Any]] | None = None
    lookup_timeout_seconds: float = DEFAULT_LOOKUP_TIMEOUT_SECONDS
    """The module's `DEADLINE`."""


class HookBinding(NamedTuple):
    """The result of `bind_hooks`."""

    hooks: Hooks
    plugin_settings: BaseModel
    file_digests: list[str]
    """One for each file that the `load` hook read."""


@dataclass(frozen=True)
class Plugin:
    """An imported plugin, with its validated settings."""

    name: str
    version: str
    origin: str
    """`package NAME`, or the path of its file."""
    summary: str
    """The first line of its docstring."""
    settings: dict[str, Any]
    hooks: Hooks

    @property
    def is_bundled(self) -> bool:
        """Whether it ships with bayesfilter."""
        return self.origin == f"package {hookspecs.PROJECT}"


@dataclass(frozen=True)
class PluginCandidate:
    """A plugin that has been discovered but not imported."""

    name: str
    origin: str
    load: Callable[[], Any]
    """Imports and returns its module."""
    package_version: str = ""


class _EmptySettings(BaseModel):
    """The settings class of a plugin that defines none."""


def find_plugins(settings: Settings) -> list[PluginCandidate]:
    """Return the installed plugins and those in `settings.plugin_dir`, sorted by name. Disabled ones are included.

    Raises ConfigError if `plugin_dir` is not a directory, two plugins share a name, or `settings` names an unknown one.
    """
    candidates: dict[str, PluginCandidate] = {}
    for candidate in (*_iter_installed_plugins(), *_iter_directory_plugins(settings.plugin_dir)):
        existing = candidates.setdefault(candidate.name, candidate)
        if existing is not candidate:
            raise ConfigError(
                f"two plugins are named {candidate.name!r}: {existing.origin} and {candidate.origin}. Rename one."
            )
    known_names = sorted(candidates)
    for key, names in (("disabled_plugins", settings.disabled_plugins), ("plugins", settings.plugins)):
        if unknown_names := sorted(set(names) - set(known_names)):
            raise ConfigError(
                f"{settings.get_origin(key)}: no plugin is named {unknown_names[0]!r}. "
                f"Use one of: {', '.join(known_names)}."
            )
    return [candidates[name] for name in known_names]


def load_plugins(settings: Settings) -> list[Plugin]:
    """Import and return the plugins that `settings` enables, sorted by name.

    Raises ConfigError if none or over `MAX_NAMESPACES` are enabled, or if one cannot be loaded or has invalid settings.
    """
    enabled = [candidate for candidate in find_plugins(settings) if candidate.name not in settings.disabled_plugins]
    if not 0 < len(enabled) <= MAX_NAMESPACES:
        raise ConfigError(
            f"{len(enabled)} plugins are enabled, but the count must be from 1 to {MAX_NAMESPACES}. "
            "Change disabled_plugins."
        )
    return [_load_plugin(candidate, settings) for candidate in enabled]


def bind_hooks(module: Any, name: str, values: dict[str, Any]) -> HookBinding:
    """Validate the settings `values` of the plugin `module` named `name`, call its `load` hook, and bind its others.

    Hooks are called individually, not through pluggy's loop, so that an exception affects only its own plugin.

    Raises:
        TypeError: `extract_features` is missing, or `look_up` is not a coroutine function.
        ValueError: `DEADLINE` is out of range.
        ValidationError: `values` is invalid.
    """
    manager = pluggy.PluginManager(hookspecs.PROJECT)
    manager.add_hookspecs(hookspecs)
    manager.register(module, name)
    manager.check_pending()
    extract_hook = _get_implementation(manager.hook.extract_features)
    load_hook = _get_implementation(manager.hook.load)
    lookup_hook = _get_implementation(manager.hook.look_up)
    if extract_hook is None:
        raise TypeError("it has no `extract_features(message)` marked with @hookimpl")
    timeout_seconds = DEFAULT_LOOKUP_TIMEOUT_SECONDS
    if lookup_hook:
        if not inspect.iscoroutinefunction(lookup_hook.function):
            raise TypeError("its `look_up` must be `async def`, or it would block all mail")
        timeout_seconds = getattr(module, "DEADLINE", DEFAULT_LOOKUP_TIMEOUT_SECONDS)
        if not 0 < timeout_seconds <= MAX_LOOKUP_TIMEOUT_SECONDS:
            raise ValueError(f"its DEADLINE must be above 0 and at most {MAX_LOOKUP_TIMEOUT_SECONDS:g} seconds")
    plugin_settings = _get_settings_class(module).model_validate(values, extra="forbid")
    file_digests = []

    def read_file(path: str) -> str:
        text = (Path(module.__file__).parent / path).read_text("utf-8-sig")
        file_digests.append(_hash_text(text))
        return text

    # The keys are the parameter names in `hookspecs`.
    bound_arguments: dict[str, Any] = {"settings": plugin_settings, "read": read_file, "loaded": None}
    if load_hook:
        load_arguments = [bound_arguments[parameter] for parameter in load_hook.argnames]
        bound_arguments["loaded"] = load_hook.function(*load_arguments)
    extract = _bind_hook(extract_hook, name, bound_arguments)
    look_up = _bind_hook(lookup_hook, name, bound_arguments) if lookup_hook else None
    return HookBinding(Hooks(extract, look_up, timeout_seconds), plugin_settings, file_digests)


def _get_implementation(hook: pluggy.HookCaller) -> pluggy.HookImpl | None:
    implementations = hook.get_hookimpls()
    return implementations[0] if implementations else None


def _bind_hook(
    hook: pluggy.HookImpl, plugin_name: str, bound_arguments: dict[str, Any]
) -> Callable[[Message, Sender], Any]:
    function, parameter_names = hook.function, hook.argnames

    # A hook is called once per plugin and message, so the common signatures bypass the selection of arguments by name.
    if parameter_names == ("message",):
        return lambda message, _sender: function(message)
    if parameter_names == ("message", "sender"):
        return function

    def call_hook(message: Message, sender: Sender) -> Any:
        lookup_result = message.lookup_results.get(plugin_name)
        arguments = {"message": message, "sender": sender, "found": lookup_result, **bound_arguments}
        return function(*map(arguments.__getitem__, parameter_names))

    return call_hook


def _iter_installed_plugins() -> Iterator[PluginCandidate]:
    packages_by_distribution: dict[object, tuple[str, str]] = {}  # each access to `metadata` parses a file
    for entry_point in entry_points(group=hookspecs.PROJECT):
        distribution = entry_point.dist
        if distribution and distribution not in packages_by_distribution:
            metadata = distribution.metadata
            packages_by_distribution[distribution] = (metadata["Name"], metadata["Version"])
        package_name, package_version = packages_by_distribution[distribution]
        yield PluginCandidate(entry_point.name, f"package {package_name}", entry_point.load, package_version)


def _iter_directory_plugins(directory: Path | None) -> Iterator[PluginCandidate]:
    if directory is None:
        return
    if not directory.is_dir():
        raise ConfigError(f"plugin_dir: {directory} is not a directory. Create it, or remove the setting.")
    for path in directory.iterdir():
        if path.suffix.lower() == ".py" and not path.name.startswith(("_", ".")):
            yield PluginCandidate(path.stem, str(path), partial(_import_file, path))


def _import_file(path: Path) -> ModuleType:
    # Always compile the source: cached bytecode would miss an edit made within the same second.
    source = importlib.util.decode_source(path.read_bytes())
    module_name = f"bayesfilter_plugin_{path.stem}"
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), module.__dict__)
    module.__dict__.setdefault("__version__", _hash_text(source))
    return module


def _hash_text(text: str) -> str:
    """Return a short digest of `text` that ignores blank lines and trailing whitespace."""
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:8]


def _load_plugin(candidate: PluginCandidate, settings: Settings) -> Plugin:
    name = candidate.name
    module = None
    try:
        module = candidate.load()
        binding = bind_hooks(module, name, settings.plugins.get(name, {}))
    except (Exception, SystemExit) as error:
        if module and isinstance(error, ValidationError):
            description = describe_errors(error, _get_settings_class(module), settings.get_origin, ("plugins", name))
            raise ConfigError(description) from error
        raise ConfigError(
            f"plugin {name} ({candidate.origin}) cannot be loaded: {type(error).__name__}: {error}. "
            "Fix it, or add it to disabled_plugins."
        ) from error
    module_version = str(getattr(module, "__version__", candidate.package_version))
    return Plugin(
        name=name,
        version="+".join([module_version, *binding.file_digests]),
        origin=candidate.origin,
        summary=(module.__doc__ or "").strip().partition("\n")[0],
        settings=_serialize_settings(binding.plugin_settings),
        hooks=binding.hooks,
    )


def _serialize_settings(plugin_settings: BaseModel) -> dict[str, Any]:
    serialized = plugin_settings.model_dump(mode="json")
    for key, value in plugin_settings:
        # A set's iteration order varies between processes, which would look like a change of settings.
        if isinstance(value, set | frozenset):
            serialized[key] = sorted(map(str, value))
    return serialized


def _get_settings_class(module: Any) -> type[BaseModel]:
    return getattr(module, "Settings", _EmptySettings)
