"""Outlook's `winmail.dat`."""

from bayesfilter.mail.charsets import decode_text
from bayesfilter.mail.documents.budget import WorkBudget
from bayesfilter.mail.documents.content import DocumentContent

_MAX_BYTES = 200 * 1024  # the body comes before any files


def extract_tnef(data: bytes, content: DocumentContent, budget: WorkBudget) -> None:
    """Add the body in the file `data` to `content`, within `budget`, unless it is RTF. Parsing errors propagate."""
    from tnefparse import TNEF

    def read_body() -> None:
        parsed = TNEF(data[:_MAX_BYTES], do_checksum=False)
        if body := parsed.htmlbody or parsed.body:
            text = body if isinstance(body, str) else decode_text(body, parsed.codepage or "")
            destination = content.markup if parsed.htmlbody else content.text_pieces
            destination.append(text.rstrip("\0"))

    budget.run(read_body)
