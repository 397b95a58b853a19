"""Read an IMAP account over TLS with certificate verification. Nothing here modifies the account."""

import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError, LoginError

from bayesfilter.chunks import split_into_chunks
from bayesfilter.errors import ConfigError, TemporaryError, UsageError
from bayesfilter.mailboxes.folders import Role, get_role_by_name, resolve_nested_role
from bayesfilter.mailboxes.stored_message import StoredMessage, format_size_error

# Message flags, in lower case as `get_flags` returns them.
DELETED = b"\\deleted"
SEEN = b"\\seen"
DRAFT = b"\\draft"

_DEFAULT_PORT = 993
_TIMEOUT_SECONDS = 60
_MAX_UIDS_PER_FETCH = 500
_MAX_BYTES_PER_FETCH = 8 * 1024 * 1024
_ROLE_BY_FLAG = {b"\\junk": Role.JUNK, b"\\trash": Role.TRASH, b"\\sent": Role.SENT, b"\\drafts": Role.DRAFTS}
_VIRTUAL_FOLDER_FLAGS = {b"\\noselect", b"\\nonexistent", b"\\flagged", b"\\important"}
_ALL_MAIL_FLAG = b"\\all"
# Response codes from RFC 5530, and fragments of imaplib's error messages.
_TEMPORARY_ERROR_MARKERS = ("[UNAVAILABLE]", "[INUSE]", "[LIMIT]", "socket error", "EOF")


class Account(NamedTuple):
    """The user name and server address of an IMAP account."""

    user: str
    host: str
    port: int

    @classmethod
    def parse(cls, url: str) -> "Account":
        """Return the account in `url`. Raises UsageError if it is not imaps://USER@HOST[:PORT], or has a password."""
        with suppress(ValueError):
            parts = urlsplit(url.strip())
            if parts.password is not None:
                raise UsageError("other users can read a command line; give the password with --password-file")
            if parts.scheme == "imaps" and parts.username and parts.hostname and parts.path in ("", "/"):
                return cls(unquote(parts.username), parts.hostname, parts.port or _DEFAULT_PORT)
        raise UsageError(
            "write imaps://USER@HOST or imaps://USER@HOST:PORT, such as imaps://ann@example.org@mail.example"
        )

    def __str__(self) -> str:
        port_suffix = "" if self.port == _DEFAULT_PORT else f":{self.port}"
        return f"imaps://{self.user}@{self.host}{port_suffix}"


class Login(NamedTuple):
    """An account and its credentials."""

    account: Account
    get_secret: Callable[[], str]
    """Returns the password or token. It is called for each connection, because tokens expire."""
    is_oauth2: bool = False


class Folder(NamedTuple):
    """A folder on the server, with its flags in lower case."""

    name: str
    role: Role
    flags: frozenset[bytes]


@contextmanager
def connect_to_account(login: Login) -> Iterator[IMAPClient]:
    """Yield a client that is authenticated with `login`.

    Raises ConfigError for an untrusted certificate or rejected credentials, and TemporaryError for any other network or
    protocol error, including those inside the block.
    """
    account = login.account
    secret = login.get_secret()
    try:
        ssl_context = ssl.create_default_context()
        client = IMAPClient(account.host, account.port, ssl_context=ssl_context, timeout=_TIMEOUT_SECONDS)
        try:
            client.normalise_times = False
            _authenticate_client(client, login, secret)
            yield client
        finally:
            with suppress(OSError, IMAPClientError):
                client.shutdown()
    except ssl.SSLCertVerificationError as error:
        advice = "For a private certificate authority, set $SSL_CERT_FILE to its certificate."
        raise ConfigError(f"{account}: the certificate is not trusted: {error.verify_message}\n{advice}") from error
    except (OSError, IMAPClientError) as error:
        raise TemporaryError(f"{account}: {error}") from error


def _authenticate_client(client: IMAPClient, login: Login, secret: str) -> None:
    user = login.account.user
    try:
        if login.is_oauth2:
            client.oauth2_login(user, secret)
        elif client.has_capability("AUTH=PLAIN"):  # LOGIN supports only ASCII
            client.plain_login(user, secret)
        else:
            client.login(user, secret)
    except (LoginError, UnicodeError) as error:
        if any(marker in str(error) for marker in _TEMPORARY_ERROR_MARKERS):
            raise TemporaryError(f"{login.account}: {error}") from error
        advice = "Many providers require an app password, or a token with --oauth2."
        reason = error if isinstance(error, LoginError) else "the server accepts only ASCII"
        raise ConfigError(f"{login.account}: the login was refused: {reason}\n{advice}") from error


def list_folders(client: IMAPClient) -> list[Folder]:
    """Return the personal folders of the account of `client`, without virtual folders that duplicate others."""
    listing = []
    role_by_flagged_name: dict[str, Role] = {}
    for raw_flags, raw_separator, name in client.list_folders():
        flags = frozenset(flag.lower() for flag in raw_flags)
        listing.append((name, flags, raw_separator))
        for flag in _ROLE_BY_FLAG.keys() & flags:
            role_by_flagged_name[name] = _ROLE_BY_FLAG[flag]

    # In Gmail, archived mail is only in "All Mail", which contains neither spam nor trash.
    is_gmail = client.has_capability("X-GM-EXT-1")
    excluded_flags = _VIRTUAL_FOLDER_FLAGS if is_gmail else {*_VIRTUAL_FOLDER_FLAGS, _ALL_MAIL_FLAG}
    shared_prefixes = _get_shared_prefixes(client)
    folders = []
    for name, flags, raw_separator in listing:
        if flags.isdisjoint(excluded_flags) and not name.startswith(shared_prefixes):
            separator = raw_separator.decode() if raw_separator else "\0"
            folders.append(Folder(name, _get_folder_role(name, separator, role_by_flagged_name), flags))
    return folders


def _get_shared_prefixes(client: IMAPClient) -> tuple[str, ...]:
    """Return the prefixes of other users' and shared namespaces (RFC 2342)."""
    if not client.has_capability("NAMESPACE"):
        return ()
    _personal, other_users, shared = client.namespace()
    namespaces = [*(other_users or ()), *(shared or ())]
    return tuple(prefix for prefix, _separator in namespaces if prefix)


def _get_folder_role(name: str, separator: str, role_by_flagged_name: dict[str, Role]) -> Role:
    levels = name.split(separator)
    level_roles = []
    for depth, level in enumerate(levels, 1):
        full_name = separator.join(levels[:depth])
        level_roles.append(role_by_flagged_name.get(full_name) or get_role_by_name(level))
    return resolve_nested_role(level_roles)


def get_flags(fields: dict[bytes, Any]) -> set[bytes]:
    """Return, in lower case, the flags in the FETCH response `fields`."""
    return {flag.lower() for flag in fields.get(b"FLAGS", ())}


def fetch_items(client: IMAPClient, uids: Sequence[int], items: list[str]) -> Iterator[tuple[int, dict[bytes, Any]]]:
    """Yield each of `uids` with its small FETCH `items` from `client`, omitting messages that have been expunged."""
    for chunk in split_into_chunks(uids, _MAX_UIDS_PER_FETCH):
        yield from client.fetch(chunk, items).items()


def fetch_headers(client: IMAPClient, uids: Sequence[int]) -> Iterator[tuple[int, bytes]]:
    """Yield each of `uids` with its header from `client`, without marking it as read."""
    for uid, fields in fetch_items(client, uids, ["BODY.PEEK[HEADER]"]):
        yield uid, fields.get(b"BODY[HEADER]") or b""


def fetch_contents(client: IMAPClient, size_by_uid: dict[int, int]) -> Iterator[tuple[int, bytes]]:
    """Yield each UID of `size_by_uid` with its content from `client`, in batches, without marking it as read."""
    batches: list[list[int]] = [[]]
    batch_bytes = 0
    for uid, size_bytes in size_by_uid.items():
        batch_bytes += size_bytes
        if batch_bytes > _MAX_BYTES_PER_FETCH:
            batches.append([])
            batch_bytes = size_bytes
        batches[-1].append(uid)
    for batch in batches:
        for uid, fields in fetch_items(client, batch, ["BODY.PEEK[]"]):
            if raw := fields.get(b"BODY[]"):
                yield uid, raw


def read_account(login: Login, since: float | None, size_limit: int) -> Iterator[StoredMessage]:
    """Yield the messages of the account of `login` from the day of the timestamp `since`, or all of them for None.

    Only ham and spam of at most `size_limit` bytes are downloaded. Sent mail has only its header, and other messages
    have no content. Raises the errors of `connect_to_account`.
    """
    with connect_to_account(login) as client:
        for folder in list_folders(client):
            client.select_folder(folder.name, readonly=True)
            uids = client.search(_build_search_criteria(folder, since))
            yield from _read_messages(client, login.account, folder, uids, size_limit)


def _build_search_criteria(folder: Folder, since: float | None) -> list[object]:
    criteria: list[object] = ["ALL"]
    if since is not None:
        start = time.gmtime(max(0, since))
        criteria = ["SINCE", date(start.tm_year, start.tm_mon, start.tm_mday)]
    if _ALL_MAIL_FLAG in folder.flags:
        criteria += ["NOT", "X-GM-LABELS", "\\Sent"]
    return criteria


def _read_messages(
    client: IMAPClient, account: Account, folder: Folder, uids: Sequence[int], size_limit: int
) -> Iterator[StoredMessage]:
    training_messages: dict[int, StoredMessage] = {}
    sent_messages: dict[int, StoredMessage] = {}
    size_by_uid: dict[int, int] = {}
    for uid, fields in fetch_items(client, uids, ["FLAGS", "RFC822.SIZE"]):
        flags = get_flags(fields)
        size_bytes = fields.get(b"RFC822.SIZE", 0)
        role = folder.role
        if DELETED in flags:
            role = Role.DELETED
        elif DRAFT in flags:
            role = Role.DRAFTS
        path = f"{account}/{folder.name};UID={uid}"
        message = StoredMessage(path, b"", folder=folder.name, role=role, is_unread=SEEN not in flags)
        training_use = message.get_training_use(None)
        if training_use == "sent":
            sent_messages[uid] = message
        elif training_use not in ("spam", "ham"):
            yield message
        elif size_bytes > size_limit:
            yield message._replace(problem=format_size_error(size_limit))
        else:
            training_messages[uid] = message
            size_by_uid[uid] = size_bytes
    for uid, raw in fetch_contents(client, size_by_uid):
        yield training_messages[uid]._replace(raw=raw)
    for uid, header in fetch_headers(client, list(sent_messages)):
        yield sent_messages[uid]._replace(raw=header)
