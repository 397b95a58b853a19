"""The extracted text is the text that a mail client displays."""

import base64
import unicodedata

import pytest

from bayesfilter import Message
from bayesfilter.testing import tokens
from bayesfilter_plugins import bigrams, headers, words
from tests.support import mail
from tests.unit.helpers import ENCODERS, encode_message, extract_text, extract_words

SPAM_TEXT = mail.generate_words("spam", 40)
HAM_TEXT = mail.generate_words("ham", 500)


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize(
    ("text", "label", "codec"),
    [
        ("無料のセール", "ISO-2022-JP", "iso2022_jp"),
        ("無料のセール①", "Shift_JIS", "cp932"),
        ("朱镕基 發票", "gb2312", "gbk"),
        ("免费发票", '"x-gbk"', "gbk"),
        ("똠방각하", "ks_c_5601-1987", "cp949"),
        ("สวัสดีครับ", "windows-874", "cp874"),
        ("שלום", "iso-8859-8-i", "iso8859_8"),
        ("Привет мир", "cp1251", "cp1251"),
        ("œuvre €5", "latin1", "cp1252"),
        ("cafe babe", "hex", "ascii"),
        ("Grüße", "no-such-charset", "utf-8"),
    ],
)
def test_words_are_independent_of_encoding(text, label, codec, encoding):
    raw = encode_message(f"{text}\nend", label, codec, encoding)
    assert extract_text(raw) == f"{text} end"
    assert (
        extract_words(raw)
        == extract_words(raw.replace(b"\r\n", b"\n"))
        == extract_words(encode_message(f"{text}\nend"))
    )


def test_invalid_byte_does_not_affect_surrounding_text():
    raw = mail.compose_message(
        "無料".encode("sjis") + b"\x81\xff " + "セール".encode("sjis"),
        headers="Content-Type: text/plain; charset=sjis\n",
    )
    assert set("無料セール") <= extract_words(raw)


def test_encoded_words_split_inside_character_are_joined():
    subject_bytes = "日本語 café".encode()
    encoded_words = "\n ".join(
        f"=?UTF-8?B?{base64.b64encode(piece).decode()}?="
        for piece in (subject_bytes[:4], subject_bytes[4:-1], subject_bytes[-1:])
    )
    assert (
        Message(mail.compose_message("", f"Re: {encoded_words} =?latin1?q?_d=E9j=E0?= vu")).subject
        == "Re: 日本語 café déjà vu"
    )


def test_raw_headers_are_read_in_the_bodys_charset():
    assert Message("Subject: Привет\nContent-Type: text/plain; charset=koi8-r\n\n".encode("koi8-r")).subject == "Привет"


@pytest.mark.parametrize(
    ("obfuscated", "plain"),
    [
        ("vi\u200bag\u00adra ch\u2060e\ufeffap", "viagra cheap"),
        ("ＦＲＥＥ 𝐜𝐚𝐬𝐡 ﬁnance", "free cash finance"),
        ("Раypаl Вank οffer", "paypal bank offer"),
        ("cкидкa", "скидка"),
        ("STRASSE ПРИВЕТ", "straße привет"),
        ("it’s\u00a0here", "it's here"),
        (unicodedata.normalize("NFD", "café 한국어 ガイド ") * 40, "café 한국어 ガイド"),
    ],
)
def test_obfuscated_words_are_normalized(obfuscated, plain):
    assert extract_words(encode_message(obfuscated)) == extract_words(encode_message(plain))


def test_single_script_words_are_not_folded():
    assert extract_words(encode_message("сор cop")) == {"сор", "cop"}


@pytest.mark.parametrize("text", ["免费发票", "むりょう", "무료배송", "ลดรา"])
def test_scripts_without_spaces_are_tokenized_by_character(text):
    message = Message(encode_message(f"abc{text}"))
    assert tokens(words, message) == {"abc", *text}
    assert f"{text[1]} {text[2]}" in tokens(bigrams, message)


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("V<b>ia</b>g<!-- x -->r<span></span>&#97;<p>one<br>two</p><table><td>a<td>b", "Viagra one two a b"),
        ("<title>t</title><style>p{}</style><script>x='<p>'</script>seen</body></html> too", "seen too"),
        ('a<span style="DISPLAY : None !important"><b style="display:block">no</b></span>b', "ab"),
        ('<div style="font-size:0">no<p style="font-size:14px">seen</p><p style="font-size:2em">no</p></div>', "seen"),
        ('<div style="visibility:hidden">no<p style="visibility:visible">seen</p></div>', "seen"),
        ('<p hidden>no</p><p style="opacity:0">no</p><p style="height:0;overflow:hidden">no</p>seen', "seen"),
        ('<p style="position:absolute;left:-9999px">no</p><p style="height:0">seen</p>', "seen"),
        ('<font color="#FFF">no</font><table bgcolor="navy"><td><font color="white">seen', "seen"),
        ('<div style="background:url(a.png)"><p style="color:#fff">seen</p></div>', "seen"),
        (
            '<style>.a, p.b {display:none} @media print {.c {display:none}}</style><p class="x b">no<p class=c>seen',
            "seen",
        ),
        ('<style>td {background:#000}</style><table><tr><td style="color:#fff">seen</td></tr></table>', "seen"),
        ('<style>div p {font-size:9pt} b i {display:none}</style><div style="font-size:0"><p><i>seen', "seen"),
        ("<style>.a {display:none} @media screen {.a {display:block}}</style><p class=a>seen", "seen"),
        ("", ""),
    ],
)
def test_html_text_is_rendered_text(markup, expected):
    assert extract_text(mail.make_html(markup)) == expected


def test_hidden_text_is_stored_separately():
    assert Message(mail.make_html('seen<div style="display:none">secret</div>')).html.hidden_text == "secret"


BASE64 = "Content-Transfer-Encoding: base64\n"
MALFORMED = {
    "no padding": mail.compose_message("cmVhZCBtZQ", headers=BASE64),
    "padding in the middle": mail.compose_message("cmVhZA==\nIG1l", headers=BASE64),
    "stray characters": mail.compose_message("cmVh!ZCB*tZQ==", headers=BASE64),
    "a list's footer": mail.compose_message("cmVhZCBtZQ==\n\n-- \nUnsubscribe at any time", headers=BASE64),
    "boundary never occurs": mail.compose_message("read me", headers="Content-Type: multipart/mixed; boundary=never\n"),
    "another boundary": mail.make_multipart("mixed", f"{BASE64}\ncmVhZCBtZQ==").replace(b'"edge"', b"other"),
    "no closing boundary": mail.make_multipart("mixed", "\nread me").replace(b"--edge--", b""),
    "a leading space": b" odd\r\n" + mail.compose_message("cmVhZCBtZQ==", headers=BASE64),
    "a broken fold": mail.compose_message("cmVhZCBtZQ==", "one\ntwo", f"{BASE64}Content-Type: text/plain\n"),
    "no blank line": b"From: a@example.org\r\nread me\r\n",
    "no header": b"read me",
    "an invalid content type": mail.compose_message("read me", headers="Content-Type: ;;;\n"),
    "an empty HTML alternative": mail.make_multipart("alternative", "\nread me", "Content-Type: text/html\n\n"),
    "an attached message": mail.make_multipart("mixed", "Content-Type: message/rfc822\n\nSubject: read\n\nme"),
    "an encoded message": mail.make_multipart("mixed", f"Content-Type: message/rfc822\n{BASE64}\nVG86IHgKCnJlYWQgbWU="),
    "a digest": mail.make_multipart("digest", "\nSubject: read\n\nme"),
    "attached text": mail.make_multipart("mixed", "Content-Disposition: attachment\n\nme", "\nread"),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_text_is_extracted_from_irregular_mime(case):
    assert extract_text(MALFORMED[case]) == "read me"


def make_large_attachment(content_type):
    content = base64.encodebytes(HAM_TEXT.encode() * 2200).decode()
    return f"Content-Type: {content_type}\nContent-Disposition: attachment; filename=a\n{BASE64}\n{content}"


EVASIONS = {
    "500 hidden ham words": lambda: mail.make_html(f'<div style="font-size:0">{HAM_TEXT}</div>{SPAM_TEXT}'),
    "a harmless alternative": lambda: mail.make_multipart(
        "alternative", f"Content-Type: text/html\n\n{SPAM_TEXT}", f"\n{HAM_TEXT}"
    ),
    "5 MB of attachment first": lambda: mail.make_multipart(
        "mixed", make_large_attachment("application/pdf"), f"\n{SPAM_TEXT}"
    ),
    "5 MB of attached text first": lambda: mail.make_multipart(
        "mixed", make_large_attachment("text/plain"), f"\n{SPAM_TEXT}"
    ),
    "blank lines around": lambda: mail.compose_message("\n" * 400_000 + SPAM_TEXT + " \n" * 200_000 + "."),
    "5 MB of spaces first": lambda: mail.compose_message(" " * 5_000_000 + SPAM_TEXT),
    "5 MB of spaces around": lambda: mail.compose_message(" " * 5_000_000 + SPAM_TEXT + " " * 5_000_000),
    "punctuation around": lambda: mail.compose_message("." * 100_000 + SPAM_TEXT + "=" * 100_000),
    "zero-width padding": lambda: mail.make_html("&zwnj;&nbsp;" * 50_000 + SPAM_TEXT + "&zwnj;&nbsp;" * 50_000),
    "a long comment": lambda: mail.make_html(f"<!-- {HAM_TEXT * 300} -->{SPAM_TEXT}"),
    "a 5 MB inline image": lambda: mail.make_html(f'<img src="data:image/png;base64,{"QUJD" * 1_250_000}">{SPAM_TEXT}'),
    "empty tags first": lambda: mail.make_html("<i></i>" * 30_000 + SPAM_TEXT),
    "empty parts first": lambda: mail.make_multipart("mixed", *["\n"] * 900, f"\n{SPAM_TEXT}"),
}


@pytest.mark.parametrize("case", EVASIONS)
def test_padding_does_not_hide_the_text(classifier, case):
    message = Message(EVASIONS[case]())
    assert set(SPAM_TEXT.split()) <= tokens(words, message) <= {*SPAM_TEXT.split(), ".", "=", "=" * 8, "." * 8}
    assert classifier.classify([message])[0].verdict == "spam"


@pytest.mark.parametrize("label", ["ham", "spam"])
def test_newsletter_is_classified_by_its_text(classifier, label):
    text = mail.generate_words(label, 300)
    message = Message(mail.make_newsletter(text))
    assert message.text.split() == text.split()
    assert len(tokens(headers, message)) < 40
    assert classifier.classify([message])[0].verdict == label


def test_cr_line_endings_are_normalized():
    with_cr = Message(mail.make_ham().replace(b"\n", b""))
    with_crlf = Message(mail.make_ham())
    assert with_cr.raw == with_crlf.raw
    assert with_cr.identity == with_crlf.identity


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<p>From today you win</p>", "From today you win"),
        ("<p><b>From</b> here, <i>From there</i>", "From here, From there"),
        ("<p\n>From today</p\n>From now on", "From today From now on"),
        ("<p>Win\n>From today", "Win From today"),
    ],
)
def test_closing_bracket_before_from_is_not_mbox_quoting(markup, expected):
    assert extract_text(mail.make_html(markup)) == expected


def test_mbox_quoting_is_undone_at_the_start_of_a_line_only():
    quoted = Message(mail.compose_message("1 < 2\n>From here\n>>From there\na->From b"))
    assert quoted.text == "1 < 2\nFrom here\nFrom there\na->From b"
    assert quoted.identity == Message(mail.compose_message("1 < 2\nFrom here\n>From there\na->From b")).identity


EXTERNAL_HOP = "Received: from out.example (out.example [198.51.100.7]) by mx"


@pytest.mark.parametrize(
    ("received", "is_internal"),
    [
        ("from localhost (localhost [127.0.0.1]) by mx (Postfix) with ESMTP", True),
        ("from filter (unknown [IPv6:::1]) by mx; Mon, 4 Jan 2027 10:00:00 +0000", True),
        ("from mx ([10.1.2.3]) by store with LMTP", True),
        ("from mx by store with LMTP id x", True),
        ("by mx (Postfix, from userid 0) id 4A", True),
        ("from [127.0.0.1] (unknown [203.0.113.9]) by mx", False),
        ("from localhost ([2001:db8::1] helo=[10.0.0.1]) by mx", False),
        ("from out.example by mx", False),
    ],
)
def test_leading_internal_received_fields_are_omitted(received, is_internal):
    earlier_fields = [EXTERNAL_HOP, "Received: from localhost ([127.0.0.1]) by out.example"]
    lines = Message("\n".join([f"Received: {received}", *earlier_fields, "", "text"]).encode()).headers.lines
    assert lines == (earlier_fields if is_internal else [f"Received: {received}", *earlier_fields])


@pytest.mark.parametrize("forged", ["X-Bayesfilter: ham", "X-Bayesfilter\f: ham", "x-spam-flag\0 : NO"])
@pytest.mark.parametrize("position", range(5))
def test_forged_verdict_header_does_not_affect_other_headers(forged, position):
    fields = [EXTERNAL_HOP, "Content-Transfer-Encoding: base64", "From: a@example.org", "X-Mailer: Bulk"]
    message = Message("\n".join([*fields[:position], forged, *fields[position:], "", "cmVhZCBtZQ=="]).encode())
    assert message.headers.lines == fields
    assert message.text == "read me"
