"""Record in the history what happened to a quarantined message, for each recipient."""

import time
from collections.abc import Sequence

from bayesfilter.chunks import split_into_chunks
from bayesfilter.errors import BayesfilterError
from bayesfilter.installation import Installation
from bayesfilter.log import escape_unprintable, get_logger
from bayesfilter.mail.envelope import parse_path_address
from bayesfilter.store.history.records import Outcome

_MAX_REASON_LENGTH = 500


def create_outcome(verdict_id: str, rcpt_argument: str, outcome: str, reason: str = "") -> Outcome:
    """Return the `outcome` and its `reason` for the message `verdict_id`, timestamped now.

    It applies to the recipient in `rcpt_argument`, or to all remaining recipients if that is empty.
    """
    recipient = escape_unprintable(parse_path_address(rcpt_argument))
    return Outcome(verdict_id, time.time(), recipient, outcome, escape_unprintable(reason[:_MAX_REASON_LENGTH]))


def record_outcomes(installation: Installation, outcomes: Sequence[Outcome]) -> None:
    """Add `outcomes` to the history of `installation`, if it keeps one. A failure is only logged."""
    if not installation.settings.history_retention:
        return
    try:
        for chunk in split_into_chunks(outcomes):
            installation.history.add_outcomes(chunk)
    except BayesfilterError as error:
        get_logger().warning("history_not_written", problem=str(error))
