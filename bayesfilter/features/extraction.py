"""Run the plugins on messages and hash their tokens. If a plugin fails, only that plugin's tokens are lost."""

import math
import operator
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any, NamedTuple

from bayesfilter.chunks import split_into_chunks
from bayesfilter.config import Settings
from bayesfilter.features.hashing import MAX_BATCH_SIZE, Keys, TokenBatch
from bayesfilter.features.plugins import Plugin, load_plugins
from bayesfilter.features.schema import FeatureSchema, SchemaDifferences
from bayesfilter.features.tokens import MAX_TOKENS, FixedEvidence, Words
from bayesfilter.log import escape_unprintable, get_logger
from bayesfilter.mail.folding import to_display_text
from bayesfilter.mail.message import Message
from bayesfilter.mail.sender import Sender, parse_sender
from bayesfilter.mail.stages import Stage

_TOKEN_TYPES = (str, Words, FixedEvidence)
# These two limits apply per plugin, and ensure that a rule outweighs its fixed contributions.
_MAX_FIXED_CONTRIBUTIONS = 10
_MAX_LIKELIHOOD_RATIO = 1e9
_MAX_FIXED_NAME_CHARACTERS = 100
_MIN_HIDDEN_CHARACTERS = 200  # more than a newsletter's preview line
_MIN_POSSIBLY_HIDDEN_CHARACTERS = 50
_MAX_COLLAPSED_GAPS = 40  # runs of whitespace that are collapsed before hidden text is measured


class BodyKeys(NamedTuple):
    """The keys of a message's body in text order, by namespace index, for plugins that yield only `message.text`."""

    shown: dict[int, Keys]
    """From `message.text`."""
    certain: dict[int, Keys]
    """From `message.certain_text`. Empty unless part of the text is possibly hidden."""
    hidden: dict[int, Keys]
    """From hidden text and the `alt` text of images. Empty unless those exceed `_MIN_HIDDEN_CHARACTERS`."""


class Features(NamedTuple):
    """The result of running all plugins on one message."""

    keys: Keys
    failures: dict[str, str]
    """Error messages, by plugin name."""
    body_keys: BodyKeys
    fixed_contributions: dict[str, float]
    """Log-likelihood ratios, by the names that `explain` shows."""
    sender: Sender


class _PendingFeatures:
    """One message's results before its batch is hashed."""

    __slots__ = (
        "certain_sequences",
        "certain_text",
        "failures",
        "fixed_contributions",
        "hidden_sequences",
        "hidden_text",
        "sender",
        "shown_sequences",
    )

    def __init__(self, message: Message, sender: Sender) -> None:
        self.sender = sender
        self.failures = dict(message.lookup_errors)
        self.fixed_contributions: dict[str, float] = {}
        # For each field of `BodyKeys`: from namespace index to index in `TokenBatch.key_sequences`.
        self.shown_sequences: dict[int, int] = {}
        self.certain_sequences: dict[int, int] = {}
        self.hidden_sequences: dict[int, int] = {}
        # Each is None if its field of `BodyKeys` stays empty.
        self.certain_text: str | None = None
        self.hidden_text: str | None = None
        if html := message.html:
            if len(message.text) - len(message.certain_text) > _MIN_POSSIBLY_HIDDEN_CHARACTERS:
                self.certain_text = message.certain_text
            hidden_text = to_display_text(f"{html.hidden_text}\n{html.alt_text}")
            if len(" ".join(hidden_text.split(maxsplit=_MAX_COLLAPSED_GAPS))) > _MIN_HIDDEN_CHARACTERS:
                self.hidden_text = hidden_text

    def add_body(self, batch: TokenBatch, namespace_index: int, request: Words, sequence_index: int) -> None:
        """Record a plugin's `request` for the shown text, and repeat it in `batch` for the certain and hidden texts."""
        self.shown_sequences[namespace_index] = sequence_index
        if self.certain_text is not None:
            certain_request = request._replace(text=self.certain_text)
            self.certain_sequences[namespace_index] = batch.add_auxiliary(namespace_index, certain_request)
        if self.hidden_text is not None:
            hidden_request = request._replace(text=self.hidden_text)
            self.hidden_sequences[namespace_index] = batch.add_auxiliary(namespace_index, hidden_request)

    def to_features(self, keys: Keys, key_sequences: list[Keys]) -> Features:
        """Return the final result, from the message's `keys` and the `key_sequences` of its batch."""
        body_keys = BodyKeys(
            {namespace: key_sequences[index] for namespace, index in self.shown_sequences.items()},
            {namespace: key_sequences[index] for namespace, index in self.certain_sequences.items()},
            {namespace: key_sequences[index] for namespace, index in self.hidden_sequences.items()},
        )
        return Features(keys, self.failures, body_keys, self.fixed_contributions, self.sender)


def partition_tokens(output: Any) -> tuple[list[str], list[Words], dict[str, float]]:
    """Split a plugin's `output` into strings, `Words` and fixed contributions by name, truncated to the limits.

    Raises TypeError for a token of another type, and ValueError for a likelihood ratio that is out of range.
    """
    if output is None:
        return [], [], {}
    strings: list[str] = []
    word_requests: list[Words] = []
    fixed_contributions: dict[str, float] = {}
    words_left = MAX_TOKENS
    tokens = (output,) if isinstance(output, _TOKEN_TYPES) else islice(output, MAX_TOKENS)
    for token in tokens:
        if isinstance(token, str):
            strings.append(token)
        elif isinstance(token, Words) and isinstance(token.text, str):
            if not token.text or words_left <= 0:
                continue
            limit = operator.index(token.limit)
            if limit > 0:
                word_requests.append(token if limit <= words_left else token._replace(limit=words_left))
                words_left -= min(limit, len(token.text))
        elif isinstance(token, FixedEvidence):
            if not 1 / _MAX_LIKELIHOOD_RATIO <= token.likelihood_ratio <= _MAX_LIKELIHOOD_RATIO:
                raise ValueError(f"a likelihood ratio must be from 1e-9 to 1e9, not {token.likelihood_ratio}")
            if len(fixed_contributions) < _MAX_FIXED_CONTRIBUTIONS:
                name = escape_unprintable(token.name[:_MAX_FIXED_NAME_CHARACTERS])
                fixed_contributions[name] = math.log(token.likelihood_ratio)
        else:
            raise TypeError(f"a token must be a str, Words of a str or FixedEvidence, not {type(token).__name__}")
    return strings, word_requests, fixed_contributions


def _log_stage_errors(message: Message) -> None:
    for stage, error in message.stages.errors.items():
        get_logger().warning("stage_failed", stage=str(stage), problem=error, **message.log_fields)


class Extractor:
    """Extracts the features of messages with one set of plugins."""

    def __init__(self, plugins: Sequence[Plugin], settings: Settings) -> None:
        self._settings = settings
        descriptions = {plugin.name: {"version": plugin.version, "settings": plugin.settings} for plugin in plugins}
        self.schema = FeatureSchema(descriptions, settings.model.form)
        self.plugins = sorted(plugins, key=lambda plugin: plugin.name)
        self.namespaces = self.schema.namespaces
        self.lookup_plugins = [plugin for plugin in self.plugins if plugin.hooks.look_up]
        self.suspended_plugins: Collection[str] = ()
        self.on_plugin_start: Callable[[int], None] | None = None
        """Called with each plugin's index before it runs, and with -1 after the last, for fault attribution."""

    def compare_schema(self, stored: FeatureSchema) -> SchemaDifferences:
        """Return how this extractor's feature schema differs from `stored`."""
        bundled_plugins = [plugin.name for plugin in self.plugins if plugin.is_bundled]
        return self.schema.compare(stored, bundled_plugins)

    def parse_sender(self, message: Message, *, is_training: bool = False) -> Sender:
        """Return the sender of `message`, or an empty `Sender` if parsing fails.

        With `is_training`, only a DMARC failure makes it suspect. The installation's own mail is often stored
        unsigned, and training on it as suspect would teach the model that forgeries are ham.
        """
        sender = message.stages.run(Stage.HEADERS, parse_sender, message.headers, self._settings) or Sender()
        if is_training and sender.is_suspect:
            return sender._replace(is_suspect=sender.has_failed_dmarc)
        return sender

    def extract(
        self, messages: Sequence[Message], keep_duplicates: bool = False, *, is_training: bool = False
    ) -> list[Features]:
        """Return the features of each of `messages`. A plugin's exception is recorded in `Features.failures`.

        With `keep_duplicates`, a key appears once per occurrence of its token. `is_training` is as in `parse_sender`.
        """
        features: list[Features] = []
        for chunk in split_into_chunks(messages, MAX_BATCH_SIZE):
            batch = TokenBatch(self.namespaces)
            pending_features = self._run_plugins(batch, chunk, is_training)
            for message in chunk:
                _log_stage_errors(message)
            keys_by_message = batch.compute_keys(len(pending_features), keep_duplicates)
            for keys, pending in zip(keys_by_message, pending_features, strict=True):
                features.append(pending.to_features(keys, batch.key_sequences))
        return features

    def get_feature_names(self, message: Message) -> dict[int, str]:
        """Return the token text of each key of `message`."""
        batch = TokenBatch(self.namespaces)
        self._run_plugins(batch, [message])
        return batch.compute_names()

    def _run_plugins(
        self, batch: TokenBatch, messages: Sequence[Message], is_training: bool = False
    ) -> list[_PendingFeatures]:
        """Add the tokens of `messages` to `batch`, and return the plugins' other results for each message."""
        for message in messages:
            message.parse()  # before any plugin runs, so that a fault in a parsing stage is not attributed to one
        pending_features = [
            _PendingFeatures(message, self.parse_sender(message, is_training=is_training)) for message in messages
        ]
        for namespace_index, plugin in enumerate(self.plugins):
            for message_index, (message, pending) in enumerate(zip(messages, pending_features, strict=True)):
                if plugin.name in self.suspended_plugins:
                    pending.failures[plugin.name] = "suspended after it hung or crashed"
                    continue
                if self.on_plugin_start:
                    self.on_plugin_start(namespace_index)
                try:
                    output = plugin.hooks.extract(message, pending.sender)
                    strings, word_requests, fixed_contributions = partition_tokens(output)
                except (Exception, SystemExit) as error:
                    pending.failures.setdefault(plugin.name, f"{type(error).__name__}: {error}")
                    continue
                for name, log_ratio in fixed_contributions.items():
                    pending.fixed_contributions[f"({plugin.name}: {name})"] = log_ratio
                sequence_index = batch.add(message_index, namespace_index, strings, word_requests)
                if len(word_requests) == 1 and not strings:
                    (request,) = word_requests
                    if request.text is message.text and not request.labelled:
                        pending.add_body(batch, namespace_index, request, sequence_index)
        if self.on_plugin_start:
            self.on_plugin_start(-1)
        return pending_features


def load_extractor(settings: Settings) -> Extractor:
    """Return an extractor with the plugins that `settings` enables. Raises ConfigError if they cannot be loaded."""
    return Extractor(load_plugins(settings), settings)
