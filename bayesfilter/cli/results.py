"""Output of classification and training results that several commands share. Importing this module loads no library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bayesfilter.cli.output import print_warning
from bayesfilter.log import escape_unprintable

if TYPE_CHECKING:
    from bayesfilter.model.classification import Classification


def warn_about_plugin_failures(path: str, classification: Classification) -> None:
    """Print a warning for each plugin that failed in `classification`, the result for the message at `path`."""
    for plugin, error_text in classification.plugin_failures.items():
        print_warning(f"{path}: plugin {plugin} failed and was skipped: {error_text}")


def serialize_verdict(path: str, classification: Classification) -> dict[str, Any]:
    """Return the object that `classify --json` prints for the `classification` of the message at `path`."""
    return {"path": path, **classification.to_dict()}


def format_verdict_line(fields: dict[str, Any]) -> str:
    """Return the plain-text line for `fields`, a result of `serialize_verdict`."""
    line = f"{fields['verdict']:9} {fields['probability']:.4f}  {escape_unprintable(fields['path'])}"
    category = fields.get("category")
    return f"{line}  [{category}]" if category else line


def warn_about_dropped_examples(dropped_count: int) -> None:
    """Print a warning if a rebuild's `dropped_count` of training examples is not zero."""
    if dropped_count:
        print_warning(
            f"{dropped_count} training examples were dropped: "
            "`forget` had erased their stored messages before a restore reinstated them"
        )
