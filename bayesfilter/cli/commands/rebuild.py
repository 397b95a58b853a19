"""`rebuild`: retrain the model from the stored training examples."""

from argparse import Namespace

from bayesfilter.cli.arguments import Subcommands, add_command
from bayesfilter.cli.output import show_progress
from bayesfilter.cli.results import warn_about_dropped_examples
from bayesfilter.cli.startup import pause_gc, read_settings


def register_commands(commands: Subcommands) -> None:
    """Add `rebuild` to `commands`."""
    add_command(commands, "rebuild", _rebuild_model, "retrain from the stored examples, with the current plugins")


def _rebuild_model(arguments: Namespace) -> None:
    with pause_gc():
        from bayesfilter.installation import Installation
        from bayesfilter.isolation.processes import call_isolated
        from bayesfilter.reporting.service import ReportingService
        from bayesfilter.training.service import TrainingService

    settings = read_settings(arguments)

    def rebuild_with_progress() -> int:
        with show_progress("Reading the stored examples", None) as advance_progress:
            return TrainingService(Installation(settings)).rebuild_model(advance_progress)

    warn_about_dropped_examples(call_isolated(rebuild_with_progress))
    ham_count, spam_count = ReportingService(Installation(settings)).count_examples()
    print(f"rebuilt from {spam_count} spam and {ham_count} ham training examples")
