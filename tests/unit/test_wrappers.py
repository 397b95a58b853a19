"""Wrappers, subject tags and headers added by other filters or by reporters are excluded from training examples."""

import base64
import os

import pytest

from bayesfilter import Message
from bayesfilter.config import load_settings
from bayesfilter.mail.wrappers import find_originals
from tests.support import mail
from tests.support.mailboxes import ORIGINAL_PART, wrap_like_spamassassin, wrap_message

SPAM = mail.compose_message("claim your prize", "Your notice")
SETTINGS = load_settings(os.devnull, domains=["example.net"], authserv_ids=["mx.example.net"])
INTERNAL_HOP = b"Received: from laptop (laptop [192.168.1.7]) by mx.example.net (Postfix) with ESMTP; date\r\n"
EXTERNAL_HOP = b"Received: from out (out.example [203.0.113.9]) by mx.example.net (Postfix) with ESMTPS; date\r\n"
AUTHENTICATED_HOP = EXTERNAL_HOP.replace(b"ESMTPS", b"ESMTPSA")
SIGNED = b"Authentication-Results: mx.example.net; dkim=pass header.d=example.net\r\n"


def extract_examples(extractor, raw, label="spam"):
    originals = find_originals(Message(raw), SETTINGS, label)
    return [
        (original.identity, features.keys.tolist())
        for original, features in zip(originals, extractor.extract(originals), strict=True)
    ]


FILE_PART_HEADERS = 'Content-Type: application/octet-stream; name="x.eml"\r\nContent-Transfer-Encoding: base64'
SUBJECT_TAGS = [
    "***SPAM***",
    "*** SPAM ***",
    "[SPAM]",
    "{Spam?}",
    "[Spam: 7.1]",
    "*****SPAM(12.5)*****",
    "SPAM:",
    "[Suspected Spam]",
]
VERDICT_HEADERS = [
    "X-YahooFilteredBulk",
    "X-Apple-MoveToFolder",
    "X-UI-Filterresults",
    "X-ICL-SCORE",
    "X-CMAE-Analysis",
]


@pytest.mark.parametrize(
    "raw",
    [
        wrap_message(SPAM),
        INTERNAL_HOP + wrap_message(SPAM, "Subject: got through"),
        INTERNAL_HOP + AUTHENTICATED_HOP + wrap_message(SPAM),
        SIGNED + EXTERNAL_HOP + wrap_message(SPAM),
        wrap_message(SPAM, note="A long disclaimer. " * 1000),
        wrap_message(base64.encodebytes(SPAM), part=FILE_PART_HEADERS),
        wrap_message(SPAM, "Subject: abuse", kind="report; report-type=feedback-report"),
        wrap_like_spamassassin(SPAM),
        wrap_message(wrap_like_spamassassin(SPAM).replace(b"outer", b"inner")),
        *(SPAM.replace(b"Subject: ", f"Subject: {tag} ".encode()) for tag in SUBJECT_TAGS),
        *(f"{name}: 5\r\n".encode() + SPAM for name in VERDICT_HEADERS),
    ],
)
def test_example_equals_that_of_unwrapped_message(extractor, raw):
    assert extract_examples(extractor, raw) == extract_examples(extractor, SPAM)


@pytest.mark.parametrize(
    "raw",
    [
        wrap_message(SPAM, "Subject: Failure", kind="report; report-type=delivery-status"),
        b"Return-Path: <>\r\n" + wrap_message(SPAM, "Subject: Sorry"),
        wrap_message(SPAM, "Subject: Undelivered Mail Returned to Sender"),
        wrap_message(SPAM, "Subject: Digest\r\nList-Id: <news.example.org>"),
    ],
)
def test_bounce_or_list_mail_is_not_unwrapped(raw):
    assert [original.identity for original in find_originals(Message(raw), SETTINGS, "spam")] == [Message(raw).identity]


FORGED = {
    "from outside": EXTERNAL_HOP + wrap_message(SPAM),
    "with a forged login": EXTERNAL_HOP + AUTHENTICATED_HOP + wrap_message(SPAM),
    "with a login in the HELO name": EXTERNAL_HOP.replace(b"from out", b"from a by b with ESMTPSA")
    + wrap_message(SPAM),
    "through a proxy and this filter": b"X-Bayesfilter: unsure\r\n" + INTERNAL_HOP + wrap_message(SPAM),
    "an abuse report": EXTERNAL_HOP + wrap_message(SPAM, "Subject: abuse", kind="report; report-type=feedback-report"),
    "a short note without trace fields": wrap_message(SPAM, "Subject: hello"),
    "SpamAssassin's, from outside": EXTERNAL_HOP + wrap_like_spamassassin(SPAM),
    "SpamAssassin's, without its stamp": wrap_message(SPAM, part=ORIGINAL_PART),
    "SpamAssassin's, with many parts": wrap_like_spamassassin(
        (b"\r\n--outer\r\n%s\r\n\r\n" % ORIGINAL_PART.encode()).join([SPAM] * 170)
    ),
}


@pytest.mark.parametrize("label", ["spam", "ham", None])
@pytest.mark.parametrize("case", FORGED)
def test_forgeable_wrapper_is_not_unwrapped(case, label):
    message = Message(FORGED[case])
    assert find_originals(message, SETTINGS, label) == [message]


@pytest.mark.parametrize("case", FORGED)
def test_trusted_wrapper_is_always_unwrapped(case):
    originals = find_originals(Message(FORGED[case]), SETTINGS, "spam", is_trusted=True)
    assert {original.identity for original in originals} == {Message(SPAM).identity}


def test_tag_is_removed_from_encoded_subject():
    assert Message(mail.compose_message("hello", "=?utf-8?q?***SPAM***_Gr=C3=BC=C3=9Fe?=")).subject == "Grüße"


def test_ham_is_unwrapped_only_with_forward_subject(extractor):
    assert extract_examples(extractor, wrap_message(SPAM), "ham") == extract_examples(extractor, SPAM)
    assert extract_examples(extractor, wrap_message(SPAM, "Subject: Is this real?"), "ham") != extract_examples(
        extractor, SPAM
    )


def test_only_spamassassin_wrapper_is_unwrapped_without_label(extractor):
    assert extract_examples(extractor, wrap_message(SPAM), None) != extract_examples(extractor, SPAM)
    assert extract_examples(extractor, wrap_like_spamassassin(SPAM), None) == extract_examples(extractor, SPAM)


@pytest.mark.parametrize("subject", ["Spam: what to do?", "[SAtalk] junk mail", "Bulk order - 5 crates", "(spammers)"])
def test_subject_that_mentions_spam_is_unchanged(subject):
    assert Message(mail.compose_message("hello", subject)).subject == subject
