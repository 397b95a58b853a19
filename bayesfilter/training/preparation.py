"""Turn messages into what the training store keeps: an identity, keys, and a copy without attachments."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.errors import BayesfilterError
from bayesfilter.features.extraction import Extractor
from bayesfilter.features.hashing import Keys
from bayesfilter.log import get_logger
from bayesfilter.mail.message import Message
from bayesfilter.store.training.messages import StagedMessage

_MAX_LOGGED_ERROR_LENGTH = 500


class PreparedMessage(NamedTuple):
    """A message that is ready to be trained."""

    identity: bytes
    keys: Keys
    staged: StagedMessage
    """It has no copy if the message is trained by its verdict id after delivery."""
    former_identities: Sequence[bytes] = ()
    """The identities that earlier releases computed for the message."""
    name: str = ""
    """Its path or verdict id, for error messages."""
    content: bytes | None = None
    """The whole message, if there are third-party plugins: their tokens may depend on the recorded context."""
    is_already_trained: bool = False
    """It had the same label when the command started, so its features were not extracted."""


def get_arrival_time(message: Message) -> float:
    """Return the timestamp at which `message` arrived, or 0 if it is unknown."""
    return message.arrival_time if message.arrival_time < math.inf else 0.0


def compress_copy(message: Message) -> bytes:
    """Return `message` without its attachments, in zlib's format."""
    return isal_zlib.compress(message.copy_without_attachments(), 1)  # Five times as fast as the zlib module.


def extract_training_keys(extractor: Extractor, messages: Sequence[Message]) -> list[Keys]:
    """Return the keys that `extractor` makes for each of `messages`. Each distinct plugin failure is logged."""
    batch_features = extractor.extract(messages, extractor.schema.keeps_duplicates, is_training=True)
    failures: set[tuple[str, str]] = set()
    for features in batch_features:
        failures.update(features.failures.items())
    for plugin, error_message in failures:
        get_logger().error("plugin_failed", plugin=plugin, problem=error_message[:_MAX_LOGGED_ERROR_LENGTH])
    return [features.keys for features in batch_features]


def prepare_messages(extractor: Extractor, messages: Sequence[Message]) -> list[PreparedMessage]:
    """Return each of `messages` prepared with `extractor`. No store is accessed, so forked processes may call this."""
    has_third_party_plugins = not all(plugin.is_bundled for plugin in extractor.plugins)
    return [
        PreparedMessage(
            identity=message.identity,
            keys=keys,
            staged=StagedMessage(compress_copy(message), message.context, get_arrival_time(message)),
            former_identities=message.identities[1:],
            content=message.raw if has_third_party_plugins else None,
        )
        for message, keys in zip(messages, extract_training_keys(extractor, messages), strict=True)
    ]


def prepare_without_features(messages: Sequence[Message]) -> list[PreparedMessage]:
    """Return each of `messages` with its identity only. That is much faster, and sufficient for a dry run."""
    no_keys, no_copy = np.zeros(0, np.uint32), StagedMessage(None, None, 0.0)
    return [PreparedMessage(message.identity, no_keys, no_copy) for message in messages]


def prepare_unless_trained(
    extractor: Extractor, stored_labels: Mapping[bytes, int], messages: Sequence[Message], labels: Sequence[int]
) -> list[PreparedMessage]:
    """Like `prepare_messages`, but skip extraction for each message that already has its entry of `labels`.

    `stored_labels` has the labeler's current labels by identity. When an account is trained again, most are unchanged.
    """
    is_trained = [stored_labels.get(message.identity) == label for message, label in zip(messages, labels, strict=True)]
    new_messages = [message for message, skip in zip(messages, is_trained, strict=True) if not skip]
    prepared_new_messages = iter(prepare_messages(extractor, new_messages))
    return [
        placeholder._replace(is_already_trained=True) if skip else next(prepared_new_messages)
        for placeholder, skip in zip(prepare_without_features(messages), is_trained, strict=True)
    ]


def add_recorded_context(loader: ModelLoader, messages: Sequence[PreparedMessage]) -> list[PreparedMessage]:
    """Return `messages` with the envelope and lookup results that the history of `loader` has for them.

    The keys are extracted again where they may depend on that context.
    """
    records = {}
    with suppress(BayesfilterError):  # Training goes on without the context if the history is unavailable.
        if loader.history:
            records = loader.history.get_by_identities([message.identity for message in messages])
    completed_messages = []
    for message in messages:
        record = records.get(message.identity)
        if record and record.context:
            message = message._replace(staged=message.staged._replace(context=record.context))
            if message.content is not None:
                (keys,) = extract_training_keys(
                    loader.extractor, [Message.from_context(message.content, record.context)]
                )
                message = message._replace(keys=keys)
        completed_messages.append(message)
    return completed_messages
