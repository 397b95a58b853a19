"""The CSS cascade: select the declarations for an element on each screen, by importance, specificity and order.

Senders reuse templates, so computed styles are cached across messages. Work is counted whether or not a cache has
the result, so that a message always gives the same text.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, cycle
from operator import attrgetter

from turbohtml import Document, Element

from bayesfilter.mail.html.declarations import Block, make_block, parse_block
from bayesfilter.mail.html.defaults import (
    BLOCK_DEFAULTS,
    DEFAULTS_BY_TAG,
    INLINE_DEFAULTS,
    LINK_DEFAULTS,
    TABLE_DEFAULTS,
    find_hinted_elements,
    get_attribute_values,
)
from bayesfilter.mail.html.media import ALL_SCREENS, SCREENS, Screens, mark_uncertain
from bayesfilter.mail.html.selectors import Selector, parse_selector_list
from bayesfilter.mail.html.sheets import Rule, parse_sheet
from bayesfilter.mail.html.values import Longhands
from bayesfilter.mail.html.visibility import Style, Visibility, get_visibility, inherit_style

ScreenBlock = tuple[Screens, Block]

_BOX_DISPLAYS = ("block", "table")
_TEXTLESS_TAGS = frozenset(("img", "meta", "link"))
_UNPARSED = Block({}, {}, "")  # a sentinel for a cache miss, since None is a valid result
_WORK_PER_BLOCK = 2  # covers computing the styles that use a new block
_MAX_PLAIN_BLOCK_CHARACTERS = 2000
_DEPTH_FACTORS = {64: 3, 128: 13}  # for trees deeper than each key; turbohtml stops at 512
_MAX_ATTRIBUTES = 200
_MAX_CHEAP_WORK = 50  # up to this much selector work, matching is fast for any attribute count
_MAX_NAME_CHARACTERS = 256 * 1024


@dataclass(frozen=True, eq=False, slots=True)
class ComputedStyle:
    """An element's style on each screen, and what that means for its text."""

    styles: tuple[Style, ...]
    """One per screen, or a single one if they are all equal."""
    visibility: Visibility
    is_reversed: bool
    is_rendered: bool
    """It takes part in the layout on some screen, so its line breaks separate words."""


@lru_cache(maxsize=2048)
def _intern_style(styles: tuple[Style, ...]) -> ComputedStyle:
    visibilities = set(map(get_visibility, styles))
    visibility = visibilities.pop() if len(visibilities) == 1 else Visibility.POSSIBLY_HIDDEN
    return ComputedStyle(styles, visibility, styles[0].is_reversed, any(style.max_visibility for style in styles))


ROOT_STYLE = _intern_style((Style(),))
HIDDEN_STYLE = _intern_style((Style(Visibility.HIDDEN),))
UNEVALUATED_STYLE = _intern_style((Style(Visibility.POSSIBLY_HIDDEN),))


@lru_cache(maxsize=4096)
def _apply_blocks(parent: Style, *blocks: Block | None) -> tuple[Style, bool]:
    """Return the style that results from applying `blocks` in order under `parent`, and whether it generates a box."""
    normal: Longhands = {}
    important: Longhands = {}
    for block in filter(None, blocks):
        normal |= block.normal
        important |= block.important
    values = normal | important
    return inherit_style(parent, values), values["display"] in _BOX_DISPLAYS


@lru_cache(maxsize=8192)
def _apply_cascade(
    parent: ComputedStyle, defaults: Block, screen_blocks: tuple[ScreenBlock, ...], inline_block: Block | None
) -> tuple[ComputedStyle, bool]:
    is_uniform = len(parent.styles) == 1 and all(screens == ALL_SCREENS for screens, _ in screen_blocks)
    styles = []
    is_box = False
    for screen, parent_style in zip(SCREENS[:1] if is_uniform else SCREENS, cycle(parent.styles)):
        blocks = [block for screens, block in screen_blocks if screen in screens]
        style, is_box_on_screen = _apply_blocks(parent_style, defaults, *blocks, inline_block)
        styles.append(style)
        is_box |= is_box_on_screen
    computed = _intern_style(tuple(styles[:1] if styles.count(styles[0]) == len(styles) else styles))
    return computed, is_box and computed.is_rendered


def _find_names(document: Document, tags: set[str]) -> set[str] | None:
    """Return "*" and the lower-case classes, ids and `tags` of `document`, or None if they exceed the size limit."""
    classes = " ".join({element.attr("class") or "" for element in document.select("[class]")})
    identifiers = " ".join({element.attr("id") or "" for element in document.select("[id]")})
    if len(classes) + len(identifiers) > _MAX_NAME_CHARACTERS:
        return None
    return {"*", *f"{classes} {identifiers} {' '.join(tags - _TEXTLESS_TAGS)}".lower().split()}


def _get_max_attribute_count(document: Document) -> int:
    """Return the most attributes on any element. Matching a combinator searches them once for each child."""
    return max(map(len, map(attrgetter("attrs"), document.iter_elements())))


def _get_depth_factor(document: Document) -> int:
    """Return the cost multiplier for the depth of `document`: a descendant combinator tests every ancestor."""
    factor = 1
    for depth, depth_factor in _DEPTH_FACTORS.items():
        if document.select_one("*" + ">*" * depth) is None:
            break
        factor = depth_factor
    return factor


class Cascade:
    """Computes styles in one document. After `work_left` reaches 0, remaining text is marked as possibly hidden."""

    def __init__(self, work_left: float) -> None:
        self.work_left = work_left
        self.error = ""
        """The description of the last exception from parsing a CSS value, or ""."""
        self._blocks_by_element: dict[Element, tuple[ScreenBlock, ...]] = {}
        self._blocks_by_text: dict[str | None, Block | None] = {None: None}

    def match_rules(self, document: Document, tags: set[str], query_work: float) -> None:
        """Assign declaration blocks to the elements of `document`, whose distinct tag names are `tags`.

        `query_work` is the cost of matching one step of a selector.
        """
        for element in find_hinted_elements(document, tags):
            self._blocks_by_element[element] = ((ALL_SCREENS, make_block(get_attribute_values(element), {})),)
        rules = self._read_sheets(document) if "style" in tags else []
        candidates = sorted(self._find_candidates(rules, document, tags))
        if candidates:
            query_work *= _get_depth_factor(document)
        is_costly = sum([selector.steps for _, _, selector, _ in candidates]) * query_work > _MAX_CHEAP_WORK
        if is_costly and _get_max_attribute_count(document) > _MAX_ATTRIBUTES:
            self.work_left = 0
        for _, _, selector, screen_block in candidates:
            self.work_left -= 1 + selector.steps * query_work
            if self.work_left <= 0:
                break
            try:
                self._add_block(document.select(selector.text), screen_block)
            except (ValueError, RecursionError):  # turbohtml's own limits on a query
                self.work_left = 0

    def _add_block(self, elements: list[Element], screen_block: ScreenBlock) -> None:
        for element in elements:
            blocks = self._blocks_by_element.get(element, ())
            if screen_block in blocks:  # a quoted thread repeats its sheets
                blocks = tuple([other for other in blocks if other != screen_block])
            self._blocks_by_element[element] = (*blocks, screen_block)
            self.work_left -= 0.1 + len(blocks) / 50

    def compute_style(self, element: Element, tag: str, parent: ComputedStyle) -> tuple[ComputedStyle, bool]:
        """Return the style of `element`, and whether it generates a box, which separates words.

        `tag` is its tag name, and `parent` is its parent's style.
        """
        inline_style = element.attr("style")
        inline_block = self._blocks_by_text.get(inline_style, _UNPARSED)
        if inline_block is _UNPARSED:
            inline_block = self._parse_block(inline_style or "")
        defaults = DEFAULTS_BY_TAG.get(tag, INLINE_DEFAULTS)
        if self.work_left <= 0:
            return UNEVALUATED_STYLE, defaults is not INLINE_DEFAULTS
        screen_blocks = self._blocks_by_element.get(element, ())
        if not (inline_block or screen_blocks) and (defaults is TABLE_DEFAULTS or defaults is BLOCK_DEFAULTS):
            return parent, parent.is_rendered
        if tag == "a" and element.attr("href") is not None:
            defaults = LINK_DEFAULTS
        return _apply_cascade(parent, defaults, screen_blocks, inline_block)

    def _read_sheets(self, document: Document) -> list[Rule]:
        rules: list[Rule] = []
        for element in document.iter_elements("style"):
            if (element.attr("type") or "text/css").lower() == "text/css":
                text = element.text
                self.work_left -= 1 + len(text) / 200 + (text.count("{") + text.count("}")) / 8
                if self.work_left > 0:
                    sheet = parse_sheet(text, element.attr("media") or "")
                    rules += sheet.rules
                    self.work_left -= sheet.query_characters / 10
        return rules

    def _find_candidates(
        self, rules: list[Rule], document: Document, tags: set[str]
    ) -> Iterator[tuple[tuple[int, int, int], int, Selector, ScreenBlock]]:
        """Yield the specificity, source order, selector and block for each selector that may match in `document`."""
        names = _find_names(document, tags) if rules else set()
        if names is None:
            self.work_left = 0
            return
        order = count()
        for subjects, selector_list, screens, declarations in rules:
            if names.isdisjoint(subjects) or not (block := self._parse_block(declarations)):
                continue
            self.work_left -= len(selector_list) / 50 + selector_list.count(",") / 2
            if self.work_left <= 0:
                return
            selectors, is_uncertain = parse_selector_list(selector_list)
            screen_block = (mark_uncertain(screens) if is_uncertain else screens, block)
            for selector in selectors:
                if selector.names <= names:
                    yield selector.specificity, next(order), selector, screen_block

    def _parse_block(self, text: str) -> Block | None:
        # A long block is usually an embedded image, of which only the beginning is tokenized.
        size = len(text)
        self.work_left -= _WORK_PER_BLOCK + 2 * text.count("(")
        self.work_left -= size / 24 if size < _MAX_PLAIN_BLOCK_CHARACTERS else 5 * text.count(":") + size / 2000
        block = self._blocks_by_text[text] = parse_block(text) if self.work_left > 0 else None
        if block and block.error:
            self.error = block.error
        return block
