"""Imported by the fork server only: load once what every command and daemon would otherwise load for itself."""

import gc
import importlib.metadata
import os
import pkgutil
from functools import cache
from importlib import import_module

PACKAGES = ("bayesfilter", "bayesfilter_plugins")
# Modules that bayesfilter imports lazily.
LIBRARIES = (
    "encodings.idna",
    "encodings.utf_8_sig",
    "numpy.ma",
    "psycopg",
    "pydantic_settings",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "structlog",
    "uvicorn.lifespan.off",
    "uvicorn.protocols.http.auto",
    "uvicorn.protocols.websockets.auto",
)


def import_package(name):
    for module in pkgutil.walk_packages(import_module(name).__path__, f"{name}."):
        if not module.name.endswith((".__main__", ".testing")):
            import_module(module.name)


def cache_entry_points():
    """Each lookup reads the metadata of every installed package. Tests that add a package start a new interpreter."""
    importlib.metadata.entry_points = cache(importlib.metadata.entry_points)
    importlib.metadata.entry_points(group="bayesfilter")


def fill_caches():
    """Fill the caches of constant data, which every child process inherits."""
    from bayesfilter import Message, cli, site_of

    site_of("example.org")  # loads the public suffix list
    assert Message("Content-Type: text/plain; charset=utf-8\n\npаypal".encode()).text  # loads the confusables
    cli.build_parser = cache(cli.build_parser)
    cli.build_parser()


def preload_modules():
    # `main` sets these too, but they are read at import.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    gc.disable()
    cache_entry_points()
    for name in PACKAGES:
        import_package(name)
    for name in LIBRARIES:
        import_module(name)
    fill_caches()
    gc.freeze()  # otherwise a collection in a child triggers copy-on-write of every shared page
    gc.enable()


preload_modules()
