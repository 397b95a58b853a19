"""The supervisor owns the listening sockets, and keeps the processes that serve them running.

A worker that dies or becomes unresponsive is replaced. Its clients have not received 250, so they retry. If the fault
is attributed to a plugin, that plugin is suspended in all workers; if to a parsing stage, that stage is skipped for
that message. A reload starts a new worker group before it retires the old one.
"""

import gc
import os
import resource
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from bayesfilter import log
from bayesfilter.config import Address, Settings
from bayesfilter.daemon.backoff import Backoff
from bayesfilter.daemon.control.process import ControlProcess
from bayesfilter.daemon.group import RETIRE_SIGNAL, SHUTDOWN_SIGNALS, STOP_SIGNAL
from bayesfilter.daemon.status import ProcessStatus
from bayesfilter.daemon.supervisor import systemd
from bayesfilter.daemon.supervisor.children import MAX_UPGRADE_DELAY_SECONDS, ChildProcess, SupervisedGroup
from bayesfilter.daemon.supervisor.fault_attribution import is_hung
from bayesfilter.daemon.supervisor.sockets import format_listener_address, open_listeners
from bayesfilter.daemon.training_socket import open_training_socket
from bayesfilter.daemon.worker.process import WorkerProcess
from bayesfilter.errors import BayesfilterError
from bayesfilter.features.extraction import load_extractor
from bayesfilter.isolation.monitor import is_crash
from bayesfilter.log import get_logger
from bayesfilter.store import suspended_plugins

_POLL_INTERVAL_SECONDS = 0.05
_MIN_SYSTEM_PAUSE_SECONDS = 1  # a longer gap between polls means that the whole machine was paused
_RESUME_GRACE_SECONDS = 1
_MODEL_LOAD_GRACE_SECONDS = 2
_MAX_RETIRED_GROUPS = 2
_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def _get_listen_addresses(settings: Settings) -> dict[str, Address | None]:
    """Return the configured addresses by setting name. The names are also keys of the `listening` log event."""
    return {"listen": settings.listen, "milter": settings.milter, "spamd": settings.spamd, "http": settings.http}


class Supervisor:
    """The daemon's parent process."""

    def __init__(self, read_settings: Callable[[], Settings]) -> None:
        """`read_settings` is called at the start and at each reload."""
        self._read_settings = read_settings
        self._activated_sockets = systemd.take_activated_sockets()
        self._groups: list[SupervisedGroup] = []  # oldest first
        self._active_group: SupervisedGroup | None = None
        self._is_stop_requested = False
        self._is_reload_requested = False
        # Only the supervisor keeps the write end open, so children read EOF when it exits, for whatever reason.
        self._liveness_read_fd, self._liveness_write_fd = os.pipe()
        self._last_poll_at = self._last_watchdog_at = time.monotonic()

    def run(self) -> int:
        """Serve until SIGTERM or SIGINT, reloading on SIGHUP, and return the exit status.

        Raises BayesfilterError if the initial settings or plugins are invalid, or a socket cannot be opened.
        """
        for signal_number in (*_TERMINATION_SIGNALS, signal.SIGHUP):
            signal.signal(signal_number, self._handle_signal)
        with suppress(ValueError):
            _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        exit_status = self._start_group()
        if not exit_status:
            systemd.send_notification("READY=1")
            while not self._is_stop_requested:
                if self._is_reload_requested:
                    self._reload_when_possible()
                self._poll()
        self._stop_all_groups()
        return exit_status

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        if signal_number == signal.SIGHUP:
            self._is_reload_requested = True
        else:
            self._is_stop_requested = True

    # Starting and stopping groups

    def _reload_when_possible(self) -> None:
        """Reload, or stop the oldest retired group first, so that rapid reloads do not accumulate processes."""
        retired_groups = [group for group in self._groups if group is not self._active_group]
        if len(retired_groups) < _MAX_RETIRED_GROUPS:
            self._reload()
        else:
            self._stop_group(retired_groups[0], STOP_SIGNAL)

    def _reload(self) -> None:
        self._is_reload_requested = False
        systemd.send_notification("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            exit_status = self._start_group()
            problem = "a new worker could not start" if exit_status else ""
        except BayesfilterError as error:
            problem = str(error)
        if self._active_group:  # a failed reload may have applied its log settings
            log.configure_logging(self._active_group.settings.log_level, self._active_group.settings.log_format)
        if problem:
            get_logger().error("reload_failed", problem=problem, outcome="the old settings remain in effect")
        else:
            get_logger().info("reloaded")
        systemd.send_notification("READY=1")

    def _start_group(self) -> int:
        """Start a group with freshly read settings, and activate it once it is ready. Return an exit status."""
        settings = self._read_settings()
        log.configure_logging(settings.log_level, settings.log_format)
        get_logger()  # imports the logging library once, before forking
        group = self._create_group(settings)
        self._groups.append(group)
        for child in group.children:
            self._start_child(group, child)
        while not (group.is_ready or group.startup_exit_status or self._is_stop_requested):
            self._poll()
        if not group.is_ready:
            self._stop_group(group, STOP_SIGNAL)
            return group.startup_exit_status or (os.EX_OK if self._is_stop_requested else os.EX_SOFTWARE)
        group.add_upgrade()
        self._activate_group(group)
        return os.EX_OK

    def _create_group(self, settings: Settings) -> SupervisedGroup:
        extractor = load_extractor(settings)
        listeners = {name: self._acquire_listeners(name, settings) for name in _get_listen_addresses(settings)}
        worker_statuses = [ProcessStatus(extractor.namespaces) for _ in range(settings.workers)]
        group = SupervisedGroup(settings, extractor, listeners, open_training_socket(), worker_statuses)
        for status in worker_statuses:
            group.add_server(WorkerProcess, status)
        if settings.spamd or settings.http or settings.effective_spool_dir:
            group.add_server(ControlProcess, ProcessStatus(extractor.namespaces))
        return group

    def _acquire_listeners(self, setting_name: str, settings: Settings) -> list[socket.socket]:
        """Return the sockets for `setting_name`: systemd's, the active group's if unchanged, or else new ones."""
        if setting_name == "listen" and not settings.is_relaying:
            return []
        activated_setting_name = "listen" if settings.is_relaying else "milter"
        if self._activated_sockets and setting_name == activated_setting_name:
            return self._activated_sockets
        address = _get_listen_addresses(settings)[setting_name]
        if old_group := self._active_group:
            old_address = _get_listen_addresses(old_group.settings)[setting_name]
            if old_group.listeners[setting_name] and old_address == address:
                return old_group.listeners[setting_name]
        return open_listeners(address, setting_name) if address else []

    def _activate_group(self, group: SupervisedGroup) -> None:
        old_group, self._active_group = self._active_group, group
        if old_group:
            suspended_plugins.publish_suspensions(old_group.settings.state_dir, {})
            self._stop_group(old_group, RETIRE_SIGNAL)
        bound_addresses = {}
        for setting_name, listeners in group.listeners.items():
            if listeners:
                bound_addresses[setting_name] = ",".join(format_listener_address(listener) for listener in listeners)
        get_logger().info(
            "listening", **bound_addresses, relay=str(group.settings.relay), workers=group.settings.workers
        )
        if group.settings.trial:
            get_logger().info("trial", outcome="only X-Bayesfilter is added, and nothing is quarantined or rejected")

    def _stop_group(self, group: SupervisedGroup, signal_number: int) -> None:
        """Send `signal_number` to the children of `group`, and close its sockets that the active group does not use."""
        group.is_stopping = True
        for child in group.running_children:
            os.kill(child.pid, signal_number)
        active_sockets = self._active_group.all_sockets if self._active_group else set()
        for unused_socket in group.all_sockets - active_sockets:
            unused_socket.close()

    def _stop_all_groups(self) -> None:
        systemd.send_notification("STOPPING=1")
        if self._active_group:
            suspended_plugins.publish_suspensions(self._active_group.settings.state_dir, {})
        self._active_group = None
        for group in self._groups:
            self._stop_group(group, STOP_SIGNAL)
        while self._groups:
            self._poll()
        get_logger().info("stopped")

    # Monitoring

    def _poll(self) -> None:
        """Sleep for one interval, and then reap, check and restart the children."""
        time.sleep(_POLL_INTERVAL_SECONDS)
        now = time.monotonic()
        if now - self._last_poll_at > _MIN_SYSTEM_PAUSE_SECONDS:
            time.sleep(_RESUME_GRACE_SECONDS)  # all heartbeats are stale, so let the children renew them
        self._last_poll_at = time.monotonic()
        for group in self._groups:
            for child in group.running_children:
                self._check_child(group, child)
        if self._active_group:
            self._resume_plugins(self._active_group)
        self._groups = [group for group in self._groups if group.running_children or not group.is_stopping]
        for group in self._groups:
            self._start_due_children(group, now)
        self._notify_watchdog(now)

    def _start_due_children(self, group: SupervisedGroup, now: float) -> None:
        has_failed_to_start = group.startup_exit_status and group is not self._active_group
        if group.is_stopping or has_failed_to_start:
            return
        for child in group.children:
            is_needed = child.status is not None or group.primary_status.is_upgrade_due
            if is_needed and not child.pid and now >= child.restart_at:
                self._start_child(group, child)

    def _notify_watchdog(self, now: float) -> None:
        interval_seconds = systemd.get_watchdog_interval()
        if not interval_seconds or now - self._last_watchdog_at < interval_seconds:
            return
        if any(status.is_ready for group in self._groups for status in group.worker_statuses):
            self._last_watchdog_at = now
            systemd.send_notification("WATCHDOG=1")

    def _check_child(self, group: SupervisedGroup, child: ChildProcess) -> None:
        pid, wait_status = os.waitpid(child.pid, os.WNOHANG)
        if pid:
            self._handle_exit(group, child, os.waitstatus_to_exitcode(wait_status))
        else:
            child.check_heartbeat()

    def _handle_exit(self, group: SupervisedGroup, child: ChildProcess, exit_code: int) -> None:
        """Schedule the restart of `child` and attribute its fault. A negative `exit_code` is a signal number."""
        now = time.monotonic()
        pid, child.pid = child.pid, 0
        delay_seconds = child.backoff.compute_delay(now - child.started_at)
        child.restart_at = now + delay_seconds
        has_faulted = is_hung(child.stall_samples) if child.is_killed else is_crash(exit_code)
        child.stage_monitor.record_death(is_own_fault=has_faulted)
        status = child.status
        if status is None:  # the upgrade process
            if not exit_code:
                child.backoff = Backoff(MAX_UPGRADE_DELAY_SECONDS)
                # The upgrade is still flagged as due until the primary worker has loaded the new model.
                child.restart_at = now + _MODEL_LOAD_GRACE_SECONDS
            elif group is self._active_group:
                outcome = "the old model stays in use"
                get_logger().error("upgrade_failed", status=exit_code, retry_in=delay_seconds, outcome=outcome)
            return
        if exit_code and not status.is_ready:
            group.startup_exit_status = exit_code if exit_code > 0 else os.EX_SOFTWARE
        if exit_code < 0 or (exit_code and status.is_ready):
            event_name = "worker_stuck" if child.is_killed else "worker_died"
            get_logger().error(event_name, pid=pid, status=exit_code, restart_in=delay_seconds)
        status.has_faulted = has_faulted
        if has_faulted:
            self._handle_plugin_fault(group, status)
        else:
            status.spool_file_hash = 0
        status.reset()

    # Plugin suspension

    def _handle_plugin_fault(self, group: SupervisedGroup, status: ProcessStatus) -> None:
        """Suspend the plugin that a faulted worker was running, if any. For the control process, only log it."""
        plugin_name = status.running_plugin
        if not plugin_name:
            return
        if status in group.worker_statuses:
            suspension_seconds = group.suspensions.suspend(plugin_name)
            get_logger().error("plugin_switched_off", plugin=plugin_name, retry_in=suspension_seconds)
            self._publish_suspensions(group)
        else:
            get_logger().error("plugin_failed", plugin=plugin_name, problem="it hung or crashed on a training example")

    def _resume_plugins(self, group: SupervisedGroup) -> None:
        for plugin_name in group.suspensions.expire():
            get_logger().info("plugin_switched_on", plugin=plugin_name)
            self._publish_suspensions(group)

    def _publish_suspensions(self, group: SupervisedGroup) -> None:
        for status in group.worker_statuses:
            status.suspended_plugins = list(group.suspensions.end_times)
        if group is self._active_group:
            suspended_plugins.publish_suspensions(group.settings.state_dir, group.suspensions.end_times)

    # Forking

    def _start_child(self, group: SupervisedGroup, child: ChildProcess) -> None:
        gc.freeze()  # otherwise the garbage collector would write to shared pages, which copies them
        signal.pthread_sigmask(signal.SIG_BLOCK, SHUTDOWN_SIGNALS)  # the child unblocks them once it has handlers
        pid = os.fork()
        if not pid:
            self._run_child(group, child)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SHUTDOWN_SIGNALS)
        child.pid = pid
        child.started_at = time.monotonic()
        child.is_killed = False
        child.stall_samples = []

    def _run_child(self, group: SupervisedGroup, child: ChildProcess) -> NoReturn:
        exit_status = os.EX_SOFTWARE
        try:
            for signal_number in (signal.SIGINT, signal.SIGHUP):  # a terminal sends these to the whole process group
                signal.signal(signal_number, signal.SIG_IGN)
            for other_group in self._groups:
                for unused_socket in other_group.all_sockets - group.all_sockets:
                    unused_socket.close()
            os.close(self._liveness_write_fd)
            threading.Thread(target=self._wait_for_supervisor_exit, daemon=True).start()
            child.stage_monitor.install()
            child.main()
            exit_status = os.EX_OK
        except BayesfilterError as error:
            get_logger().error("cannot_start" if child.status else "cannot_upgrade", problem=str(error))
            exit_status = error.exit_status
        except Exception:
            get_logger().exception("worker_failed")
        finally:
            os._exit(exit_status)

    def _wait_for_supervisor_exit(self) -> None:
        """In a child: block until the supervisor has exited, and then exit too."""
        os.read(self._liveness_read_fd, 1)
        os._exit(os.EX_TEMPFAIL)
