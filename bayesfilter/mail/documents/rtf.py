"""Rich Text Format."""

import re

from bayesfilter.mail.charsets import decode_text
from bayesfilter.mail.documents.budget import WorkBudget
from bayesfilter.mail.documents.content import HYPERLINK_FIELD, DocumentContent

_HEX_DATA = re.compile(rb"(?<![\da-fA-F])[\da-fA-F][\da-fA-F\r\n]{63,}+")  # pictures and embedded objects
_LINES_PER_BYTE = 4  # the library's cost in `WorkBudget` units; it is not traced


def extract_rtf(data: bytes, content: DocumentContent, budget: WorkBudget) -> None:
    """Add the links and the text of the file `data` to `content`, within `budget`."""
    from striprtf.striprtf import rtf_to_text

    # The library returns nothing if it is interrupted, so its input is truncated to fit the budget.
    source = _HEX_DATA.sub(b"", data)[: budget.lines_left // _LINES_PER_BYTE + 1]
    budget.consume(_LINES_PER_BYTE * len(source))
    markup = decode_text(source, "")
    content.urls += HYPERLINK_FIELD.findall(markup)
    content.text_pieces.append(rtf_to_text(markup, errors="replace"))
