"""The stored format of a message's context: its envelope and lookup results, which are not in its bytes."""

import json
from typing import Any

from bayesfilter.mail.envelope import Envelope


def serialize_context(envelope: Envelope | None, lookup_results: dict[str, Any]) -> str | None:
    """Return `envelope` and `lookup_results` as JSON, or None if there is neither."""
    if not (envelope or lookup_results):
        return None
    return json.dumps({"envelope": envelope.to_dict() if envelope else None, "found": lookup_results})


def parse_context(context: str | None) -> tuple[Envelope | None, dict[str, Any]]:
    """Return the envelope and the lookup results in `context`, which is a result of `serialize_context`."""
    fields = json.loads(context or "{}")
    envelope_fields = fields.get("envelope")
    envelope = Envelope.from_dict(envelope_fields) if envelope_fields else None
    return envelope, fields.get("found", {})
