"""Comparison of feature schemas (upgrades, local changes and downgrades), and key conversion between them."""

import os
from dataclasses import replace

import numpy as np
import pytest

from bayesfilter import Message
from bayesfilter.classification.classifier import Classifier
from bayesfilter.config import load_settings
from bayesfilter.features.extraction import Extractor
from bayesfilter.features.schema import FeatureSchema
from tests.support import mail


def make_schema(parser=5, form="weighted", limit=9, **versions):
    plugins = {"words": "3", "custom": "abc"} | versions
    plugin_schemas = {
        name: {"version": version, "settings": {"limit": limit}} for name, version in plugins.items() if version
    }
    return FeatureSchema(plugin_schemas, form, 1, parser)


@pytest.mark.parametrize(
    ("stored", "kinds"),
    [
        (make_schema(), []),
        (make_schema(parser=4), ["upgrades"]),
        (make_schema(words="2"), ["upgrades"]),
        (make_schema(parser=4, words=None), ["upgrades"]),
        (make_schema(words=None), ["local_changes"]),
        (make_schema(custom="old"), ["local_changes"]),
        (make_schema(form="bernoulli"), ["local_changes"]),
        (make_schema(parser=4, custom=None), ["upgrades", "local_changes"]),
        (make_schema(words="2", limit=8), ["upgrades", "local_changes"]),
        (make_schema(parser=6, later="1"), ["downgrades"]),
        (make_schema(parser=4, words="10"), ["downgrades"]),
    ],
)
def test_schema_differences_are_categorized(stored, kinds):
    differences = make_schema().compare(stored, bundled_plugins=["words"])
    assert [kind for kind, descriptions in vars(differences).items() if descriptions] == kinds
    assert differences.is_upgrade_due == (kinds == ["upgrades"])


def test_keys_are_converted_between_plugin_sets(extractor):
    subset_extractor = Extractor(extractor.plugins[1::2], load_settings(os.devnull))
    all_keys = extractor.extract([Message(mail.make_bulletin(1))])[0].keys
    subset_keys = subset_extractor.extract([Message(mail.make_bulletin(1))])[0].keys
    assert np.array_equal(subset_extractor.schema.convert_keys(all_keys, extractor.schema), subset_keys)
    assert set(extractor.schema.convert_keys(subset_keys, subset_extractor.schema)) < set(all_keys)


def test_hashing_version_mismatch_leaves_message_unscored(loader):
    stored = replace(loader.replica.feature_schema, hashing_version=0)
    classifier = Classifier(loader.settings, loader.extractor, loader.replica.counts, stored)
    assert classifier.classify([Message(mail.make_spam())])[0].verdict == "unscored"
    assert classifier.schema_differences.is_upgrade_due
