"""Read a message's HTML parts, within its limits. turbohtml builds each tree."""

import re
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import turbohtml
from turbohtml import Document

from bayesfilter.mail import limits
from bayesfilter.mail.html.cascade import Cascade
from bayesfilter.mail.html.text import Text, TextCollector
from bayesfilter.mail.limits import Limit
from bayesfilter.mail.stages import Stage, StageRunner
from bayesfilter.mail.urls import normalize_base, resolve_url

_TAGS_PER_TREE = 20  # the fixed cost of building a tree, charged to `limits.MAX_HTML_TAGS`
_COMMENT = re.compile(r"(?s)(?<=<)!--.*?(?:-->|\Z)")
_CODE = re.compile(r"(?is)<(xml|style|script|noscript)\b.*?(?:</\1|\Z)")
_BREAKING_TAG = re.compile(r"(?i)<(?=/?(?:br|p|div|t[dhr]|li|h\d)\b)")
_TAG = re.compile(r"<[^<>]*+>")
_HREF = re.compile(r"""(?i)href\s*+=\s*+["']?([^\s"'>]++)""")
_HAS_TEXT = re.compile(r">\s*+(?!&nbsp;|&#)[^<\s]")


class Link(NamedTuple):
    """A link's target, and the text that a reader sees."""

    url: str
    text: str


class Html:
    """The HTML that a reader is shown, all parts together."""

    def __init__(self) -> None:
        self.hidden_text = ""
        self.alt_text = ""
        self.tags: set[str] = set()
        self.images: list[str] = []
        self.unresolved_links: list[tuple[str, str, list[str]]] = []
        """The `href`, the base URL and the pieces of text of each link."""

    @cached_property
    def links(self) -> list[Link]:
        """The links, with their targets resolved against their base URLs."""
        return [Link(resolve_url(url, base), "".join(pieces).strip()) for url, base, pieces in self.unresolved_links]


def _split_after_tags(markup: str, max_tags: int) -> tuple[str, str]:
    """Return `markup` up to `max_tags` tags, and the rest. A `<` in a comment does not count."""
    markup = _COMMENT.sub(lambda comment: comment[0].replace("<", " "), markup, limits.MAX_HTML_TAGS)
    pieces = markup.split("<", max_tags + 1)
    excess = "<" + pieces[-1] if len(pieces) > max_tags + 1 else ""
    return markup.removesuffix(excess), excess


class HtmlReader:
    """Reads one message's HTML parts into `html`."""

    def __init__(self, stages: StageRunner) -> None:
        self.html = Html()
        self._stages = stages
        self._tags_left = limits.MAX_HTML_TAGS
        self._elements_left = limits.MAX_HTML_ELEMENTS
        self._css_work_left: float = limits.MAX_CSS_WORK

    def read(self, markup: str) -> Text:
        """Return the text of `markup`. Text that is left unstyled by a limit or an error is possibly hidden."""
        text, outlook_comments = self._read_within_limits(markup)
        if not outlook_comments:
            return text
        # Only Outlook renders conditional comments. Most contain layout without text.
        bodies = [comment.partition(">")[2].removesuffix("<![endif]") for comment in outlook_comments]
        outlook_markup = _CODE.sub("<br", "<p></p>" + "<p></p>".join(bodies))
        if not _HAS_TEXT.search(outlook_markup):
            return text
        outlook_text, _ = self._read_within_limits(outlook_markup)
        return Text(f"{text.shown}\n{outlook_text.shown}".rstrip(), text.certain)

    def _read_within_limits(self, markup: str) -> tuple[Text, list[str]]:
        tag_count = markup.count("<")
        if not tag_count and "&" not in markup:
            return Text(markup, markup), []
        excess = ""
        if tag_count > self._tags_left:
            self._stages.limits_reached.add(Limit.HTML_TAGS)
            markup, excess = _split_after_tags(markup, self._tags_left)
        self._tags_left = max(0, self._tags_left - tag_count - _TAGS_PER_TREE)
        collector = self._stages.run(Stage.HTML, self._read_tree, markup)
        if collector is None:
            return Text(self._strip_tags(markup + excess), ""), []
        shown, certain = collector.get_text()
        if excess:
            shown += self._strip_tags(excess)
            if certain.strip() and "<style" in excess.lower():
                self._stages.limits_reached.add(Limit.CSS_WORK)
                certain = ""
        return Text(shown, certain), collector.outlook_comments

    def _strip_tags(self, markup: str) -> str:
        """Return the text of `markup`, and record its links, without building a tree."""
        self.html.unresolved_links += [(url, "", []) for url in _HREF.findall(markup)[: limits.MAX_URLS]]
        return turbohtml.unescape(_TAG.sub("", _BREAKING_TAG.sub(" <", markup)))

    def _read_tree(self, markup: str) -> TextCollector | None:
        """Parse `markup`, record its links and images, and return its text collector; None if the tree is too large."""
        document = turbohtml.parse(markup, positions=False, allow_declarative_shadow_roots=False)
        tags = list(map(attrgetter("tag"), document.iter_elements()))
        self._elements_left -= len(tags)
        if self._elements_left < 0:
            self._stages.limits_reached |= {Limit.HTML_TAGS, Limit.CSS_WORK}
            return None
        distinct_tags = set(tags)
        self.html.tags |= distinct_tags
        if "template" in distinct_tags:  # its styles and links are inert
            for template in document.select("template"):
                template.clear()
        query_work = len(tags) / 1200 + len(markup) / 40_000
        collector = self._stages.run(Stage.CSS, self._collect_styled_text, document, distinct_tags, query_work)
        if collector is None:
            collector = TextCollector(document, Cascade(work_left=0))
        self._record_resources(document, collector)
        return collector

    def _collect_styled_text(self, document: Document, tags: set[str], query_work: float) -> TextCollector:
        cascade = Cascade(self._css_work_left)
        cascade.match_rules(document, tags, query_work)
        collector = TextCollector(document, cascade)
        self._css_work_left = cascade.work_left
        if cascade.work_left <= 0:
            self._stages.limits_reached.add(Limit.CSS_WORK)
        if cascade.error:
            self._stages.record_error(Stage.CSS, cascade.error)
        return collector

    def _record_resources(self, document: Document, collector: TextCollector) -> None:
        html = self.html
        base = ""
        if "base" in html.tags and (base_element := document.select_one("base[href]")):
            base = normalize_base((base_element.attr("href") or "").strip())
        alt_texts = [html.alt_text]
        for image in document.iter_elements("img"):
            if url := (image.attr("src") or "").strip():
                html.images.append(resolve_url(url, base) if base else url)
            if alt_text := image.attr("alt"):
                alt_texts.append(alt_text)
        for link in document.iter_elements(("a", "area")):
            # None for a link without text, such as an image. Empty if all its text is hidden: that link is skipped.
            pieces = collector.pieces_by_link.get(link)
            if (href := link.attr("href") or link.attr("xlink:href")) and (pieces or pieces is None):
                html.unresolved_links.append((href.strip(), base, pieces or []))
        html.hidden_text += " ".join(collector.hidden_pieces).strip()
        html.alt_text = "\n".join(alt_texts).strip()
