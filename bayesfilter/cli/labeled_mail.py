"""Read the labeled mail that `train` and `evaluate` receive through --spam, --ham, --account and related flags.

Each message has a usage: a label ("spam", "ham", "category"), "sent", or the reason why it is excluded.
"""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from bayesfilter.cli.arguments import parse_cutoff_time
from bayesfilter.cli.mail_reader import MailReader, Source
from bayesfilter.cli.output import print_table, print_warning
from bayesfilter.config import Settings
from bayesfilter.errors import UsageError
from bayesfilter.mail.message import Message
from bayesfilter.mail.wrappers import find_originals
from bayesfilter.mailboxes.stored_message import StoredMessage
from bayesfilter.model.correspondents import create_entries
from bayesfilter.model.counts import HAM, LABEL_NAMES, SPAM, UNLABELED

Result = TypeVar("Result")
BatchFunction = Callable[[Sequence[Message], Sequence[int]], Sequence[Result]]  # takes messages and their labels
UsageCounts = Counter[tuple[str, str]]  # by mail folder and usage

_LABEL_BY_USAGE = {"ham": HAM, "spam": SPAM, "category": UNLABELED}
_EXCLUSION_REASONS = {
    "deleted": "marked as deleted",
    "trash": "in the trash",
    "junk": "filed as spam, and so never ham",
    "old": "older than --since",
}


class LabeledResult(NamedTuple, Generic[Result]):
    """The result of processing one labeled message."""

    path: str
    label: int
    result: Result


class LabeledMailReader:
    """Reads labeled mail, counts messages by usage, and collects the `correspondents` of sent mail."""

    def __init__(self, settings: Settings, arguments: Namespace, paths_by_usage: Mapping[str, Sequence[str]]) -> None:
        """List the files in `paths_by_usage` (spam, ham, sent or category) and the accounts in `arguments`.

        Raises UsageError if a file is both spam and ham.
        """
        self._settings = settings
        self._trusts_wrappers = arguments.unwrap
        self._since = None if arguments.since is None else parse_cutoff_time(arguments.since, "--since")
        self._path_reader = MailReader(settings)
        self._account_reader = MailReader(settings, reports_non_mail=False)

        files_by_usage = {usage: self._path_reader.find_files(paths) for usage, paths in paths_by_usage.items()}
        spam_paths = {file.path for file in files_by_usage.get("spam", ())}
        ham_paths = {file.path for file in files_by_usage.get("ham", ())}
        if conflicting_paths := spam_paths & ham_paths:
            raise UsageError(f"{min(conflicting_paths)} is named as both spam and ham")

        # Each entry has the explicit usage of its sources, or None for an account, where it is inferred.
        self._inputs: list[tuple[str | None, Iterable[Source]]] = [*files_by_usage.items()]
        for account in arguments.account:
            self._inputs.append((None, self._open_account(account, arguments)))
        self.correspondents: set[int] = set()
        self._account_counts: UsageCounts = Counter()
        self._path_counts: Counter[str] = Counter()  # by usage

    def _open_account(self, account: str, arguments: Namespace) -> Iterable[Source]:
        if "://" not in account:
            return self._account_reader.find_files([account], whole_accounts=True)
        from bayesfilter.cli.credentials import create_login
        from bayesfilter.mailboxes.imap import read_account

        login = create_login(account, arguments, self._settings)
        login.get_secret()  # prompt for the password before a progress bar is shown
        return read_account(login, self._since, self._settings.max_message_size)

    @property
    def file_count(self) -> int | None:
        """The number of input files, or None if an IMAP account makes it unknown."""
        file_count = 0
        for _, sources in self._inputs:
            if not isinstance(sources, list):
                return None
            file_count += len(sources)
        return file_count

    @property
    def skipped_count(self) -> int:
        """The number of excluded or unreadable messages. An account's sent mail counts as excluded."""
        usage_counts = self._path_counts + Counter(usage for _, usage in self._account_counts.elements())
        labeled_count = sum(usage_counts[usage] for usage in _LABEL_BY_USAGE)
        excluded_count = usage_counts.total() - labeled_count - self._path_counts["sent"]
        return excluded_count + self._path_reader.skipped_counts.total() + self._account_reader.skipped_counts.total()

    @property
    def sent_count(self) -> int:
        """The number of outgoing messages that were read."""
        account_sent_count = sum(count for (_, usage), count in self._account_counts.items() if usage == "sent")
        return self._path_counts["sent"] + account_sent_count

    @property
    def exit_status(self) -> int:
        """EX_NOINPUT if any message was unreadable, otherwise EX_OK."""
        return self._path_reader.exit_status or self._account_reader.exit_status

    def map_batches(
        self, process_batch: BatchFunction[Result], advance_progress: Callable[[int], None]
    ) -> Iterator[list[LabeledResult[Result]]]:
        """Yield the results of `process_batch` for each batch, and pass its message count to `advance_progress`."""
        for explicit_usage, sources in self._inputs:
            reader = self._path_reader if explicit_usage else self._account_reader
            label_batch = partial(self._label_batch, process_batch, explicit_usage)
            for results, usage_counts, correspondents in reader.map_batches(
                label_batch, sources, self._settings.workers
            ):
                if explicit_usage:
                    self._path_counts.update(usage for _, usage in usage_counts.elements())
                else:
                    self._account_counts.update(usage_counts)
                self.correspondents.update(correspondents)
                yield results
                advance_progress(usage_counts.total())

    def _label_batch(
        self, process_batch: BatchFunction[Result], explicit_usage: str | None, batch: list[StoredMessage]
    ) -> tuple[list[LabeledResult[Result]], UsageCounts, list[int]]:
        """Return the results, usage counts and correspondents of `batch`. Runs in a worker process."""
        usage_counts: UsageCounts = Counter()
        paths, labels, messages, correspondents = [], [], [], []
        for stored in batch:
            usage = stored.get_training_use(explicit_usage)
            if usage in _LABEL_BY_USAGE or usage == "sent":
                message = Message(stored.raw)
                if self._since is not None and message.arrival_time < self._since:
                    usage = "old"
                elif usage == "sent":
                    correspondents += create_entries(message, self._settings.domains)
                else:
                    # In an account, a forwarded message is mail that the owner received, not a report.
                    reported_as = usage if explicit_usage in LABEL_NAMES else None
                    originals = find_originals(message, self._settings, reported_as, is_trusted=self._trusts_wrappers)
                    for original in originals:
                        paths.append(stored.path)
                        labels.append(_LABEL_BY_USAGE[usage])
                        messages.append(original)
            usage_counts[stored.folder, usage] += 1
        rows = zip(paths, labels, process_batch(messages, labels), strict=True)
        return [LabeledResult(path, label, result) for path, label, result in rows], usage_counts, correspondents

    def print_summary(self, *, with_table: bool = True) -> None:
        """Warn about excluded messages and, if `with_table`, print the counts for each folder of the accounts."""
        for usage, reason in _EXCLUSION_REASONS.items():
            if count := self._path_counts[usage]:
                print_warning(f"skipped {count} {reason}")
        if not (with_table and self._account_counts):
            return
        counts_by_mailbox: dict[str, dict[str, int]] = {}
        for (mailbox_name, usage), count in sorted(self._account_counts.items()):
            counts_by_mailbox.setdefault(mailbox_name, {})[usage] = count
        rows = []
        for mailbox_name, counts in counts_by_mailbox.items():
            spam_count, ham_count = counts.pop("spam", 0), counts.pop("ham", 0)
            excluded = ", ".join(f"{count} {usage}" for usage, count in counts.items())
            rows.append((mailbox_name, spam_count, ham_count, excluded))
        print_table(("FOLDER", "SPAM", "HAM", "EXCLUDED"), rows)
        print()
