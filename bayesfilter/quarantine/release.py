"""Send a quarantined message to the next hop, and track which recipients have it."""

from dataclasses import dataclass, field, replace

from bayesfilter.errors import BayesfilterError, TemporaryError
from bayesfilter.installation import Installation
from bayesfilter.quarantine.outcomes import create_outcome, record_outcomes
from bayesfilter.store.history.records import Outcome
from bayesfilter.store.quarantine.message import QuarantinedMessage

_FAILURE_DESCRIPTIONS = {"refused": "was refused", "maybe delivered": "may have it already"}


@dataclass
class ReleaseResult:
    """The result of releasing one message."""

    message: QuarantinedMessage
    outcomes: list[Outcome] = field(default_factory=list)
    has_next_hop_failed: bool = False
    training_error: BayesfilterError | None = None
    """Why the message was not trained as ham after its delivery."""

    def raise_if_incomplete(self) -> None:
        """Raise TemporaryError if a recipient may not have the message, or else `training_error` if there is one."""
        failures = [
            f"{outcome.recipient} {_FAILURE_DESCRIPTIONS[outcome.outcome]}: {outcome.reason}"
            for outcome in self.outcomes
            if outcome.outcome in _FAILURE_DESCRIPTIONS
        ]
        if failures:
            recipients = [outcome.recipient for outcome in self.outcomes if outcome.outcome == "released"]
            successes = f"was delivered to {', '.join(recipients)}, and " if recipients else ""
            raise TemporaryError(f"message {self.message.id} {successes}stays quarantined: {'; '.join(failures)}")
        if self.training_error:
            error_type = type(self.training_error)
            raise error_type(
                f"it was delivered, but not trained as ham: {self.training_error}"
            ) from self.training_error


def send_to_recipients(installation: Installation, result: ReleaseResult, content: bytes, *, resend: bool) -> list[str]:
    """Send `content` to the recipients of `result.message`, which the caller has claimed in `installation`.

    Unless `resend` is set, recipients who may already have it are skipped. The outcomes are added to `result`.

    Returns:
        The RCPT arguments for which the next hop accepted the message.
    """
    from bayesfilter.delivery import sending  # asyncio and ssl would slow the start of every command.
    from bayesfilter.delivery.client import NextHopError

    message = result.message
    skipped_arguments = () if resend else message.unconfirmed_arguments
    for argument in skipped_arguments:
        result.outcomes.append(create_outcome(message.id, argument, "maybe delivered", "it was not sent again"))
    rcpt_arguments = tuple(
        argument for argument in message.envelope.rcpt_arguments if argument not in skipped_arguments
    )
    if not rcpt_arguments:
        return []

    # If this process dies before the reply, these recipients may have the message.
    installation.quarantine.mark_unconfirmed(message, rcpt_arguments, is_unconfirmed=True)
    try:
        envelope = replace(message.envelope, rcpt_arguments=rcpt_arguments)
        deliveries = sending.send_released_message(replace(message, envelope=envelope), content, installation.settings)
    except NextHopError as error:
        deliveries = [sending.DeliveryResult("refused", str(error))] * len(rcpt_arguments)
        result.has_next_hop_failed = True
    if any(delivery.outcome == "maybe delivered" for delivery in deliveries):
        result.has_next_hop_failed = True

    deliveries_by_argument = dict(zip(rcpt_arguments, deliveries, strict=True))
    outcomes = [
        create_outcome(message.id, argument, "released" if status == "delivered" else status, reason)
        for argument, (status, reason) in deliveries_by_argument.items()
    ]
    result.outcomes += outcomes
    record_outcomes(installation, outcomes)

    refused_arguments = [
        argument
        for argument in rcpt_arguments
        if deliveries_by_argument[argument].outcome == "refused" and argument not in message.unconfirmed_arguments
    ]
    if refused_arguments:
        installation.quarantine.mark_unconfirmed(message, refused_arguments, is_unconfirmed=False)
    return [argument for argument in rcpt_arguments if deliveries_by_argument[argument].outcome == "delivered"]
