"""The milter protocol, versions 2 to 6, without I/O.

A packet consists of a 4-byte length, a 1-byte command code and a payload, in which strings are NUL-terminated. The MTA
reports each SMTP command and then sends the message. The filter responds only where the protocol requires it, and
decides at the end of the message.
"""

import re
import struct
import time
from collections.abc import Callable, Iterable

from bayesfilter.frontends.milter.transaction import MilterTransaction
from bayesfilter.mail.envelope import Envelope, parse_path_address
from bayesfilter.mail.verdict_headers import Header

MAX_REMOVED_HEADERS = 1000  # the MTA rescans all headers for each removal

_MAX_PACKET_BYTES = 1024 * 1024
_MAX_NAME_BYTES = 255
_MIN_VERSION = 2
_MAX_VERSION = 6

_LENGTH_BYTES = 4
_PREFIX_BYTES = 5  # the length and the command code
_unpack_prefix = struct.Struct(">Ic").unpack_from
_NEGOTIATION = struct.Struct(">III")  # version, actions, options

# Command codes (SMFIC_* in libmilter)
_NEGOTIATE = b"O"
_MACROS = b"D"
_CONNECT = b"C"
_HELO = b"H"
_MAIL = b"M"
_RCPT = b"R"
_DATA = b"T"
_HEADER = b"L"
_END_OF_HEADERS = b"N"
_BODY = b"B"
_END_OF_MESSAGE = b"E"
_UNKNOWN_SMTP_COMMAND = b"U"
_ABORT = b"A"
_QUIT = b"Q"
_QUIT_AND_REUSE_CONNECTION = b"K"
_HEADER_MACROS = _MACROS + _HEADER

# Response codes (SMFIR_*) that take a payload
_SMTP_REPLY = b"y"
_CHANGE_HEADER = b"m"
_INSERT_HEADER = b"i"

# Action flags (SMFIF_*)
_ADD_HEADERS = 0x01
_CHANGE_HEADERS = 0x10
_CHOOSE_MACROS = 0x100
_REQUIRED_ACTIONS = _ADD_HEADERS | _CHANGE_HEADERS

# Option flags (SMFIP_*)
_SKIP_END_OF_HEADERS = 0x40
_SKIP_UNKNOWN = 0x100
_SKIP_DATA = 0x200
_KEEP_LEADING_SPACE = 0x100000
_NO_RESPONSE_FLAGS = {_CONNECT: 0x1000, _HELO: 0x2000, _MAIL: 0x4000, _RCPT: 0x8000, _HEADER: 0x80, _BODY: 0x80000}
_REQUESTED_OPTIONS = (
    _SKIP_END_OF_HEADERS | _SKIP_UNKNOWN | _SKIP_DATA | _KEEP_LEADING_SPACE | sum(_NO_RESPONSE_FLAGS.values())
)

_REQUESTED_MACROS_BY_STAGE = {
    0: b"j v",  # at connect: the MTA's host name and version
    2: b"{auth_authen} {tls_version}",  # at MAIL
    5: b"i",  # at the end of the message: the queue ID
}
_MACRO_NAMES = {name.strip(b"{}") for name in b" ".join(_REQUESTED_MACROS_BY_STAGE.values()).split()}

_DATE_FORMAT = "%a, %e %b %Y %H:%M:%S %z (%Z)"  # in English, because Python does not set LC_TIME
_CONTROL_CHARACTER = re.compile(rb"[\0\r\n]")
_INVALID_NAME_CHARACTER = re.compile(rb"[^\w.:\[\]@+=<>-]")


class ProtocolError(Exception):
    """The client violated the milter protocol."""


def encode_packet(code: bytes, payload: bytes = b"") -> bytes:
    """Return the packet with the command or response `code` and `payload`."""
    return struct.pack(">I", len(payload) + 1) + code + payload


CONTINUE = encode_packet(b"c")
ACCEPT = encode_packet(b"a")
DISCARD = encode_packet(b"d")


def encode_smtp_reply(text: str) -> bytes:
    """Return the packet that makes the MTA answer its client with the SMTP reply `text`."""
    return encode_packet(_SMTP_REPLY, text.encode() + b"\0")


def _decode_path_argument(payload: bytes) -> str:
    """Return the argument of MAIL or RCPT on a single line, because a release sends it in an SMTP command."""
    return _CONTROL_CHARACTER.sub(b" ", payload.removesuffix(b"\0")).decode(errors="surrogateescape")


def _sanitize_name(value: bytes) -> str:
    return _INVALID_NAME_CHARACTER.sub(b"?", value[:_MAX_NAME_BYTES]).decode()


class Connection:
    """The filter's protocol state for one connection from the MTA."""

    def __init__(self) -> None:
        self.transaction: MilterTransaction | None = None
        self.is_message_complete = False
        """While this is true, input is buffered but not parsed. `end_message` clears it."""
        self.has_quit = False
        self._input_buffer = b""
        self._options: int | None = None  # None before the negotiation
        self._macros: dict[bytes, bytes] = {}
        self._client_name = b""
        self._client_address = b""
        self._helo_name = b""

    def receive(self, data: bytes) -> bytes:
        """Process `data` from the MTA, and return the response packets. Raises ProtocolError if it is invalid."""
        buffer = self._input_buffer + data
        buffer_size = len(buffer)
        offset = 0
        responses = []
        header_payloads: list[bytes] = []  # most packets are headers, so consecutive ones are handled together
        while buffer_size - offset >= _PREFIX_BYTES and not (self.is_message_complete or self.has_quit):
            length, command = _unpack_prefix(buffer, offset)
            if not 0 < length <= _MAX_PACKET_BYTES:
                raise ProtocolError(f"a packet of {length} bytes; is the client a mail server's milter interface?")
            end = offset + _LENGTH_BYTES + length
            if end > buffer_size:
                break
            if command == _HEADER:
                header_payloads.append(buffer[offset + _PREFIX_BYTES : end])
            # Postfix repeats its macros before each header. Those packets are skipped.
            elif not buffer.startswith(_HEADER_MACROS, offset + _LENGTH_BYTES, end):
                if header_payloads:
                    responses.append(self._handle_headers(header_payloads))
                    header_payloads = []
                responses.append(self._handle_command(command, buffer[offset + _PREFIX_BYTES : end]))
            offset = end
        if header_payloads:
            responses.append(self._handle_headers(header_payloads))
        self._input_buffer = buffer[offset:]
        if len(self._input_buffer) > 2 * _MAX_PACKET_BYTES:
            raise ProtocolError("the client keeps sending without waiting for the response")
        return b"".join(responses)

    def _handle_command(self, command: bytes, payload: bytes) -> bytes:
        if command == _NEGOTIATE:
            return self._negotiate(payload)
        if self._options is None or command not in _HANDLERS:
            raise ProtocolError(f"unexpected command {command!r}")
        response = _HANDLERS[command](self, payload)
        return self._get_default_response(command) if response is None else response

    def _handle_headers(self, payloads: list[bytes]) -> bytes:
        self._require_transaction().add_headers(payloads, b":" if self._keeps_leading_space else b": ")
        return self._get_default_response(_HEADER) * len(payloads)

    def _get_default_response(self, command: bytes) -> bytes:
        """Return CONTINUE, or nothing if the MTA has agreed not to expect a response to `command`."""
        return b"" if (self._options or 0) & _NO_RESPONSE_FLAGS.get(command, 0) else CONTINUE

    def _negotiate(self, payload: bytes) -> bytes:
        if len(payload) < _NEGOTIATION.size:
            raise ProtocolError("the negotiation packet is truncated")
        version, offered_actions, offered_options = _NEGOTIATION.unpack_from(payload)
        if version < _MIN_VERSION or offered_actions & _REQUIRED_ACTIONS != _REQUIRED_ACTIONS:
            raise ProtocolError("the mail server does not let a milter add and remove headers")
        self._options = offered_options & _REQUESTED_OPTIONS
        actions = offered_actions & (_REQUIRED_ACTIONS | _CHOOSE_MACROS)
        response = _NEGOTIATION.pack(min(version, _MAX_VERSION), actions, self._options)
        if actions & _CHOOSE_MACROS:
            for stage, macro_names in _REQUESTED_MACROS_BY_STAGE.items():
                response += struct.pack(">I", stage) + macro_names + b"\0"
        return encode_packet(_NEGOTIATE, response)

    # Command handlers. Each returns its response, or None for the default response.

    def _on_macros(self, payload: bytes) -> bytes:
        strings = payload[1:].split(b"\0")  # the first byte is the command that the macros belong to
        for raw_name, value in zip(strings[::2], strings[1::2], strict=False):
            name = raw_name.strip(b"{}")
            if name in _MACRO_NAMES:
                self._macros[name] = value
        return b""

    def _on_connect(self, payload: bytes) -> None:
        self._client_name, _, endpoint = payload.partition(b"\0")
        address_family, address = endpoint[:1], endpoint[3:]  # the 2-byte port lies between them
        is_ip = address_family in (b"4", b"6")
        self._client_address = address.removesuffix(b"\0").removeprefix(b"IPv6:") if is_ip else b""

    def _on_helo(self, payload: bytes) -> None:
        self._helo_name = payload.removesuffix(b"\0")

    def _on_mail(self, payload: bytes) -> None:
        login = _sanitize_name(self._macros.pop(b"auth_authen", b""))
        self.transaction = MilterTransaction(_decode_path_argument(payload), login)

    def _on_rcpt(self, payload: bytes) -> None:
        transaction = self._require_transaction()
        transaction.size_bytes += len(payload)  # so that the memory limits cover the envelope too
        if not transaction.is_discarded:
            transaction.rcpt_arguments.append(_decode_path_argument(payload))

    def _on_body(self, payload: bytes) -> None:
        self._require_transaction().add_body(payload)

    def _on_end_of_message(self, payload: bytes) -> bytes:
        self._require_transaction().add_body(payload)
        self.is_message_complete = True
        return b""

    def _on_abort(self, _payload: bytes) -> bytes:
        self.transaction = None
        return b""

    def _on_quit(self, _payload: bytes) -> bytes:
        self.transaction = None
        self.has_quit = True
        return b""

    def _on_ignored_command(self, _payload: bytes) -> None:
        pass

    def _require_transaction(self) -> MilterTransaction:
        if self.transaction is None:
            raise ProtocolError("part of a message came before its MAIL command")
        return self.transaction

    @property
    def _keeps_leading_space(self) -> bool:
        return bool((self._options or 0) & _KEEP_LEADING_SPACE)

    # For use while `is_message_complete` is true

    def build_envelope(self) -> Envelope:
        """Return the current message's envelope."""
        transaction = self._require_transaction()
        return Envelope(
            transaction.mail_argument,
            tuple(transaction.rcpt_arguments),
            _sanitize_name(self._client_address),
            _sanitize_name(self._helo_name),
            transaction.login,
        )

    def build_received_header(self) -> bytes:
        """Return a substitute for the MTA's Received header, which milters do not see but the model is trained on."""
        rcpt_arguments = self._require_transaction().rcpt_arguments
        mta_hostname = _sanitize_name(self._macros.get(b"j", b""))
        mta_software, _, _ = self._macros.get(b"v", b"").partition(b" ")
        queue_id = _sanitize_name(self._macros.get(b"i", b""))
        protocol_name = "ESMTPS" if self._macros.get(b"tls_version") else "ESMTP"
        clauses = self._format_from_clause()
        clauses += f"by {mta_hostname} ({_sanitize_name(mta_software)}) with {protocol_name} id {queue_id}"
        if len(rcpt_arguments) == 1:
            recipient = _sanitize_name(parse_path_address(rcpt_arguments[0]).encode(errors="replace"))
            clauses += f"\r\n\tfor <{recipient}>"
        return f"Received: {clauses}; {time.strftime(_DATE_FORMAT)}\r\n".encode()

    def _format_from_clause(self) -> str:
        address = _sanitize_name(self._client_address)
        if not address:
            return ""
        hostname = "unknown" if self._client_name.startswith(b"[") else _sanitize_name(self._client_name)
        address_literal = f"IPv6:{address}" if ":" in address else address
        return f"from {_sanitize_name(self._helo_name) or hostname} ({hostname} [{address_literal}])\r\n\t"

    def encode_header_changes(self, added_headers: list[Header], removed_names: Iterable[str]) -> bytes:
        """Return the packets that remove the verdict headers in `removed_names` and prepend `added_headers`."""
        header_counts = self._require_transaction().verdict_header_counts
        packets = []
        for name in removed_names:
            # In reverse order, because each removal renumbers the later occurrences. An empty value means removal.
            for occurrence in range(min(header_counts[name], MAX_REMOVED_HEADERS), 0, -1):
                packets.append(encode_packet(_CHANGE_HEADER, struct.pack(">I", occurrence) + f"{name}\0\0".encode()))
        space = " " if self._keeps_leading_space else ""
        top_index = struct.pack(">I", 0)
        for name, value in reversed(added_headers):
            packets.append(encode_packet(_INSERT_HEADER, top_index + f"{name}\0{space}{value}\0".encode()))
        return b"".join(packets)

    def end_message(self) -> None:
        """Drop the current transaction, so that the next `receive` resumes parsing."""
        self.transaction = None
        self.is_message_complete = False


_HANDLERS: dict[bytes, Callable[[Connection, bytes], bytes | None]] = {
    _MACROS: Connection._on_macros,
    _CONNECT: Connection._on_connect,
    _HELO: Connection._on_helo,
    _MAIL: Connection._on_mail,
    _RCPT: Connection._on_rcpt,
    _BODY: Connection._on_body,
    _END_OF_MESSAGE: Connection._on_end_of_message,
    _ABORT: Connection._on_abort,
    _QUIT_AND_REUSE_CONNECTION: Connection._on_abort,
    _QUIT: Connection._on_quit,
    _DATA: Connection._on_ignored_command,
    _END_OF_HEADERS: Connection._on_ignored_command,
    _UNKNOWN_SMTP_COMMAND: Connection._on_ignored_command,
}
