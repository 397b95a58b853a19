"""`train`: add training examples, category examples and sent mail."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from bayesfilter.cli.arguments import (
    MAIL_PATH_HELP,
    Subcommands,
    add_command,
    add_labeled_mail_arguments,
    add_user_argument,
    add_workers_argument,
)
from bayesfilter.cli.output import print_warning, show_progress
from bayesfilter.cli.results import warn_about_dropped_examples
from bayesfilter.cli.startup import pause_gc, read_settings
from bayesfilter.errors import TemporaryError, UsageError

if TYPE_CHECKING:
    from bayesfilter.config import Settings
    from bayesfilter.installation import Installation
    from bayesfilter.training.preparation import PreparedMessage
    from bayesfilter.training.result import TrainingResult

_MIN_EXAMPLES_FOR_SUSPECT_CHECK = 100  # new or relabeled in one invocation


def register_commands(commands: Subcommands) -> None:
    """Add `train` to `commands`."""
    parser = add_command(commands, "train", _run_train, "train the model on spam and ham")
    add_labeled_mail_arguments(parser, "PATH|ID", f"{MAIL_PATH_HELP}; or the id of a recent verdict")
    sent_help = "outgoing mail: it is not used as training examples, but replies to it count as ham"
    parser.add_argument("--sent", nargs="+", action="extend", default=[], metavar="PATH", help=sent_help)
    category_help = "train this mail as one of several named categories, which never change the spam verdict"
    parser.add_argument("--category", nargs="+", action="append", metavar=("NAME", "PATH"), help=category_help)
    parser.add_argument("--dry-run", action="store_true", help="count what would be trained, and change nothing")
    add_user_argument(parser, "train as this user (default: the operator)")
    add_workers_argument(parser)


def _run_train(arguments: Namespace) -> int:
    return _train_category(arguments) if arguments.category else _train_spam_and_ham(arguments)


def _has_labeled_mail(arguments: Namespace) -> bool:
    return bool(arguments.spam or arguments.ham or arguments.account)


def _split_ids_from_paths(values: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the verdict ids and the paths among `values`."""
    from bayesfilter.ids import is_verdict_id

    verdict_ids, paths = [], []
    for value in values:
        if is_verdict_id(value):
            verdict_ids.append(value)
        else:
            paths.append(value)
    return verdict_ids, paths


def _train_spam_and_ham(arguments: Namespace) -> int:
    with pause_gc():
        from bayesfilter.cli.labeled_mail import LabeledMailReader
        from bayesfilter.installation import Installation
        from bayesfilter.model.correspondents import RETENTION_DAYS
        from bayesfilter.model.counts import HAM, SPAM
        from bayesfilter.training.preparation import prepare_without_features
        from bayesfilter.training.senders import SenderService
        from bayesfilter.training.service import TrainingService
        from bayesfilter.users import resolve_labeler

    if not (_has_labeled_mail(arguments) or arguments.sent):
        raise UsageError("name the mail to train on, with --spam PATH, --ham PATH or --account PATH")
    settings = read_settings(arguments)
    installation = Installation(settings)
    training = TrainingService(installation)
    labeler = resolve_labeler(arguments.user, settings)
    spam_ids, spam_paths = _split_ids_from_paths(arguments.spam)
    ham_ids, ham_paths = _split_ids_from_paths(arguments.ham)
    history_examples = [(training.prepare_from_history(verdict_id), SPAM) for verdict_id in spam_ids]
    history_examples += [(training.prepare_from_history(verdict_id), HAM) for verdict_id in ham_ids]
    reader = LabeledMailReader(settings, arguments, {"spam": spam_paths, "ham": ham_paths, "sent": arguments.sent})
    prepare = (
        (lambda messages, _: prepare_without_features(messages))
        if arguments.dry_run
        else training.create_preparer(labeler)
    )

    def iter_batches(advance_progress: Callable[[int], None]) -> Iterator[list[tuple[PreparedMessage, int]]]:
        yield history_examples
        for batch in reader.map_batches(prepare, advance_progress):
            yield [(prepared._replace(name=path), label) for path, label, prepared in batch]

    with show_progress("Training", reader.file_count) as advance_progress:
        result, conflicts = training.train_batches(iter_batches(advance_progress), labeler, dry_run=arguments.dry_run)
    reader.print_summary()
    for names in conflicts:
        print_warning(f"not trained, as one message is given as both spam and ham: {', '.join(names)}")
    if not arguments.dry_run:
        SenderService(installation).add_correspondents(reader.correspondents)
    if reader.sent_count:
        print(f"{reader.sent_count} sent messages: replies to those of the last {RETENTION_DAYS} days count as ham")
    if not _has_labeled_mail(arguments):
        return reader.exit_status

    conflict_count = sum(len(names) for names in conflicts)
    _print_result(result, reader.skipped_count + conflict_count, dry_run=arguments.dry_run)
    if not arguments.dry_run and training.is_upgrade_due():
        installation.close()  # a database connection must not be open across a fork
        _upgrade_model(settings)
        installation = Installation(settings)
    _warn_about_model(installation, changed_count=0 if arguments.dry_run else result.new_count + result.relabeled_count)
    return reader.exit_status


def _train_category(arguments: Namespace) -> int:
    with pause_gc():
        from bayesfilter.cli.labeled_mail import LabeledMailReader
        from bayesfilter.installation import Installation
        from bayesfilter.model.categories import normalize_category_name
        from bayesfilter.training.categories import CategoryService
        from bayesfilter.training.preparation import prepare_without_features
        from bayesfilter.training.service import TrainingService

    name, *ids_and_paths = arguments.category[0]
    has_other_input = len(arguments.category) > 1 or _has_labeled_mail(arguments) or arguments.sent
    if has_other_input or arguments.user or not ids_and_paths:
        raise UsageError("write `train --category NAME PATH...`, without other mail or --user")
    settings = read_settings(arguments)
    installation = Installation(settings)
    training = TrainingService(installation)
    category = normalize_category_name(name)
    verdict_ids, paths = _split_ids_from_paths(ids_and_paths)
    history_messages = [training.prepare_from_history(verdict_id) for verdict_id in verdict_ids]
    reader = LabeledMailReader(settings, arguments, {"category": paths})
    prepare = prepare_without_features if arguments.dry_run else training.prepare_messages
    categories = CategoryService(installation)
    with show_progress("Training", reader.file_count) as advance_progress:
        labeled_batches = reader.map_batches(lambda messages, _: prepare(messages), advance_progress)
        batches = ([labeled.result for labeled in batch] for batch in labeled_batches)
        result = categories.train(category, chain([history_messages], batches), dry_run=arguments.dry_run)
    reader.print_summary()
    _print_result(result, reader.skipped_count, dry_run=arguments.dry_run)
    if len(categories.count_examples()) == 1:
        print_warning("mail is categorized once there is a second category")
    return reader.exit_status


def _print_result(result: TrainingResult, skipped_count: int, *, dry_run: bool) -> None:
    line = f"{result.new_count} learnt, {result.relabeled_count} relabelled, "
    line += f"{result.unchanged_count} already known, {skipped_count} skipped"
    print(f"{line} (a dry run: nothing was changed)" if dry_run else line)


def _warn_about_model(installation: Installation, changed_count: int) -> None:
    """Warn if the model is still untrained or, after a large `changed_count`, has suspect examples."""
    from bayesfilter.classification.policy import describe_missing_examples
    from bayesfilter.reporting.examples import ExampleCatalog
    from bayesfilter.reporting.service import ReportingService

    ham_count, spam_count = ReportingService(installation).count_examples()
    if missing_examples := describe_missing_examples(ham_count, spam_count, installation.settings):
        print_warning(f"untrained: the model needs {missing_examples} training examples")
        return
    if changed_count < _MIN_EXAMPLES_FOR_SUSPECT_CHECK:
        return
    if suspects := ExampleCatalog(installation).find_suspects():
        print_warning(
            f"{len(suspects)} training examples are suspect, as the others contradict them; "
            "see `bayesfilter lessons --suspect`"
        )


def _upgrade_model(settings: Settings) -> None:
    """Rebuild a model from an earlier release. The examples are already committed, so a failure is only a warning."""
    from bayesfilter.installation import Installation
    from bayesfilter.isolation.processes import call_isolated
    from bayesfilter.training.service import TrainingService

    def upgrade_with_progress() -> int | None:
        with show_progress("Rebuilding for this release", None) as advance_progress:
            return TrainingService(Installation(settings)).upgrade_model(advance_progress, wait=False)

    try:
        dropped_count = call_isolated(upgrade_with_progress)
    except TemporaryError as error:
        print_warning(f"the model is from an earlier release, and could not be rebuilt yet: {error}")
        return
    if dropped_count is not None:
        print_warning("the model was from an earlier release, and has been rebuilt")
        warn_about_dropped_examples(dropped_count)
