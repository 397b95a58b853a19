"""Coverage-guided fuzzing of bayesfilter's parsers, with atheris. The flags are libFuzzer's.

python -m tests.fuzzing message -max_total_time=600"""

import asyncio
import codecs
import os
import re
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


def fuzz_message(data):
    """Any bytes are scored, with no stage or plugin failing. `tests.fuzz_messages` does this with a grammar."""
    from tests.fuzz_messages import check_message

    check_message(data)


def fuzz_document(data):
    """Any markup, style sheet, link or file in a supported format is scored."""
    from tests.support import documents, mail

    text = data[1:].decode(errors="replace")
    markups = [text, f"<p style='{text}'>a", f"<style>{text}</style><p class=a id=b>a", f"<a href='{text}'>a"]
    files = [
        documents.make_pdf("a"),
        documents.make_tnef("a"),
        documents.make_signed_message(b"\r\na"),
        b"BEGIN:VCALENDAR\n",
    ]
    files += [documents.make_doc("a"), documents.make_docx(documents.make_run("a")), documents.make_rtf("a")]
    kind = sum(data[:1]) % (len(markups) + len(files))
    if kind < len(markups):
        fuzz_message(mail.make_html(markups[kind]))
    else:
        content = files[kind - len(markups)]
        offset = int.from_bytes(data[1:4]) % len(content)
        fuzz_message(
            documents.make_attachment(content[:offset] + data[4:] + content[offset + len(data[4:]) :]).encode()
        )


def fuzz_data(wire):
    """For any chunk size, DATA decodes to one message, which is encoded with one terminator and no forged verdict."""
    from bayesfilter.delivery import framing
    from bayesfilter.mail.verdict_headers import remove_verdict_headers
    from tests.unit.test_framing import END_OF_DATA, decode_chunks, decode_with_reference

    chunk_size = 1 + sum(wire[:1])
    wire = wire[1:] + END_OF_DATA
    decoded = decode_chunks(wire[start : start + chunk_size] for start in range(0, len(wire), chunk_size))
    assert decoded == decode_with_reference(wire)
    content = remove_verdict_headers(decoded[0])
    header_block = (b"\r\n" + content).partition(b"\r\n\r\n")[0]
    assert not re.search(rb"(?i)\nx-spam-flag[ \t]*:", header_block)
    encoded = b"".join(framing.encode_data(content))
    assert [match.end() for match in re.finditer(rb"(?<![^\r\n])\.(?=[\r\n])", encoded)] == [len(encoded) - 2]


def fuzz_command(line):
    """An accepted RCPT argument has no CR, LF or NUL, and a local recipient is postmaster or in `domains`."""
    from bayesfilter.frontends.smtp import access, arguments
    from bayesfilter.mail.envelope import parse_path_address

    argument = arguments.parse_path_argument("TO:" + line.decode(errors="surrogateescape"), "TO:")
    if argument is not None:
        assert not set(argument) & set("\r\n\0")
        assert arguments.get_declared_size(argument) >= 0
        if access.is_local_recipient(argument, _load_settings()):
            assert re.fullmatch(r"postmaster|[^@%!]+@a\.b", parse_path_address(argument).lower())


@cache
def _load_settings():
    from bayesfilter.config import load_settings

    return load_settings(os.devnull, domains=["a.b"])


def fuzz_spamd(wire):
    """A request parses or raises `RequestError`, and a tagged message has exactly one X-Spam-Flag header."""
    from bayesfilter.frontends.spamd.protocol import Request, RequestError
    from bayesfilter.mail import verdict_headers

    try:
        request = Request.parse(b"TELL SPAMC/1.5\r\n" + wire)
        request.get_content_length()
        request.decode_body(wire, 1000)
        request.get_label()
    except RequestError as error:
        assert error.wire.count(b"\n") == 1
    tagged = verdict_headers.replace_verdict_headers(wire, [("X-Spam-Flag", "YES")], verdict_headers.VERDICT_HEADERS)
    header_block = tagged[: verdict_headers.get_header_length(tagged)].removeprefix(codecs.BOM_UTF8)
    assert len(re.findall(rb"(?im)^x-spam-flag[ \t]*:", header_block)) == 1


def fuzz_reply(wire):
    """Any bytes from the next hop yield at most one reply, which is well-formed."""
    from bayesfilter.delivery.client import Connection

    async def receive_reply():
        connection = Connection()
        connection.data_received(wire[:5])
        connection.data_received(wire[5:])
        assert len(connection._replies) <= 1
        for parsed_reply in connection._replies:
            assert re.fullmatch(rb"(?:\d{3}-[^\r\n]*\r\n)*[2-5]\d\d(?: [^\r\n]*)?\r\n", parsed_reply.wire)
            assert str(parsed_reply)

    _get_runner().run(receive_reply())


def fuzz_milter(wire):
    """Packets parse or raise `ProtocolError`, and cannot inject lines into the envelope, Received header or DATA."""
    from bayesfilter.delivery.framing import encode_data, normalize_line_endings
    from bayesfilter.frontends.milter.protocol import Connection, ProtocolError, encode_packet
    from tests.support.milter import NEGOTIATION

    framed = b"".join(encode_packet(packet[:1] or b"E", packet[1:]) for packet in wire.split(b"|"))
    for stream in (wire, NEGOTIATION + encode_packet(b"M", b"<>") + framed + encode_packet(b"E")):
        connection = Connection()
        with suppress(ProtocolError):
            connection.receive(stream[:7])
            connection.receive(stream[7:])
        if connection.is_message_complete:
            envelope = connection.build_envelope()
            assert not re.search(
                "[\\r\\n\\0]", "".join([envelope.mail_argument, *envelope.rcpt_arguments, envelope.client])
            )
            assert re.fullmatch(rb"Received: [ -~]*(?:\r\n\t[ -~]*)*\r\n", connection.build_received_header())
            encoded = b"".join(encode_data(normalize_line_endings(connection.transaction.take_content())))
            assert [match.end() for match in re.finditer(rb"(?<![^\r\n])\.(?=[\r\n])", encoded)] == [len(encoded) - 2]


_get_runner = cache(asyncio.Runner)

TARGETS = {
    target.__name__.removeprefix("fuzz_"): target
    for target in (fuzz_message, fuzz_document, fuzz_data, fuzz_command, fuzz_spamd, fuzz_reply, fuzz_milter)
}


def iter_seed_inputs():
    from tests.support.hostile import HOSTILE

    yield from (make_message(300)[:1500] for make_message in HOSTILE.values())
    yield b"\2@media (width>=1px){p>.a:not(#b){font:1em/2 a;color:rgb(1 2 3/4%);clip:rect(0,0,0,0)!important}}"
    yield b"\3https://google.com/url?q=https%3A//xn--a.b/"
    yield b"DCj\0mx\0|Ca\0004\0\0::1\0|Hb\0|R<c@d>\0|LX-Spam-Flag\0 a\n b\0|B.\r.\r\n"
    yield from (b'<"a b"@a.b> SIZE=10 NOTIFY=NEVER', b"250-a\r\n250 b\r\n", b"\3X-Spam-Flag: a\r\n b\r\n\r\n..\r\n")


def main():
    import atheris

    with atheris.instrument_imports(include=["bayesfilter", "bayesfilter_plugins"]):
        from bayesfilter import log

        log.configure_logging("error", "text")  # damaged files are logged as warnings
        for target in TARGETS.values():
            target(b"<a@a.b>")
    with tempfile.TemporaryDirectory() as corpus_directory:
        for number, seed in enumerate(iter_seed_inputs()):
            Path(corpus_directory, str(number)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], corpus_directory, "-timeout=5", "-max_len=2000", *sys.argv[2:]], TARGETS[sys.argv[1]]
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
