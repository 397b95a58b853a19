"""The one path from a message's bytes to a decision. Every frontend uses it, so a message has one score.

    raw bytes, envelope ─► parse_mail ─► Mail ─► Pipeline.decide ─► Decision: verdict, action, header changes

`Pipeline.check` does both steps. Only plugins' lookups do I/O. An exception is logged instead of raised, and the
message is `unscored`.
"""

import sys
from collections.abc import Sequence
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

from bayesfilter.classification import policy
from bayesfilter.classification.classifier import Classifier
from bayesfilter.classification.explanation import Explanation, explain_classification
from bayesfilter.classification.policy import Action
from bayesfilter.config import Settings
from bayesfilter.ids import generate_id
from bayesfilter.isolation.batches import process_with_fallback
from bayesfilter.log import describe_exception, get_logger
from bayesfilter.mail.envelope import Envelope
from bayesfilter.mail.message import Message
from bayesfilter.mail.verdict_headers import (
    BAYESFILTER_HEADERS,
    VERDICT_HEADERS,
    Header,
    parse_other_filter_verdict,
    remove_verdict_headers,
)
from bayesfilter.model.classification import UNSCORED, Classification, Verdict

MAX_HOP_COUNT = 100  # RFC 5321 §6.3
_MAX_LOGGED_MESSAGE_ID_LENGTH = 200


class Defect(Enum):
    """A reason to reject a message regardless of its score."""

    TOO_MANY_FORGERIES = auto()
    MAIL_LOOP = auto()


class Mail(NamedTuple):
    """A parsed message and its recipients."""

    raw: bytes
    content: bytes
    """`raw` without verdict headers."""
    message: Message | None
    """None if parsing failed."""
    recipients: Sequence[str]
    defect: Defect | None


class Decision(NamedTuple):
    """What to do with a message. A frontend that cannot quarantine or reject ignores `action`."""

    id: str
    classification: Classification
    action: Action
    defect: Defect | None = None
    other_verdict: str | None = None
    """In a trial, the verdict of the installation's other filter."""
    shared_classification: Classification = UNSCORED
    """The classification before rules and personal counts were applied."""

    def get_added_headers(self, settings: Settings) -> list[Header]:
        """Return the header fields to add under `settings`."""
        return policy.build_headers(self.classification, self.id, settings)

    def get_removed_headers(self, settings: Settings) -> tuple[str, ...]:
        """Return the lower-case names of the header fields to remove under `settings`."""
        return VERDICT_HEADERS if policy.is_authoritative(self.classification, settings) else BAYESFILTER_HEADERS

    def get_output_content(self, mail: Mail, settings: Settings) -> bytes:
        """Return the bytes to deliver or quarantine: `mail.raw` without the fields of `get_removed_headers`."""
        if policy.is_authoritative(self.classification, settings):
            return mail.content
        return remove_verdict_headers(mail.raw, BAYESFILTER_HEADERS, sys.maxsize) or b""


def create_unscored_decision() -> Decision:
    """Return the decision to deliver a message without a score."""
    return Decision(generate_id(), UNSCORED, Action.DELIVER)


def parse_mail(raw: bytes, envelope: Envelope | None = None, user: str | None = None) -> Mail:
    """Parse `raw`, without its verdict headers. The recipients are those of `envelope`, or else `user`."""
    defect = None
    content = remove_verdict_headers(raw)
    if content is None:
        content, defect = raw, Defect.TOO_MANY_FORGERIES
    recipients: Sequence[str] = []
    if envelope:
        recipients = envelope.recipients
    elif user:
        recipients = [user]
    try:
        message = Message(content, envelope)
        message.parse()  # Eagerly, because the caller runs this function in a thread for a large message.
    except Exception as error:
        get_logger().error("unreadable_message", problem=describe_exception(error))
        return Mail(raw, content, None, recipients, defect)
    if len(message.all_received) > MAX_HOP_COUNT:
        defect = Defect.MAIL_LOOP
    return Mail(raw, content, message, recipients, defect)


class Pipeline:
    """Makes decisions with one classifier and one set of settings."""

    def __init__(self, settings: Settings, classifier: Classifier) -> None:
        self._settings = settings
        self._classifier = classifier

    def check(self, raw: bytes, envelope: Envelope | None = None, user: str | None = None) -> Decision:
        """Return the decision for `raw`. `envelope` and `user` are as in `parse_mail`."""
        (decision,) = self.look_up_and_decide([parse_mail(raw, envelope, user)])
        return decision

    def look_up_and_decide(self, batch: Sequence[Mail]) -> list[Decision]:
        """Run the plugins' lookups for `batch`, and return `decide(batch)`. For callers without an event loop."""
        if self._classifier.extractor.lookup_plugins:
            from bayesfilter.features.lookups import run_lookups_blocking  # asyncio is slow to import.

            run_lookups_blocking(self._classifier.extractor, [mail.message for mail in batch if mail.message])
        return self.decide(batch)

    def decide(self, batch: Sequence[Mail]) -> list[Decision]:
        """Return one decision for each mail in `batch`, by the lowest of its recipients' scores.

        See also `split_by_recipient`.
        """
        messages = [mail.message for mail in batch if mail.message]
        classifications = iter(process_with_fallback(self._classifier.classify, messages, _handle_scoring_error))
        return [self._decide_mail(mail, next(classifications) if mail.message else UNSCORED) for mail in batch]

    def _decide_mail(self, mail: Mail, shared_classification: Classification) -> Decision:
        personal_classifications = [
            self._classifier.personalize(shared_classification, recipient) for recipient in mail.recipients or [""]
        ]
        classification = min(personal_classifications, key=attrgetter("log_odds"))
        if self._settings.trial:
            trial_verdict = parse_other_filter_verdict(mail.raw)
            return Decision(generate_id(), classification, Action.DELIVER, None, trial_verdict, shared_classification)
        action = Action.REJECT if mail.defect else policy.choose_action(classification, self._settings)
        return Decision(generate_id(), classification, action, mail.defect, None, shared_classification)

    def split_by_recipient(self, decision: Decision, recipients: Sequence[str]) -> list[tuple[Decision, list[int]]]:
        """Group `recipients` by their own verdict and action, for a frontend that replies to each separately.

        Returns each group's decision and its indexes in `recipients`. The first group keeps the id of `decision`.
        """
        if len(recipients) == 1 or decision.defect:
            return [(decision, list(range(len(recipients))))]
        groups: dict[tuple[Verdict, Action], tuple[Decision, list[int]]] = {}
        for index, recipient in enumerate(recipients):
            classification = self._classifier.personalize(decision.shared_classification, recipient)
            action = policy.choose_action(classification, self._settings)
            group_key = (classification.verdict, action)
            if group_key not in groups:
                verdict_id = generate_id() if groups else decision.id
                groups[group_key] = (decision._replace(id=verdict_id, classification=classification, action=action), [])
            _, recipient_indexes = groups[group_key]
            recipient_indexes.append(index)
        return list(groups.values())

    def explain(self, mail: Mail, decision: Decision) -> Explanation:
        """Return the explanation of `decision`, which this pipeline has just made for `mail`."""
        return explain_classification(self._classifier, mail.message, decision.classification)


def _handle_scoring_error(message: Message, error: Exception) -> Classification:
    message_id = message.headers.undecoded("message-id")[:_MAX_LOGGED_MESSAGE_ID_LENGTH]
    get_logger().error("scoring_failed", message_id=message_id, problem=describe_exception(error))
    return UNSCORED
