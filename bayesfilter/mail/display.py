"""Select the MIME parts that a mail client would display, and extract their text, HTML and URLs."""

from typing import NamedTuple

from bayesfilter.mail import limits, plain_text
from bayesfilter.mail.decoding import decode_words
from bayesfilter.mail.documents.budget import WorkBudget
from bayesfilter.mail.documents.calendar import extract_calendar
from bayesfilter.mail.documents.content import DocumentContent
from bayesfilter.mail.documents.doc import extract_doc
from bayesfilter.mail.documents.docx import extract_docx
from bayesfilter.mail.documents.pdf import extract_pdf
from bayesfilter.mail.documents.rtf import extract_rtf
from bayesfilter.mail.documents.tnef import extract_tnef
from bayesfilter.mail.html.reader import Html, HtmlReader
from bayesfilter.mail.html.text import Text
from bayesfilter.mail.limits import Limit
from bayesfilter.mail.mime import Part
from bayesfilter.mail.part_text import allocate_bytes, decode_part
from bayesfilter.mail.sniffing import CALENDAR, DOC, DOCX, HTML, PDF, RTF, TNEF
from bayesfilter.mail.stages import Stage, StageRunner

# A container without children could not be split, and is treated as text.
TEXT_TYPES = ("text/", "multipart/", "message/")
_EXTRACTORS = {
    PDF: (Stage.PDF, extract_pdf),
    DOCX: (Stage.WORD, extract_docx),
    DOC: (Stage.WORD, extract_doc),
    RTF: (Stage.RTF, extract_rtf),
    TNEF: (Stage.TNEF, extract_tnef),
}
_LINES_PER_DOCUMENT = 10_000  # charged to the `WorkBudget` for decompression and parsing in native code
_MAX_SHORT_TEXT_WORDS = 30


class DisplayedContent(NamedTuple):
    """The content extracted from all selected parts of a message."""

    text: str
    certain_text: str
    """`text` without possibly hidden text. The same object as `text` if there is none."""
    html: Html | None
    file_urls: list[str]
    """From attached documents and calendars."""


def is_readable(part: Part) -> bool:
    """Return whether `part` has children, or has a type from which text can be extracted."""
    return bool(part.children) or part.sniffed_type.startswith(TEXT_TYPES) or part.sniffed_type in _EXTRACTORS


def _contains_type(part: Part, content_type: str) -> bool:
    """Return whether the tree of `part` has a non-empty part of `content_type`."""
    return any(leaf.content_type == content_type and leaf.size > 1 for leaf in part.walk())


def _find_displayed_parts(part: Part) -> list[Part]:
    """Return the readable leaves in the tree of `part`, and each attached message, whose subject is displayed."""
    children = part.children
    if not children:
        return [part] if is_readable(part) else []
    if part.content_type == "multipart/alternative":
        for preferred_type in (HTML, "text/plain"):
            if candidates := [child for child in children if _contains_type(child, preferred_type)]:
                children = candidates + [child for child in children if child.sniffed_type == CALENDAR]
                break
    displayed = [part] if part.sniffed_type.startswith("message/") else []
    for child in children:
        displayed += _find_displayed_parts(child)
    return displayed


def _select_parts(root: Part, stages: StageRunner) -> list[Part]:
    """Return the inline parts, and then the files. A large plain-text file is included only without inline text."""
    displayed = _find_displayed_parts(root)
    if len(displayed) < 2:
        return displayed
    inline_parts: list[Part] = []
    files: list[Part] = []
    for part in displayed:
        if not part.children and (part.is_file or part.sniffed_type in _EXTRACTORS):
            files.append(part)
        else:
            inline_parts.append(part)
    has_inline_text = any(part.size > 4 for part in inline_parts)
    if not has_inline_text:
        return inline_parts + files
    document_types = (HTML, CALENDAR, *_EXTRACTORS)
    selected_files = [
        part for part in files if part.size <= limits.MAX_ATTACHED_TEXT_BYTES or part.sniffed_type in document_types
    ]
    if len(selected_files) < len(files):
        stages.limits_reached.add(Limit.ATTACHMENT_SIZE)
    return inline_parts + selected_files


class _PartReader:
    """Accumulates the content of one message's parts, which share its limits."""

    def __init__(self, parts: list[Part], stages: StageRunner) -> None:
        self.texts: list[Text] = []
        self.urls: list[str] = []
        self.html_reader: HtmlReader | None = None
        self._stages = stages
        text_parts = [part for part in parts if not part.children and part.sniffed_type not in _EXTRACTORS]
        self._max_bytes_by_part = allocate_bytes(text_parts)
        self._budget = WorkBudget()
        self._document_bytes_left = limits.MAX_DOCUMENT_BYTES

    def read_part(self, part: Part) -> None:
        """Add the content of `part` to `texts`, `urls` and `html_reader`; for an attached message, only its subject."""
        if part.children:
            subject = part.children[0].headers.undecoded("subject")
            self._add_text(self._stages.run(Stage.HEADERS, decode_words, subject) or "")
        elif part.sniffed_type in _EXTRACTORS:
            self._read_document(part)
        elif text := self._stages.run(Stage.TEXT, decode_part, part, self._max_bytes_by_part[part], self._stages):
            if part.sniffed_type == HTML:
                self._add_markup(text)
            elif part.sniffed_type == CALENDAR:
                content = DocumentContent()
                self._stages.run(Stage.CALENDAR, extract_calendar, text, content)
                self._add_content(content)
            else:
                self._add_text(plain_text.render_plain_text(text, part.parameters))

    def _read_document(self, part: Part) -> None:
        if part.end - part.start > self._document_bytes_left:
            self._stages.limits_reached.add(Limit.ATTACHMENT_SIZE)
            return
        self._document_bytes_left -= part.end - part.start
        stage, extract = _EXTRACTORS[part.sniffed_type]
        if self._budget.lines_left:
            content = DocumentContent()
            self._stages.run(stage, extract, part.content, content, self._budget)
            self._add_content(content)
            self._budget.consume(_LINES_PER_DOCUMENT)
        if not self._budget.lines_left:
            self._stages.limits_reached.add(Limit.LIBRARY_WORK)

    def _add_content(self, content: DocumentContent) -> None:
        self._add_text(_replace_surrogates("".join(content.text_pieces)[: limits.MAX_ATTACHED_TEXT_BYTES]))
        self.urls += map(_replace_surrogates, content.urls[: limits.MAX_URLS])
        for markup in content.markup:
            self._add_markup(_replace_surrogates(markup))

    def _add_text(self, text: str) -> None:
        self.texts.append(Text(text, text))

    def _add_markup(self, markup: str) -> None:
        self.html_reader = self.html_reader or HtmlReader(self._stages)
        self.texts.append(self.html_reader.read(markup))


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def read_displayed_content(root: Part, stages: StageRunner) -> DisplayedContent:
    """Return the displayed content of the MIME tree `root`. Errors and limits are recorded in `stages`."""
    parts = _select_parts(root, stages)
    reader = _PartReader(parts, stages)
    for part in parts:
        reader.read_part(part)
    html = reader.html_reader.html if reader.html_reader else None
    shown_text = certain_text = "\n".join([text.shown for text in reader.texts])
    if any(text.certain is not text.shown for text in reader.texts):
        certain_text = "\n".join([text.certain for text in reader.texts])
    # With so little text, the content of the message is in its images.
    if html and html.alt_text and len(shown_text.split(maxsplit=_MAX_SHORT_TEXT_WORDS)) <= _MAX_SHORT_TEXT_WORDS:
        shown_text = f"{shown_text}\n{html.alt_text}"
    return DisplayedContent(shown_text, certain_text, html, reader.urls)
