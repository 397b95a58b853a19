"""Release, delete, restore and erase quarantined mail, with an outcome for each recipient.

A request claims a message before it acts, and records its outcomes before it ends the claim. So a concurrent request
for the same message waits, and can then read what happened.
"""

import time
from contextlib import suppress

from bayesfilter.errors import BayesfilterError, InputError, TemporaryError
from bayesfilter.installation import Installation
from bayesfilter.log import escape_unprintable
from bayesfilter.mail.message import Message
from bayesfilter.model.counts import HAM, SPAM, UNLABELED
from bayesfilter.quarantine.outcomes import create_outcome, record_outcomes
from bayesfilter.quarantine.release import ReleaseResult, send_to_recipients
from bayesfilter.store.disk_space import borrow_reserve
from bayesfilter.store.history.records import Outcome
from bayesfilter.store.quarantine.message import QuarantinedMessage
from bayesfilter.store.quarantine.quarantine_store import ClaimedError
from bayesfilter.store.quarantine.trash import TRASH_RETENTION_DAYS, Deletion, TrashFilter
from bayesfilter.training.service import TrainingService
from bayesfilter.users import normalize_mailbox, resolve_labeler

_CLAIM_TIMEOUT_SECONDS = 20.0
_CLAIM_RETRY_SECONDS = 0.05
_TRAINING_LEASE_SECONDS = 60  # The part of a claim's duration that is allowed for training.
_SECONDS_PER_DAY = 86400


class QuarantineService:
    """Acts on an installation's quarantine.

    With a `mailbox`, a method acts for that recipient only, and trains as that user. With None, it acts for all
    recipients, and trains as the operator. An unknown `verdict_id` raises InputError, and a message that stays claimed
    by another request raises ClaimedError.
    """

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._settings = installation.settings
        self._quarantine = installation.quarantine
        self._training = TrainingService(installation)

    def release(self, verdict_id: str, mailbox: str | None = None, *, resend: bool = True) -> ReleaseResult:
        """Deliver the message `verdict_id` for `mailbox`, train it as ham, and return the result.

        Unless `resend` is set, nothing is sent to recipients who may already have it.
        """
        lease_seconds = 2 * self._settings.relay_timeout + _TRAINING_LEASE_SECONDS
        message = self._claim(verdict_id, lease_seconds, mailbox)
        result = ReleaseResult(message)
        # A message without recipients was delivered by an earlier call, whose training failed.
        is_delivered = not message.envelope.rcpt_arguments
        try:
            content = self._quarantine.get_content(message.id)
            delivered_arguments = send_to_recipients(self._installation, result, content, resend=resend)
            is_delivered = is_delivered or bool(delivered_arguments)
            if is_delivered:
                self._quarantine.remove_recipients(message, delivered_arguments)
                self._train(Message(content, message.envelope), HAM, mailbox)
        except BayesfilterError as error:
            if not is_delivered:
                raise
            result.training_error = error  # The message stays listed, and releasing it again retries the training.
        else:
            self._quarantine.delete_if_no_recipients(message)
        finally:
            self._quarantine.end_claim(message)
        return result

    def delete(self, verdict_id: str, mailbox: str | None, deletion: Deletion, *, as_spam: bool) -> QuarantinedMessage:
        """Move the message `verdict_id` to the trash for `mailbox` under `deletion`, and return it.

        With `as_spam` it is first trained as spam. If that raises, it stays quarantined.
        """
        with borrow_reserve(self._settings.state_dir):
            message = self._claim(verdict_id, _TRAINING_LEASE_SECONDS, mailbox)
            try:
                if as_spam:
                    content = self._quarantine.get_content(message.id)
                    previous_label = self._train(Message(content, message.envelope), SPAM, mailbox)
                    if previous_label != SPAM:
                        labeler = resolve_labeler(mailbox, self._settings)
                        deletion = deletion._replace(labeler=labeler, previous_label=previous_label)
                self._quarantine.trash.put(message.id, mailbox, deletion)
                reason = f"{'as spam, ' if as_spam else ''}by {deletion.actor or 'the postmaster'}"
                rcpt_arguments = message.envelope.rcpt_arguments
                outcomes = [create_outcome(message.id, argument, "deleted", reason) for argument in rcpt_arguments]
                record_outcomes(self._installation, outcomes)
            finally:
                self._quarantine.end_claim(message)
            return message

    def restore(self, selection: TrashFilter) -> int:
        """Move `selection` out of the trash, undo the training that its deletion did, and return the message count."""
        # Training is undone first, so that a failure leaves the mail in the trash, where the undo can be retried.
        self._undo_training(selection)
        restored = self._quarantine.trash.restore(selection)
        outcomes = [create_outcome(entry.id, f"<{entry.recipient}>", "restored") for entry in restored]
        record_outcomes(self._installation, outcomes)
        return len({entry.id for entry in restored})

    def _undo_training(self, selection: TrashFilter) -> None:
        groups: dict[tuple[str, int | None], set[str]] = {}  # Verdict ids, by labeler and previous label.
        for entry in self._quarantine.trash.list_newest_first(selection, 0, None):
            if entry.deletion.labeler is not None:
                groups.setdefault((entry.deletion.labeler, entry.deletion.previous_label), set()).add(entry.id)
        for (labeler, previous_label), verdict_ids in groups.items():
            messages = (Message(self._quarantine.get_content(verdict_id)) for verdict_id in verdict_ids)
            if previous_label == HAM:
                for message in messages:
                    self._training.train_verbatim([message], HAM, labeler)
            else:
                self._training.forget_messages({message.identity for message in messages}, labeler)

    def erase(self, verdict_id: str) -> str:
        """Erase the message `verdict_id` from the quarantine and the trash, and return its normalized id.

        Raises TemporaryError if it is being released.
        """
        with borrow_reserve(self._settings.state_dir):
            verdict_id = escape_unprintable(verdict_id).strip().upper()
            was_in_trash = self._quarantine.trash.erase(TrashFilter(ids=[verdict_id]))
            try:
                message = self._quarantine.get(verdict_id)
            except InputError:
                if was_in_trash:
                    return verdict_id
                raise
            if not self._quarantine.delete(message):
                raise TemporaryError(f"message {verdict_id} is being released")
            record_outcomes(self._installation, [create_outcome(verdict_id, "", "deleted", "erased by the postmaster")])
            return verdict_id

    def purge(self, before: float, outcome: str, reason: str) -> int:
        """Erase the quarantined and trashed messages older than the timestamp `before`, and return their number.

        The history gets `outcome` and `reason` for each that was still quarantined.
        """
        with borrow_reserve(self._settings.state_dir):
            verdict_ids = self._quarantine.purge(before)
            outcomes = [create_outcome(verdict_id, "", outcome, reason) for verdict_id in verdict_ids]
            record_outcomes(self._installation, outcomes)
            return len(verdict_ids) + self._quarantine.trash.erase(TrashFilter(before=before))

    def expire_trash(self) -> None:
        """Erase the messages that have been in the trash for longer than its retention period."""
        self._quarantine.trash.erase(TrashFilter(before=time.time() - TRASH_RETENTION_DAYS * _SECONDS_PER_DAY))

    def get_last_outcomes(self, verdict_id: str, mailbox: str | None) -> list[Outcome]:
        """Return the latest outcome of the message `verdict_id` for `mailbox`, or for each recipient."""
        outcomes = self._installation.history.get_outcomes([escape_unprintable(verdict_id)])
        latest_outcomes = {outcome.recipient: outcome for outcome in outcomes}
        return [
            outcome for outcome in latest_outcomes.values() if mailbox in (None, normalize_mailbox(outcome.recipient))
        ]

    def _claim(self, verdict_id: str, lease_seconds: float, mailbox: str | None) -> QuarantinedMessage:
        deadline = time.monotonic() + _CLAIM_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            with suppress(ClaimedError):
                return self._quarantine.claim(verdict_id, lease_seconds, mailbox)
            time.sleep(_CLAIM_RETRY_SECONDS)
        return self._quarantine.claim(verdict_id, lease_seconds, mailbox)

    def _train(self, message: Message, label: int, mailbox: str | None) -> int:
        """Train `message` with `label`, and return the label that this labeler had given it before, or UNLABELED."""
        if not message.is_mail:
            return label
        result = self._training.train_verbatim([message], label, resolve_labeler(mailbox, self._settings))
        if result.new_count:
            return UNLABELED
        if result.relabeled_count:
            return HAM if label == SPAM else SPAM
        return label
