"""Exceptions that are reported to the operator. Each has a message and a sysexits(3) exit status."""

import os


class BayesfilterError(Exception):
    """The base class of expected errors, which are printed without a traceback."""

    exit_status = os.EX_SOFTWARE


class ConfigError(BayesfilterError):
    """A setting or a plugin is invalid."""

    exit_status = os.EX_CONFIG


class UsageError(BayesfilterError):
    """The arguments of a command or request are invalid."""

    exit_status = os.EX_USAGE


class InputError(BayesfilterError):
    """A named file, message or snapshot is missing or unusable."""

    exit_status = os.EX_NOINPUT


class StateError(BayesfilterError):
    """The stored state is corrupt or incompatible."""

    exit_status = os.EX_DATAERR


class NewerVersionError(StateError):
    """A newer version of bayesfilter wrote the state, so this version must not use or modify it."""


class TemporaryError(BayesfilterError):
    """A transient failure: no data is lost, and a retry may succeed."""

    exit_status = os.EX_TEMPFAIL
