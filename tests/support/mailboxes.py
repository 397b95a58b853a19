"""Builders for mailbox files, archives and wrapped messages."""

import io
import tarfile
import zipfile


def make_mbox(*messages, separator=b"From ann@example.org Sat Jan  2 10:00:00 2027", quote=b">"):
    quoted_messages = (
        message.replace(b"\r\n", b"\n").replace(b"\nFrom ", b"\n" + quote + b"From ") for message in messages
    )
    return b"".join(separator + b"\n" + message + b"\n" for message in quoted_messages)


def make_emlx(message, flags):
    plist = b'<?xml version="1.0"?>\n<plist><dict>\n\t<key>flags</key>\n\t<integer>%d</integer>\n</dict></plist>\n'
    return b"%-10d\n%s%s" % (len(message), message, plist % flags)


def wrap_message(
    inner, headers="Subject: Fwd: look", part="Content-Type: message/rfc822", kind="mixed", note="See this."
):
    head = f"From: bob@example.net\r\n{headers}\r\nContent-Type: multipart/{kind}; boundary=outer\r\n\r\n"
    return f"{head}--outer\r\n\r\n{note}\r\n--outer\r\n{part}\r\n\r\n".encode() + inner + b"\r\n--outer--\r\n"


SPAMASSASSIN_STAMP = b"Received: from localhost by mx.example.net\r\n\twith SpamAssassin (version 4.0.1);\r\n"
ORIGINAL_PART = "Content-Type: message/rfc822; x-spam-type=original"


def wrap_like_spamassassin(inner):
    return SPAMASSASSIN_STAMP + wrap_message(inner, "Subject: Your notice", ORIGINAL_PART)


def make_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory
