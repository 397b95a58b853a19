"""A naive Bayes spam filter. The names exported here are the whole API of a feature plugin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesfilter.features.hookspecs import hookimpl
    from bayesfilter.features.tokens import FixedEvidence, Words, binned
    from bayesfilter.mail.envelope import Envelope
    from bayesfilter.mail.message import Message
    from bayesfilter.mail.sender import Sender
    from bayesfilter.mail.urls import host_of, site_of

__all__ = ["Envelope", "FixedEvidence", "Message", "Sender", "Words", "binned", "hookimpl", "host_of", "site_of"]

_MODULES_BY_NAME = {
    "Envelope": "mail.envelope",
    "FixedEvidence": "features.tokens",
    "Message": "mail.message",
    "Sender": "mail.sender",
    "Words": "features.tokens",
    "binned": "features.tokens",
    "hookimpl": "features.hookspecs",
    "host_of": "mail.urls",
    "site_of": "mail.urls",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `bayesfilter --help` loads no library.
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES_BY_NAME[name]}"), name)
