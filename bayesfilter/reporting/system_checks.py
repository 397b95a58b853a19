"""Health checks of the settings, the state directory, the next hop, the spool and the quarantine."""

import asyncio
import os
import stat
import time
from collections.abc import Iterator

from bayesfilter.config import Settings
from bayesfilter.delivery import tls
from bayesfilter.delivery.client import Connection, NextHop, NextHopError
from bayesfilter.finding import Finding
from bayesfilter.ids import get_min_id_at
from bayesfilter.installation import Installation
from bayesfilter.store import spool
from bayesfilter.store.history.records import QUARANTINE_FAILED_REASON
from bayesfilter.store.history.search import HistoryQuery

_CONNECT_TIMEOUT_SECONDS = 5
_RECENT_MAIL_SECONDS = 3600
_RECENT_VERDICT_COUNT = 20
_MAX_SPOOL_AGE_SECONDS = 600
_MAX_QUARANTINE_USAGE = 0.9
_TRAVERSABLE_BY_OTHERS = stat.S_IXGRP | stat.S_IXOTH
_ACCESSIBLE_BY_OTHERS = stat.S_IRGRP | stat.S_IWGRP | stat.S_IROTH | stat.S_IWOTH


def check_settings(settings: Settings) -> Iterator[Finding]:
    """Yield findings on unsafe or incomplete `settings`. Raises ConfigError if the TLS files are unusable."""
    tls.create_server_context(settings)
    yield Finding("ok", "The settings are valid.")
    if any(network.prefixlen == 0 for network in (*settings.trusted_networks, *settings.teaching_networks)):
        yield Finding("failure", "The whole internet is trusted.", "Narrow trusted_networks and teaching_networks.")
    if settings.trial:
        text = "This is a trial: no spam is tagged, quarantined or rejected."
        yield Finding("warning", text, "Unset trial to switch over.")
    if settings.http and not settings.http_password:
        yield Finding("warning", "Nobody can sign in to the console.", "Set http_password.")


def check_permissions(settings: Settings) -> Iterator[Finding]:
    """Yield a finding on the ownership and the modes of `settings.state_dir`, if it exists."""
    directory = settings.state_dir
    if not directory.exists():
        return
    if not os.access(directory, os.W_OK):
        yield Finding("failure", f"You cannot write to {directory}.", "Run this as its owner, or as root.")
        return

    directory_status = directory.stat()
    paths = directory.rglob("*") if os.access(directory, os.R_OK | os.X_OK) else []
    statuses = {path: path.lstat() for path in paths}
    foreign_paths = [path for path, status in statuses.items() if status.st_uid != directory_status.st_uid]
    has_accessible_file = any(
        stat.S_ISREG(status.st_mode) and status.st_mode & _ACCESSIBLE_BY_OTHERS for status in statuses.values()
    )
    if foreign_paths:
        fix = f"Run: chown -R {directory_status.st_uid}:{directory_status.st_gid} {directory}"
        yield Finding("failure", f"{foreign_paths[0]} does not belong to the directory's owner.", fix)
    elif directory_status.st_mode & _TRAVERSABLE_BY_OTHERS and has_accessible_file:
        yield Finding("failure", f"Others can read the mail in {directory}.", f"Run: chmod -R go= {directory}")
    else:
        yield Finding("ok", f"Only its owner can access the state in {directory}.")


async def _fetch_size_limit(settings: Settings) -> int:
    deadline = asyncio.get_running_loop().time() + _CONNECT_TIMEOUT_SECONDS
    connection = await Connection.open(NextHop.from_settings(settings), deadline)
    connection.quit()
    return connection.size_limit_bytes


def check_next_hop(settings: Settings) -> Iterator[Finding]:
    """Connect to `settings.relay`, and yield findings on whether it answers and on its size limit."""
    if not (settings.is_relaying or settings.quarantine_above):
        return  # A milter needs the next hop only to release quarantined mail.
    try:
        hop_limit = asyncio.run(_fetch_size_limit(settings))
    except NextHopError as error:
        yield Finding("failure", f"The next hop fails: {error}.", "Start it, or change the relay setting.")
        return
    yield Finding("ok", f"The next hop, {settings.relay}, answers.")
    local_limit = settings.max_message_size
    if hop_limit and hop_limit > local_limit:
        text = f"The next hop's size limit is {hop_limit} bytes, but mail over {local_limit} is refused here."
        yield Finding("failure", text, f"Set max_message_size = {hop_limit}, or lower the next hop's limit.")
    elif hop_limit and hop_limit < local_limit:
        text = f"The next hop's size limit is {hop_limit} bytes, less than max_message_size ({local_limit})."
        fix = f"Raise it (Postfix's message_size_limit), or set max_message_size = {hop_limit}."
        yield Finding("warning", text, fix)


def check_recent_mail(installation: Installation) -> Iterator[Finding]:
    """Yield findings if `installation` deferred most of its recent mail, or could not quarantine some."""
    search = HistoryQuery(first_id=get_min_id_at(time.time() - _RECENT_MAIL_SECONDS))
    records = installation.history.find(search, _RECENT_VERDICT_COUNT)
    deferred = [record for record in records if record.action == "deferred"]
    is_mostly_deferred = 2 * len(deferred) > len(records)
    if is_mostly_deferred and records[0].action == "deferred":  # The newest one shows that the fault persists.
        text = f"{len(deferred)} of the last {len(records)} messages were deferred: {deferred[0].reason}."
        yield Finding("warning", text, "Senders try again. `bayesfilter history --outcome deferred` lists them.")
    if any(record.reason == QUARANTINE_FAILED_REASON for record in records):
        fix = "Purge it or raise quarantine_size; the log's not_held lines give the cause."
        yield Finding("warning", f"Spam was delivered with its tag, as {QUARANTINE_FAILED_REASON}.", fix)


def check_spool(settings: Settings) -> Iterator[Finding]:
    """Yield a finding on the permissions and the backlog of `settings.spool`, if one is configured."""
    directory = settings.effective_spool_dir
    if directory is None:
        return
    if not directory.is_dir():
        fix = "Run the script from `bayesfilter setup dovecot` again."
        yield Finding("failure", f"The spool {directory} is missing.", fix)
        return
    mode = directory.stat().st_mode
    if mode & stat.S_IROTH or not mode & stat.S_ISGID or not mode & stat.S_ISVTX:
        yield Finding("failure", f"The spool {directory} has the wrong permissions.", f"Run: chmod 3733 {directory}")
        return

    pending_times = [modified_at for modified_at, _ in spool.list_pending_files(directory)]
    refused_files = list(directory.glob(f"*{spool.REFUSED_SUFFIX}"))
    if pending_times and min(pending_times) < time.time() - _MAX_SPOOL_AGE_SECONDS:
        fix = "Start the daemon, or reload it; it logs spool_not_read if it cannot train."
        yield Finding("failure", f"{len(pending_times)} training examples have been waiting in {directory}.", fix)
    elif refused_files:
        fix = "The log's lesson_refused lines give the cause. Delete the files once it is fixed."
        yield Finding("warning", f"{len(refused_files)} files in {directory} were refused.", fix)
    else:
        yield Finding("ok", "The spool has no backlog.")


def check_quarantine(installation: Installation) -> Iterator[Finding]:
    """Yield a warning if the quarantine of `installation` is nearly at `quarantine_size`."""
    settings = installation.settings
    if not settings.quarantine_above:
        return
    _, used_bytes = installation.quarantine.get_usage()
    if used_bytes > _MAX_QUARANTINE_USAGE * settings.quarantine_size:
        yield Finding("warning", "The quarantine is nearly full.", "Purge it, or set quarantine_retention.")
