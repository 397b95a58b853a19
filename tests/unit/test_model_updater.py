"""A worker's model follows the training store."""

import asyncio
import threading

from bayesfilter import Message
from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.config import load_settings
from bayesfilter.daemon.worker.model_updater import ModelUpdater
from bayesfilter.installation import Installation
from bayesfilter.model.counts import SPAM
from bayesfilter.training.service import TrainingService
from bayesfilter.users import OPERATOR
from tests.support import mail


async def test_updater_is_behind_while_poll_is_fetching(empty_installation, monkeypatch):
    settings = load_settings(empty_installation.config)
    loader = ModelLoader(settings)
    updater = ModelUpdater(loader, None, is_primary=False)
    fetch_started = threading.Event()
    fetch_released = threading.Event()
    fetch_all_updates = loader.fetch_all_updates

    def fetch_after_release():
        fetch_started.set()
        fetch_released.wait(20)
        return fetch_all_updates()

    monkeypatch.setattr(loader, "fetch_all_updates", fetch_after_release)
    TrainingService(Installation(settings)).train_feedback([Message(mail.make_spam())], SPAM, OPERATOR)
    updater_task = asyncio.create_task(updater.run())
    await asyncio.to_thread(fetch_started.wait, 20)
    was_behind = updater.is_behind()
    fetch_released.set()
    updater.stop()
    await updater_task
    assert was_behind
    assert not updater.is_behind()
    assert loader.replica.counts.example_counts == [0, 1]
