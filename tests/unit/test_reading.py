"""Text extraction from styled HTML and attachments, and handling of obfuscation and padding."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesfilter import Message
from bayesfilter.mail.folding import fold_text
from bayesfilter.testing import tokens
from bayesfilter_plugins import header_flags, words
from tests.support import mail
from tests.support.documents import (
    encrypt_pdf,
    make_attachment,
    make_doc,
    make_docx,
    make_invitation,
    make_pdf,
    make_rtf,
    make_run,
    make_signed_message,
    make_tnef,
)
from tests.unit.helpers import classify_raw, encode_message, extract_text, extract_words

SPAM_TEXT = mail.generate_words("spam", 60)
PADDING = mail.generate_words("ham", 900)


@pytest.mark.parametrize(
    ("style", "sheet"),
    [
        ("color:#fdfdfc", ""),
        ("color:hsl(0 0% 98%)", ""),
        ("color:rgba(0,0,0,.02)", ""),
        ("background:#123 none;color:#124", ""),
        ("font:2px/2px serif", ""),
        ("position:absolute;clip:rect(0,0,0,0)", ""),
        ("clip-path:inset(50%)", ""),
        ("transform:scale(0)", ""),
        ("d\\69splay:/* a */none", ""),
        ("", "@media screen and (min-width:1px) {#f {display:none}}"),
        ("display:block", "body > [id=f] {display:none !important}"),
        ("", "#f {opacity:0} div.a {opacity:1}"),
        ("", "p + div:not(.b) {font-size:.1em}"),
    ],
)
def test_hidden_padding_is_not_extracted(style, sheet):
    markup = f'<p>seen</p><div id=f class=a style="{style}">{PADDING}</div><style>{sheet}</style>'
    assert extract_text(mail.make_html(markup)) == "seen"


POSSIBLY_HIDDEN = {
    "on phones only": "<style>@media (max-width:600px){.m{display:block!important}}</style><p class=m hidden>%s</p>",
    "in Outlook only": "<!--[if mso]><p>%s</p><![endif]-->",
    "except in Outlook": '<p style="mso-hide:all">%s</p>',
    "pale": '<p style="color:#ddd">%s</p>',
    "by a variable": '<p style="color:var(--a)">%s</p>',
}


@pytest.mark.parametrize("case", POSSIBLY_HIDDEN)
def test_possibly_hidden_text_can_only_raise_score(classifier, case):
    assert classify_raw(classifier, mail.make_html(POSSIBLY_HIDDEN[case] % SPAM_TEXT)).verdict == "spam"
    plain = classify_raw(classifier, mail.make_html(f"<p>{SPAM_TEXT}</p>"))
    padded = classify_raw(classifier, mail.make_html(f"<p>{SPAM_TEXT}</p>" + POSSIBLY_HIDDEN[case] % PADDING))
    assert padded.log_odds == pytest.approx(plain.log_odds, abs=0.3)


def test_white_text_on_dark_background_is_visible():
    markup = '<style>[class="c"]{background:#123}</style><div class=c><p style="color:#fff">seen'
    assert Message(mail.make_html(markup)).certain_text.strip() == "seen"


@pytest.mark.parametrize("layout", ["{spam} {padding}", "{padding:.3000} {spam} {padding:.3000}", "{padding} {spam}"])
def test_visible_padding_is_offset_by_padding_contribution(classifier, layout):
    classification = classify_raw(
        classifier,
        mail.compose_message(
            layout.format(spam=mail.generate_words("spam", 180), padding=PADDING), mail.generate_words("spam", 4)
        ),
    )
    contributions = classification.breakdown.to_dict()
    assert classification.verdict == "spam"
    assert contributions["(filler left out)"] > 0
    assert sum(contributions.values()) == pytest.approx(classification.log_odds)


def test_repeated_word_does_not_trigger_padding_correction(classifier):
    word = mail.WORDS["spam"][0]
    assert (
        "(filler left out)"
        not in classify_raw(classifier, mail.compose_message(PADDING + f" {word}" * 150)).breakdown.to_dict()
    )


def make_message_with_attachment(content, *attachment_arguments):
    return mail.make_multipart("mixed", "\nSee", make_attachment(content, *attachment_arguments))


MESSAGES_BY_FORMAT = {
    "an invitation": mail.compose_message(make_invitation("See " + SPAM_TEXT), headers="Content-Type: text/calendar\n"),
    "an invitation as an alternative": mail.make_multipart(
        "alternative", "Content-Type: text/html\n\nSee", "Content-Type: text/calendar\n\n" + make_invitation(SPAM_TEXT)
    ),
    "an invitation as a file": make_message_with_attachment(make_invitation(SPAM_TEXT)),
    "HTML under no type": make_message_with_attachment(f"\ufeff<!-- a -->\n<HTML><p>{SPAM_TEXT}"),
    "HTML under a picture's type": make_message_with_attachment(f"<div>{SPAM_TEXT}", "image/png"),
    "HTML by its name alone": make_message_with_attachment(
        f"{' ' * 3000}<u>{SPAM_TEXT}".encode("utf-16"), "application/x", "A.HTM"
    ),
    "HTML with a large logo": make_message_with_attachment(
        f'<img src="data:,{"A1b2" * 30_000}">{SPAM_TEXT}', "text/html"
    ),
    "SVG": make_message_with_attachment(
        f'<?xml version="1.0"?><svg><desc>no</desc><text>{SPAM_TEXT}</text></svg>', "image/svg+xml"
    ),
    "a message under no type": make_message_with_attachment(mail.compose_message(SPAM_TEXT, "")),
    "alt text": mail.make_html(f'See<img src="cid:a" alt="{SPAM_TEXT}">'),
    "PDF": make_message_with_attachment(make_pdf(SPAM_TEXT)),
    **{
        f"PDF encrypted with {algorithm}": make_message_with_attachment(encrypt_pdf(make_pdf(SPAM_TEXT), algorithm))
        for algorithm in ("RC4-128", "AES-128", "AES-256")
    },
    "Word": make_message_with_attachment(
        make_docx(make_run(SPAM_TEXT[:3]) + make_run(SPAM_TEXT[3:])), "application/zip", "a.DOCX"
    ),
    "Word with hidden runs": make_message_with_attachment(
        make_docx(make_run(PADDING, "<w:vanish/>") + make_run(SPAM_TEXT))
    ),
    "Word with a renamed main part": make_message_with_attachment(
        make_docx(make_run(SPAM_TEXT), path="a/b.xml"), "application/msword"
    ),
    "Word 97": make_message_with_attachment(make_doc(SPAM_TEXT[:100], SPAM_TEXT[100:]), "application/msword", "a.doc"),
    "RTF": make_message_with_attachment(
        make_rtf(r"{\pict " + "0123456789abcdef\n" * 30_000 + "}" + SPAM_TEXT), "application/msword"
    ),
    "RTF as the body": mail.compose_message(make_rtf("See " + SPAM_TEXT), headers="Content-Type: text/rtf\n"),
    "TNEF": make_message_with_attachment(make_tnef(SPAM_TEXT), "application/ms-tnef", "winmail.dat"),
    "opaque S/MIME": make_attachment(
        make_signed_message(mail.make_html("See " + SPAM_TEXT)), "application/pkcs7-mime", "smime.p7m"
    ).encode(),
}


@pytest.mark.parametrize("case", MESSAGES_BY_FORMAT)
def test_text_is_extracted_from_format(case):
    assert extract_text(MESSAGES_BY_FORMAT[case]) == "See " + SPAM_TEXT


@pytest.mark.parametrize(
    "case", ["HTML under no type", "a message under no type", "PDF", "Word", "Word 97", "RTF", "TNEF", "opaque S/MIME"]
)
def test_copy_without_attachments_records_removed_text(case):
    copy = Message(Message(MESSAGES_BY_FORMAT[case]).copy_without_attachments())
    assert copy.text.strip() in ("See", "")
    assert copy.has_attached_text
    assert not Message(Message(make_message_with_attachment(b"\x89PNG")).copy_without_attachments()).has_attached_text


@pytest.mark.parametrize(
    "drawing", [b"0 0 m " * 80_000, b" " * 50_000_000], ids=["many operators", "decompression bomb"]
)
def test_pdf_over_work_limit_yields_links(drawing):
    message = Message(make_message_with_attachment(make_pdf(SPAM_TEXT, "https://lure.example/a", drawing)))
    assert message.text.strip() == "See"
    assert message.urls == ["https://lure.example/a"]


@pytest.mark.parametrize(
    "content",
    [
        make_docx(make_run("Приз"), "https://lure.example/a"),
        make_doc('\x13 HYPERLINK "https://lure.example/a" \x14', "Приз\x15"),
        make_rtf(r"""{\field{\*\fldinst{HYPERLINK "https://lure.example/a"}}{\fldrslt{\'cf\'f0\u1080?\'e7}}{}}"""),
    ],
)
def test_word_document_yields_unicode_text_with_links(content):
    message = Message(make_message_with_attachment(content))
    assert "приз" in tokens(words, message)
    assert message.urls == ["https://lure.example/a"]


def test_signed_content_is_read_from_chunks_of_indefinite_length():
    prefix = bytes.fromhex("3080 0609 2a864886f70d010702 a080 3080 020101 3100 3080 0609 2a864886f70d010701 a080 2480")
    content = prefix + b"\4\5\r\nwin\4\x81\5 cash" + bytes(6) + b"\4\2no"
    assert extract_text(make_attachment(content, "application/pkcs7-mime").encode()) == "win cash"


SAMPLE_FILES = [
    make_pdf("a"),
    make_tnef("a"),
    make_signed_message(b"\r\na"),
    make_doc("a"),
    make_docx(make_run("a")),
    make_rtf("a"),
]


@given(st.sampled_from(SAMPLE_FILES), st.integers(8, 600), st.binary(max_size=8))
def test_corrupt_attachment_does_not_affect_body_text(content, offset, replacement):
    offset %= len(content)
    assert Message(
        make_message_with_attachment(content[:offset] + replacement + content[offset + 4 :])
    ).text.startswith("See")


@pytest.mark.parametrize(
    ("text", "label"),
    [("Grüße 1+1", "UTF-7"), ("無料①", "cp932"), ("免费", "cp936"), ("똠방", "cp949"), ("été ñ", "cp850")],
)
def test_mail_specific_charset_labels_are_decoded(text, label):
    assert extract_text(encode_message(text, label, label)) == text


def test_flowed_lines_are_joined_according_to_delsp():
    flowed = "Content-Type: text/plain; format=flowed; DelSp=%s\n"
    assert extract_text(mail.compose_message("mort \ngage  \nrates", headers=flowed % "Yes")) == "mortgage rates"
    assert extract_text(mail.compose_message("low \nrates", headers=flowed % "no")) == "low rates"


@pytest.mark.parametrize(
    ("obfuscated", "plain"),
    [
        ("\u202e!eerf\u202c \u202eezirp hsac\u202c now", "free! cash prize now"),
        ("\u202eh\u202c\u202esac \u202d500\u202c niw\u202c", "win 500 cash"),
        ("ꜰʀᴇᴇ ᴄᴀꜱʜ 🅿🆁🅸🆉🅴 ɡrɑnt", "free cash prize grant"),
        (
            "f\u0336r\u0336e\u0336e\u0336 ca\u0332sh p\u0301r\u0301i\u0301\u0316ze с\u0336к\u0336и\u0336дка",
            "free cash prize скидка",
        ),
        ("lօgin ᏢayPal ѕесurе Іnvoice banк", "login paypal secure invoice bank"),
    ],
)
def test_obfuscated_words_are_normalized(obfuscated, plain):
    assert extract_words(encode_message(obfuscated)) == extract_words(encode_message(plain))


@pytest.mark.parametrize(
    "text",
    ["сор рок мой мои", "και καί νερο ορο", "ma má mà mả mã mạ", "سلام مالس", "ılık ilik", "किताब कताब", "ɛnyɛ enye"],
)
def test_folding_preserves_distinct_words(text):
    assert fold_text(text).decode().split() == text.split()


@pytest.mark.parametrize(
    ("split", "plain"),
    [
        ("C l a i m   y o u r   p r i z e   o n   t o p", "Claim your prize on top"),
        ("a g.u.a.r.a.n.t.e.e.d w-i-n, f_r_e_e c*a*s*h!", "a guaranteed win, free cash!"),
        ("с к и д к а  и  G·r·ü·ß·e", "скидка и Grüße"),
        ("ｆ\xa0ｒ\xa0ｅ\xa0ｅ now", "free now"),
    ],
)
def test_separated_letters_are_joined(split, plain):
    assert extract_words(encode_message(split)) == extract_words(encode_message(plain))


def test_abbreviations_and_numbers_are_not_joined():
    assert fold_text("U.S.A. e.g. 1 2 3 4 5, am I a b") == b"u.s.a. e.g. 1 2 3 4 5, am i a b"


def test_overridden_arabic_is_not_reversed():
    assert extract_text(encode_message("\u202eسلام\u202c")) == "سلام"


def test_bdo_element_reverses_text():
    assert extract_text(mail.make_html("<bdo dir=rtl>hs<b>ac</b></bdo>")) == "cash"


def test_encoded_name_that_shows_another_domain_is_flagged():
    raw = b"From: =?utf-8?q?help=40bank.example?= <desk@example.org>\n\nHello"
    assert "from name shows another domain" in tokens(header_flags, Message(raw))


def test_only_valid_pgp_armor_is_excluded_from_text():
    lines = f"{'hQEMA5+x/' * 7}\n" * 20 + "Zm9v==\n=AbC1"
    armoured = "-----BEGIN PGP MESSAGE-----\nVersion: 2\n\n%s\n-----END PGP MESSAGE-----"
    assert tokens(words, Message(mail.compose_message(armoured % lines))) == set()
    assert extract_text(mail.compose_message(armoured % SPAM_TEXT)) == SPAM_TEXT
