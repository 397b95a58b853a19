"""Explain a message's score with the current model, or a past verdict from its history record."""

import math
import time

import numpy as np

from bayesfilter.chunks import split_into_chunks
from bayesfilter.classification.explanation import Explanation, TokenContribution
from bayesfilter.classification.pipeline import Mail
from bayesfilter.features.hashing import SLOT_BITS
from bayesfilter.installation import Installation
from bayesfilter.model.classification import Classification, Verdict
from bayesfilter.model.contributions import ContributionKind
from bayesfilter.store.history.records import HistoryRecord

_UNRESOLVED_TOKEN = "(not found in a kept lesson)"  # Part of the output of `explain --json`.


class Explainer:
    """Explains verdicts with an installation's model. Any thread may call it."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation

    def explain_mail(self, mail: Mail) -> Explanation:
        """Classify `mail` with the current model, and return the explanation."""
        with self._installation.model_lock:
            pipeline, _ = self._installation.load_pipeline()
            (decision,) = pipeline.look_up_and_decide([mail])
            return pipeline.explain(mail, decision)

    def explain_record(self, record: HistoryRecord, timeout_seconds: float = math.inf) -> Explanation:
        """Return the explanation of the past verdict `record`.

        The history stores only the hashes of the strongest tokens, so their text is searched for in the stored copies
        of training examples. Tokens that are not found within `timeout_seconds` get a placeholder.
        """
        prior = 0.0
        log_odds_by_source = {}
        for contribution in record.contributions:
            if contribution.kind is ContributionKind.PRIOR:
                prior = contribution.log_odds
            else:
                log_odds_by_source[contribution.label] = contribution.log_odds
        classification = Classification(Verdict(record.verdict), record.probability, record.log_odds, {})
        tokens = self._explain_tokens(record, deadline=time.monotonic() + timeout_seconds)
        return Explanation(classification, prior, log_odds_by_source, tokens)

    def _explain_tokens(self, record: HistoryRecord, deadline: float) -> list[TokenContribution]:
        namespaces = self._installation.model_loader.extractor.namespaces
        features = [(plugin, slot, log_odds) for plugin, slot, log_odds in record.strongest_features if log_odds]
        keys = {
            (plugin, slot): namespaces.index(plugin) << SLOT_BITS | slot
            for plugin, slot, _ in features
            if plugin in namespaces  # It may have been removed since.
        }
        tokens_by_key = self._find_tokens(set(keys.values()), deadline)
        tokens = {feature: tokens_by_key[key] for feature, key in keys.items() if key in tokens_by_key}
        return [
            TokenContribution(plugin, tokens.get((plugin, slot), _UNRESOLVED_TOKEN), log_odds)
            for plugin, slot, log_odds in features
        ]

    def _find_tokens(self, keys: set[int], deadline: float) -> dict[int, str]:
        """Return the text of as many of `keys` as are found before `deadline`. This needs no lock on the model."""
        loader = self._installation.model_loader
        tokens_by_key: dict[int, str] = {}
        with loader.store.begin_read() as transaction:
            schema_id = transaction.get_head().feature_schema_id
            for chunk in split_into_chunks(transaction.messages.list_in_identity_order()):
                missing_keys = keys - tokens_by_key.keys()
                if not missing_keys or time.monotonic() > deadline:
                    break
                keys_by_number = transaction.messages.get_keys(schema_id, chunk)
                if not keys_by_number:
                    continue
                # Two parallel arrays: every key in the chunk, and the number of the message that has it.
                chunk_keys = np.concatenate(list(keys_by_number.values()))
                key_counts = [len(message_keys) for message_keys in keys_by_number.values()]
                message_numbers = np.repeat(list(keys_by_number), key_counts)
                for key in missing_keys:
                    if key in tokens_by_key or time.monotonic() > deadline:
                        continue
                    first_match = message_numbers[chunk_keys == key][:1].tolist()
                    for copy in transaction.messages.get_copies(first_match).values():
                        tokens_by_key |= loader.extractor.get_feature_names(copy)
        return tokens_by_key
