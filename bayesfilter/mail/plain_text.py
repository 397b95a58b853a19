"""Transform a plain-text part as a mail client does before displaying it."""

import re

_PGP_BLOCK = re.compile(
    r"-----BEGIN PGP [A-Z ]{1,30}-----(?:[^-]++|-(?!----END PGP ))*+(?:-----END PGP [A-Z ]{1,30}-----)?"
)
# Only lines with the syntax of ASCII armor are removed. Otherwise a PGP block could hide any text.
_PGP_ARMOR_LINE = re.compile(
    r"(?m)^[> ]{0,10}+(?:-----(?:BEGIN|END) PGP [A-Z ]{1,30}-----|(?:Hash|Version|Charset): .{0,40}"
    r"|[A-Za-z0-9+/]{40,80}+=*+(?:\n[A-Za-z0-9+/=]{1,80}+$)*+|=[A-Za-z0-9+/]{4}) *+$"
)
_PHRASE = re.compile(rb" (?:[^ \n]{1,30}+[ \n]++){5,}+[!-~]{0,30}")  # random bytes rarely match
_MAX_PGP_BLOCKS = 20


def extract_phrases(data: bytes) -> bytes:
    """Return the runs of words in binary `data` that is declared as text, which a mail client would display."""
    return b"\n".join(_PHRASE.findall(data))


def render_plain_text(text: str, parameters: dict[str, str]) -> str:
    """Return `text` without PGP armor, and without soft line breaks if its Content-Type `parameters` set `delsp`."""
    if parameters.get("delsp", "").lower() == "yes" and parameters.get("format", "").lower() == "flowed":
        text = text.replace("\n-- \n", "\n--\n").replace(" \n", "")  # RFC 3676 §4.2
    if "-----BEGIN PGP " in text:
        text = _PGP_BLOCK.sub(lambda block: _PGP_ARMOR_LINE.sub("", block[0]), text, _MAX_PGP_BLOCKS)
    return text
