"""Run the health checks. `doctor` shows all their findings, and the console's overview most of them."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from bayesfilter.config import Settings
from bayesfilter.errors import BayesfilterError
from bayesfilter.finding import Finding
from bayesfilter.installation import Installation
from bayesfilter.reporting import model_checks, system_checks
from bayesfilter.reporting.service import ReportingService
from bayesfilter.setup.dovecot_checks import check_dovecot
from bayesfilter.setup.postfix_checks import check_postfix

Check = Callable[[], Iterator[Finding]]


def run_all_checks(settings: Settings) -> Iterator[Finding]:
    """Yield the findings of every check on the installation that `settings` describe."""
    installation = Installation(settings)
    staleness_check = partial(_check_recent_staleness, installation)
    return _run_checks([*_list_setup_checks(installation), *_list_runtime_checks(installation), staleness_check])


def run_setup_checks(installation: Installation) -> list[Finding]:
    """Return the findings on the configuration of `installation`. These checks are slow, and rarely change."""
    return list(_run_checks(_list_setup_checks(installation)))


def run_runtime_checks(installation: Installation) -> list[Finding]:
    """Return the findings on whether `installation` is delivering mail and receiving training now."""
    return list(_run_checks(_list_runtime_checks(installation)))


def _list_setup_checks(installation: Installation) -> list[Check]:
    return [
        partial(system_checks.check_settings, installation.settings),
        partial(system_checks.check_permissions, installation.settings),
        partial(check_postfix, installation.settings),
        check_dovecot,
        partial(model_checks.check_plugins, installation),
        partial(model_checks.check_labelers, installation),
    ]


def _list_runtime_checks(installation: Installation) -> list[Check]:
    return [
        partial(system_checks.check_next_hop, installation.settings),
        partial(system_checks.check_recent_mail, installation),
        partial(model_checks.check_model, installation),
        partial(system_checks.check_spool, installation.settings),
        partial(system_checks.check_quarantine, installation),
    ]


def _check_recent_staleness(installation: Installation) -> Iterator[Finding]:
    since = time.time() - installation.settings.history_retention
    return model_checks.check_staleness(ReportingService(installation).build_accuracy_report(since))


def _run_checks(checks: list[Check]) -> Iterator[Finding]:
    """An error becomes a failure finding, once for each distinct message, and the remaining checks still run."""
    reported_errors = set()
    for check in checks:
        try:
            yield from check()
        except (BayesfilterError, OSError) as error:
            if str(error) not in reported_errors:
                reported_errors.add(str(error))
                yield Finding("failure", str(error))
