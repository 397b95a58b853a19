"""Builders for minimal attachments in the formats from which text is extracted."""

import base64
import io
import struct
import zlib

import pypdf
from asn1crypto import cms

from tests.support.mailboxes import make_zip


def make_attachment(content, kind="application/octet-stream", name="file"):
    """Return a base64-encoded part for `mail.make_multipart`."""
    encoded = base64.encodebytes(content if isinstance(content, bytes) else content.encode()).decode()
    disposition = f'Content-Disposition: attachment; filename="{name}"'
    return f"Content-Type: {kind}\n{disposition}\nContent-Transfer-Encoding: base64\n\n{encoded}"


def make_pdf(text, link="https://a.example/", drawing=b""):
    stream = zlib.compress(drawing + f"BT /F 12 Tf 10 700 Td ({text}) Tj ET".encode())
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/Contents 4 0 R/Resources<</Font<</F<</Subtype/Type1/BaseFont/Courier>>>>>>"
        b"/Annots[<</Subtype/Text>> <</Subtype/Link/A<</S/URI/URI(%s)>>>>]>>" % link.encode(),
        b"<</Length %d/Filter/FlateDecode>>\nstream\n%s\nendstream" % (len(stream), stream),
    ]
    data = b"%PDF-1.4\n"
    table = b"xref\n0 5\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    return data + table + b"trailer\n<</Size 5/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % len(data)


def encrypt_pdf(content, algorithm, user_password=""):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(content))
    writer.encrypt(user_password, "owner", algorithm=algorithm)
    output = io.BytesIO()
    writer.write(output)
    return output.getvalue()


def make_docx(body, link="https://a.example/", path="word/document.xml", prologue=""):
    """`body` is the XML inside a paragraph."""
    relationship = '<Relationships><Relationship Type="http://schemas.example/{}" Target="{}"/></Relationships>'
    directory, _, name = path.rpartition("/")
    return make_zip(
        {
            "_rels/.rels": relationship.format("officeDocument", path),
            f"{directory}/_rels/{name}.rels": relationship.format("hyperlink", link),
            path: f'{prologue}<w:document xmlns:w="urn:w"><w:body><w:p>{body}</w:p></w:body></w:document>',
        }
    )


def make_run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def make_rtf(body):
    return rb"{\rtf1\ansi\ansicpg1251{\fonttbl{\f0 Arial;}}{\*\generator Editor;}\f0 %s\par}" % body.encode()


def make_doc(narrow_text, wide_text=""):
    """A Word 97 file with a piece of 8-bit text and a piece of UTF-16, of up to 1,000 characters each."""
    document = bytearray(4096)  # smaller streams would belong in the mini stream
    struct.pack_into("<H", document, 0x0A, 0x0200)
    narrow, wide = narrow_text.encode("cp1252"), wide_text.encode("utf-16-le")
    document[1024 : 1024 + len(narrow)] = narrow
    document[2048 : 2048 + len(wide)] = wide
    positions = struct.pack("<III", 0, len(narrow_text), len(narrow_text) + len(wide_text))
    pieces = positions + struct.pack("<HIHHIH", 0, 2 * 1024 | 1 << 30, 0, 0, 2048, 0)
    table = b"\1\2\0ab\2" + struct.pack("<I", len(pieces)) + pieces
    return _make_compound_file(bytes(document), table.ljust(4096, b"\0"))


def _make_compound_file(document, table):
    """Sector 0 is the allocation table and sector 1 the directory. Each stream takes 8 sectors of 512 bytes."""
    free, end_of_chain, table_sector = -1, -2, -3

    def make_entry(name, kind, sibling, child, start, size):
        fields = (name.encode("utf-16-le"), 2 * len(name) + 2, kind, 1, sibling, free, child, start, size)
        return struct.pack("<64sHBBiii36xiQ", *fields)

    signature = bytes.fromhex("d0cf11e0a1b11ae1")
    fields = (signature, 0x3E, 3, 0xFFFE, 9, 6, 1, 1, 4096, end_of_chain, 0, end_of_chain, 0, 0)
    header = struct.pack("<8s16x5H10xii4xiiiiii", *fields).ljust(512, b"\xff")
    chains = [table_sector, end_of_chain, *range(3, 10), end_of_chain, *range(11, 18), end_of_chain]
    directory = make_entry("Root Entry", 5, free, 1, end_of_chain, 0)
    directory += make_entry("WordDocument", 2, 2, free, 2, 4096) + make_entry("1Table", 2, free, free, 10, 4096)
    return header + struct.pack("<18i", *chains).ljust(512, b"\xff") + directory.ljust(512, b"\0") + document + table


def make_tnef(text, repeats=1):
    body = text.encode() + b"\0"
    attribute = struct.pack("<BII", 1, 0x0002800C, len(body)) + body + struct.pack("<H", sum(body) % 65536)
    return b"\x78\x9f\x3e\x22\x01\x00" + attribute * repeats


def make_signed_message(entity):
    content = {"content_type": "data", "content": entity}
    data = {"version": "v1", "digest_algorithms": [], "encap_content_info": content, "signer_infos": []}
    return cms.ContentInfo({"content_type": "signed_data", "content": data}).dump()


def make_invitation(description):
    line = "DESCRIPTION;LANGUAGE=en:" + description.replace(",", "\\,").replace("\n", "\\n")
    folded = "\n ".join(line[start : start + 30] for start in range(0, len(line), 30))
    return f"BEGIN:VCALENDAR\nBEGIN:VEVENT\nUID:1\n{folded}\nEND:VEVENT\nEND:VCALENDAR\n"
