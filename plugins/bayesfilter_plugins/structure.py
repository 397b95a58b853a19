"""The message's structure: header order, MIME parts, attachments, HTML markup, size, and parsing failures."""

from itertools import pairwise

from bayesfilter import FixedEvidence, Message, Words, binned, hookimpl

__version__ = "2"

_MAX_HEADERS = 60
_MAX_PARTS = 20
_MIN_HIDDEN_CHARACTERS = 200  # more than a newsletter's preview line
# Common tags are highly correlated. Dozens of tokens that all mean "HTML" would classify newsletters as spam.
_INFORMATIVE_TAGS = frozenset(
    ("base", "blink", "embed", "form", "frame", "iframe", "marquee", "object", "script", "svg")
)
# Ordinary mail never reaches these limits, so they contribute even before a training example has their tokens.
_EVASION_LIMITS = frozenset(("header size", "mime depth", "mime parts", "html size", "css work"))
_EXCEEDS_LIMIT = FixedEvidence("too large or complex to read", 10)


@hookimpl
def extract_features(message: Message) -> list[str | Words | FixedEvidence]:
    """Return tokens for the structure of `message`, the limits that it reached and the parsing stages that failed."""
    header_names = message.headers.spellings[:_MAX_HEADERS]
    parts = message.parts
    tokens: list[str | Words | FixedEvidence] = [f"order:{first}>{second}" for first, second in pairwise(header_names)]
    tokens.append(binned("size", message.size))
    tokens.append(binned("parts", len(parts)))
    for part in parts[:_MAX_PARTS]:
        tokens.append(f"part:{part.content_type} {part.encoding}".rstrip())
        tokens.append(f"charset:{part.charset}")
        if filename := part.filename:
            extension = filename.rpartition(".")[2]
            tokens.append(f"extension:{extension[:10].lower()}")
            tokens.append(Words(f"filename: {filename[:100]}", labelled=True, limit=20))
    if html := message.html:
        tokens += [f"tag:{tag}" for tag in html.tags & _INFORMATIVE_TAGS]
        tokens.append(binned("images", len(html.images)))
        if len(html.hidden_text) >= _MIN_HIDDEN_CHARACTERS:
            tokens.append(binned("hidden text", len(html.hidden_text)))
    if limits_reached := message.limits_reached:
        tokens += [f"limit:{limit}" for limit in limits_reached]
        if not _EVASION_LIMITS.isdisjoint(limits_reached):
            tokens.append(_EXCEEDS_LIMIT)
    tokens += [f"unreadable:{stage}" for stage in message.stage_errors]
    return tokens
