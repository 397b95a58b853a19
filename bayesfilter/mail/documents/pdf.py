"""PDF files, also encrypted ones that open without a password."""

import io
from typing import Any

from bayesfilter.mail import limits
from bayesfilter.mail.documents.budget import WorkBudget
from bayesfilter.mail.documents.content import DocumentContent

_MAX_PAGES = 2


def extract_pdf(data: bytes, content: DocumentContent, budget: WorkBudget) -> None:
    """Add the links and the text of the first pages of the file `data` to `content`, within `budget`.

    pypdf's exceptions propagate.
    """
    import pypdf

    stream_limits: dict[str, Any] = {
        name: limits.MAX_DOCUMENT_STREAM_BYTES
        for name in vars(pypdf.Configuration())
        if name.endswith(("_output_length", "_input_length"))
    }

    def read_pages() -> None:
        pages: Any = list(pypdf.PdfReader(io.BytesIO(data)).pages[:_MAX_PAGES])
        for page in pages:
            for annotation in page.annotations or ():
                action: Any = annotation.get_object().get("/A", {})
                if isinstance(action, pypdf.generic.PdfObject) and (url := action.get_object().get("/URI")):  # type: ignore[union-attr]
                    content.urls.append(str(url.get_object()))
        for page in pages:
            page.extract_text(visitor_text=lambda text, *_: content.text_pieces.append(text))
            content.text_pieces.append("\n")

    with pypdf.apply_configuration(**stream_limits):
        budget.run(read_pages)
