"""Calendar invitations (RFC 5545)."""

import re

from bayesfilter.mail.documents.content import DocumentContent

_FOLD = re.compile(r"\n[ \t]")
_SHOWN_PROPERTY = re.compile(
    r'(?im)^(SUMMARY|DESCRIPTION|LOCATION|COMMENT|URL|ATTACH|X-ALT-DESC)(?:;(?:[^":\n]++|"[^"\n]*+")*+)?:(.*)'
)
_MAX_PROPERTIES = 200


def extract_calendar(calendar: str, content: DocumentContent) -> None:
    """Add the text, markup and URLs of the iCalendar text `calendar` to `content`.

    It is parsed line by line, since calendar programs display invitations that a strict parser rejects.
    """
    for name, value in _SHOWN_PROPERTY.findall(_FOLD.sub("", calendar))[:_MAX_PROPERTIES]:
        text = value.replace("\\n", "\n").replace("\\N", "\n").replace("\\", "")
        if name.upper() in ("URL", "ATTACH"):
            if "://" in text[:10]:
                content.urls.append(text.strip())
        elif name.upper() == "X-ALT-DESC" or "</" in text:
            content.markup.append(text)
        else:
            content.text_pieces.append(text + "\n")
