"""Settings: defined once in `settings`, loaded by `loading`, and rendered as a sample file by `sample`."""

from bayesfilter.config.loading import describe_errors, load_settings
from bayesfilter.config.settings import ModelSettings, Settings
from bayesfilter.config.values import Address, parse_duration

__all__ = ["Address", "ModelSettings", "Settings", "describe_errors", "load_settings", "parse_duration"]
