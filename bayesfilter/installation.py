"""One installation's settings, model and stores, which the services of each domain share.

Commands, the console, the API and the control process create one `Installation` and pass it to the services in
`training`, `quarantine` and `reporting`. They open no transaction themselves.
"""

import threading
import time
from functools import cached_property

from bayesfilter.classification.model_loader import ModelLoader
from bayesfilter.classification.pipeline import Pipeline
from bayesfilter.config import Settings
from bayesfilter.features.extraction import Extractor
from bayesfilter.mail.message import Message
from bayesfilter.mail.sender import Sender
from bayesfilter.store.history.history_store import History
from bayesfilter.store.history.records import VerdictEvent
from bayesfilter.store.history.rows import serialize_event
from bayesfilter.store.quarantine.quarantine_store import Quarantine


class Installation:
    """Opens each store on first use. Any thread may use it, and must hold `model_lock` while it uses the replica."""

    def __init__(self, settings: Settings, extractor: Extractor | None = None) -> None:
        """Without an `extractor`, the plugins that `settings` enable are loaded on first use."""
        self.settings = settings
        self.model_lock = threading.RLock()
        self._extractor = extractor

    @cached_property
    def quarantine(self) -> Quarantine:
        """The store of quarantined messages."""
        return Quarantine(self.settings)

    @cached_property
    def history(self) -> History:
        """The store of past verdicts."""
        return History(self.settings)

    @cached_property
    def model_loader(self) -> ModelLoader:
        """The model and its training store."""
        return ModelLoader(self.settings, self._extractor)

    def load_pipeline(self) -> tuple[Pipeline, str]:
        """Return an up-to-date pipeline, for a single-threaded caller or one that holds `model_lock`.

        The second result and the errors are those of `ModelLoader.load_or_fall_back`.
        """
        with self.model_lock:
            store_error = self.model_loader.load_or_fall_back()
            return Pipeline(self.settings, self.model_loader.classifier), store_error

    def get_sender(self, message: Message) -> Sender:
        """Return the sender of `message`, authenticated according to the settings."""
        return self.model_loader.extractor.parse_sender(message)

    def record_verdicts(self, *events: VerdictEvent) -> None:
        """Add `events` to the history, and purge expired ones. The daemon's workers do this in the background."""
        if not self.settings.history_retention:
            return
        self.history.add([serialize_event(event, self.settings) for event in events])
        expired_before = time.time() - self.settings.history_retention
        if self.history.is_purge_due(expired_before):
            self.history.purge(expired_before)

    def unload_if_idle(self, idle_seconds: float) -> None:
        """Free the model's memory if it has been unused for `idle_seconds`. Never blocks, and opens no store."""
        is_opened = "model_loader" in vars(self)
        if is_opened and self.model_lock.acquire(blocking=False):
            if time.monotonic() - self.model_loader.last_used_at >= idle_seconds:
                self.model_loader.unload()
            self.model_lock.release()

    def close(self) -> None:
        """Close the training store. The installation cannot be used afterwards."""
        self.model_loader.close()
