"""Apply one action to several quarantined messages, and summarize the actual outcomes in a notice."""

from collections.abc import Sequence

from bayesfilter.errors import BayesfilterError, InputError
from bayesfilter.ids import generate_id
from bayesfilter.installation import Installation
from bayesfilter.log import get_logger
from bayesfilter.quarantine.actions import QuarantineService
from bayesfilter.store.history.records import Outcome
from bayesfilter.store.quarantine.trash import Deletion
from bayesfilter.users import OPERATOR
from bayesfilter.web.authentication import Session
from bayesfilter.web.rendering import Notice

QUARANTINE_ACTIONS = ("release", "release-again", "allow", "confirm", "delete")
_MAX_LISTED_RECIPIENTS = 3


def describe_outcome(outcome: Outcome) -> str:
    """Return the name of `outcome`, followed by its reason if it is a deletion."""
    return f"{outcome.outcome} {outcome.reason}" if outcome.outcome == "deleted" else outcome.outcome


class BulkAction:
    """One form submission by `session`. It acts for the recipient `mailbox`, or for all recipients if that is None."""

    def __init__(self, installation: Installation, session: Session, mailbox: str | None) -> None:
        self._quarantine_service = QuarantineService(installation)
        self._session = session
        self._mailbox = mailbox
        self._deletion = Deletion(generate_id(), session.mailbox or OPERATOR)
        self._results: dict[str, dict[str, list[str]]] = {}  # recipients, by description and then by message id
        self._has_error = False
        self._has_trashed = False

    def run(self, action: str, message_ids: Sequence[str]) -> Notice:
        """Apply `action` to `message_ids` and return the summary. After a store or next-hop failure, skip the rest."""
        should_continue = True
        for message_id in dict.fromkeys(message_ids):
            try:
                if not should_continue:
                    self._record_result(message_id, "not attempted, and still quarantined")
                elif action in ("confirm", "delete"):
                    self._delete(message_id, as_spam=action == "confirm")
                else:
                    should_continue = self._release(message_id, resend=action == "release-again")
            except InputError:
                self._record_earlier_outcomes(message_id)
            except BayesfilterError as error:
                self._record_error(message_id, "failed, and still quarantined", str(error))
                should_continue = False
        lines = [_format_summary(description, recipients) for description, recipients in self._results.items()]
        undo_batch_id = self._deletion.batch if self._has_trashed else ""
        return Notice(lines or ["Nothing was selected."], self._has_error, undo_batch_id)

    def _delete(self, message_id: str, *, as_spam: bool) -> None:
        self._quarantine_service.delete(message_id, self._mailbox, self._deletion, as_spam=as_spam)
        self._record_result(message_id, "learnt as spam and moved to the trash" if as_spam else "moved to the trash")
        self._has_trashed = True

    def _release(self, message_id: str, *, resend: bool) -> bool:
        """Return False if the next hop has failed, since each further message would wait for the same timeout."""
        result = self._quarantine_service.release(message_id, self._mailbox, resend=resend)
        is_operator = self._session.is_operator
        lists_recipients = is_operator and any(outcome.outcome != "released" for outcome in result.outcomes)
        # There are no outcomes if all recipients had the message already, and only the training remained.
        for outcome in result.outcomes or [Outcome("", 0, "", "released")]:
            recipient = outcome.recipient if lists_recipients else ""
            if outcome.outcome == "maybe delivered":
                description = "may have arrived, and is still quarantined in case it has not"
                self._record_error(message_id, description, outcome.reason, recipient)
            elif outcome.outcome == "refused":
                self._record_error(message_id, "refused, and still quarantined", outcome.reason, recipient)
            elif result.training_error:
                self._record_error(message_id, "released, but not learnt as ham", str(result.training_error), recipient)
            else:
                description = "released and learnt as ham" if is_operator else "released to your inbox"
                self._record_result(message_id, description, recipient)
        return not result.has_next_hop_failed

    def _record_earlier_outcomes(self, message_id: str) -> None:
        """Report what another request did with a message that is no longer quarantined."""
        outcomes = self._quarantine_service.get_last_outcomes(message_id, self._mailbox)
        descriptions = [describe_outcome(outcome) for outcome in outcomes] or ["processed"]
        for description in dict.fromkeys(descriptions):
            self._record_result(message_id, f"had been {description} already")

    def _record_error(self, message_id: str, description: str, cause: str, recipient: str = "") -> None:
        get_logger().warning("console_action_failed", id=message_id, outcome=description, problem=cause)
        self._has_error = True
        # Only the operator sees `cause`, since it can name internal servers.
        self._record_result(
            message_id, f"{description}: {cause}" if self._session.is_operator else description, recipient
        )

    def _record_result(self, message_id: str, description: str, recipient: str = "") -> None:
        recipients = self._results.setdefault(description, {}).setdefault(message_id, [])
        if recipient:
            recipients.append(recipient)


def _format_summary(description: str, recipients_by_message: dict[str, list[str]]) -> str:
    summary = f"{len(recipients_by_message)} {description.rstrip('.')}."
    all_recipients = []
    for message_recipients in recipients_by_message.values():
        all_recipients += message_recipients
    recipients = list(dict.fromkeys(all_recipients))
    if not recipients:
        return summary
    names = ", ".join(recipients[:_MAX_LISTED_RECIPIENTS])
    if len(recipients) > _MAX_LISTED_RECIPIENTS:
        names += f" and {len(recipients) - _MAX_LISTED_RECIPIENTS} more"
    return f"For {names}: {summary}"
