"""An SMTP and LMTP next hop that records deliveries and injects scripted faults."""

import socket
import socketserver
import threading
import time
from contextlib import suppress
from typing import NamedTuple

EXTENSIONS = ("PIPELINING", "SIZE", "8BITMIME", "SMTPUTF8", "DSN", "XFORWARD NAME ADDR HELO PROTO")
HANG_UP = "hang up"
STALL = "stall"


class Delivery(NamedTuple):
    mail: bytes
    recipients: list[bytes]
    content: bytes
    xforward: list[bytes]


def wait_until(condition, seconds=60):
    """Poll `condition` until it is true, and return its value. The interval grows, as a poll can run a command."""
    deadline = time.monotonic() + seconds
    interval = 0.005
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {seconds} s"
        time.sleep(interval)
        interval = min(1.3 * interval, 0.1)
    return result


class _SessionHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.connections.append(self.connection)
        if self.connection.family != socket.AF_UNIX:
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, EOFError):
            self.serve_commands(self.server)

    def send_reply(self, stage, line, default_reply):
        """Send the scripted reply for `stage`, or else `default_reply`, and return whether it is positive."""
        reply = self.server.script(stage, line) or default_reply
        if reply == STALL:
            self.rfile.read()
        if reply in (STALL, HANG_UP):
            raise EOFError
        self.wfile.write(reply.encode() + b"\r\n")
        return reply[0] in "23"

    def serve_commands(self, sink):
        mail, recipients, xforward = None, [], []
        self.send_reply("CONNECT", b"", "220 sink")
        while line := self.rfile.readline().removesuffix(b"\r\n"):
            sink.commands.append(line)
            verb = line.split()[0].upper().decode(errors="replace")
            if verb in ("EHLO", "LHLO"):
                self.is_lmtp = verb == "LHLO"
                self.send_reply(
                    verb, line, "".join(f"250-{keyword}\r\n" for keyword in ("sink", *sink.extensions)) + "250 HELP"
                )
            elif verb == "MAIL":
                if self.send_reply(verb, line, "503 nested" if mail else "250 ok"):
                    mail = line[len("MAIL FROM:") :]
            elif verb == "RCPT":
                if self.send_reply(verb, line, "250 ok" if mail else "503 no sender"):
                    recipients.append(line[len("RCPT TO:") :])
            elif verb == "DATA":
                if self.send_reply(verb, line, "354 go" if recipients else "554 no recipients"):
                    self.store_delivery(sink, Delivery(mail, recipients, self.read_content(), xforward))
                    mail, recipients, xforward = None, [], []
            elif self.send_reply(verb, line, "221 bye" if verb == "QUIT" else "250 ok"):
                if verb == "XFORWARD":
                    xforward += line.split()[1:]
                elif verb == "RSET":
                    mail, recipients, xforward = None, [], []

    def read_content(self):
        """Read up to a line with only a dot. Any line ending is accepted, as by the most permissive servers."""
        content = bytearray()
        while (line := self.rfile.readline()).rstrip(b"\r\n") != b".":
            if not line:
                raise EOFError
            content += line.removeprefix(b".")
        return bytes(content)

    def store_delivery(self, sink, delivery):
        if self.is_lmtp:
            sink.deliveries.append(delivery)
            for recipient in delivery.recipients:
                self.send_reply("FOR", recipient, "250 2.0.0 saved")
        elif refusal := sink.script("END", delivery.content):
            self.send_reply("", b"", refusal)
        else:
            sink.deliveries.append(delivery)
            self.send_reply("STORED", delivery.content, "250 2.0.0 queued by the sink")


class Sink(socketserver.ThreadingTCPServer):
    """`script(stage, line)` returns a reply, HANG_UP, STALL, or None for the default reply.

    `stage` is an SMTP verb, CONNECT, END (before a message is stored), STORED, or in LMTP one FOR per recipient.
    """

    daemon_threads = allow_reuse_address = True
    request_queue_size = 200

    def __init__(self, address=("127.0.0.1", 0), family=socket.AF_INET):
        self.address_family = family
        super().__init__(address, _SessionHandler)
        self.extensions = EXTENSIONS
        self.script = lambda stage, line: None
        self.deliveries = []
        self.commands = []
        self.connections = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def address(self):
        if self.address_family == socket.AF_UNIX:
            return self.server_address
        return ("[{}]:{}" if self.address_family == socket.AF_INET6 else "{}:{}").format(*self.server_address)

    @property
    def last_content(self):
        return self.deliveries[-1].content

    def set_reply(self, stage, reply, containing=b""):
        self.script = lambda current_stage, line: reply if current_stage == stage and containing in line else None

    def reset_replies(self):
        self.set_reply(None, None)

    def drop_connections(self):
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_exception):
        self.shutdown()
        self.drop_connections()
        self.server_close()
