"""The installation's Postfix configuration as `postconf` reports it, and the roles of its services."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bayesfilter.config import Address
from bayesfilter.setup.postfix_syntax import (
    PORT_BY_SERVICE_NAME,
    Service,
    is_loopback,
    matches_address,
    parse_endpoint,
    split_list,
)
from bayesfilter.setup.programs import capture_output

_QUERIED_PARAMETERS = (
    *("content_filter", "smtpd_milters", "smtpd_proxy_filter", "receive_override_options", "message_size_limit"),
    *("cleanup_service_name", "smtpd_service_name", "smtp_tls_wrappermode", "smtp_bind_address", "smtp_bind_address6"),
    *("smtp_header_checks", "smtp_mime_header_checks", "smtp_nested_header_checks", "smtp_body_checks"),
    "myhostname",
)
_SMTP_PORT = 25
_SUBMISSION_PORTS = (465, 587)
_AUTHENTICATED_ONLY = ["permit_sasl_authenticated", "reject"]
_DEFAULT_SMTPD = Service("smtp", "inet", ("n", "-", "y", "-", "-"), "smtpd")
_DEFAULT_CLEANUP = Service("cleanup", "unix", ("n", "-", "y", "-", "0"), "cleanup")


@dataclass
class PostfixConfig:
    """main.cf's parameters and master.cf's services. The defaults are those of a new Postfix installation."""

    parameters: dict[str, str] = field(default_factory=lambda: {"message_size_limit": "10240000"})
    services: list[Service] = field(default_factory=lambda: [_DEFAULT_SMTPD, _DEFAULT_CLEANUP])
    expanded_services: list[Service] = field(default_factory=list)
    """The same services, with each `$name` replaced by its value."""

    @classmethod
    def read(cls) -> "PostfixConfig | None":
        """Return the configuration, or None if main.cf or `postconf` is missing.

        Like postconf, this honors $MAIL_CONFIG. Raises ConfigError if postconf fails.
        """
        directory = os.environ.get("MAIL_CONFIG")
        if not directory:
            directory = (capture_output("postconf", "-dh", "config_directory") or "").strip()
        if not directory or not Path(directory, "main.cf").exists():
            return None
        parameter_lines = capture_output("postconf", "-x", *_QUERIED_PARAMETERS)
        if not parameter_lines:
            return None
        parameters = {}
        for line in parameter_lines.splitlines():
            name, _, value = line.partition("=")
            parameters[name.strip()] = value.strip()
        return cls(parameters, _read_services("-M"), _read_services("-Mx"))

    @property
    def servers(self) -> list[Service]:
        """The smtpd services."""
        return [service for service in self.services if service.program == "smtpd"]

    def get_value(self, service: Service, name: str) -> str:
        """Return the effective value of the parameter `name` for `service`: its override, or else main.cf's."""
        expanded_service = _find_service(self.expanded_services, service.name, service.kind) or service
        return expanded_service.options.get(name, self.parameters.get(name, ""))

    def find_service(self, name: str, kind: str) -> Service | None:
        """Return the service with `name` and `kind`, or None."""
        return _find_service(self.services, name, kind)

    def find_listener(self, address: Address | None) -> Service | None:
        """Return the service that listens on `address`, or None."""
        for service in self.services:
            if service.kind == "inet" and matches_address(service.name, address):
                return service
        return None

    def list_inbound_servers(self) -> list[Service]:
        """Return the smtpd services that accept external mail: those of port 25, or else the first candidate."""
        listeners = [
            service
            for service in self.services
            if service.kind == "inet" and service.program in ("smtpd", "postscreen")
        ]
        inbound_listeners = [listener for listener in listeners if parse_endpoint(listener.name).port == _SMTP_PORT]
        if not inbound_listeners:
            candidates = [
                listener
                for listener in listeners
                if parse_endpoint(listener.name).port not in _SUBMISSION_PORTS and not self.is_return_port(listener)
            ]
            inbound_listeners = candidates[:1]
        server_by_name = {}
        for listener in inbound_listeners:
            if server := self._resolve_server(listener):
                server_by_name[server.name] = server
        return list(server_by_name.values())

    def _resolve_server(self, listener: Service) -> Service | None:
        """Return the smtpd service to which a postscreen `listener` passes connections, or else `listener`."""
        if listener.program != "postscreen":
            return listener
        return self.find_service(self.get_value(listener, "smtpd_service_name") or "smtpd", "pass")

    def list_submission_servers(self) -> list[Service]:
        """Return the smtpd services that accept mail only from authenticated clients."""
        return [server for server in self.servers if self._is_authenticated_only(server)]

    def _is_authenticated_only(self, server: Service) -> bool:
        restriction_names = [name for name in server.options if name.endswith("_restrictions")]
        return any(split_list(self.get_value(server, name)) == _AUTHENTICATED_ONLY for name in restriction_names)

    def is_return_port(self, service: Service) -> bool:
        """Return whether a content filter reinjects mail at `service`: it is on loopback, with the filter disabled."""
        host, port = parse_endpoint(service.name)
        is_local = service.kind == "inet" and is_loopback(host or "localhost")
        return is_local and port not in PORT_BY_SERVICE_NAME.values() and service.options.get("content_filter") == ""

    def get_receive_overrides(self, service: Service) -> list[str]:
        """Return the `receive_override_options` of `service`."""
        return split_list(self.get_value(service, "receive_override_options"))

    def get_milters(self, service: Service) -> list[str]:
        """Return the milters that `service` runs, in order."""
        if "no_milters" in self.get_receive_overrides(service):
            return []
        return split_list(self.get_value(service, "smtpd_milters"))

    def get_cleanup_service(self, service: Service) -> Service:
        """Return the cleanup service that `service` uses."""
        name = self.get_value(service, "cleanup_service_name") or "cleanup"
        return self.find_service(name, "unix") or _DEFAULT_CLEANUP

    def get_inbound_size_limits(self) -> list[int]:
        """Return the size limit in bytes of each inbound server. 0 means unlimited."""
        return [self._get_size_limit(server) for server in self.list_inbound_servers()]

    def iter_size_limits(self, server: Service) -> Iterator[int]:
        """Yield the size limits in bytes of `server` and of its cleanup service. Both apply, and 0 means unlimited."""
        yield self._get_size_limit(server)
        yield self._get_size_limit(self.get_cleanup_service(server))

    def _get_size_limit(self, service: Service) -> int:
        return int(self.get_value(service, "message_size_limit") or 0)


def _read_services(postconf_flag: str) -> list[Service]:
    services = {}
    for line in (capture_output("postconf", postconf_flag) or "").splitlines():
        service = Service.parse(line)
        services[service.name, service.kind] = service  # of two entries with the same key, Postfix uses the later
    return list(services.values())


def _find_service(services: list[Service], name: str, kind: str) -> Service | None:
    return next((service for service in services if service.name == name and service.kind == kind), None)
