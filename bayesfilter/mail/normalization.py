"""Undo what delivery, mailboxes and spam filters do to a message, so that all its copies give the same tokens."""

import codecs
import re
from functools import lru_cache

from bayesfilter.mail.decoding import decode_words
from bayesfilter.mail.line_endings import to_lf

_DELIVERY_HEADERS = (
    r"return-path|(?:x-)?delivered-to|x-original-to|(?:x-)?envelope-(?:to|from)|delivery-date|x-rcpt-to"
    r"|x-sieve.*|x-fetchmail.*|x-getmail.*"
)
_MAILBOX_HEADERS = (
    r"(?:x-)?status|x-keywords|x-uidl?|x-imap(?:base)?|content-length|lines|x-mozilla-.*|x-evolution.*"
    r"|x-account-key|x-label|x-gm(?:ail)?-(?:labels|thrid)|x-tuid|x-offlineimap.*"
)
_FILTER_HEADERS = (
    r"x-bayesfilter.*|(?:x-|old-)[\w-]*(?:spam|virus|scanner|junk)[\w-]*|x-bogosity|x-crm114.*|x-scanned-by"
    r"|x-amavis.*|x-razor.*|x-pyzor.*|x-dcc.*|x-barracuda.*|x-proofpoint.*|x-sa-exim.*|x-quarantine-id"
    r"|x-text-classification|x-canit.*|x-bayes.*|x-assp.*|x-pmx.*"
    r"|x-[\w-]*(?:score|filter|verdict|phish|threat|classif|quarantin|reputation|blacklist|blocklist|dnsbl)[\w-]*"
    r"|x-(?:apple-(?:movetofolder|action)|icl|icloud-hme|ui-loop|cmae|cm|cnfs|authority|vr|vade\w*|me-vs\w*|tm-as\w*"
    r"|tmase|mimecast|sophos|lased|kse|klms|ksmg|eset\w*|cloudmark|brightmail|ctch|feas|mras|rbl|bulk|recommended-action"
    r"|message-delivery|ms-exchange-organization)(?:-.*)?"
)
_IGNORED_HEADER = re.compile(f"{_DELIVERY_HEADERS}|{_MAILBOX_HEADERS}|{_FILTER_HEADERS}")

_ADDRESS_LITERAL = re.compile(r"[\[(](?:ipv6:)?(?:::ffff:)?(\d+\.\d+\.\d+\.\d+|[\da-f]*:[\da-f]*:[\da-f:]*)[\])]")
_LOOPBACK_OR_PRIVATE = re.compile(r"127\.|10\.|192\.168\.|172\.(?:1[6-9]|2\d|3[01])\.|::1$|f[cd][\da-f]{2}:")
_LOCAL_DELIVERY = re.compile(r"^received:\s*+(?:by\s|\(|from localhost\s)|\swith (?:utf8)?lmtp")
_MAX_RECEIVED_CHARACTERS = 1000

_SPAM_PHRASE = (
    r"(?:(?:possibl[ey]|probabl[ey]|likely|suspect(?:ed)?|potential|definitely|maybe|marked as|detected)[ _-]?)?"
    r"(?:spam(?:verdacht)?|junk(?: ?mail)?|bulk|phish(?:ing)?|спам|pourriel)"
    r"(?:[ _-]?(?:detected|suspected|assassin|score|high|medium|low|alert|warning))*+"
)
_SCORE = r"(?:[ :=(/_-]{0,3}[\d.]{1,8}[%)]?){0,2}[?!:#]{0,12}"
_SUBJECT_TAG = re.compile(
    rf"(?i)(?:[\[{{(<][ *?]{{0,5}}{_SPAM_PHRASE}{_SCORE}[ *]{{0,12}}[\]}})>]"
    rf"|[*+=#!-]{{1,9}} ?{_SPAM_PHRASE}{_SCORE} ?[*+=#!-]{{2,9}}(?: ?\(?\d+\.\d+\)?(?= ))?"
    rf"|^(?-i:SPAM|JUNK)(?:-(?:LOW|MED|HIGH))?{_SCORE}(?<=:)):? *"
)
_TAG_KEYWORD = re.compile("spam|junk|bulk|phish|спам|pourriel")
_MAX_SUBJECT_CHARACTERS = 1000

_MBOX_SEPARATOR = re.compile(rb">?From (?![ \t]*:).*\n")
_LEADING_BLANK_LINES = re.compile(rb"\n*(?=[!-9;-~]{1,100}:)")
_FROM_AFTER_BRACKET = re.compile(rb"From (?<=>From )")  # in HTML, `F` is far rarer than `>`
_QUOTED_FROM = re.compile(rb"\n>++From ")
_MAX_QUOTED_LINES = 10_000


def normalize_raw(raw: bytes) -> bytes:
    """Return `raw` with LF line endings, and without a leading BOM, blank lines or mbox separator."""
    data = to_lf(raw.removeprefix(codecs.BOM_UTF8))
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    if data[:1] == b"\n" and (blank_lines := _LEADING_BLANK_LINES.match(data)):
        data = data[blank_lines.end() :]
    if separator := _MBOX_SEPARATOR.match(data):
        data = data[separator.end() :]
    return data


def has_quoted_from(data: bytes) -> bool:
    """Return whether `data` contains `>From `."""
    # Searching for one byte is much faster than the regex, and base64 contains no `>`.
    return b">" in data and bool(_FROM_AFTER_BRACKET.search(data))


def unquote_from_lines(data: bytes) -> bytes:
    """Return `data` without mbox `>From ` quoting. A `>` that closes an HTML tag from an earlier line is preserved."""
    search_start = 0

    def unquote_line(match: re.Match[bytes]) -> bytes:
        nonlocal search_start
        tag_start = data.rfind(b"<", search_start, match.start())
        search_start = match.end()
        is_tag = tag_start >= 0 and data[tag_start + 1 : tag_start + 3].lstrip(b"/")[:1].isalpha()
        is_inside_tag = is_tag and data.find(b">", tag_start, match.start()) < 0
        return match[0] if is_inside_tag else b"\nFrom "

    return _QUOTED_FROM.sub(unquote_line, data, _MAX_QUOTED_LINES)


def remove_subject_tags(line: str) -> str:
    """Return the Subject field `line` without the tags that spam filters insert, such as `***SPAM***`."""
    name, _, value = line.partition(":")
    candidates = (value, decode_words(value)) if "=?" in value else (value,)  # some filters encode their tag too
    for subject in candidates:
        unencoded_prefix = subject[:_MAX_SUBJECT_CHARACTERS].partition("=?")[0]
        if not _TAG_KEYWORD.search(unencoded_prefix.lower()):
            continue
        tagged_prefix = unencoded_prefix.lstrip()
        untagged_prefix = _SUBJECT_TAG.sub("", tagged_prefix)
        if untagged_prefix != tagged_prefix:
            return f"{name}: {untagged_prefix}{subject[len(unencoded_prefix) :]}"
    return line


@lru_cache(maxsize=2048)
def _is_sender_header(name: str) -> bool:
    return not _IGNORED_HEADER.fullmatch(name)


def _is_internal_hop(received: str) -> bool:
    """Return whether the field `received` records a hop inside the installation.

    Every address in it must be internal, because the sender can put an address literal in the HELO name.
    """
    received = received[:_MAX_RECEIVED_CHARACTERS].lower()
    if addresses := _ADDRESS_LITERAL.findall(received):
        return all(map(_LOOPBACK_OR_PRIVATE.match, addresses))
    return bool(_LOCAL_DELIVERY.search(received))


def get_visibility_mask(names: list[str], lines: list[str]) -> list[bool]:
    """Return, for each field in `names` and `lines`, False if delivery, a mailbox or a spam filter added it.

    X-Bayesfilter cannot mark where local delivery began, because anyone can forge it. Instead, the topmost Received
    fields are masked up to the first one that is not an internal hop.
    """
    visible = list(map(_is_sender_header, names))
    for index, name in enumerate(names):
        if name == "received":
            if not _is_internal_hop(lines[index]):
                break
            visible[index] = False
    return visible
