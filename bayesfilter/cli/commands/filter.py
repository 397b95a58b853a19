"""`filter`: copy one message from standard input to standard output, with verdict headers.

The message is written even if classification fails, since procmail and getmail may have no other copy.
"""

from __future__ import annotations

import signal
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from bayesfilter.cli.arguments import Subcommands, add_command, add_user_argument
from bayesfilter.cli.output import print_warning
from bayesfilter.cli.results import warn_about_plugin_failures
from bayesfilter.cli.startup import load_pipeline_with_warnings, pause_gc, read_settings
from bayesfilter.errors import BayesfilterError, InputError

if TYPE_CHECKING:
    from bayesfilter.classification.pipeline import Decision
    from bayesfilter.installation import Installation

_TIMEOUT_SECONDS = 30


class _ClassificationTimeout(BaseException):
    """Not derived from Exception, which would be caught as the failure of a single plugin."""


def register_commands(commands: Subcommands) -> None:
    """Add `filter` to `commands`."""
    parser = add_command(
        commands, "filter", _filter_message, "copy a message from standard input to output, with its verdict"
    )
    add_user_argument(parser, "classify for this recipient")


def _raise_timeout(_signal_number: int, _frame: object) -> None:
    raise _ClassificationTimeout(f"no verdict after {_TIMEOUT_SECONDS} s")


def _filter_message(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.classification.pipeline import create_unscored_decision
        from bayesfilter.config import Settings
        from bayesfilter.installation import Installation
        from bayesfilter.isolation.processes import call_isolated
        from bayesfilter.mail.verdict_headers import replace_verdict_headers

    raw = sys.stdin.buffer.read()
    # The fallbacks, for when the settings cannot be loaded or classification fails.
    settings = Settings.model_construct(spam_above=0.9)
    decision = create_unscored_decision()
    original_stdout = sys.stdout
    sys.stdout = sys.stderr  # a plugin's output must not become part of the message
    signal.signal(signal.SIGALRM, _raise_timeout)
    signal.alarm(_TIMEOUT_SECONDS)
    try:
        settings = read_settings(arguments)
        decision = call_isolated(lambda: _classify_and_record(raw, arguments.user, Installation(settings)))
    except (Exception, _ClassificationTimeout) as error:
        print_warning(f"passed on unscored: {error}")
    signal.alarm(0)
    sys.stdout = original_stdout
    sys.stdout.buffer.write(
        replace_verdict_headers(raw, decision.get_added_headers(settings), decision.get_removed_headers(settings))
    )


def _classify_and_record(raw: bytes, user: str | None, installation: Installation) -> Decision:
    from bayesfilter.classification.pipeline import parse_mail
    from bayesfilter.store.history.records import VerdictEvent

    if len(raw) > installation.settings.max_message_size:
        raise InputError("the message is larger than max_message_size")
    mail = parse_mail(raw, user=user)
    (decision,) = load_pipeline_with_warnings(installation).look_up_and_decide([mail])
    warn_about_plugin_failures("-", decision.classification)
    try:
        installation.record_verdicts(
            VerdictEvent.from_check(decision.id, decision.classification, user, mail.message, decision.other_verdict)
        )
    except BayesfilterError as error:
        print_warning(f"not recorded in the history: {error}")
    return decision
