"""Prometheus metrics and health data, summed over a group's workers."""

from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from bayesfilter.classification.executor import DEFERRED
from bayesfilter.daemon.status import (
    ACTION_COUNTS,
    ACTIONS,
    LATENCY_BOUNDS_SECONDS,
    LATENCY_BUCKETS,
    LATENCY_NANOSECONDS,
    NO_LABEL,
    PLUGIN_ERRORS,
    PLUGIN_NANOSECONDS,
    STAGE_ERRORS,
    VERDICT_COUNTS,
    ProcessStatus,
)
from bayesfilter.errors import BayesfilterError
from bayesfilter.installation import Installation
from bayesfilter.mail.stages import Stage
from bayesfilter.model.classification import Verdict
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.reporting.service import ReportingService


class Monitor(Collector):
    """Reports the workers' health and metrics. Implements the web application's protocol of the same name."""

    def __init__(
        self, installation: Installation, worker_statuses: Sequence[ProcessStatus], plugin_names: Sequence[str]
    ) -> None:
        self._installation = installation
        self._reporting = ReportingService(installation)
        self._worker_statuses = worker_statuses
        self._plugin_names = plugin_names

    def count_responsive_workers(self) -> int:
        """Return the number of workers with a recent heartbeat."""
        return sum(status.is_ready and not status.is_unresponsive for status in self._worker_statuses)

    def get_suspended_plugins(self) -> list[str]:
        """Return the names of the suspended plugins, which are the same in all workers."""
        return self._worker_statuses[0].suspended_plugins

    def render_metrics(self) -> bytes:
        """Return all metrics in Prometheus's text format."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """Yield all metrics. Those that need the database are omitted while it is unavailable."""
        yield from self._collect_counters()
        yield self._build_latency_histogram()
        yield GaugeMetricFamily("bayesfilter_workers", "Responsive workers", self.count_responsive_workers())
        yield self._build_suspension_gauge()
        try:
            database_metrics = list(self._collect_database_metrics())
        except BayesfilterError:
            database_metrics = []
        yield from database_metrics
        yield GaugeMetricFamily("bayesfilter_database_up", "Whether the database is reachable", bool(database_metrics))

    def _collect_counters(self) -> Iterator[Metric]:
        plugin_names = self._plugin_names
        yield self._build_counter("bayesfilter_verdicts", "Messages, by verdict", VERDICT_COUNTS, "verdict", Verdict)
        yield self._build_counter("bayesfilter_messages", "Messages, by action", ACTION_COUNTS, "action", ACTIONS)
        deferral_count = self._sum_counter(ACTION_COUNTS, DEFERRED)
        yield CounterMetricFamily("bayesfilter_deferrals", "Temporary failure replies", deferral_count)
        unscored_count = self._sum_counter(VERDICT_COUNTS, Verdict.UNSCORED)
        yield CounterMetricFamily("bayesfilter_unscored", "Messages passed unscored", unscored_count)
        yield self._build_counter(
            "bayesfilter_plugin_seconds", "Time in each plugin", PLUGIN_NANOSECONDS, "plugin", plugin_names, scale=1e-9
        )
        yield self._build_counter(
            "bayesfilter_plugin_errors", "Messages scored without the plugin", PLUGIN_ERRORS, "plugin", plugin_names
        )
        yield self._build_counter(
            "bayesfilter_stage_errors", "Messages in which the parsing stage failed", STAGE_ERRORS, "stage", Stage
        )

    def _sum_counter(self, counter: str, label: object) -> int:
        return sum(status.get_count(counter, label) for status in self._worker_statuses)

    def _build_counter(
        self, name: str, help_text: str, counter: str, label_name: str, label_values: Iterable[str], scale: float = 1
    ) -> Metric:
        metric = CounterMetricFamily(name, help_text, labels=[label_name])
        for label_value in label_values:
            metric.add_metric([str(label_value)], self._sum_counter(counter, label_value) * scale)
        return metric

    def _build_latency_histogram(self) -> Metric:
        upper_bounds = [str(bound) for bound in LATENCY_BOUNDS_SECONDS] + ["+Inf"]
        buckets = []
        cumulative_count = 0
        for bucket_index, upper_bound in enumerate(upper_bounds):
            cumulative_count += self._sum_counter(LATENCY_BUCKETS, bucket_index)
            buckets.append((upper_bound, cumulative_count))
        total_seconds = self._sum_counter(LATENCY_NANOSECONDS, NO_LABEL) / 1e9
        return HistogramMetricFamily(
            "bayesfilter_latency_seconds", "Time from the end of a message to its reply", buckets, total_seconds
        )

    def _build_suspension_gauge(self) -> Metric:
        gauge = GaugeMetricFamily("bayesfilter_plugin_switched_off", "1 while it is suspended", labels=["plugin"])
        suspended_plugins = self.get_suspended_plugins()
        for plugin_name in self._plugin_names:
            gauge.add_metric([plugin_name], plugin_name in suspended_plugins)
        return gauge

    def _collect_database_metrics(self) -> Iterator[Metric]:
        examples = GaugeMetricFamily("bayesfilter_lessons", "Training examples in the shared model", labels=["label"])
        for label_name, example_count in zip(LABEL_NAMES, self._reporting.count_examples(), strict=True):
            examples.add_metric([label_name], example_count)
        yield examples
        message_count, size_bytes = self._installation.quarantine.get_usage()
        yield GaugeMetricFamily("bayesfilter_quarantine_messages", "Quarantined messages", message_count)
        yield GaugeMetricFamily("bayesfilter_quarantine_bytes", "Total size of the quarantined messages", size_bytes)
