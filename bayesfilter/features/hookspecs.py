"""The hooks that feature plugins implement. An implementation may omit any parameter that it does not need."""

from collections.abc import Callable, Iterable
from typing import Any

import pluggy

from bayesfilter.features.tokens import FixedEvidence, Words
from bayesfilter.mail.message import Message
from bayesfilter.mail.sender import Sender

PROJECT = "bayesfilter"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def extract_features(
    message: Message, settings: Any, sender: Sender, loaded: Any, found: Any
) -> Iterable[str | Words | FixedEvidence] | None:
    """Yield or return this plugin's tokens for `message`, whose parsed From header is `sender`.

    `settings` is an instance of the plugin's pydantic class `Settings`. `loaded` is the result of `load`. `found` is
    the result of `look_up`, or None if there was no lookup.
    """


@hookspec
def load(settings: Any, read: Callable[[str], str]) -> Any:
    """Return the value that the other hooks receive as `loaded`. Called once, with the plugin's `settings`.

    `read(path)` returns a file's text, and adds its digest to the plugin's version.
    """


@hookspec
async def look_up(message: Message, settings: Any, sender: Sender, loaded: Any) -> Any:
    """Query an external service about `message` during classification. The parameters are those of `extract_features`.

    The result is stored, so it must be JSON-serializable.
    """
