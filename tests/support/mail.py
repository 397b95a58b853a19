"""Deterministic generators of synthetic mail."""

import base64
import random
import re

from bayesfilter.classification.classifier import GTUBE

COMMON_WORDS = [
    "the",
    "a",
    "of",
    "and",
    "to",
    "in",
    "you",
    "it",
    "is",
    "for",
    "on",
    "that",
    "with",
    "this",
    "we",
    "are",
    "be",
    "at",
    "as",
    "have",
]
WORDS = {
    "ham": [
        "meeting",
        "agenda",
        "patch",
        "review",
        "budget",
        "lunch",
        "draft",
        "minutes",
        "server",
        "backup",
        "thanks",
        "tomorrow",
        "report",
        "slides",
        "train",
        "garden",
        "rehearsal",
        "commit",
        "branch",
        "schedule",
    ],
    "spam": [
        "winner",
        "prize",
        "cash",
        "pills",
        "cheap",
        "casino",
        "bonus",
        "loan",
        "guaranteed",
        "urgent",
        "click",
        "offer",
        "discount",
        "luxury",
        "profit",
        "lottery",
        "claim",
        "free",
        "bitcoin",
        "miracle",
    ],
}
VERDICT_HEADERS = re.compile(rb"\AX-Bayesfilter: .*\r\n(?:X-Spam-Status: .*\r\n(?:X-Spam-Flag: YES\r\n)?)?")


def generate_words(label, count, seed=0):
    random_source = random.Random(f"{label} {seed}")
    return " ".join(random_source.choice(random_source.choice((COMMON_WORDS, WORDS[label]))) for _ in range(count))


def compose_message(body, subject="A note", headers=""):
    head = f"From: ann@example.org\nTo: bob@example.net\nSubject: {subject}\n{headers}\n"
    return (head.encode() + (body if isinstance(body, bytes) else body.encode()) + b"\n").replace(b"\n", b"\r\n")


def make_sample(label, number):
    body = "\n".join(generate_words(label, 10, (number, line)) for line in range(6))
    return compose_message(body, generate_words(label, 4, number), f"Message-ID: <{number}.{label}@example.org>\n")


def make_ham(number=1000):
    return make_sample("ham", number)


def make_spam(number=1000):
    return make_sample("spam", number)


def make_bulletin(number, reader=""):
    """Return issue `number` of a newsletter whose topic words occur in neither `make_ham` nor `make_spam`."""
    random_source = random.Random(f"bulletin {number}")
    topics = [
        "heron",
        "otter",
        "willow",
        "marsh",
        "kestrel",
        "bramble",
        "lichen",
        "estuary",
        "plover",
        "alder",
        "sedge",
        "newt",
        "badger",
        "teal",
        "fern",
    ]
    text = "\n".join(" ".join(random_source.choices(topics + COMMON_WORDS[:8], k=10)) for _ in range(8))
    footer = f"Wetland Weekly, issue {number}. Leave this list at https://wetland.example/leave/{reader}"
    headers = f"Message-ID: <{number}@wetland.example>\nList-Id: <weekly.wetland.example>\n"
    return compose_message(f"{text}\n{footer}", f"Wetland Weekly {number}", headers).replace(
        b"ann@example.org", b"news@wetland.example"
    )


def replace_author(author, message, headers=""):
    """Return `message` with `author` in From and with `headers` prepended."""
    return headers.replace("\n", "\r\n").encode() + message.replace(b"ann@example.org", author.encode(), 1)


def make_gtube(number=0):
    return compose_message(GTUBE, f"Test {number}")


def make_multipart(kind, *parts, boundary="edge"):
    """Return a multipart/`kind` message. Each of `parts` consists of headers, a blank line and a body."""
    body = "".join(f"--{boundary}\n{part}\n" for part in parts) + f"--{boundary}--"
    return compose_message(body, headers=f'Content-Type: multipart/{kind}; boundary="{boundary}"\n')


def make_html(markup):
    return compose_message(markup, headers="Content-Type: text/html; charset=utf-8\n")


def strip_verdict_headers(delivered):
    """Return `delivered` without its leading verdict headers, which must be present."""
    content, match_count = VERDICT_HEADERS.subn(b"", delivered)
    assert match_count, delivered[:200]
    return content


def get_verdict(delivered):
    return re.match(rb"X-Bayesfilter: (\w+)", delivered)[1].decode()


def get_score(delivered):
    return re.search(rb"probability=(\S+);.*\r\nX-Spam-Status: \w+, score=(\S+)", delivered).groups()


def make_newsletter(text, seed=0):
    """Return `text` as typical bulk mail: 100 KB of styled tables, tracking links and signature headers."""
    random_source = random.Random(seed)
    words = text.split()
    row_texts = [" ".join(words[row * len(words) // 130 : (row + 1) * len(words) // 130]) for row in range(130)]

    def generate_base64(size):
        return base64.b64encode(random_source.randbytes(size)).decode()

    signatures = "".join(
        f"{name}: i=1; a=rsa-sha256; d=mailer.example; s=k1;\n"
        + "".join(f"\tb={generate_base64(54)}\n" for _ in range(12))
        for name in ("ARC-Seal", "ARC-Message-Signature", "DKIM-Signature", "X-Google-DKIM-Signature", "X-SG-EID")
    )
    style = "font-family:Helvetica,Arial,sans-serif;font-size:15px;line-height:22px;color:#333333;padding:{}px 24px"
    rows = [
        '<tr><td align="left" style="font-size:0px;padding:0;word-break:break-word">'
        "<!--[if mso]><table><tr><td><![endif]-->\n"
        f'<table role="presentation" border="0" cellpadding="0" cellspacing="0" width="100%">'
        f'<tbody><tr><td class="c{row % 9}">\n'
        f'<div style="{style.format(row % 7)}">{row_text}\n'
        f'<a href="https://click.mailer.example/ls/click?upn={generate_base64(150)}" target="_blank">\n'
        f'<img src="https://cdn.mailer.example/{generate_base64(12)}.png" width="120" alt="">'
        "</a></div></td></tr></tbody></table></td></tr>\n"
        for row, row_text in enumerate(row_texts)
    ]
    style_sheet = "".join(
        f".c{index} {{ margin: {index}px }} @media (max-width:480px) {{ .m{index} {{ width:100% }} }}\n"
        for index in range(60)
    )
    preview = '<div style="display:none;max-height:0;overflow:hidden">Preview' + "&nbsp;&zwnj;" * 90 + "</div>\n"
    markup = (
        f"<html><head><style>{style_sheet}</style></head><body>{preview}<table>{''.join(rows)}</table></body></html>"
    )
    return compose_message(markup, f"Issue {seed}", signatures + "Content-Type: text/html; charset=utf-8\n")
