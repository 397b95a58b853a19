"""Run the plugins' `look_up` hooks concurrently, each with its plugin's timeout. A failure affects only that plugin."""

import asyncio
import json
from collections.abc import Sequence

from bayesfilter.features.extraction import Extractor
from bayesfilter.features.plugins import Plugin
from bayesfilter.mail.message import Message
from bayesfilter.mail.sender import Sender

_MAX_RESULT_CHARACTERS = 4096  # of JSON


async def run_lookups(extractor: Extractor, message: Message) -> None:
    """Run the lookups of `extractor`'s unsuspended plugins into `message.lookup_results` and `lookup_errors`."""
    sender = extractor.parse_sender(message)
    plugins = [plugin for plugin in extractor.lookup_plugins if plugin.name not in extractor.suspended_plugins]
    await asyncio.gather(*[_run_lookup(plugin, message, sender) for plugin in plugins])


def run_lookups_blocking(extractor: Extractor, messages: Sequence[Message]) -> None:
    """Call `run_lookups` with `extractor` for all `messages` concurrently, on a new event loop."""

    async def run_all() -> None:
        await asyncio.gather(*[run_lookups(extractor, message) for message in messages])

    loop = asyncio.new_event_loop()  # `asyncio.run` would wait for a lookup that ignores its cancellation
    try:
        loop.run_until_complete(run_all())
    finally:
        loop.close()


async def _run_lookup(plugin: Plugin, message: Message, sender: Sender) -> None:
    timeout_seconds = plugin.hooks.lookup_timeout_seconds
    task = asyncio.ensure_future(_call_lookup_hook(plugin, message, sender))
    await asyncio.wait([task], timeout=timeout_seconds)
    if not task.done() or task.cancelled():
        task.cancel()
        message.lookup_errors[plugin.name] = f"look_up timed out: no answer in {timeout_seconds:g} s"
        return
    outcome = task.result()
    if isinstance(outcome, BaseException):
        message.lookup_errors[plugin.name] = f"look_up failed: {type(outcome).__name__}: {outcome}"
    else:
        # The JSON round trip gives classification the same value that training later reads from storage.
        message.lookup_results[plugin.name] = json.loads(outcome)


async def _call_lookup_hook(plugin: Plugin, message: Message, sender: Sender) -> str | BaseException:
    """Return the hook's result as JSON, or its exception."""
    assert plugin.hooks.look_up
    try:
        result_json = json.dumps(await plugin.hooks.look_up(message, sender))
    except (Exception, SystemExit) as error:
        return error
    if len(result_json) > _MAX_RESULT_CHARACTERS:
        return ValueError(f"the result is over {_MAX_RESULT_CHARACTERS} characters")
    return result_json
