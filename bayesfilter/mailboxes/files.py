"""Stream the messages in a file, detecting its format from its content.

Compressed files and archives are unpacked, within limits on nesting and expansion. An archive or an index is never
returned as a message.
"""

import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import IO, Any, cast

from bayesfilter.mailboxes.file_formats import (
    IMAP_ADVICE,
    describe_unsupported_format,
    find_decompressor,
    is_tar,
    is_zip,
)
from bayesfilter.mailboxes.folders import Role, parse_folder_path
from bayesfilter.mailboxes.listing import MailFile, is_metadata_name
from bayesfilter.mailboxes.mbox import CHUNK_BYTES, split_messages
from bayesfilter.mailboxes.stored_message import (
    StoredMessage,
    apply_apple_flags,
    apply_header_flags,
    apply_maildir_flags,
    format_size_error,
)

NOT_MAIL = "it is empty or not mail"

_MAX_NESTING_DEPTH = 4  # layers of compression and archives
_MAX_EXPANSION_RATIO = 200  # applies to the output beyond twice max_message_size
_ZIP_ENCRYPTED_FLAG = 0x1

_EMLX_LENGTH = re.compile(rb"(\d{1,10}) *\r?\n(?=[!-9;-~]{1,100}:)")
_HEADERS = re.compile(rb"(?:[^\n\0]+\n(?<!\n\r\n))*?(?i:from|date|subject|message-id|content-type|received)[ \t]*:")
_CLIENT_FIELD_PREFIXES = (b"X-Mozilla-", b"X-Account-Key", b"X-GM-", b"X-Gmail-")
# Incomplete Maildir deliveries, and Apple Mail's extracted attachments.
_IGNORED_MEMBER_PATH = re.compile(r"(?:^|/)(?:tmp/\d{9,}\.[^/]*$|Data/(?:\d/)*Attachments/)")

_ArchiveMembers = Iterator[tuple[str, IO[bytes]]]


class _RejectedFileError(OSError):
    """The file exceeds a limit or is not supported, and the rest of it is not read."""


class _PrefixedStream(io.RawIOBase):
    """A stream of `prefix` followed by `rest`. `on_read` is called with the byte count of each read."""

    def __init__(self, prefix: bytes, rest: IO[bytes], on_read: Callable[[int], None]) -> None:
        self._prefix = io.BytesIO(prefix)
        self._rest = rest
        self._on_read = on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._prefix.read(len(buffer)) or self._rest.read(len(buffer))
        self._on_read(len(data))
        buffer[: len(data)] = data
        return len(data)


def read_file(file: MailFile, size_limit: int) -> Iterator[StoredMessage]:
    """Yield the messages in `file`, or in standard input if its path is "-".

    An error, or a message over `size_limit` bytes, yields an item with a `problem`. The messages of an mbox that has
    several are named PATH:1, PATH:2 and so on, and those of an archive PATH/MEMBER.
    """
    is_stdin = file.path == "-"
    try:
        with open(sys.stdin.fileno() if is_stdin else file.path, "rb", closefd=not is_stdin) as stream:
            yield from _FileReader(stream, size_limit).read(file, stream, depth=0)
    except Exception as error:  # each decompressor has its own exception types
        yield StoredMessage(file.path, b"", getattr(error, "strerror", None) or str(error) or type(error).__name__)


class _FileReader:
    """Reads the file `source` recursively through its layers of compression and archives."""

    def __init__(self, source: IO[bytes], size_limit: int) -> None:
        self._source = source
        self._size_limit = size_limit
        self._packed_bytes = 0
        self._unpacked_bytes = 0

    def read(self, file: MailFile, stream: IO[bytes], depth: int) -> Iterator[StoredMessage]:
        """Yield the messages in `stream`, which is the content of `file` inside `depth` layers."""
        prefix = stream.read(CHUNK_BYTES)
        if depth > _MAX_NESTING_DEPTH:
            raise _RejectedFileError(
                f"it has more than {_MAX_NESTING_DEPTH} layers of compression and archives; unpack it first"
            )
        if problem := describe_unsupported_format(prefix):
            yield StoredMessage(file.path, b"", problem)
        elif module_name := find_decompressor(prefix):
            with import_module(module_name).open(self._restore_prefix(prefix, stream)) as unpacked:
                yield from self.read(file, self._limit_expansion(unpacked), depth + 1)
        elif is_zip(prefix):
            yield from self._read_members(file, self._iter_zip_members(prefix, stream), depth)
        elif is_tar(prefix):
            yield from self._read_members(file, self._iter_tar_members(prefix, stream), depth)
        elif prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            transcoded = codecs.EncodedFile(self._restore_prefix(prefix, stream), "utf-8", "utf-16", "replace")
            yield from self._read_messages(file, cast(IO[bytes], transcoded), transcoded.read(CHUNK_BYTES))
        else:
            yield from self._read_messages(file, stream, prefix)

    def _restore_prefix(self, prefix: bytes, stream: IO[bytes]) -> io.BufferedReader:
        """Return `stream` with the already consumed `prefix` before it."""

        def count_packed_bytes(byte_count: int) -> None:
            if stream is self._source:
                self._packed_bytes += byte_count

        return io.BufferedReader(_PrefixedStream(prefix, stream, count_packed_bytes), CHUNK_BYTES)

    def _limit_expansion(self, unpacked: IO[bytes]) -> IO[bytes]:
        """Return `unpacked` as a stream that raises _RejectedFileError for a decompression bomb."""

        def count_unpacked_bytes(byte_count: int) -> None:
            self._unpacked_bytes += byte_count
            if self._unpacked_bytes > 2 * self._size_limit + _MAX_EXPANSION_RATIO * self._packed_bytes:
                raise _RejectedFileError(
                    f"it unpacks to over {_MAX_EXPANSION_RATIO} times its size, like a decompression bomb"
                )

        return io.BufferedReader(_PrefixedStream(b"", unpacked, count_unpacked_bytes), CHUNK_BYTES)

    def _iter_zip_members(self, prefix: bytes, stream: IO[bytes]) -> _ArchiveMembers:
        import zipfile

        # The central directory is at the end of the archive, so the stream must be seekable.
        if stream is self._source and stream.seekable():
            self._packed_bytes = os.fstat(stream.fileno()).st_size
        else:
            archive_bytes = self._restore_prefix(prefix, stream).read(self._size_limit + 1)
            if len(archive_bytes) > self._size_limit:
                raise _RejectedFileError("a large zip cannot be nested or piped; unpack or save it first")
            stream = io.BytesIO(archive_bytes)
        with zipfile.ZipFile(stream) as archive:
            names = archive.namelist()
            if any(name.startswith("Accounts/") and "/com.microsoft.__Messages/" in name for name in names):
                raise _RejectedFileError(f"an Outlook for Mac .olm file; import it into Apple Mail, or {IMAP_ADVICE}")
            for member in archive.infolist():
                if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
                    raise _RejectedFileError("it needs a password; unpack it first")
                if not member.is_dir():
                    with archive.open(member) as content:
                        yield member.filename, self._limit_expansion(content)

    def _iter_tar_members(self, prefix: bytes, stream: IO[bytes]) -> _ArchiveMembers:
        import tarfile

        with tarfile.open(fileobj=self._restore_prefix(prefix, stream), mode="r|") as archive:
            while member := archive.next():
                # tarfile would otherwise keep every member's metadata in memory.
                archive.members.clear()  # type: ignore[attr-defined]
                if member.isfile() and (content := archive.extractfile(member)):
                    yield member.name, self._limit_expansion(content) if member.issparse() else content

    def _read_members(self, file: MailFile, members: _ArchiveMembers, depth: int) -> Iterator[StoredMessage]:
        for stored_path, content in members:
            path = stored_path.replace("\\", "/").removeprefix("./")
            *directories, file_name = path.split("/")
            # A directory whose name starts with a dot may be a Maildir++ folder.
            is_in_metadata = any(is_metadata_name(name) and not name.startswith(".") for name in directories)
            if not (is_in_metadata or is_metadata_name(file_name) or _IGNORED_MEMBER_PATH.search(path)):
                yield from self.read(MailFile(f"{file.path}/{path}", f"{file.name}/{path}"), content, depth + 1)

    def _read_messages(self, file: MailFile, stream: IO[bytes], prefix: bytes) -> Iterator[StoredMessage]:
        stripped_prefix = prefix.removeprefix(codecs.BOM_UTF8).lstrip()
        if stripped_prefix.startswith(b"From "):
            yield from self._read_mbox(file, stream, stripped_prefix)
            return
        emlx_length = _EMLX_LENGTH.match(prefix)
        if not (emlx_length or _is_message(file, stripped_prefix)):
            yield StoredMessage(file.path, b"", NOT_MAIL)
            return
        is_complete = len(prefix) < CHUNK_BYTES // 2
        raw = prefix if is_complete else prefix + stream.read(self._size_limit)
        folder_path = file.name.rpartition("/")[0]
        if emlx_length:
            message_end = emlx_length.end() + int(emlx_length[1])
            message = self._build_message(file.path, raw[emlx_length.end() : message_end], folder_path)
            yield apply_apple_flags(message, plist=raw[message_end:])
        else:
            message = self._build_message(file.path, raw, folder_path)
            if raw.startswith(_CLIENT_FIELD_PREFIXES):
                message = apply_header_flags(message)
            yield apply_maildir_flags(message)

    def _read_mbox(self, file: MailFile, stream: IO[bytes], prefix: bytes) -> Iterator[StoredMessage]:
        parent_path, _, file_name = file.name.rpartition("/")
        for number, (raw, is_last) in enumerate(split_messages(stream, prefix, self._size_limit), 1):
            if b"FOLDER INTERNAL DATA" in raw[:400]:  # UW IMAP's pseudo-message
                continue
            if number == 1 and is_last:
                # The file may be a folder with one message, or a single saved message. Its name decides.
                is_folder = parse_folder_path(file_name).role is not Role.KEPT or file_name.isalpha()
                message = self._build_message(file.path, raw, file.name if is_folder else parent_path)
                yield apply_maildir_flags(apply_header_flags(message))
            else:
                yield apply_header_flags(self._build_message(f"{file.path}:{number}", raw, file.name))

    def _build_message(self, path: str, raw: bytes, folder_path: str) -> StoredMessage:
        if len(raw) > self._size_limit:
            return StoredMessage(path, b"", format_size_error(self._size_limit))
        folder = parse_folder_path(folder_path)
        return StoredMessage(path, raw, "", folder.name, folder.role)


def _is_message(file: MailFile, prefix: bytes) -> bool:
    """Return whether `prefix` has a common header field, or is text in a `file` that the user gave directly."""
    if _HEADERS.match(prefix if b"\n" in prefix else prefix.replace(b"\r", b"\n")):
        return True
    may_lack_headers = not file.name and not is_metadata_name(os.path.basename(file.path))
    return may_lack_headers and bool(prefix) and b"\0" not in prefix[:1024]
