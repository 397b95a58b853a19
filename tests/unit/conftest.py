import os
import shutil

import pytest

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.config import load_settings
from bayesfilter.evaluation.replay import Simulation
from tests.support.installation import InstallationDriver


@pytest.fixture(scope="session")
def classifier(trained_state, tmp_path_factory):
    """A shared, read-only classifier, trained on 40 spam and 40 ham. A test that trains must use `loader`."""
    installation = InstallationDriver(tmp_path_factory.mktemp("classifier"))
    installation.configure(self_teaching=False)
    shutil.copytree(trained_state, installation.state)
    loader = ModelLoader(load_settings(installation.config))
    yield loader.classifier
    loader.close()


@pytest.fixture
def simulation(extractor):
    """An untrained in-memory model with the default settings."""
    return Simulation(load_settings(os.devnull), extractor)
