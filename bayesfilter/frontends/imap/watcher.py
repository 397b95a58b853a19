"""Runs a mailbox filter whenever the mailbox changes, using IDLE or else polling."""

import time
from typing import NoReturn

from imapclient import IMAPClient

from bayesfilter.frontends.imap.changes import is_same_position, select_read_only
from bayesfilter.frontends.imap.mailbox_filter import INBOX, MailboxFilter

_FULL_PASS_INTERVAL_SECONDS = 60.0  # IDLE covers only the inbox; a full pass also detects a dead connection
_POLL_INTERVAL_SECONDS = 10.0
_RECHECK_DELAY_SECONDS = 1.0


def watch_mailbox(client: IMAPClient, mailbox_filter: MailboxFilter) -> NoReturn:
    """Run passes of `mailbox_filter` until it or `client` raises an exception."""
    next_full_pass_at = 0.0
    was_notified = True
    while True:
        is_full_pass = time.monotonic() >= next_full_pass_at
        if is_full_pass:
            next_full_pass_at = time.monotonic() + _FULL_PASS_INTERVAL_SECONDS
        inbox_cursor = mailbox_filter.run_pass(all_folders=is_full_pass)
        if is_same_position(select_read_only(client, INBOX), inbox_cursor):
            # Changes during a pass cause no notification, so a pass that a notification triggered is repeated soon.
            timeout_seconds = _RECHECK_DELAY_SECONDS if was_notified else max(0.0, next_full_pass_at - time.monotonic())
            was_notified = _wait_for_notification(client, timeout_seconds)


def _wait_for_notification(client: IMAPClient, timeout_seconds: float) -> bool:
    """Return whether the server reported a change in the selected folder within `timeout_seconds`."""
    if not client.has_capability("IDLE"):
        time.sleep(min(timeout_seconds, _POLL_INTERVAL_SECONDS))
        return False
    try:
        client.idle()
    except client.AbortError:
        raise
    except client.Error:  # imapclient raises this if a notification precedes the server's continuation response
        client.idle_check(1)
        client.idle_done()
        return True
    notifications = client.idle_check(timeout_seconds)
    _, final_notifications = client.idle_done()
    return bool(notifications or final_notifications)
