"""The connection loop of the `imap` command, and the lock that allows one such loop per account."""

import hashlib
import shutil
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from bayesfilter.cli.startup import load_pipeline_with_warnings
from bayesfilter.daemon.backoff import Backoff
from bayesfilter.errors import TemporaryError, UsageError
from bayesfilter.frontends.imap.mailbox_filter import MailboxFilter
from bayesfilter.frontends.imap.watcher import watch_mailbox
from bayesfilter.installation import Installation
from bayesfilter.log import get_logger
from bayesfilter.mailboxes.imap import Account, Login, connect_to_account
from bayesfilter.store.files import ensure_directory, lock_directory
from bayesfilter.store.mailbox_state import MailboxState
from bayesfilter.training.service import TrainingService

_MAX_RECONNECT_DELAY_SECONDS = 60.0


def filter_mailbox(arguments: Namespace, installation: Installation, login: Login, state_path: Path) -> None:
    """Filter the account of `login` with `installation`, saving progress in `state_path` and reconnecting on errors.

    With --once or --dry-run in `arguments`, makes one pass and raises TemporaryError instead of reconnecting.
    """
    training = TrainingService(installation)
    if not arguments.dry_run and training.is_upgrade_due():
        training.upgrade_model(wait=False)
    load_pipeline_with_warnings(installation)
    is_single_pass = arguments.once or arguments.dry_run
    backoff = Backoff(_MAX_RECONNECT_DELAY_SECONDS)
    with closing(MailboxState(state_path)) as state:
        while True:
            started_at = time.monotonic()
            try:
                with connect_to_account(login) as client:
                    mailbox_filter = MailboxFilter(
                        client, installation, state, arguments.user, dry_run=arguments.dry_run
                    )
                    if is_single_pass:
                        mailbox_filter.run_pass(all_folders=True)
                        return
                    get_logger().info("watching", account=str(login.account))
                    watch_mailbox(client, mailbox_filter)
            except TemporaryError as error:
                if is_single_pass:
                    raise
                delay_seconds = backoff.compute_delay(time.monotonic() - started_at)
                get_logger().warning("disconnected", problem=str(error), retry_in=delay_seconds)
                time.sleep(delay_seconds)


@contextmanager
def lock_account_state(state_dir: Path, account: Account, *, dry_run: bool) -> Iterator[Path]:
    """Lock the state of `account` in `state_dir`, and yield its database's path, or a temporary copy's if `dry_run`.

    Raises UsageError if another process holds the lock.
    """
    name = hashlib.sha256(str(account).lower().encode()).hexdigest()[:16]
    directory = ensure_directory(ensure_directory(state_dir / "imap") / name)
    with ExitStack() as stack:
        if dry_run:
            temporary_directory = stack.enter_context(tempfile.TemporaryDirectory())
            directory = shutil.copytree(directory, Path(temporary_directory, name))
        if not stack.enter_context(lock_directory(directory, wait=False)):
            raise UsageError(f"another `bayesfilter imap` is filtering {account} already")
        yield directory / "mailbox.sqlite"
