"""The style that a browser gives an element for its tag and attributes, which any CSS rule overrides."""

from turbohtml import Document, Element

from bayesfilter.mail.html.declarations import make_block
from bayesfilter.mail.html.values import UNKNOWN, Longhands, parse_color_attribute
from bayesfilter.mail.html.visibility import UNRENDERED

_BLOCK_TAGS = (
    "address article aside blockquote body br button center dd details dir div dl dt fieldset figcaption figure "
    "footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li listing main marquee menu nav ol option p pre section "
    "summary textarea ul xmp text"
)
_TABLE_TAGS = ("table", "caption", "tbody", "thead", "tfoot", "tr", "td", "th")
_NO_DISPLAY_TAGS = ("datalist", "dialog", "rp")
# Their content is fallback text or a definition, which no style makes visible.
_UNRENDERED_TAGS = ("audio", "video", "meter", "progress", "defs", "symbol")
# Whether their content is rendered depends on scripting, on the reader's choice, or on rules other than CSS's.
_CONDITIONAL_TAGS = ("canvas", "select", "svg", "math")
_BACKGROUND_TAGS = ("body", "marquee", *_TABLE_TAGS)
_COLOR_ATTRIBUTES = {"font": "color", "body": "text"}
_MAX_HINT_CHARACTERS = 40

INLINE_DEFAULTS = make_block({"display": "inline"}, {})
BLOCK_DEFAULTS = make_block({"display": "block"}, {})
TABLE_DEFAULTS = make_block({"display": "table"}, {})
LINK_DEFAULTS = make_block({"display": "inline", "color": (0, 0, 0.93, 1)}, {})
DEFAULTS_BY_TAG = (
    dict.fromkeys(_BLOCK_TAGS.split(), BLOCK_DEFAULTS)
    | dict.fromkeys(_TABLE_TAGS, TABLE_DEFAULTS)
    | dict.fromkeys(_NO_DISPLAY_TAGS, make_block({"display": "none"}, {}))
    | dict.fromkeys(_UNRENDERED_TAGS, make_block({"display": "inline", UNRENDERED: True}, {}))
    | dict.fromkeys(_CONDITIONAL_TAGS, make_block({"display": "block", UNRENDERED: UNKNOWN}, {}))
)
CODE_TAGS = frozenset(
    ("script", "style", "title", "template", "head", "iframe", "noembed", "noframes", "desc", "metadata")
)
"""The tags whose content is discarded: it counts as neither shown nor hidden text."""
_HINTED_TAGS = frozenset(("font", "bdo", "dialog", "object"))


def find_hinted_elements(document: Document, tags: set[str]) -> list[Element]:
    """Return the elements whose attributes `get_attribute_values` reads. `tags` are those that `document` has."""
    return document.select(",".join(["[hidden],[popover],[bgcolor],[background],body[text]", *tags & _HINTED_TAGS]))


def get_attribute_values(element: Element) -> Longhands:
    """Return the longhands that the presentational attributes of `element` set."""
    tag, get_attribute = element.tag, element.attr
    values: Longhands = {}
    if tag in _BACKGROUND_TAGS:
        if color := get_attribute("bgcolor"):
            values["background-color"] = parse_color_attribute(color[:_MAX_HINT_CHARACTERS])
        if get_attribute("background"):
            values["background-image"] = True
    if tag in _COLOR_ATTRIBUTES and (color := get_attribute(_COLOR_ATTRIBUTES[tag])):
        values["color"] = parse_color_attribute(color[:_MAX_HINT_CHARACTERS])
    if tag == "font" and get_attribute("size") is not None:
        values["font-size"] = (13, False)
    elif tag == "bdo":
        values |= {"direction": (get_attribute("dir") or "").lower() == "rtl", "unicode-bidi": True}
    elif tag == "dialog" and get_attribute("open") is not None:
        values["display"] = "block"
    elif tag == "object" and get_attribute("data"):
        values[UNRENDERED] = UNKNOWN  # its content is shown only if the data does not load
    if get_attribute("hidden") is not None or get_attribute("popover") is not None:
        values["display"] = "none"
    return values
