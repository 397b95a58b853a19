"""An exception or a limit affects only one parsing stage, and yields a token."""

import base64
import random

import pytest

from bayesfilter import Message
from bayesfilter.mail import display, mime, part_text
from bayesfilter.mail import message as message_module
from bayesfilter.mail.html import cascade, declarations, reader
from bayesfilter.testing import tokens
from bayesfilter_plugins import headers, structure, words
from tests.support import mail
from tests.support.documents import encrypt_pdf, make_attachment, make_docx, make_pdf, make_run
from tests.support.hostile import HOSTILE
from tests.unit.helpers import classify_raw

SPAM_TEXT = mail.generate_words("spam", 60)
HTML_PART = f"Content-Type: text/html\n\n<p style='top:7.25px'>{SPAM_TEXT} <a href=https://lure.example/>a</a>"


def raise_injected_error(*_arguments, **_options):
    raise ZeroDivisionError("injected")


@pytest.mark.parametrize(
    "value",
    [
        "zoom:a 0",
        "zoom:(",
        "color:color()",
        "color:hwb(1e999 0 0)",
        "color:hsl(none none none)",
        "opacity:1e999",
        "font:/",
        "clip:rect(",
    ],
)
def test_malformed_css_value_is_ignored(classifier, value):
    raw = mail.make_html(f'<p style="{value}">{SPAM_TEXT}</p><p style="display:none;{value}">secret</p>')
    assert Message(raw).text.split() == SPAM_TEXT.split()
    assert not Message(raw).stage_errors
    assert classify_raw(classifier, raw).verdict == "spam"


@pytest.mark.parametrize(
    ("module", "name", "stage"),
    [
        (declarations, "parse_value", "css"),
        (cascade.Cascade, "match_rules", "css"),
        (reader.turbohtml, "parse", "html"),
        (message_module, "find_urls", "urls"),
        (message_module, "decode_words", "headers"),
        (mime.MimeSplitter, "split", "mime"),
        (mime, "split_fields", "mime"),
    ],
)
def test_message_is_scored_despite_stage_exception(classifier, monkeypatch, capsys, module, name, stage):
    monkeypatch.setattr(module, name, raise_injected_error)
    declarations._parse_short_block.cache_clear()
    declarations._parse_declaration_cached.cache_clear()
    raw = mail.make_multipart("mixed", HTML_PART).replace(b"Subject: ", b"Subject: =?utf-8?q?a?= ")
    assert f"unreadable:{stage}" in tokens(structure, Message(raw))
    assert set(SPAM_TEXT.split()) <= tokens(words, Message(raw))
    assert classify_raw(classifier, raw).log_odds > 0
    assert f"event=stage_failed stage={stage} problem=" in capsys.readouterr().err


def test_exception_in_one_part_does_not_affect_other_parts(monkeypatch):
    def decode_or_fail(part, *arguments):
        if part.size <= 4:
            raise_injected_error()
        return part_text.decode_part(part, *arguments)

    monkeypatch.setattr(display, "decode_part", decode_or_fail)
    message = Message(mail.make_multipart("mixed", "\nbad", HTML_PART))
    assert message.text.split()[:-1] == SPAM_TEXT.split()
    assert list(message.stage_errors) == ["text"]


@pytest.mark.parametrize(
    ("content", "stage", "problem"),
    [
        (b"%PDF-1.4 cut off", "pdf", "PdfStreamError"),
        (encrypt_pdf(make_pdf("a"), "AES-128", "secret"), "pdf", "FileNotDecryptedError"),
        (make_docx(make_run("&a;"), prologue='<!DOCTYPE a [<!ENTITY a "b">]>'), "word", "document type declaration"),
    ],
)
def test_library_exception_is_recorded(content, stage, problem):
    message = Message(mail.make_multipart("mixed", "\nSee", make_attachment(content)))
    assert message.text.strip() == "See"
    assert problem in message.stage_errors[stage]


@pytest.mark.parametrize(
    ("name", "size", "limit"),
    [
        ("many headers", 300_000, "header size"),
        ("nested parts", 200_000, "mime depth"),
        ("many parts", 20_000, "mime parts"),
        ("false boundaries", 1_000_000, "mime parts"),
        ("tiny words", 2_200_000, "text size"),
        ("many attributes", 3_000_000, "html size"),
        ("nested divs", 50_000, "html tags"),
        ("formatting in every block", 30_000, "html tags"),
        ("color functions", 100_000, "css work"),
        ("a parent with many attributes", 10_000, "css work"),
        ("PDF: many files", 5_000_000, "attachment size"),
        ("Word: many runs", 1, "library work"),
        ("Word: many long texts", 50_000, "library work"),
        ("PDF: a predictor", 1, "library work"),
        ("many URLs", 20_000, "urls"),
    ],
)
def test_reached_limit_yields_token(name, size, limit):
    assert f"limit:{limit}" in tokens(structure, Message(HOSTILE[name](size)))


def test_ordinary_mail_reaches_no_limit():
    message = Message(mail.make_newsletter(mail.generate_words("ham", 1200)))
    assert not (message.limits_reached or message.stage_errors)


def make_noise(size):
    """Return about `size` characters of non-repeating text that contains `<`."""
    return base64.encodebytes(random.Random(size).randbytes(size * 3 // 4)).decode().replace("+", " <")


PADDED = {
    "false boundaries": lambda: mail.make_multipart(
        "mixed", "\nHi\n" + "--edgex\n" * 5000, make_attachment(SPAM_TEXT, "text/plain")
    ),
    "a false closing boundary": lambda: mail.make_multipart(
        "mixed", "\nHi\n--edge--x", make_attachment(SPAM_TEXT, "text/plain")
    ),
    "300 KB comments": lambda: mail.make_html(
        f"Hi<!--{make_noise(300_000)}--> {SPAM_TEXT} <!--{make_noise(300_001)}-->"
    ),
    "1.1 MB comments": lambda: mail.make_html(
        f"Hi<!--{make_noise(1_100_000)}--> {SPAM_TEXT} <!--{make_noise(1_100_001)}-->"
    ),
    "2 MB images": lambda: mail.make_html(
        "Hi {0} {1} {0}".format(
            f"<img src='data:image/png;base64,{make_noise(2_000_000).replace(' <', '+')}'>", SPAM_TEXT
        )
    ),
}


@pytest.mark.parametrize("case", PADDED)
def test_text_between_invisible_padding_is_extracted(classifier, case):
    raw = PADDED[case]()
    assert set(SPAM_TEXT.split()) <= tokens(words, Message(raw))
    assert classify_raw(classifier, raw).verdict == "spam"


def test_abnormal_limit_adds_fixed_contribution_without_training(classifier):
    raw = mail.make_multipart(
        "mixed", "\nHi", *["Content-Type: image/png\n"] * 1000, make_attachment(SPAM_TEXT, "text/plain")
    )
    assert classify_raw(classifier, raw).breakdown.to_dict()["(structure: too large or complex to read)"] > 2


def test_repeated_headers_are_decoded_separately():
    raw = b"To: =?utf-8?q?first?= one\nTo: =?utf-8?q?second?= two\n\ntext"
    assert {"to: first one", "to: second two"} <= tokens(headers, Message(raw))
