"""Stream mail from files through a function, in batches, on several cores if there is enough mail.

The function runs in child processes, so a message that crashes it is reported and skipped.
"""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import TypeVar

from bayesfilter.cli.output import print_warning
from bayesfilter.config import Settings
from bayesfilter.isolation.processes import IsolatedWorker, JobError
from bayesfilter.mailboxes.files import NOT_MAIL, read_file
from bayesfilter.mailboxes.listing import MailFile, list_files, list_maildir_subfolders
from bayesfilter.mailboxes.stored_message import StoredMessage

Item = TypeVar("Item")
Result = TypeVar("Result")
Source = MailFile | StoredMessage
Job = list[Source]
JobResult = tuple[list[Result], Counter[str]]  # the result of each batch, and the skipped messages by reason

_MAX_BATCH_MESSAGES = 128
_MAX_BATCH_BYTES = 4 * 1024 * 1024
_MAX_SINGLE_WORKER_JOBS = 4  # a second worker must load its own caches, which a short run does not repay
_MAX_SMALL_FILE_BYTES = 256 * 1024


class MailReader:
    """Reads mail files. Unreadable ones are reported, counted in `skipped_counts` and skipped.

    Files that are not mail are treated likewise if `reports_non_mail`, and are otherwise ignored.
    """

    def __init__(self, settings: Settings, *, reports_non_mail: bool = True) -> None:
        self.skipped_counts: Counter[str] = Counter()
        self._settings = settings
        self._reports_non_mail = reports_non_mail

    @property
    def exit_status(self) -> int:
        """EX_NOINPUT if any message was unreadable, otherwise EX_OK."""
        return os.EX_NOINPUT if self.skipped_counts["unreadable"] else os.EX_OK

    def find_files(self, paths: Iterable[str], *, whole_accounts: bool = False) -> list[MailFile]:
        """Return the mail files under `paths`, with all subfolders if `whole_accounts`. Warns of empty paths."""
        files: list[MailFile] = []
        for path in paths:
            path_files = list_files([path], whole_accounts=whole_accounts)
            files += path_files
            if path_files:
                continue
            subfolders = "" if whole_accounts else ", ".join(list_maildir_subfolders(path)[:5])
            if subfolders:
                print_warning(
                    f"{path} has mail only in its subfolders ({subfolders}); name one, or use `train --account`"
                )
            else:
                print_warning(f"{path} has no mail")
        return files

    def read_messages(self, sources: Iterable[Source]) -> Iterator[StoredMessage]:
        """Yield the readable messages in `sources`."""
        for source in sources:
            messages: Iterable[StoredMessage]
            messages = read_file(source, self._settings.max_message_size) if isinstance(source, MailFile) else [source]
            for message in messages:
                if not message.problem:
                    yield message
                elif message.problem != NOT_MAIL:
                    self.skipped_counts["unreadable"] += 1
                    print_warning(f"{message.path}: {message.problem}")
                elif self._reports_non_mail:
                    self.skipped_counts["not mail"] += 1
                    print_warning(f"{message.path}: skipped, as {NOT_MAIL}")

    def map_batches(
        self, process_batch: Callable[[list[StoredMessage]], Result], sources: Iterable[Source], worker_count: int
    ) -> Iterator[Result]:
        """Yield `process_batch` of each batch of messages in `sources`, in order, using `worker_count` processes."""
        # Freeing a block this large raises glibc's mmap threshold, so that it reuses the memory of numpy's arrays.
        bytes(2 * _MAX_BATCH_BYTES)

        def run_job(job: Job) -> JobResult[Result]:
            reader = MailReader(self._settings, reports_non_mail=self._reports_non_mail)
            batches = _group_into_batches((message, len(message.raw)) for message in reader.read_messages(job))
            return [process_batch(batch) for batch in batches], reader.skipped_counts

        # Workers are forked, so they share the loaded model and plugins.
        idle_workers = [IsolatedWorker(run_job) for _ in range(worker_count)]
        running_jobs: deque[tuple[IsolatedWorker[Job, JobResult[Result]], Job]] = deque()
        with ExitStack() as stack:
            for worker in idle_workers:
                stack.callback(worker.stop)
            for job_index, job in enumerate(_group_into_batches(self._iter_sized_sources(sources))):
                results = []
                if not idle_workers or (running_jobs and job_index < _MAX_SINGLE_WORKER_JOBS):
                    worker, oldest_job = running_jobs.popleft()
                    results = self._collect_results(worker, oldest_job)
                else:
                    worker = idle_workers.pop()
                last_source = job[-1]
                if isinstance(last_source, StoredMessage) and len(last_source.raw) >= _MAX_BATCH_BYTES:
                    worker.stop()  # forking a process that inherits a huge message is cheaper than sending it
                worker.submit(job)
                running_jobs.append((worker, job))
                yield from results
            for worker, job in running_jobs:
                yield from self._collect_results(worker, job)

    def _collect_results(self, worker: IsolatedWorker[Job, JobResult[Result]], job: Job) -> list[Result]:
        """Wait for `job`. If it fails, retry each of its messages alone, and skip those that fail again."""
        try:
            results, skipped_counts = worker.get_result()
        except JobError:
            results, skipped_counts = [], Counter()
            for message in self.read_messages(job):
                worker.submit([message])
                try:
                    message_results, _ = worker.get_result()
                    results += message_results
                except JobError as error:
                    skipped_counts["unreadable"] += 1
                    print_warning(f"{message.path}: skipped: {error}")
        self.skipped_counts += skipped_counts
        return results

    def _iter_sized_sources(self, sources: Iterable[Source]) -> Iterator[tuple[Source, int]]:
        """Yield sources with their sizes. Workers read small files, which saves sending them; others are split here."""
        for source in sources:
            size_bytes = _get_file_size(source.path) if isinstance(source, MailFile) else 0
            if 0 < size_bytes < _MAX_SMALL_FILE_BYTES:
                yield source, size_bytes
            else:
                for message in self.read_messages([source]):
                    yield message, len(message.raw)


def _get_file_size(path: str) -> int:
    """Return the size of `path` in bytes, or 0 for a pipe or an inaccessible file."""
    try:
        return 0 if path == "-" else os.stat(path).st_size
    except OSError:
        return 0


def _group_into_batches(sized_items: Iterable[tuple[Item, int]]) -> Iterator[list[Item]]:
    batch, batch_bytes = [], 0
    for item, size_bytes in sized_items:
        batch.append(item)
        batch_bytes += size_bytes
        if len(batch) == _MAX_BATCH_MESSAGES or batch_bytes >= _MAX_BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch
