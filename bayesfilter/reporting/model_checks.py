"""Health checks of the model, its plugins and its training."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from bayesfilter.features.schema import SchemaDifferences
from bayesfilter.finding import Finding
from bayesfilter.installation import Installation
from bayesfilter.mail.message import Message
from bayesfilter.reporting.service import ReportingService
from bayesfilter.reporting.status import ModelStatus
from bayesfilter.training.recovery import RecoveryService
from bayesfilter.users import OPERATOR, find_labelers

_SECONDS_PER_DAY = 86400
_MAX_DAYS_WITHOUT_TRAINING = 30
_MAX_CLASS_RATIO = 10
_SAMPLE_MESSAGE = b"From: a@example.org\nTo: b@example.net\nSubject: A check\n\nSee https://example.org/ for more.\n"


def check_plugins(installation: Installation) -> Iterator[Finding]:
    """Run the plugins of `installation` on a sample message, and yield a finding for each that fails."""
    with installation.model_lock:
        (features,) = installation.model_loader.extractor.extract([Message(_SAMPLE_MESSAGE)])
    for plugin, error_message in features.failures.items():
        yield Finding("failure", f"Plugin {plugin} fails: {error_message}.", "Fix it, or add it to disabled_plugins.")
    if not features.failures:
        yield Finding("ok", "All plugins work on a sample message.")


def check_model(installation: Installation) -> Iterator[Finding]:
    """Yield findings on the examples, the feature schema, the suspended plugins and the snapshots of `installation`."""
    reporting = ReportingService(installation)
    status = reporting.get_model_status()
    yield _check_example_counts(status)
    yield from _check_schema(status.schema_differences)
    for plugin, retry_at in reporting.get_suspended_plugins().items():
        text = f"Plugin {plugin} hung or crashed, and is suspended, so no spam is quarantined or rejected."
        fix = f"It is retried in {retry_at - time.time():.0f} s. If this recurs, fix it or add it to disabled_plugins."
        yield Finding("failure", text, fix)
    for difference in status.scoring_differences:
        yield Finding("warning", f"Nodes differ: {difference}.", "Give every node the same [model] table.")
    last_trained_at = reporting.get_last_training_time()
    if last_trained_at is not None and status.last_change_at is not None:
        yield _check_training_age(last_trained_at)
        yield _check_snapshots(installation, status.last_change_at)


def _check_example_counts(status: ModelStatus) -> Finding:
    ham_count, spam_count = status.ham_count, status.spam_count
    if status.missing_examples:
        text = f"The model is untrained: it needs {status.missing_examples} examples."
        return Finding("failure", text, "Run `bayesfilter train`.")
    if max(ham_count, spam_count) > _MAX_CLASS_RATIO * min(ham_count, spam_count):
        fix = f"Train it on more {'ham' if ham_count < spam_count else 'spam'}."
        return Finding("warning", f"The classes are out of balance: {spam_count} spam and {ham_count} ham.", fix)
    return Finding("ok", f"The model is trained on {spam_count:,} spam and {ham_count:,} ham.")


def _check_schema(differences: SchemaDifferences) -> Iterator[Finding]:
    for reason in differences.downgrades:
        yield Finding("failure", f"Training is refused here, as {reason}.", "Upgrade bayesfilter on this node.")
    for reason in differences.local_changes:
        yield Finding("failure", f"Training is refused, as {reason}.", "Run `bayesfilter rebuild`.")
    if differences.is_upgrade_due:
        fix = "The daemon rebuilds it automatically, as does the next `bayesfilter train`."
        yield Finding("warning", f"The model is from an earlier release: {'; '.join(differences.upgrades)}.", fix)


def _check_training_age(last_trained_at: float) -> Finding:
    age_days = int((time.time() - last_trained_at) / _SECONDS_PER_DAY)
    if age_days > _MAX_DAYS_WITHOUT_TRAINING:
        fix = "Check that feedback arrives: see `bayesfilter setup dovecot`."
        return Finding("warning", f"The last training was {age_days} days ago.", fix)
    age = f"{age_days} days ago" if age_days > 1 else "within two days"
    return Finding("ok", f"The last training was {age}.")


def _check_snapshots(installation: Installation, last_change_at: float) -> Finding:
    snapshots = RecoveryService(installation).list_snapshots()
    has_current_snapshot = any(committed_at == last_change_at for _, committed_at in snapshots)
    grace_seconds = max(_SECONDS_PER_DAY, 2 * installation.settings.snapshot_interval)
    if not has_current_snapshot and last_change_at < time.time() - grace_seconds:
        fix = "Check that the daemon runs and can write, or run `bayesfilter snapshot save`."
        return Finding("warning", "No snapshot includes the last training, which slows startup.", fix)
    return Finding("ok", "Snapshots are up to date.")


def check_staleness(report: Mapping[str, Any]) -> Iterator[Finding]:
    """Yield a warning for each sign of a stale model in `report`, a result of `build_accuracy_report`."""
    for sign in report["stale"]:
        yield Finding("warning", f"The model is going stale: {sign['sign']}.", sign["teach"])


def check_labelers(installation: Installation) -> Iterator[Finding]:
    """Yield findings on users of `installation` who contradict the shared model, or match no recipient."""
    reporting = ReportingService(installation)
    for user in reporting.find_opposed_users():
        text = f"Most of {user}'s labels contradict the shared model, so they apply only to that user's mail."
        yield Finding("warning", text, f"See `bayesfilter lessons --user {user}`; `forget --user` removes them.")

    users = reporting.count_by_labeler().keys() - {OPERATOR}
    recipients = set(installation.history.iter_recipients()) if users else set()
    if not recipients:
        return
    matched_users = set()
    for recipient in recipients:
        matched_users.update(find_labelers(recipient, users, installation.settings))
    for user in sorted(users - matched_users):
        fix = f'Map the address that their mail is sent to: aliases."ADDRESS" = "{user}"'
        yield Finding("warning", f"{user} has training examples, but matches no recipient in the history.", fix)
    if matched_users:
        yield Finding("ok", f"Users with training examples who match a recipient: {len(matched_users)}.")
