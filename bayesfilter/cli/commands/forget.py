"""`forget`: remove training examples."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from bayesfilter.cli.arguments import (
    MAIL_PATH_HELP,
    Subcommands,
    add_command,
    add_unwrap_argument,
    add_user_argument,
    parse_cutoff_time,
)
from bayesfilter.cli.startup import pause_gc, read_settings
from bayesfilter.errors import UsageError

if TYPE_CHECKING:
    from bayesfilter.cli.mail_reader import MailReader
    from bayesfilter.installation import Installation


def register_commands(commands: Subcommands) -> None:
    """Add `forget` to `commands`."""
    parser = add_command(commands, "forget", _run_forget, "remove training examples, and erase their stored messages")
    paths_help = f"{MAIL_PATH_HELP}; or the id of a training example or a verdict"
    parser.add_argument("paths", nargs="*", metavar="PATH|ID", help=paths_help)
    parser.add_argument("--older-than", metavar="AGE", help="all examples trained longer ago than this, such as 400d")
    add_unwrap_argument(parser)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--category", metavar="NAME", help="all examples of this category")
    kind.add_argument("--self-taught", action="store_true", help="all self-training examples")
    add_user_argument(parser, "only this user's examples; without other arguments, all of them")


def _validate_arguments(arguments: Namespace) -> None:
    selects_kind = arguments.category is not None or arguments.self_taught
    if selects_kind and (arguments.paths or arguments.older_than or arguments.user is not None):
        raise UsageError("--category and --self-taught each forget all of their kind; name nothing else")
    has_selection = arguments.paths or arguments.older_than or arguments.user or selects_kind
    if not has_selection or (arguments.paths and arguments.older_than):
        raise UsageError("name the mail or the training example to forget, or --older-than AGE, or --user ADDRESS")


def _run_forget(arguments: Namespace) -> int:
    with pause_gc():
        from bayesfilter.cli.mail_reader import MailReader
        from bayesfilter.installation import Installation
        from bayesfilter.model.categories import normalize_category_name
        from bayesfilter.training.categories import CategoryService
        from bayesfilter.training.service import TrainingService
        from bayesfilter.users import resolve_labeler

    _validate_arguments(arguments)
    settings = read_settings(arguments)
    installation = Installation(settings)
    reader = MailReader(settings)
    labeler = None if arguments.user is None else resolve_labeler(arguments.user, settings)
    if arguments.paths:
        _forget_messages(arguments, installation, reader, labeler)
        return reader.exit_status
    if arguments.self_taught:
        forgotten_count = TrainingService(installation).forget_self_training()
    elif arguments.category is not None:
        forgotten_count = CategoryService(installation).forget(None, normalize_category_name(arguments.category))
    else:
        cutoff = None if arguments.older_than is None else parse_cutoff_time(arguments.older_than, "--older-than")
        forgotten_count = TrainingService(installation).forget_all(labeler, cutoff)
    print(f"{forgotten_count} forgotten")
    return reader.exit_status


def _forget_messages(arguments: Namespace, installation: Installation, reader: MailReader, labeler: str | None) -> None:
    """Forget the files, example ids and verdict ids in `arguments.paths`. A `labeler` of None means all labelers."""
    from bayesfilter.ids import is_example_id, is_verdict_id
    from bayesfilter.mail.message import Message
    from bayesfilter.mail.wrappers import find_originals, get_identities
    from bayesfilter.training.service import TrainingService

    training = TrainingService(installation)
    example_ids = {value for value in arguments.paths if is_example_id(value)}
    verdict_ids = {value for value in arguments.paths if is_verdict_id(value)}
    paths = [value for value in arguments.paths if value not in example_ids and value not in verdict_ids]
    files = reader.find_files(paths)
    identities = {training.get_identity(verdict_id) for verdict_id in verdict_ids}
    alternate_identities: set[bytes] = set()  # also forgotten, but not counted as requested
    for stored in reader.read_messages(files):
        message = Message(stored.raw)
        originals = find_originals(message, installation.settings, "spam", is_trusted=arguments.unwrap)
        identities |= {original.identity for original in originals}
        alternate_identities |= get_identities([message, *originals])
    forgotten_count = training.forget_messages(identities | alternate_identities, labeler)
    for example_id in example_ids:
        forgotten_count += training.forget_example(example_id, labeler)
    unknown_count = max(0, len(identities) + len(example_ids) - forgotten_count)
    print(f"{forgotten_count} forgotten, {unknown_count} not known")
