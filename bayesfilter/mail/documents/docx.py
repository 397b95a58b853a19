"""Word documents in Office Open XML (ECMA-376).

The XML is streamed through expat, since libraries for the format load every part whole, whatever its size.
"""

import io
import posixpath
import zipfile
from collections.abc import Callable
from xml.parsers import expat

from bayesfilter.mail import limits
from bayesfilter.mail.documents.budget import WorkBudget
from bayesfilter.mail.documents.content import HYPERLINK_FIELD, DocumentContent

_PARSED_BYTES_PER_LINE = 8
_SEPARATORS = {"p": "\n", "br": "\n", "cr": "\n", "tab": " ", "noBreakHyphen": "-"}


def _parse_part(
    archive: zipfile.ZipFile,
    budget: WorkBudget,
    path: str,
    on_start: Callable[[str, dict[str, str]], None],
    on_end: Callable[[str], None] | None = None,
    on_text: Callable[[str], None] | None = None,
) -> None:
    """Parse the beginning of the XML at `path`, if there is any. The handlers get names without their prefixes."""
    member = archive.NameToInfo.get(path)
    # Word supports no other compression, and zipfile does not bound the output of the others.
    if member is None or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler = lambda name, attributes: on_start(name.rpartition(":")[2], attributes)
    if on_end:
        parser.EndElementHandler = lambda name: on_end(name.rpartition(":")[2])
    parser.CharacterDataHandler = on_text
    with archive.open(member) as stream:
        xml = stream.read(limits.MAX_DOCUMENT_STREAM_BYTES)
    budget.consume(len(xml) // _PARSED_BYTES_PER_LINE)
    parser.Parse(xml, False)


def _refuse_doctype(*_declaration: object) -> None:
    raise ValueError("Office Open XML allows no document type declaration")


def _find_targets(archive: zipfile.ZipFile, budget: WorkBudget, source_path: str, relationship_type: str) -> list[str]:
    """Return the targets of the relationships with `relationship_type` of the part at `source_path`."""
    targets = []

    def add_target(_name: str, attributes: dict[str, str]) -> None:
        if attributes.get("Type", "").endswith(f"/{relationship_type}"):
            targets.append(attributes.get("Target", ""))

    directory, name = posixpath.split(source_path)
    _parse_part(archive, budget, posixpath.join(directory, "_rels", f"{name}.rels"), add_target)
    return targets


class _BodyHandler:
    """Collects the text of runs, except those that are formatted as hidden."""

    def __init__(self, content: DocumentContent) -> None:
        self._content = content
        self._open_element = ""
        self._is_run_hidden = False

    def start_element(self, name: str, attributes: dict[str, str]) -> None:
        self._open_element = name
        if name == "r":
            self._is_run_hidden = False
        elif name == "vanish":
            self._is_run_hidden = {"0", "false", "off"}.isdisjoint(attributes.values())
        elif name in _SEPARATORS:
            self._content.text_pieces.append(_SEPARATORS[name])

    def end_element(self, _name: str) -> None:
        self._open_element = ""

    def add_text(self, text: str) -> None:
        if self._open_element == "t" and not self._is_run_hidden:
            self._content.text_pieces.append(text)
        elif self._open_element == "instrText":
            self._content.urls += HYPERLINK_FIELD.findall(text)


def extract_docx(data: bytes, content: DocumentContent, budget: WorkBudget) -> None:
    """Add the links and the text of the main document in the file `data` to `content`, within `budget`.

    Raises ValueError for a document type declaration. ZIP and XML errors propagate.
    """

    def read_document() -> None:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            main_paths = _find_targets(archive, budget, "", "officeDocument")
            path = main_paths[0].lstrip("/") if main_paths else "word/document.xml"
            content.urls += _find_targets(archive, budget, path, "hyperlink")
            handler = _BodyHandler(content)
            _parse_part(archive, budget, path, handler.start_element, handler.end_element, handler.add_text)

    budget.run(read_document)
