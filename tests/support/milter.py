"""A milter protocol client that sends the same packets as Postfix."""

import re
import socket
import struct

from bayesfilter.frontends.milter.protocol import encode_packet

NEGOTIATION = encode_packet(b"O", struct.pack(">III", 6, 0x1FF, 0x1FFFFF))
HEADER_MACROS = encode_packet(b"D", b"Li\0" + b"4XyZ1\0")


def encode_greeting(address=b"127.0.0.1"):
    connect = encode_packet(b"C", b"client.example\0" + b"4\0\0" + address + b"\0")
    return (
        encode_packet(b"D", b"Cj\0mx.example.net\0v\0Postfix 3\0") + connect + encode_packet(b"H", b"client.example\0")
    )


def encode_message_packets(message, recipients=(b"<bob@example.net>",)):
    """Return the recipient, header, body and end-of-message packets for `message`."""
    head, _, body = message.partition(b"\r\n\r\n")
    fields = [field.replace(b"\r\n", b"\n").partition(b":") for field in re.split(rb"\r\n(?![ \t])", head)]
    return b"".join(
        [
            *(encode_packet(b"R", recipient + b"\0") for recipient in recipients),
            *(HEADER_MACROS + encode_packet(b"L", b"%s\0%s\0" % (name, value)) for name, _, value in fields),
            *(encode_packet(b"B", body[start : start + 65535]) for start in range(0, len(body), 65535)),
            encode_packet(b"E"),
        ]
    )


class MilterClient:
    def __init__(self, address):
        self.socket = socket.create_connection(address, 60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self.socket.makefile("rb")
        self._greeting = encode_greeting()
        self.socket.sendall(NEGOTIATION)
        assert self.read()[:1] == b"O"

    def read(self):
        """Return the next packet's command byte and data, or empty bytes if the connection is closed."""
        return self._file.read(int.from_bytes(self._file.read(4), "big"))

    def begin(self):
        self.socket.sendall(self._greeting + encode_packet(b"M", b"<ann@example.org>\0"))
        self._greeting = b""

    def finish(self, message):
        """Send `message`, and return the final response and the inserted headers."""
        self.socket.sendall(encode_message_packets(message))
        inserted_headers = b""
        response = self.read()
        while response[:1] in (b"i", b"m"):
            if response[:1] == b"i":
                inserted_headers = b"%s:%s\r\n" % tuple(response[5:-1].split(b"\0")) + inserted_headers
            response = self.read()
        return response, inserted_headers

    def send(self, message):
        self.begin()
        return self.finish(message)

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self._file.close()
        self.socket.close()
