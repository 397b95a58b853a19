"""Stored models contain keys, so a change to tokens or keys requires a new version, which triggers a rebuild."""

from bayesfilter.features import hashing
from tests.fixtures import features


def test_feature_digests_match_recorded_versions():
    digests = features.compute_digests()
    recorded = features.read_recorded_digests()
    assert len(digests) >= 7 * len(features.MESSAGES)
    assert digests.keys() <= recorded.keys(), "record the new version: python -m tests.fixtures.features"
    changed = [name for name, digest in digests.items() if recorded[name] != digest]
    assert changed == [], "raise the version of the plugin, the parser or the hashing"


def test_changed_hash_multiplier_changes_digests(monkeypatch):
    monkeypatch.setattr(hashing, "_SLOT_MULTIPLIER", hashing._PAIR_MULTIPLIER)
    assert not features.compute_digests().items() <= features.read_recorded_digests().items()
