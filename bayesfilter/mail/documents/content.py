"""The result of reading a document."""

import re
from dataclasses import dataclass, field

HYPERLINK_FIELD = re.compile(r'HYPERLINK\s++"([^"]++)"')
"""A link as Word writes it in each of its formats."""


@dataclass
class DocumentContent:
    """An extractor's output. It is appended incrementally, so that partial results survive an error or a limit."""

    text_pieces: list[str] = field(default_factory=list)
    markup: list[str] = field(default_factory=list)
    urls: list[str] = field(default_factory=list)
