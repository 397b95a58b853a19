"""Generate the commented sample configuration file from the field definitions in `settings`."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any, cast

from pydantic import BaseModel

from bayesfilter.config.settings import ModelSettings, Settings

_PREAMBLE = """\
# bayesfilter reads /etc/bayesfilter/bayesfilter.toml, or the file that --config names.
# Flags and BAYESFILTER_* variables take precedence. To change a setting, remove the # before it.
# Each shows its default, or an example where the text names another default.
"""


def render_sample_config() -> str:
    """Return the text of the sample bayesfilter.toml, in which every setting is commented out."""
    return _PREAMBLE + "\n".join(_render_fields(Settings)) + "\n"


def _render_fields(model: type[BaseModel]) -> Iterator[str]:
    for key, field in model.model_fields.items():
        metadata = cast(dict[str, Any], field.json_schema_extra)
        if metadata["section"]:
            yield from ("", f"### {metadata['section']}")
        if field.annotation is ModelSettings:
            yield from ("", f"[{key}]", *_render_fields(ModelSettings))
            continue
        yield ""
        yield from textwrap.wrap(field.description or "", 100, initial_indent="# ", subsequent_indent="# ")
        value = field.default if metadata["example"] is None else metadata["example"]
        while isinstance(value, dict):  # a table's example has one entry, written with a dotted key
            ((nested_key, value),) = value.items()
            key += f".{nested_key}"
        yield f"#{key} = {json.dumps(value)}"
