"""`explain`: print the contributions to a verdict."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bayesfilter.cli.arguments import Subcommands, add_command, add_user_argument, parse_count
from bayesfilter.cli.output import print_json
from bayesfilter.cli.results import format_verdict_line, serialize_verdict, warn_about_plugin_failures
from bayesfilter.cli.startup import load_pipeline_with_warnings, open_installation, pause_gc
from bayesfilter.errors import InputError
from bayesfilter.log import escape_unprintable

if TYPE_CHECKING:
    from bayesfilter.classification.explanation import Explanation
    from bayesfilter.installation import Installation

_MAX_TOKEN_CHARS = 80
_MIN_REMAINDER_LOG_ODDS = 0.0005  # less would be printed as zero


def register_commands(commands: Subcommands) -> None:
    """Add `explain` to `commands`."""
    parser = add_command(commands, "explain", _run_explain, "show the contributions to a verdict", has_json=True)
    parser.add_argument("path", metavar="PATH|ID", help="a message, or the id of a past verdict or of quarantined mail")
    add_user_argument(parser, "classify for this recipient")
    parser.add_argument("--tokens", type=parse_count, default=5, metavar="N", help="tokens per plugin (default: 5)")


def _run_explain(arguments: Namespace) -> int:
    with pause_gc():
        from bayesfilter.classification.pipeline import parse_mail
        from bayesfilter.cli.mail_reader import MailReader
        from bayesfilter.ids import is_verdict_id
        from bayesfilter.reporting.explanations import Explainer

    installation = open_installation(arguments)
    reader = MailReader(installation.settings)
    if is_verdict_id(arguments.path):
        _print_explanation(arguments, arguments.path, _explain_id(arguments.path, installation))
        return reader.exit_status
    files = reader.find_files([arguments.path])
    load_pipeline_with_warnings(installation)
    for stored in reader.read_messages(files):
        explanation = Explainer(installation).explain_mail(parse_mail(stored.raw, user=arguments.user))
        _print_explanation(arguments, stored.path, explanation)
    return reader.exit_status


def _explain_id(verdict_id: str, installation: Installation) -> Explanation:
    """Explain the recorded verdict. Quarantined mail that has expired from the history is classified again."""
    from bayesfilter.classification.pipeline import parse_mail
    from bayesfilter.reporting.explanations import Explainer

    if record := installation.history.get(verdict_id):
        return Explainer(installation).explain_record(record)
    try:
        content = installation.quarantine.get_content(installation.quarantine.get(verdict_id).id)
    except InputError as error:
        raise InputError(f"{verdict_id} is not a file, a verdict in the history or a quarantined message") from error
    return Explainer(installation).explain_mail(parse_mail(content))


def _print_explanation(arguments: Namespace, path: str, explanation: Explanation) -> None:
    warn_about_plugin_failures(path, explanation.classification)
    fields = serialize_verdict(path, explanation.classification)
    if arguments.json:
        print_json(fields | explanation.to_dict())
        return
    lines = [format_verdict_line(fields), *_format_contributions(explanation, arguments.tokens)]
    if explanation.classification.categories:
        lines += _format_categories(explanation, 2 * arguments.tokens)
    print("\n".join(lines))


def _format_contributions(explanation: Explanation, max_tokens_per_source: int) -> Iterator[str]:
    yield "\nContributions, in log-odds: + is for spam and - for ham.\n"
    yield f"{explanation.prior:+9.3f}  prior"
    for source, log_odds in sorted(explanation.log_odds_by_source.items(), key=lambda item: -abs(item[1])):
        yield f"{log_odds:+9.3f}  {source}"
        tokens = [token for token in explanation.tokens if token.plugin == source]
        listed_tokens = tokens[:max_tokens_per_source]
        for token in listed_tokens:
            text = escape_unprintable(token.token[:_MAX_TOKEN_CHARS])
            counts = "" if token.spam_count is None else f"in {token.spam_count} spam, {token.ham_count} ham"
            yield f"{token.log_odds:+18.3f}  {text:36}  {counts}".rstrip()
        remainder = log_odds - sum(token.log_odds for token in listed_tokens)
        if tokens and abs(remainder) >= _MIN_REMAINDER_LOG_ODDS:
            yield f"{remainder:+18.3f}  (the rest)"
    yield f"{explanation.classification.log_odds:+9.3f}  total\n"


def _format_categories(explanation: Explanation, max_token_count: int) -> Iterator[str]:
    probabilities = explanation.classification.categories
    ranked_names = sorted(probabilities, key=lambda name: -probabilities[name])
    yield f"Category: {explanation.classification.category or 'unsure'}\n"
    for name in ranked_names:
        yield f"{probabilities[name]:9.4f}  {name}"
    yield f"\nContributions for {ranked_names[0]} against {ranked_names[1]}:\n"
    for token in explanation.category_tokens[:max_token_count]:
        yield f"{token.log_odds:+9.3f}  {token.plugin:12}  {escape_unprintable(token.token[:_MAX_TOKEN_CHARS])}"
    yield ""
