"""The milter protocol, without a socket."""

import struct

import pytest

from bayesfilter.frontends.milter.protocol import CONTINUE, Connection, ProtocolError, encode_packet
from tests.support import mail
from tests.support.milter import NEGOTIATION, encode_greeting, encode_message_packets

MESSAGE = b"X-Spam-Flag: NO\r\nFolded: a\r\n\tb\r\nx-spam-flag:YES\r\n" + mail.make_ham()
MAIL = encode_packet(b"M", b"<a@example.org>\0BODY=8BITMIME\0")
WIRE = (
    NEGOTIATION
    + encode_greeting(b"198.51.100.7")
    + MAIL
    + encode_message_packets(MESSAGE, [b"<b@x>\0NOTIFY=NEVER", b"<c@x>"])
)


@pytest.mark.parametrize("chunk_size", [1, 3, 50, len(WIRE)])
def test_parsing_is_independent_of_chunk_size(chunk_size):
    connection = Connection()
    responses = b"".join(
        connection.receive(WIRE[start : start + chunk_size]) for start in range(0, len(WIRE), chunk_size)
    )
    assert responses[4:5] == b"O"
    assert connection.is_message_complete
    envelope = connection.build_envelope()
    assert envelope.mail_argument == "<a@example.org> BODY=8BITMIME"
    assert envelope.client == "198.51.100.7"
    assert envelope.rcpt_arguments == ("<b@x> NOTIFY=NEVER", "<c@x>")
    assert connection.transaction.take_content() == MESSAGE


def test_header_changes_are_encoded_in_reverse_order():
    connection = Connection()
    connection.receive(WIRE)
    removals = b"".join(encode_packet(b"m", struct.pack(">I", number) + b"x-spam-flag\0\0") for number in (2, 1))
    additions = b"".join(encode_packet(b"i", bytes(4) + field) for field in (b"B\0 2\0", b"A\0 1\0"))
    assert (
        connection.encode_header_changes([("A", "1"), ("B", "2")], ["x-bayesfilter", "x-spam-flag"])
        == removals + additions
    )


def test_protocol_version_2_gets_reply_to_every_command():
    connection = Connection()
    assert connection.receive(encode_packet(b"O", struct.pack(">III", 2, 0x3F, 0x7F)))[5:9] == struct.pack(">I", 2)
    assert (
        connection.receive(
            encode_greeting() + MAIL + encode_packet(b"L", b"Subject\0Hi\0") + encode_packet(b"B", b"x\r\n")
        )
        == CONTINUE * 5
    )
    assert connection.transaction.take_content() == b"Subject: Hi\r\n\r\nx\r\n"


def test_login_applies_to_one_message():
    connection = Connection()
    connection.receive(NEGOTIATION)
    for macros, login in ((encode_packet(b"D", b"M{auth_authen}\0ann\0"), "ann"), (b"", "")):
        connection.receive(macros + MAIL + encode_message_packets(MESSAGE))
        assert connection.build_envelope().login == login
        connection.end_message()


@pytest.mark.parametrize(
    "wire",
    [
        b"EHLO client\r\n",
        MAIL,
        NEGOTIATION + encode_packet(b"B", b"x"),
        NEGOTIATION + encode_packet(b"?"),
        encode_packet(b"O", bytes(12)),
    ],
)
def test_invalid_packet_raises_protocol_error(wire):
    with pytest.raises(ProtocolError):
        Connection().receive(wire)
