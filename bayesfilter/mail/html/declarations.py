"""Reduce a CSS declaration block to the longhands that affect whether text is visible."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from turbohtml.cssom import StyleDeclaration

from bayesfilter.log import describe_exception
from bayesfilter.mail.html.values import PROPERTIES, Longhands, parse_value, tokenize_css

_MAX_CACHED_CHARACTERS = 1000
_MAX_ESCAPED_NAME_CHARACTERS = 200
# Most margins, widths and line heights hide nothing. Without them, many more blocks share a cache entry.
_NON_HIDING = re.compile(r"margin[-a-z]*+: [^-(]*+\Z|(?:max-)?width: (?:[1-9]\d|auto)|line-height: (?![0.]|[12]p)")


@dataclass(frozen=True, eq=False, slots=True)
class Block:
    """The longhands of one declaration block."""

    normal: Longhands
    important: Longhands
    error: str
    """The first exception that a value caused. That value is ignored."""


@lru_cache(maxsize=4096)
def _intern_block(normal: frozenset[tuple[str, Any]], important: frozenset[tuple[str, Any]], error: str) -> Block:
    """Equivalent blocks are one object, and so share the styles that are cached for it."""
    return Block(dict(normal), dict(important), error)


def make_block(normal: Longhands, important: Longhands, error: str = "") -> Block:
    """Return the interned block with the longhands `normal` and `important`, and `error`."""
    return _intern_block(frozenset(normal.items()), frozenset(important.items()), error)


def _unescape_name(name: str) -> str:
    tokens = tokenize_css(name[:_MAX_ESCAPED_NAME_CHARACTERS])
    return tokens[0].lower_value if len(tokens) == 1 and tokens[0].type == "ident" else ""


def _parse_declaration(declaration: str) -> Block | None:
    name, _, value = declaration.partition(": ")
    if "\\" in name:
        name = _unescape_name(name)
    if name not in PROPERTIES or _NON_HIDING.match(declaration):
        return None
    try:
        longhands = parse_value(name, value.removesuffix(" !important"))
    except Exception as error:
        return make_block({}, {}, f"{name}: {describe_exception(error)}")
    return make_block({}, longhands) if value.endswith(" !important") else make_block(longhands, {})


_parse_declaration_cached = lru_cache(maxsize=4096)(_parse_declaration)


def _merge_blocks(*blocks: Block) -> Block | None:
    normal: Longhands = {}
    important: Longhands = {}
    first_error = ""
    for block in blocks:
        normal |= block.normal
        important |= block.important
        first_error = first_error or block.error
    return make_block(normal, important, first_error) if normal or important or first_error else None


_merge_blocks_cached = lru_cache(maxsize=4096)(_merge_blocks)


def _split_declarations(text: str) -> list[str]:
    """Return each declaration as `name: value`, in lower case and without comments."""
    # Only the serialization lists repeated properties in order, which matters if the last one is invalid. It separates
    # declarations with "; ", so a tab marks each semicolon that is inside a string or a URL.
    return StyleDeclaration.parse(text.lower().replace(";", ";\t")).text.split("; ")


@lru_cache(maxsize=8192)
def _parse_short_block(text: str) -> Block | None:
    return _merge_blocks_cached(*filter(None, map(_parse_declaration_cached, _split_declarations(text))))


def parse_block(text: str) -> Block | None:
    """Parse a `style` attribute or a rule's body. Return None if nothing in `text` affects visibility."""
    if len(text) <= _MAX_CACHED_CHARACTERS:
        return _parse_short_block(text)
    return _merge_blocks(*filter(None, map(_parse_declaration, _split_declarations(text))))
