"""`status`: print the state of the model and the quarantine."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from bayesfilter.cli.arguments import Subcommands, add_command
from bayesfilter.cli.output import format_local_time, print_json, print_table
from bayesfilter.cli.startup import open_installation

if TYPE_CHECKING:
    from bayesfilter.installation import Installation


def register_commands(commands: Subcommands) -> None:
    """Add `status` to `commands`."""
    add_command(commands, "status", _show_status, "show the model's state, and any training it needs", has_json=True)


def _show_status(arguments: Namespace) -> None:
    installation = open_installation(arguments)
    if arguments.json:
        print_json(_serialize_status(installation))
    else:
        print_table(("State", str(installation.settings.state_dir)), _format_rows(installation))


def _serialize_status(installation: Installation) -> dict[str, Any]:
    from bayesfilter.reporting.service import ReportingService
    from bayesfilter.training.categories import CategoryService

    reporting = ReportingService(installation)
    model = reporting.get_model_status()
    differences = model.schema_differences
    quarantined_count, _ = installation.quarantine.get_usage()
    self_ham_count, self_spam_count = reporting.count_self_training_examples()
    return {
        "state_dir": str(installation.settings.state_dir),
        "lessons": {"spam": model.spam_count, "ham": model.ham_count},
        "self_teaching": installation.settings.is_self_training,
        "self_taught": {"spam": self_spam_count, "ham": self_ham_count},
        "calibration": model.calibration_offset,
        "categories": CategoryService(installation).count_examples(),
        "users": model.example_counts_by_user,
        "differences": differences.downgrades + model.scoring_differences,
        "trained": not model.missing_examples,
        "needs": model.missing_examples,
        "rebuild_due": bool(differences.local_changes or differences.upgrades),
        "rebuild_reasons": differences.local_changes + differences.upgrades,
        "rebuilds_by_itself": differences.is_upgrade_due,
        "form": model.form,
        "plugins": model.plugins,
        "switched_off": sorted(reporting.get_suspended_plugins()),
        "last_change": model.last_change_at,
        "snapshot": model.newest_snapshot,
        "held": quarantined_count,
    }


def _format_rows(installation: Installation) -> list[tuple[str, object]]:
    from bayesfilter.reporting.service import ReportingService
    from bayesfilter.training.categories import CategoryService

    reporting = ReportingService(installation)
    model = reporting.get_model_status()
    differences = model.schema_differences
    quarantined_count, _ = installation.quarantine.get_usage()
    self_ham_count, self_spam_count = reporting.count_self_training_examples()

    rows: list[tuple[str, object]] = [("Examples", f"{model.spam_count} spam, {model.ham_count} ham")]
    if model.missing_examples:
        rows.append(("Model", f"untrained: needs {model.missing_examples} training examples, from `bayesfilter train`"))
    else:
        rows.append(("Model", f"ready ({model.form})"))
    remedy = "the daemon or the next `train` does it" if differences.is_upgrade_due else "run `bayesfilter rebuild`"
    for reason in differences.local_changes + differences.upgrades:
        rows.append(("Rebuild due", f"{reason}; {remedy}"))
    for reason in differences.downgrades:
        rows.append(("Model is newer", f"{reason}; upgrade this node to train"))
    for difference in model.scoring_differences:
        rows.append(("Nodes differ", difference))
    for plugin, resumes_at in reporting.get_suspended_plugins().items():
        suspension = f"plugin {plugin} is suspended until {format_local_time(resumes_at)}"
        rows.append(("Degraded", f"{suspension}, and no spam is quarantined or rejected"))

    self_training = f"{self_spam_count} spam, {self_ham_count} ham" if installation.settings.is_self_training else "off"
    user_counts = model.example_counts_by_user
    category_counts = CategoryService(installation).count_examples()
    categories = ", ".join(f"{name} ({count})" for name, count in category_counts.items())
    rows += [
        ("Users", f"{len(user_counts)}, with {sum(user_counts.values())} personal training examples"),
        ("Self-training", self_training),
        ("Calibration", f"{model.calibration_offset:+.2f} log-odds"),
        ("Categories", categories or "none"),
        ("Plugins", ", ".join(model.plugins)),
        ("Last change", format_local_time(model.last_change_at) if model.last_change_at else "none"),
        ("Snapshot", model.newest_snapshot or "none"),
        ("Quarantined", quarantined_count),
    ]
    return rows
