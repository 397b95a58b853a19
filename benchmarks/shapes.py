"""Synthetic messages of the types that old corpora lack."""

import base64
import random

from tests.support import mail


def _make_note(number):
    return mail.compose_message(
        "\n".join(mail.generate_words("ham", 12, (number, line)) for line in range(14)), f"Note {number}"
    )


def _make_chinese_message(number):
    generator = random.Random(number)
    lines = [
        "".join(chr(0x4E00 + int(generator.paretovariate(0.4)) % 3000) for _ in range(38)) + "。" for _ in range(40)
    ]
    headers = "Content-Type: text/plain; charset=gb2312\nContent-Transfer-Encoding: base64\n"
    return mail.compose_message(base64.encodebytes("\n".join(lines).encode("gbk")), f"Note {number}", headers)


def _make_message_with_attachment(number):
    content = base64.encodebytes(random.Random(number).randbytes(18_500_000)).decode()
    headers = "Content-Type: application/pdf; name=a.pdf\nContent-Transfer-Encoding: base64\n"
    return mail.make_multipart("mixed", "\n" + mail.generate_words("ham", 60, number), f"{headers}\n{content}")


# The message factory and the message count for each type.
SHAPES = {
    "1 KB notes": (_make_note, 10_000),
    "100 KB HTML": (lambda number: mail.make_newsletter(mail.generate_words("ham", 900, number), number), 600),
    "Chinese text": (_make_chinese_message, 4000),
    "25 MB attachments": (_make_message_with_attachment, 10),
}
