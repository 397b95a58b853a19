"""Word documents in the binary format of Word 97-2003 ([MS-DOC] §2.4.1)."""

import io
import re
import struct
from collections.abc import Iterator

from bayesfilter.mail import limits
from bayesfilter.mail.documents.budget import WorkBudget
from bayesfilter.mail.documents.content import HYPERLINK_FIELD, DocumentContent

_FLAGS_OFFSET, _PIECE_TABLE_OFFSET = 0x0A, 0x1A2  # in the File Information Block
_IS_ENCRYPTED, _USES_TABLE_1 = 0x0100, 0x0200
_IS_COMPRESSED = 1 << 30
_FIELD_INSTRUCTION = re.compile("\x13[^\x13-\x15]*+[\x14\x15]|\x15")
_CONTROLS_TO_LINE_BREAKS = dict.fromkeys(range(32), "\n") | {0x1E: "-", 0x1F: ""}


class _LimitedFile(io.BytesIO):
    """Raises ValueError after `bytes_left`, because olefile follows cyclic sector chains, in quadratic time."""

    bytes_left = limits.MAX_DOCUMENT_STREAM_BYTES

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.bytes_left -= len(data)
        if self.bytes_left < 0:
            raise ValueError("the compound file's sector chains are too long")
        return data


def _read_pieces(document: bytes, table: bytes) -> Iterator[str]:
    """Yield the text of each entry of the piece table, up to `limits.MAX_ATTACHED_TEXT_BYTES` characters in total."""
    (offset,) = struct.unpack_from("<I", document, _PIECE_TABLE_OFFSET)
    while table[offset] == 1:  # formatting that precedes the piece table
        offset += 3 + struct.unpack_from("<H", table, offset + 1)[0]
    piece_count = (struct.unpack_from("<I", table, offset + 1)[0] - 4) // 12
    positions_offset = offset + 5
    descriptors_offset = positions_offset + 4 * (piece_count + 1)
    characters_left = limits.MAX_ATTACHED_TEXT_BYTES
    for index in range(piece_count):
        start_position, end_position = struct.unpack_from("<II", table, positions_offset + 4 * index)
        (location,) = struct.unpack_from("<I", table, descriptors_offset + 8 * index + 2)
        length = max(0, min(end_position - start_position, characters_left))
        characters_left -= length
        if location & _IS_COMPRESSED:
            start = (location - _IS_COMPRESSED) // 2
            yield document[start : start + length].decode("cp1252", "replace")
        else:
            yield document[location : location + 2 * length].decode("utf-16-le", "replace")


def extract_doc(data: bytes, content: DocumentContent, budget: WorkBudget) -> None:
    """Add the links and the text of the file `data` to `content`, within `budget`.

    Raises ValueError if it is encrypted or its sector chains are too long. Parsing errors propagate.
    """
    import olefile

    def read_document() -> None:
        file = _LimitedFile(data)
        compound_file = olefile.OleFileIO(file)
        if not compound_file.exists("WordDocument"):
            return
        file.bytes_left = 2 * len(data)
        document = compound_file.openstream("WordDocument").read()
        (flags,) = struct.unpack_from("<H", document, _FLAGS_OFFSET)
        if flags & _IS_ENCRYPTED:
            raise ValueError("the Word document is encrypted")
        table = compound_file.openstream("1Table" if flags & _USES_TABLE_1 else "0Table").read()
        text = "".join(_read_pieces(document, table))
        content.urls += HYPERLINK_FIELD.findall(text)
        content.text_pieces.append(_FIELD_INSTRUCTION.sub("", text).translate(_CONTROLS_TO_LINE_BREAKS))

    budget.run(read_document)
