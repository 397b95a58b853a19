"""The `quarantine` group: `list`, `show`, `release`, `delete`, `digest`, `revoke` and `purge`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from itertools import islice
from typing import TYPE_CHECKING

from bayesfilter.cli.arguments import (
    DEFAULT_ROW_LIMIT,
    Subcommands,
    add_command,
    add_command_group,
    parse_count,
    parse_cutoff_time,
)
from bayesfilter.cli.output import format_local_time, print_json, print_table, print_warning
from bayesfilter.cli.startup import open_installation, pause_gc
from bayesfilter.errors import UsageError
from bayesfilter.log import escape_unprintable

if TYPE_CHECKING:
    from bayesfilter.quarantine.actions import QuarantineService
    from bayesfilter.store.quarantine.message import QuarantinedMessage


def register_commands(commands: Subcommands) -> None:
    """Add the `quarantine` group to `commands`."""
    subcommands = add_command_group(commands, "quarantine", "inspect, release or delete quarantined mail")

    parser = add_command(subcommands, "list", _list_messages, "list quarantined mail, newest first", has_json=True)
    limit_help = f"default: {DEFAULT_ROW_LIMIT}, or all with --json; 0 for all"
    parser.add_argument("--limit", type=parse_count, metavar="N", help=limit_help)

    parser = add_command(subcommands, "show", _show_message, "print a quarantined message's envelope, headers and text")
    parser.add_argument("id", metavar="ID")
    parser.add_argument("--raw", action="store_true", help="print its exact bytes instead, to a file or a pipe")

    parser = add_command(subcommands, "release", _release_message, "deliver a quarantined message, and train it as ham")
    parser.add_argument("id", metavar="ID")
    relay_help = "default: the configured next hop, otherwise the one stored with the message"
    parser.add_argument("--relay", metavar="ADDRESS", help=relay_help)

    parser = add_command(subcommands, "delete", _delete_message, "erase a message from the quarantine or the trash")
    parser.add_argument("id", metavar="ID")

    add_command(subcommands, "digest", _send_digests, "send each recipient a list of their newly quarantined mail")

    parser = add_command(
        subcommands, "revoke", _revoke_access, "revoke a recipient's links and sessions, or everyone's"
    )
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("address", nargs="?", metavar="ADDRESS")
    target.add_argument("--all", action="store_true", help="including the operator's sessions")

    parser = add_command(subcommands, "purge", _purge_messages, "delete quarantined mail in bulk")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--older-than", metavar="AGE", help="such as 30d")
    target.add_argument("--all", action="store_true", help="everything in the quarantine and the trash")


def _open_quarantine_service(arguments: Namespace) -> QuarantineService:
    with pause_gc():
        from bayesfilter.quarantine.actions import QuarantineService

    return QuarantineService(open_installation(arguments))


def _format_recipients(quarantined: QuarantinedMessage) -> str:
    return ", ".join(quarantined.envelope.recipients) or "(released)"


def _format_row(quarantined: QuarantinedMessage) -> tuple[str, ...]:
    return (
        quarantined.id,
        format_local_time(quarantined.quarantined_at),
        f"{quarantined.probability:.4f}",
        quarantined.author[:32],
        _format_recipients(quarantined)[:32],
        quarantined.subject[:60],
    )


def _list_messages(arguments: Namespace) -> None:
    store = open_installation(arguments).quarantine
    limit = arguments.limit
    if limit is None and not arguments.json:
        limit = DEFAULT_ROW_LIMIT
    messages = islice(store.iter_newest_first(), limit or None)
    if arguments.json:
        for quarantined in messages:
            print_json(quarantined.to_dict())
        return
    rows = [_format_row(quarantined) for quarantined in messages]
    print_table(("ID", "QUARANTINED", "SPAM", "FROM", "TO", "SUBJECT"), rows)
    if len(rows) == limit:
        total_count, _ = store.get_usage()
        if total_count > limit:
            print_warning(f"the newest {limit} of {total_count}; --limit 0 lists all")


def _show_message(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.mail.message import Message

    store = open_installation(arguments).quarantine
    quarantined = store.get(arguments.id)
    content = store.get_content(quarantined.id)
    if arguments.raw:
        if sys.stdout.isatty():
            raise UsageError("raw mail can contain terminal escape sequences; send it to a file or a pipe")
        sys.stdout.buffer.write(content)
        return
    message = Message(content)
    envelope = quarantined.envelope
    lines = [
        f"Quarantined {format_local_time(quarantined.quarantined_at)} "
        f"with probability {quarantined.probability:.4f}, {quarantined.size_bytes} bytes",
        f"Sent by <{envelope.sender}> from {envelope.client or 'this machine'} to {_format_recipients(quarantined)}",
        "",
        *(f"{name}: {value}" for name, value in message.headers.items()),
        "",
        *message.text.expandtabs().split("\n"),
        *(f"[attachment: {part.filename}, {part.content_type}]" for part in message.parts if part.filename),
    ]
    for line in lines:
        print(escape_unprintable(line))


def _release_message(arguments: Namespace) -> None:
    result = _open_quarantine_service(arguments).release(arguments.id)
    if result.training_error:
        print_warning("releasing it again retries the training, and sends nothing")
    result.raise_if_incomplete()
    quarantined = result.message
    if quarantined.envelope.recipients:
        print(f"released {quarantined.id} to {escape_unprintable(_format_recipients(quarantined))}")
    print("learnt as ham")


def _delete_message(arguments: Namespace) -> None:
    deleted_id = _open_quarantine_service(arguments).erase(arguments.id)
    print(f"deleted {deleted_id}")


def _send_digests(arguments: Namespace) -> int:
    with pause_gc():
        from bayesfilter.web.digest import send_digests

    sent_count = failed_count = 0
    for mailbox, error_text in send_digests(open_installation(arguments)):
        if error_text:
            failed_count += 1
            print_warning(f"no digest for {mailbox}: {error_text}")
        else:
            sent_count += 1
    print(f"{sent_count} digests sent")
    return os.EX_TEMPFAIL if failed_count else os.EX_OK


def _revoke_access(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.users import normalize_mailbox
        from bayesfilter.web.authentication import Authenticator

    authenticator = Authenticator(open_installation(arguments))
    authenticator.revoke(None if arguments.all else normalize_mailbox(arguments.address))
    print("revoked")


def _purge_messages(arguments: Namespace) -> None:
    cutoff = float("inf") if arguments.all else parse_cutoff_time(arguments.older_than, "--older-than")
    deleted_count = _open_quarantine_service(arguments).purge(cutoff, "deleted", "purged by the postmaster")
    print(f"{deleted_count} deleted")
