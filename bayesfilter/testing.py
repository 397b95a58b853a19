"""Helpers for testing a plugin.

>>> tokens(my_plugin, make_message("Hello", subject="WIN"))
{'shouting'}
"""

import asyncio
from email.message import EmailMessage
from types import ModuleType
from typing import Any

from bayesfilter.features.extraction import partition_tokens
from bayesfilter.features.hashing import TokenBatch
from bayesfilter.features.plugins import bind_hooks
from bayesfilter.mail.envelope import Envelope
from bayesfilter.mail.message import Message
from bayesfilter.mail.sender import parse_sender


def make_message(text: str = "", *, html: str = "", envelope: Envelope | None = None, **headers: str) -> Message:
    """Return a message with the body `text`, the optional alternative `html`, and `envelope`.

    Each keyword in `headers` sets a header: `reply_to="a@example.org"` sets Reply-To, and `from_` sets From.
    """
    email_message = EmailMessage()
    for keyword, value in headers.items():
        header_name = keyword.strip("_").replace("_", "-").title()
        email_message[header_name] = value
    email_message.set_content(text)
    if html:
        email_message.add_alternative(html, subtype="html")
    return Message(email_message.as_bytes(), envelope)


def tokens(plugin: ModuleType, message: Message, **settings: Any) -> set[str]:
    """Return the tokens of `plugin` for `message` as `explain` shows them, and the names of its `FixedEvidence`.

    `settings` are the plugin's settings. Its lookup runs first, if it has one. Its exceptions propagate.
    """
    plugin_name = plugin.__name__
    sender = parse_sender(message.headers, None)
    hooks = bind_hooks(plugin, plugin_name, settings).hooks
    if hooks.look_up:
        lookup = asyncio.wait_for(hooks.look_up(message, sender), hooks.lookup_timeout_seconds)
        message.lookup_results[plugin_name] = asyncio.run(lookup)
    strings, word_requests, fixed_contributions = partition_tokens(hooks.extract(message, sender))
    batch = TokenBatch([plugin_name])
    batch.add(message_index=0, namespace_index=0, strings=strings, word_requests=word_requests)
    return {*batch.compute_names().values(), *fixed_contributions}
