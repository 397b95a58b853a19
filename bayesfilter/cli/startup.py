"""The first steps of a handler: import its libraries, read the settings and open the installation.

Importing this module loads no library.
"""

from __future__ import annotations

import gc
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from bayesfilter.cli.output import print_warning
from bayesfilter.log import configure_logging

if TYPE_CHECKING:
    from bayesfilter.classification.pipeline import Pipeline
    from bayesfilter.config import Settings
    from bayesfilter.installation import Installation


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable garbage collection in the block, then exclude all existing objects from later collections.

    Use it around a handler's imports, which create many long-lived objects and no garbage.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def read_settings(arguments: Namespace) -> Settings:
    """Load the settings, overridden by the flags of the same names in `arguments`, and configure logging.

    Raises ConfigError if a setting is invalid.
    """
    from bayesfilter.config import Settings, load_settings

    flags = {name: value for name, value in vars(arguments).items() if name in Settings.model_fields}
    settings = load_settings(getattr(arguments, "config", None), **flags)
    configure_logging(settings.log_level, settings.log_format)
    return settings


def open_installation(arguments: Namespace) -> Installation:
    """Return the installation whose settings `arguments` select. Raises ConfigError if they are invalid."""
    with pause_gc():
        from bayesfilter.installation import Installation

    return Installation(read_settings(arguments))


def load_pipeline_with_warnings(installation: Installation) -> Pipeline:
    """Return the pipeline of `installation`. Warns if the model is from a snapshot, untrained or out of date."""
    from bayesfilter.reporting.service import ReportingService

    pipeline, store_error = installation.load_pipeline()
    if store_error:
        print_warning(f"using the last snapshot, as the training store cannot be read: {store_error}")
    model_status = ReportingService(installation).get_model_status()
    if model_status.missing_examples:
        print_warning(
            f"untrained: the model in {model_status.location} needs {model_status.missing_examples} training examples"
        )
    if model_status.schema_differences.local_changes:
        print_warning(f"run `bayesfilter rebuild`: {'; '.join(model_status.schema_differences.local_changes)}")
    return pipeline
