"""Batching, and the independence of a message's result from its batch."""

import asyncio

import numpy as np
import pytest

from bayesfilter import Message
from bayesfilter.daemon.worker.batcher import Batcher
from bayesfilter.features.hashing import MAX_BATCH_SIZE
from bayesfilter.model.terms import Terms
from tests.support import mail


def attach_batch_size(items):
    return [(item, len(items)) for item in items]


async def test_batch_waits_for_messages_in_transit():
    batcher = Batcher(attach_batch_size)
    results = await asyncio.gather(*(batcher.submit(item, 100, lambda: 2) for item in ("first", "second")))
    assert results == [("first", 2), ("second", 2)]


async def test_incomplete_batch_is_processed_after_timeout():
    batcher = Batcher(attach_batch_size)
    await asyncio.gather(*(batcher.submit(item, 100, lambda: 2) for item in ("first", "second")))
    assert await asyncio.wait_for(batcher.submit("single", 100, lambda: 2), 10) == ("single", 1)


async def test_batch_is_flushed_at_count_or_size_limit():
    batcher = Batcher(attach_batch_size)
    sizes = [100] * (MAX_BATCH_SIZE + 1) + [1_000_000, 100]
    results = await asyncio.gather(*(batcher.submit(index, size, lambda: 1000) for index, size in enumerate(sizes)))
    assert results == list(enumerate([MAX_BATCH_SIZE] * MAX_BATCH_SIZE + [2, 2, 1]))


async def test_batch_exception_propagates_to_every_submitter():
    batcher = Batcher(lambda _items: 1 / 0)
    results = await asyncio.gather(*(batcher.submit(item, 1, lambda: 2) for item in "ab"), return_exceptions=True)
    assert list(map(type, results)) == [ZeroDivisionError] * 2


def test_score_breakdown_is_independent_of_batch(classifier):
    messages = [Message(raw) for raw in (b"", mail.make_ham(), b"Subject: x\n\n", mail.make_spam(), b"no headers", b"")]
    for message, batched in zip(messages, classifier.classify(messages), strict=True):
        (unbatched,) = classifier.classify([message])
        assert batched.breakdown.to_dict() == pytest.approx(unbatched.breakdown.to_dict())
        breakdown = batched.breakdown
        other_log_odds = [value for label, value in breakdown.to_dict().items() if label not in breakdown.namespaces]
        contribution_sum = breakdown.terms.compute_feature_log_odds().sum() + sum(other_log_odds)
        assert batched.log_odds == pytest.approx(contribution_sum, abs=1e-4)


def test_plugin_without_tokens_contributes_positive_zero(classifier):
    for label in ("ham", "spam"):
        (classification,) = classifier.classify([Message(f"From: a@x\n\n{mail.generate_words(label, 50)}".encode())])
        assert str(classification.breakdown.to_dict()["subject"]) == "0.0"


def test_find_strongest_returns_largest_contributions():
    def make_terms(size):
        ratios = np.random.default_rng(size).normal(size=size).astype(np.float32)
        return Terms(0.0, np.arange(size, dtype=np.uint32), ratios, [0, size], [0.0, 2.0], [])

    messages = [make_terms(size) for size in (0, 500, 3, 12, 13, 0)]
    for message in messages:
        keys, contributions = message.find_strongest(12)
        assert sorted(keys) == sorted(np.argsort(-abs(message.ratios))[:12])
        assert contributions.tolist() == (2 * message.ratios[keys]).tolist()
