"""Replace volatile values and human-readable text with the names of their types."""

import json
import re

SCORE_DECIMALS = 6
MIN_TIMESTAMP = 1e9
PROSE_KEYS = frozenset({"because", "error", "exception", "mend", "needs", "problem", "sign", "summary", "teach"})
VOLATILE_PATTERNS = {
    r"\b[0-7][0-9A-Z]{25}\b": "<ulid>",
    r"\b[0-7][0-9a-z]{25}\b": "<lowercase ulid>",
    r"\b\d{8}T\d{6}\.\d{6}Z": "<snapshot time>",
    r"\b\d{4}-\d\d-\d\dT[\d:.]+Z": "<iso time>",
    r"\b127\.0\.0\.1:\d+": "127.0.0.1:<port>",
    r"^/.+": "<path>",
}


def mask_value(value):
    """Return the type name of `value`. None and the empty string are kept, since they denote absence."""
    if isinstance(value, list):
        return [mask_value(item) for item in value]
    if value is None or value == "":
        return value
    return f"<{type(value).__name__}>"


def normalize_value(value, masked_keys=()):
    """Return a deterministic copy of a JSON value. Values of `masked_keys` and PROSE_KEYS keep only their type."""
    if isinstance(value, dict):
        normalized = {}
        for key, item in value.items():
            is_masked = key in PROSE_KEYS or key in masked_keys
            normalized[key] = mask_value(item) if is_masked else normalize_value(item, masked_keys)
        return normalized
    if isinstance(value, list | tuple):
        return [normalize_value(item, masked_keys) for item in value]
    if isinstance(value, float):
        if value >= MIN_TIMESTAMP:
            return "<float timestamp>"
        return round(value, SCORE_DECIMALS) + 0.0  # the addition turns -0.0 into 0.0
    if isinstance(value, str):
        for pattern, placeholder in VOLATILE_PATTERNS.items():
            value = re.sub(pattern, placeholder, value)
    return value


def deduplicate_values(values):
    """Return the distinct values, in an order that does not depend on the order of `values`."""
    values_by_text = {json.dumps(value, sort_keys=True): value for value in values}
    return [values_by_text[text] for text in sorted(values_by_text)]
