"""Moves a mailbox's new spam to Junk, and trains on the messages that its user moves into or out of Junk.

The IMAP server owns the mail throughout, and messages are only ever moved. A move is recorded before it is requested,
a training example is committed before its message is recorded, and a folder's cursor advances last. A pass can
therefore be interrupted at any point and repeated.

A "regular" folder is one that contains ham: the inbox and the folders that the user files mail in.
"""

import time
from collections.abc import Iterator, Sequence

from imapclient import IMAPClient

from bayesfilter.chunks import split_into_chunks
from bayesfilter.classification import pipeline
from bayesfilter.classification.policy import is_authoritative
from bayesfilter.errors import BayesfilterError, ConfigError
from bayesfilter.frontends.imap.changes import (
    FolderChanges,
    NewMessage,
    fetch_changes,
    fetch_cursor,
    is_same_position,
    select_read_only,
)
from bayesfilter.installation import Installation
from bayesfilter.log import describe_exception, get_logger
from bayesfilter.mail.message import Message
from bayesfilter.mailboxes import imap
from bayesfilter.mailboxes.folders import Role
from bayesfilter.model.classification import Verdict
from bayesfilter.model.correspondents import RETENTION_DAYS, create_entries
from bayesfilter.model.counts import HAM, LABEL_NAMES, SPAM
from bayesfilter.store.history.records import VerdictEvent
from bayesfilter.store.mailbox_state import Cursor, MailboxState, MessageLocation, Observation
from bayesfilter.training.senders import SenderService
from bayesfilter.training.service import TrainingService
from bayesfilter.users import resolve_labeler

INBOX = "INBOX"

_MAX_CLOCK_SKEW_SECONDS = 300
_SECONDS_PER_DAY = 86400
_MAX_BATCH_MESSAGES = 50  # batching saves round trips on a full inbox
_MAX_LOGGED_SUBJECT_CHARACTERS = 200
_EXEMPTING_FLAGS = {imap.SEEN, b"$notjunk", b"nonjunk", b"notjunk"}  # read, or marked as ham in a mail client

# The values of `action` in the log and the history
_MOVED = "moved"
_NOT_MOVED = "left"


class MailboxFilter:
    """Filters one mailbox over one IMAP connection."""

    def __init__(
        self, client: IMAPClient, installation: Installation, state: MailboxState, user: str | None, *, dry_run: bool
    ) -> None:
        """Classify and train as `user`. With `dry_run`, actions are logged instead of performed.

        Raises ConfigError if the server behind `client` cannot move a message safely.
        """
        if not (client.has_capability("MOVE") or client.has_capability("UIDPLUS")):
            raise ConfigError("the server has neither MOVE nor UIDPLUS, so no message can be moved safely")
        self._client = client
        self._installation = installation
        self._settings = installation.settings
        self._training = TrainingService(installation)
        self._senders = SenderService(installation)
        self._state = state
        self._user = user
        self._labeler = resolve_labeler(user, installation.settings)
        self._is_dry_run = dry_run
        self._junk_folders: list[str] = []  # spam is moved to the first
        self._regular_folders: list[str] = []  # without the inbox
        self._sent_folders: list[str] = []
        self._newly_junked_fingerprints: set[bytes] = set()  # put in Junk by others since the previous pass

    def _refresh_folders(self) -> None:
        """Group the mailbox's folders by role, and create a Junk folder if there is none."""
        folders = imap.list_folders(self._client)
        junk_folders = [folder for folder in folders if folder.role is Role.JUNK]
        junk_folders.sort(key=lambda folder: b"\\junk" not in folder.flags)  # the special-use folder first
        self._junk_folders = [folder.name for folder in junk_folders]
        self._regular_folders = [
            folder.name for folder in folders if folder.role is Role.KEPT and folder.name.upper() != INBOX
        ]
        self._sent_folders = [folder.name for folder in folders if folder.role is Role.SENT]
        if not (junk_folders or self._is_dry_run):
            self._junk_folders = [self._create_junk_folder()]

    def _create_junk_folder(self) -> str:
        prefix = ""
        if self._client.has_capability("NAMESPACE") and (namespaces := self._client.namespace().personal):
            prefix, _delimiter = namespaces[0]
        folder = prefix + "Junk"
        self._client.create_folder(folder)
        self._client.subscribe_folder(folder)
        return folder

    def run_pass(self, *, all_folders: bool) -> Cursor:
        """Process the changes in Junk and the inbox, and with `all_folders` those in the other folders too.

        The first pass needs `all_folders`. Returns the cursor up to which the inbox was read.
        """
        client = self._client
        cursors = self._state.get_cursors()
        self._newly_junked_fingerprints.clear()
        if all_folders:
            self._refresh_folders()
        if not cursors:  # skip the existing content of regular folders: no move into them was observed
            cursors = {folder: fetch_cursor(client, folder) for folder in self._regular_folders}
            self._state.save_cursors(cursors)
        # The inbox is listed first, so that a message that leaves it during the pass is found in Junk.
        inbox_changes = fetch_changes(client, INBOX, cursors.get(INBOX), initially_unread_only=True)
        for folder in self._junk_folders:
            self._process_junk_folder(folder, fetch_changes(client, folder, cursors.get(folder)), inbox_changes)
        if all_folders or inbox_changes.new_messages:
            for folder in self._sent_folders:
                if not is_same_position(fetch_cursor(client, folder), cursors.get(folder)):
                    self._process_sent_folder(folder, fetch_changes(client, folder, cursors.get(folder)))
        self._process_regular_folder(INBOX, inbox_changes)
        if all_folders:
            for folder in self._regular_folders:
                if not is_same_position(fetch_cursor(client, folder), cursors.get(folder)):
                    self._process_regular_folder(folder, fetch_changes(client, folder, cursors.get(folder)))
        return inbox_changes.cursor

    def _process_junk_folder(self, folder: str, changes: FolderChanges, inbox_changes: FolderChanges) -> None:
        """Train on the messages that the user moved to Junk, and complete this filter's pending moves."""
        junk_observations = []
        needs_retry = False
        for message in changes.new_messages:
            last_observation = self._state.get_last_observation(message.observation.fingerprint)
            if last_observation:
                is_moved_by_user = last_observation.location == MessageLocation.KEPT
            else:
                is_moved_by_user = _is_probably_moved_by_user(message, changes, inbox_changes)
            if is_moved_by_user and not self._train(message, SPAM):
                needs_retry = True
                continue
            if last_observation and last_observation.location == MessageLocation.MOVING:
                self._delete_original(last_observation)
            else:
                self._newly_junked_fingerprints.add(message.observation.fingerprint)
            junk_observations.append(message.observation._replace(location=MessageLocation.JUNK))
        self._state.record_observations(*junk_observations)
        if not needs_retry:
            self._save_cursor(folder, changes)

    def _process_sent_folder(self, folder: str, changes: FolderChanges) -> None:
        """Record the correspondents of recently sent messages."""
        min_arrived_at = time.time() - RETENTION_DAYS * _SECONDS_PER_DAY
        uids = [
            message.observation.uid
            for message in changes.new_messages
            if message.observation.arrived_at > min_arrived_at
        ]
        correspondent_keys: list[int] = []
        for _, header_block in imap.fetch_headers(self._client, uids):
            correspondent_keys += create_entries(Message(header_block), self._settings.domains)
        try:
            self._senders.add_correspondents([] if self._is_dry_run else correspondent_keys)
        except BayesfilterError as error:
            get_logger().error("correspondents_not_noted", problem=str(error), outcome="it is tried again")
        else:
            self._save_cursor(folder, changes)

    def _process_regular_folder(self, folder: str, changes: FolderChanges) -> None:
        """Train on the messages that the user moved out of Junk, and classify new messages in the inbox."""
        needs_retry = False
        # Copies of a message are processed together. Otherwise one would seem to be the other, moved out of Junk.
        copies_by_fingerprint: dict[bytes, list[NewMessage]] = {}
        for message in changes.new_messages:
            observation = message.observation
            last_observation = self._state.get_last_observation(observation.fingerprint)
            if (
                last_observation
                and last_observation.location == MessageLocation.JUNK
                and not self._is_still_present(observation)
            ):
                continue  # it was moved to Junk after this folder was listed
            if last_observation and self._is_moved_out_of_junk(last_observation, observation, changes):
                if self._train(message, HAM):
                    self._state.record_observations(observation)
                else:
                    needs_retry = True
            elif folder == INBOX and not (last_observation and last_observation.location == MessageLocation.KEPT):
                copies_by_fingerprint.setdefault(observation.fingerprint, []).append(message)
        for batch in split_into_chunks(copies_by_fingerprint.values(), _MAX_BATCH_MESSAGES):
            self._filter_batch(batch)
        if not needs_retry:
            self._save_cursor(folder, changes)

    def _save_cursor(self, folder: str, changes: FolderChanges) -> None:
        """Store the new cursor, unless its position is unchanged and the stored timestamp is recent."""
        previous_cursor = changes.previous_cursor
        if (
            previous_cursor is None
            or not is_same_position(changes.cursor, previous_cursor)
            or time.time() > previous_cursor.timestamp + _MAX_CLOCK_SKEW_SECONDS
        ):
            self._state.save_cursors({folder: changes.cursor})

    def _is_moved_out_of_junk(
        self, last_observation: Observation, observation: Observation, changes: FolderChanges
    ) -> bool:
        if last_observation.location == MessageLocation.KEPT:
            return False
        if last_observation.location == MessageLocation.MOVING:
            # A higher UID in the same folder means that the message left and returned, unless UIDVALIDITY changed.
            has_higher_uid = (
                last_observation.uid_validity == observation.uid_validity and last_observation.uid < observation.uid
            )
            return last_observation.folder != observation.folder or has_higher_uid
        # Some mail clients copy first and delete later. A copy keeps its INTERNALDATE, unlike a second delivery.
        is_copy = (
            changes.previous_cursor is not None
            and last_observation.arrived_at == observation.arrived_at
            and observation.fingerprint not in self._newly_junked_fingerprints
        )
        return is_copy or not self._is_still_present(last_observation)

    def _is_still_present(self, observation: Observation) -> bool:
        if observation.folder not in (INBOX, *self._junk_folders, *self._regular_folders):
            return False
        if select_read_only(self._client, observation.folder).uid_validity != observation.uid_validity:
            return False
        return bool(self._client.search(["UID", observation.uid, "UNDELETED"]))

    def _fetch_contents(self, messages: Sequence[NewMessage]) -> Iterator[tuple[int, bytes]]:
        """Yield the UID and content of those `messages`, all in one folder, that exist and fit `max_message_size`."""
        max_bytes = self._settings.max_message_size
        sizes_by_uid = {
            message.observation.uid: message.size_bytes for message in messages if message.size_bytes <= max_bytes
        }
        if not sizes_by_uid:
            return
        observation = messages[0].observation
        if select_read_only(self._client, observation.folder).uid_validity == observation.uid_validity:
            yield from imap.fetch_contents(self._client, sizes_by_uid)

    def _train(self, new_message: NewMessage, label: int) -> bool:
        """Train on `new_message` with `label`, or skip it if it is unusable. Return False if a retry is needed."""
        raw = next((content for _, content in self._fetch_contents([new_message])), None)
        if not raw:
            return True
        message = Message(raw)
        if not message.is_mail:
            return True
        try:
            if not self._is_dry_run:
                self._training.train_feedback([message], label, self._labeler)
        except BayesfilterError as error:
            get_logger().error("not_taught", problem=str(error), outcome="it is tried again")
            return False
        except Exception as error:
            get_logger().error("message_skipped", problem=describe_exception(error), **message.log_fields)
            return True
        event_name = "would_teach" if self._is_dry_run else "taught"
        subject = message.subject[:_MAX_LOGGED_SUBJECT_CHARACTERS]
        get_logger().info(event_name, label=LABEL_NAMES[label], subject=subject)
        return True

    def _filter_batch(self, batch: Sequence[Sequence[NewMessage]]) -> None:
        """Classify the messages in `batch`, each given as the list of its copies, and move the spam to Junk.

        A message is skipped if any of its copies has one of `_EXEMPTING_FLAGS`.
        """
        candidates = []
        for copies in batch:
            if all(copy.flags.isdisjoint(_EXEMPTING_FLAGS) for copy in copies):
                candidates.append(copies[0])
        current_pipeline, _ = self._installation.load_pipeline()
        events_by_uid = {uid: self._classify(current_pipeline, raw) for uid, raw in self._fetch_contents(candidates)}
        spam_observations: list[Observation] = []
        unmoved_observations = []
        for copies in batch:
            first_observation = copies[0].observation
            event = events_by_uid.get(first_observation.uid)
            if event and event.action == _MOVED and not self._is_dry_run:
                spam_observations += [copy.observation for copy in copies]
            else:
                unmoved_observations.append(first_observation)
        self._move_to_junk(spam_observations)
        self._state.record_observations(*unmoved_observations)
        self._report_events(list(events_by_uid.values()))

    def _classify(self, current_pipeline: pipeline.Pipeline, raw: bytes) -> VerdictEvent:
        mail = pipeline.parse_mail(raw, user=self._user)
        (decision,) = current_pipeline.look_up_and_decide([mail])
        classification = decision.classification
        is_spam = classification.verdict is Verdict.SPAM and is_authoritative(classification, self._settings)
        event = VerdictEvent.from_check(decision.id, classification, self._user, mail.message, decision.other_verdict)
        return event._replace(action=_MOVED if is_spam else _NOT_MOVED)

    def _report_events(self, events: list[VerdictEvent]) -> None:
        for event in events:
            get_logger().info(
                "message",
                id=event.id,
                action="would_move" if event.action == _MOVED and self._is_dry_run else event.action,
                verdict=event.classification.verdict.value,
                probability=round(event.classification.probability, 4),
                subject=event.summary.subject,
            )
        try:
            if events and not self._is_dry_run:
                self._installation.record_verdicts(*events)
        except BayesfilterError as error:
            get_logger().warning("history_not_written", problem=str(error))

    def _move_to_junk(self, observations: Sequence[Observation]) -> None:
        # The last copy of each message is the one that stays recorded, so that no copy has a higher UID.
        pending_moves = [observation._replace(location=MessageLocation.MOVING) for observation in observations]
        self._state.record_observations(*pending_moves)
        if not (observations and self._select_writable(observations[0])):
            return
        uids = [observation.uid for observation in observations]
        if self._client.has_capability("MOVE"):
            self._client.move(uids, self._junk_folders[0])
        else:
            self._client.copy(uids, self._junk_folders[0])
            for observation in observations:
                self._delete_original(observation)

    def _delete_original(self, observation: Observation) -> None:
        """Delete the message in `observation` once its copy is in Junk. UID EXPUNGE affects no other (RFC 4315)."""
        can_delete = self._client.has_capability("UIDPLUS") and not self._is_dry_run
        if can_delete and self._select_writable(observation) and self._client.search(["UID", observation.uid]):
            self._client.delete_messages([observation.uid], silent=True)
            self._client.uid_expunge([observation.uid])

    def _select_writable(self, observation: Observation) -> bool:
        """Select the folder of `observation` read-write, and return whether its UIDVALIDITY is unchanged."""
        return bool(self._client.select_folder(observation.folder)[b"UIDVALIDITY"] == observation.uid_validity)


def _is_probably_moved_by_user(message: NewMessage, junk_changes: FolderChanges, inbox_changes: FolderChanges) -> bool:
    """Estimate who put `message`, first seen in Junk, there. Moves by the provider's filter are not trained on."""
    if junk_changes.previous_cursor is None:
        return False
    predates_previous_pass = (
        message.observation.arrived_at < junk_changes.previous_cursor.timestamp - _MAX_CLOCK_SKEW_SECONDS
    )
    return predates_previous_pass or imap.SEEN in message.flags or inbox_changes.has_missed_messages
