"""Decoding of text whose charset or content type is missing or wrong."""

import base64
import random

import pytest

from bayesfilter import Message
from tests.support import mail
from tests.support.documents import make_attachment
from tests.support.mailboxes import make_zip
from tests.unit.helpers import encode_message, extract_text, extract_words

RUSSIAN = "Только сегодня дарим скидку на весь товар, успейте оформить заказ"
JAPANESE = "本日限定の特別セールです。今すぐ会員登録してください。"
CHINESE = "本公司长期提供各类正规发票，价格优惠，欢迎来电咨询。"
KOREAN = "오늘만 특별 할인 행사를 진행합니다 지금 바로 신청하세요"
GERMAN = "Schöne Grüße aus München, wir würden uns über Ihre Rückmeldung freuen"


@pytest.mark.parametrize("label", ["", "us-ascii", "utf-8", "iso-8859-1", "no-such-charset", "İbm437"])
@pytest.mark.parametrize(
    ("text", "codec"),
    [
        (RUSSIAN, "cp1251"),
        (RUSSIAN, "koi8-r"),
        (RUSSIAN, "utf-8"),
        (JAPANESE, "shift_jis"),
        (JAPANESE, "euc_jp"),
        (JAPANESE, "iso2022_jp"),
        (CHINESE, "gbk"),
        (KOREAN, "euc_kr"),
        (GERMAN, "cp1252"),
        (GERMAN, "utf-8"),
        ("Save £5", "cp1252"),
    ],
)
def test_missing_or_default_charset_is_detected(text, codec, label):
    assert extract_text(encode_message(text, label, codec)) == text


@pytest.mark.parametrize(
    ("text", "label", "codec"),
    [
        (JAPANESE, "iso-2022-jp", "shift_jis"),
        (JAPANESE, "iso-2022-jp", "utf-8"),
        (JAPANESE, "shift_jis", "iso2022_jp"),
        (CHINESE, "gb2312", "utf-8"),
        (RUSSIAN, "koi8-r", "utf-8"),
        ("plain text", "utf-16", "ascii"),
    ],
)
def test_wrong_charset_is_overridden_by_detection(text, label, codec):
    assert extract_text(encode_message(text, label, codec)) == text


def test_repeated_bullets_do_not_override_latin_charset():
    assert extract_text(encode_message("£5 •••••••• café", "iso-8859-1", "cp1252")) == "£5 •••••••• café"


def test_wrong_meta_charset_is_overridden_by_detection():
    assert extract_text(mail.make_html(f"<meta charset=utf-8><p>{RUSSIAN}".encode("cp1251"))) == RUSSIAN


def test_invalid_bytes_in_a_comment_do_not_change_the_charset():
    assert extract_text(mail.make_html(b"<!--" + b"\xe0" * 5000 + b"-->" + RUSSIAN.encode())) == RUSSIAN


def test_utf_8_is_decoded_despite_windows_1252_footer():
    assert extract_text(mail.make_html("it’s here".encode() + b" \xa9 2027 \xae")).startswith("it’s here")


def test_iso_2022_jp_has_half_width_katakana_and_nec_symbols():
    raw = mail.compose_message(b"\x1b(I:^9\x1b$B-!-j\x1b(B", headers="Content-Type: text/plain; charset=iso-2022-jp\n")
    assert extract_words(raw) == extract_words(encode_message("ゴケ①㈱"))


def test_iso_2022_jp_encoded_words_are_joined_without_an_error():
    words = [base64.b64encode(text.encode("iso2022_jp")).decode() for text in ("特別", "セール")]
    assert (
        Message(mail.compose_message("", " ".join(f"=?iso-2022-jp?b?{word}?=" for word in words))).subject
        == "特別セール"
    )


@pytest.mark.parametrize(
    ("text", "codec", "identity"), [(RUSSIAN, "cp1251", "d0ac0f0dad54"), (JAPANESE, "iso2022_jp", "5fd1934b2f65")]
)
def test_raw_headers_are_detected_without_changing_the_stored_identity(text, codec, identity):
    message = Message(f"Subject: {text}\n\nhello".encode(codec))
    assert message.subject == text
    assert message.identity.hex()[:12] == identity


NOISE = random.Random(1).randbytes(3000)
BINARY_FILES = [b"\xff\xd8\xff\xe0" + NOISE, make_zip({"a.dat": NOISE}), b"MZ\x90\0\3" + bytes(200) + NOISE]


@pytest.mark.parametrize("content", BINARY_FILES)
@pytest.mark.parametrize("name", ["a.bin", "a.txt", None])
def test_binary_file_declared_as_text_yields_no_words(content, name):
    inline = "Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(content).decode()
    assert (
        extract_text(
            mail.make_multipart("mixed", "\nSee", make_attachment(content, "text/plain", name) if name else inline)
        )
        == "See"
    )


@pytest.mark.parametrize("prefix", [b"\xff\xd8\xff\xe0", b"\0" * 500, NOISE])
def test_binary_data_before_the_text_does_not_hide_it(prefix):
    spam_text = mail.generate_words("spam", 40)
    raw = mail.compose_message(
        base64.encodebytes(prefix + b" " + spam_text.encode()), headers="Content-Transfer-Encoding: base64\n"
    )
    assert set(spam_text.split()) <= extract_words(raw)
