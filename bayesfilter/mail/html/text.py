"""Collect an HTML document's text by visibility. Only the ancestors of text are styled."""

import re
from typing import NamedTuple, cast

from turbohtml import Axis, Comment, Document, Element, Node, NodeFilter, NodeIterator

from bayesfilter.mail.html.cascade import HIDDEN_STYLE, ROOT_STYLE, UNEVALUATED_STYLE, Cascade, ComputedStyle
from bayesfilter.mail.html.defaults import CODE_TAGS
from bayesfilter.mail.html.visibility import Visibility

# The style of an element's text, or None if that is code; the nearest box and link, itself included; and its depth.
_Context = tuple[ComputedStyle | None, Element | None, Element | None, int]

_NOT_FOR_OUTLOOK = re.compile(r"\[if\s*+\(?\s*+!")
_MAX_DEPTH = 500
_MAX_REOPENED_ELEMENTS = 16
_FORMATTING_TAGS = ("a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u")
_SHOWN = Visibility.SHOWN  # an enum's members are slow to look up
_RIGHT_TO_LEFT_OVERRIDE = "\u202e{}\u202c"


class Text(NamedTuple):
    """A part's text."""

    shown: str
    """The text that at least one mail client displays."""
    certain: str
    """The same, without what is possibly hidden."""


def _is_at_parser_limit(elements: list[Element], parent_depth: int) -> bool:
    """Whether nested `elements` reach one of turbohtml's limits, past which an ancestor of text can be missing."""
    if parent_depth + len(elements) >= _MAX_DEPTH:
        return True
    if len(elements) < _MAX_REOPENED_ELEMENTS:
        return False
    return sum([element.tag in _FORMATTING_TAGS for element in elements]) >= _MAX_REOPENED_ELEMENTS


class TextCollector:
    """Collects the text nodes of `document` by their visibility under `cascade`, in one pass in the constructor."""

    def __init__(self, document: Document, cascade: Cascade) -> None:
        self.hidden_pieces: list[str] = []
        self.pieces_by_link: dict[Element, list[str]] = {}
        """The shown text of each link that has any text. It is empty if all of that is hidden."""
        self.outlook_comments: list[str] = []
        """Conditional comments whose content only Outlook shows."""
        self._shown_pieces: list[str] = []
        self._possibly_hidden_indexes: list[int] = []
        self._cascade = cascade
        self._contexts: dict[Node | None, _Context] = {document: (ROOT_STYLE, None, None, 0)}
        self._summary_parent_styles: dict[Element | None, ComputedStyle] = {}
        self._is_hidden_from_outlook = False
        self._last_box: Element | None = None
        self._open_word: Node | None = None
        """The last shown text node, if it ends within a word."""
        for node in NodeIterator(document, NodeFilter.SHOW_TEXT | NodeFilter.SHOW_COMMENT):
            text: str = node.data  # type: ignore[attr-defined]
            if text.isspace() and self._open_word is None:
                continue
            if type(node) is Comment:
                self._read_comment(text)
            else:
                self._read_text(node, text)

    def get_text(self) -> Text:
        """Return the collected text, with and without possibly hidden text."""
        shown = "".join(self._shown_pieces)
        if not self._possibly_hidden_indexes:
            return Text(shown, shown)
        certain_pieces = self._shown_pieces.copy()
        for index in self._possibly_hidden_indexes:
            certain_pieces[index] = " "
        return Text(shown, "".join(certain_pieces))

    def _read_comment(self, text: str) -> None:
        if text.startswith("[if") and text.endswith("endif]"):
            self.outlook_comments.append(text)
        elif text.endswith("endif]") or _NOT_FOR_OUTLOOK.match(text):
            self._is_hidden_from_outlook = text.startswith("[if")

    def _read_text(self, node: Node, text: str) -> None:
        parent = node.parent
        style, box, link, _ = self._contexts.get(parent) or self._compute_context(cast(Element, parent))
        if style is None:
            return
        pieces, open_word = self._shown_pieces, self._open_word
        if box is not self._last_box and style.is_rendered:
            pieces.append("\n")
            self._last_box = box
            self._open_word = open_word = None
        if not style.visibility:
            self.hidden_pieces.append(text)
            if link is not None and not text.isspace():
                self.pieces_by_link.setdefault(link, [])
            return
        if open_word is not None and not text[:1].isspace() and self._has_break_between(open_word, node):
            pieces.append("\n")
        if self._is_hidden_from_outlook or style.visibility is not _SHOWN:
            self._possibly_hidden_indexes.append(len(pieces))
        pieces.append(_RIGHT_TO_LEFT_OVERRIDE.format(text) if style.is_reversed else text)
        if link is not None:
            self.pieces_by_link.setdefault(link, []).append(text)
        self._open_word = None if text[-1:].isspace() else node

    def _has_break_between(self, first: Node, last: Node) -> bool:
        """Whether a line break or a box without text lies between `first` and `last`, text nodes of the same box."""
        for node in first.following:
            if node == last:
                break
            if type(node) is Element:
                _, box, _, _ = self._contexts.get(node) or self._compute_context(node)
                if box is not self._last_box:
                    return True
        return False

    def _compute_context(self, element: Element) -> _Context:
        """Compute and record the contexts of `element` and of those of its ancestors that have none yet."""
        contexts, compute_style = self._contexts, self._cascade.compute_style
        pending = [element]
        while (context := contexts.get(parent := pending[-1].parent)) is None:
            pending.append(parent)  # type: ignore[arg-type]
        style, box, link, depth = context
        if style and style.is_rendered and _is_at_parser_limit(pending, depth):
            style = UNEVALUATED_STYLE
        for element in reversed(pending):
            depth += 1
            if style is None or (tag := element.tag) in CODE_TAGS:
                style = None
            else:
                if tag == "summary":
                    style = self._summary_parent_styles.get(element, style)
                style, is_box = compute_style(element, tag, style)
                if is_box:
                    box = element
                if tag == "a":
                    link = element
                elif tag == "details" and element.attr("open") is None:  # only its first summary is shown
                    self._summary_parent_styles[element.find("summary", axis=Axis.CHILDREN)] = style
                    style = HIDDEN_STYLE
            context = contexts[element] = (style, box, link, depth)
        return context
