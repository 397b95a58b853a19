"""DATA framing and verdict header removal, compared with line-by-line reference implementations."""

import re
from itertools import pairwise

from hypothesis import example, given, settings
from hypothesis import strategies as st

from bayesfilter.delivery import framing
from bayesfilter.mail.verdict_headers import remove_verdict_headers

END_OF_DATA = b"\r\n.\r\n"
WIRE_DATA = st.lists(st.sampled_from([b"\r\n", b"\r", b"\n", b".", b"..", b"a", b"\0"]), max_size=20).map(b"".join)


def decode_chunks(chunks):
    """Return the content and the bytes after the end-of-data sequence, or None if `chunks` do not contain it."""
    decoder = framing.DataDecoder()
    chunks = list(chunks)
    for index, chunk in enumerate(chunks):
        remainder = decoder.feed(chunk)
        if remainder is not None:
            return decoder.take_content(), remainder + b"".join(chunks[index + 1 :])
    return None


def decode_with_reference(wire):
    data, _, rest = (b"\r\n" + wire).partition(END_OF_DATA)
    lines = []
    after_crlf = True
    for line in (data + b"\r\n")[2:].split(b"\n")[:-1]:
        lines.append(line[1:] if line.startswith(b"." if after_crlf else b"..") else line)
        after_crlf = line.endswith(b"\r")
    content = b"".join(line.removesuffix(b"\r") + b"\r\n" for line in lines)
    return re.sub(rb"\r(?=\.\r)", b"\r\n", content), rest


@settings(max_examples=400)
@given(WIRE_DATA, WIRE_DATA)
@example(b".\r\n", b"MAIL")
def test_decoding_is_independent_of_chunk_boundaries(body, following):
    wire = body + END_OF_DATA + following
    expected = decode_with_reference(wire)
    assert decode_chunks(wire[index : index + 1] for index in range(len(wire))) == expected
    for offset in range(len(wire) + 1):
        assert decode_chunks([wire[:offset], wire[offset:]]) == expected


@settings(max_examples=400)
@given(WIRE_DATA, st.lists(st.integers(0, 40), max_size=3))
def test_encoded_data_round_trips_with_single_terminator(body, offsets):
    content, _ = decode_chunks([body + END_OF_DATA])
    encoded = b"".join(
        framing.encode_data(*(content[start:end] for start, end in pairwise([0, *sorted(offsets), None])))
    )
    assert [match.end() for match in re.finditer(rb"(?<![^\r\n])\.(?=[\r\n])", encoded)] == [len(encoded) - 2]
    assert decode_chunks([encoded]) == (content, b"")


VERDICT_FIELDS = [b"X-Bayesfilter:", b"x-spam-FLAG :", b"X-SPAM-STATUS\t:", b"X-Bayesfilter\f:"]
OTHER_FIELDS = [b"Subject:", b"X-Spam-Flags:", b"X-Spam-Level:", b"Old-X-Spam-Flag:", b"no colon"]
VALUES = [b"", b" YES", b" a\r\n\tb\r\n c", b" a\r\n X-Spam-Flag: YES", b" \xff\r"]


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.sampled_from(VERDICT_FIELDS + OTHER_FIELDS), st.sampled_from(VALUES)), max_size=6),
    st.sampled_from([b"", b"\r\n", b"\r\nX-Spam-Flag: YES\r\n\r\nbody\r\n"]),
)
def test_only_verdict_headers_are_removed(fields, body):
    def build_message(included_names):
        return b"".join(name + value + b"\r\n" for name, value in fields if name in included_names) + body

    assert remove_verdict_headers(build_message(VERDICT_FIELDS + OTHER_FIELDS)) == build_message(OTHER_FIELDS)


def test_forged_header_with_no_line_end_is_removed():
    assert remove_verdict_headers(b"X-Spam-Flag:\x8a") == b""
