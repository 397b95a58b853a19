"""Generate the master.cf entries that add bayesfilter to a Postfix configuration and preserve its other filters.

    after the queue   port 25 ─► bayesfilter ─► return port ─► the existing content filter, if any
    as a milter       port 25, with the existing milters and then bayesfilter's; released mail enters at the return port

The return port runs no milter: a DKIM milter would see a loopback client there, and sign forged external mail.
"""

from dataclasses import replace
from typing import NamedTuple

from bayesfilter.config import Address, Settings
from bayesfilter.config.settings import DEFAULT_MILTER
from bayesfilter.errors import UsageError
from bayesfilter.setup.postfix_config import PostfixConfig
from bayesfilter.setup.postfix_syntax import Service, is_loopback, matches_address, split_list

HEADROOM_BYTES = 64 * 1024  # for the headers that filters and later hops add
TRANSPORT = "bayesfilter"
TRANSPORT_OPTIONS = {
    "smtp_send_xforward_command": "yes",
    "disable_mime_output_conversion": "yes",
    "smtp_line_length_limit": "0",
    "smtp_tls_security_level": "none",
    "smtp_tls_wrappermode": "no",
    "smtp_sasl_auth_enable": "no",
    "smtp_bind_address": "0.0.0.0",  # if empty, Postfix would use the address in inet_interfaces
    "smtp_bind_address6": "::",
    "smtp_tls_policy_maps": "",
    "smtp_fallback_relay": "",
    "smtp_generic_maps": "",
    "smtp_reply_filter": "",
    "smtp_discard_ehlo_keywords": "",
    "smtp_header_checks": "",
    "smtp_mime_header_checks": "",
    "smtp_nested_header_checks": "",
    "smtp_body_checks": "",
}
_LOOPBACK_NETWORKS = "127.0.0.0/8,[::1]/128"
_RETURN_PORT_OPTIONS = {
    "smtpd_proxy_filter": "",
    "smtpd_milters": "",
    "smtpd_upstream_proxy_protocol": "",
    "local_header_rewrite_clients": "",
    "mynetworks": _LOOPBACK_NETWORKS,
    "smtpd_authorized_xforward_hosts": _LOOPBACK_NETWORKS,
    "smtpd_client_restrictions": "",
    "smtpd_helo_restrictions": "",
    "smtpd_sender_restrictions": "",
    "smtpd_relay_restrictions": "permit_mynetworks,reject",
    "smtpd_recipient_restrictions": "permit_mynetworks,reject",
    "smtpd_data_restrictions": "",
    "smtpd_end_of_data_restrictions": "",
    "smtpd_tls_security_level": "none",
}
# These steps have already run on the inbound server.
_RETURN_PORT_OVERRIDES = ["no_unknown_recipient_checks", "no_header_body_checks", "no_milters"]
_NO_ADDRESS_MAPPINGS = "no_address_mappings"
_CLEANUP_PREFIX = "bayesfilter-"
_MILTER_OPTIONS = "protocol=6, default_action="
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _Entry(NamedTuple):
    comment: str
    service: Service


def render_master_entries(config: PostfixConfig, settings: Settings, *, before_queue: bool) -> str:
    """Return the entries that connect `config` to the addresses in `settings`, as a milter if `before_queue`.

    Raises UsageError if `settings` conflict with `config`, or would be unsafe.
    """
    builder = _EntryBuilder(config, settings, before_queue)
    builder.reject_conflicts()
    return builder.render()


def get_milter_address(settings: Settings) -> Address:
    """Return `settings.milter`, or the default address if it is unset."""
    return settings.milter or Address.parse(DEFAULT_MILTER)


def find_bayesfilter_milters(config: PostfixConfig, server: Service, settings: Settings) -> list[str]:
    """Return the milters of `server` in `config` that are at the address in `settings`, or that `setup` generated."""
    has_generated_cleanup = config.get_value(server, "cleanup_service_name").startswith(_CLEANUP_PREFIX)
    content_filter = config.get_value(server, "content_filter")
    was_set_up_as_milter = has_generated_cleanup and not is_bayesfilter_transport(content_filter)
    milters = config.get_milters(server)
    matches = []
    for milter in milters:
        # An earlier run appended its milter last, possibly with another address.
        is_generated = was_set_up_as_milter and milter is milters[-1] and _MILTER_OPTIONS in milter
        if is_generated or matches_address(milter, get_milter_address(settings)):
            matches.append(milter)
    return matches


def is_bayesfilter_transport(content_filter: str) -> bool:
    """Return whether the value `content_filter` names bayesfilter's transport."""
    return content_filter.startswith(f"{TRANSPORT}:")


def _to_connect_address(listen_address: Address) -> Address:
    """Return `listen_address` with a wildcard host replaced by loopback."""
    return replace(listen_address, host=_LOOPBACK_BY_WILDCARD.get(listen_address.host, listen_address.host))


def _is_generated_return_port(service: Service) -> bool:
    """Test for two options that every release generates, and that other filters' manuals do not use."""
    return service.options.get("smtpd_proxy_filter") == "" and service.options.get("mynetworks") == _LOOPBACK_NETWORKS


class _EntryBuilder:
    """Computes the entries. The changes of an earlier run are reverted first, so that `setup` is idempotent.

    In the methods, `server` is a service as it is configured now, and `entry` is its replacement under construction.
    """

    def __init__(self, config: PostfixConfig, settings: Settings, is_before_queue: bool) -> None:
        self._config = config
        self._settings = settings
        self._is_before_queue = is_before_queue
        self._inbound_servers = config.list_inbound_servers()
        self._existing_return_port = config.find_listener(settings.relay)
        self._entries: dict[tuple[str, str], _Entry] = {}

    def reject_conflicts(self) -> None:
        """Raise UsageError if the entries could not work, or would be unsafe."""
        settings = self._settings
        address = get_milter_address(settings) if self._is_before_queue else settings.listen
        if settings.lmtp:
            raise UsageError("these lines are for SMTP; with lmtp on, point Postfix's LMTP transport at `listen`")
        if address.path or settings.relay.path:
            raise UsageError("these lines are for TCP, as Postfix's chroot hides sockets; use HOST:PORT addresses")
        if not is_loopback(settings.relay.host):
            raise UsageError(f"Postfix would trust any client of {settings.relay}; set relay to a loopback address")
        if not self._inbound_servers:
            raise UsageError("master.cf has no smtpd service for port 25")
        self._reject_port_conflicts(address)
        for server in self._inbound_servers:
            proxy = self._config.get_value(server, "smtpd_proxy_filter")
            if proxy and not matches_address(proxy, settings.listen):
                raise UsageError(
                    f"port 25 passes its mail to the proxy filter at {proxy}, which excludes other filters"
                )

    def _reject_port_conflicts(self, address: Address) -> None:
        config = self._config
        relay = self._settings.relay
        setting = "listen" if address == self._settings.listen else "milter"
        if listener := config.find_listener(address):
            raise UsageError(f"Postfix listens on {listener.name} already; set {setting} to a free port, such as 10035")
        other_filters = [
            config.get_value(server, "content_filter")
            for server in config.servers
            if not self._is_filtered_by_bayesfilter(server)
        ]
        if any(matches_address(content_filter, address) for content_filter in other_filters):
            raise UsageError(f"another filter uses {address} already; set {setting} to a free port, such as 10035")
        return_port = self._existing_return_port
        is_foreign_port = return_port is not None and not _is_generated_return_port(return_port)
        if is_foreign_port or any(matches_address(content_filter, relay) for content_filter in other_filters):
            raise UsageError(f"another filter uses {relay} already; set relay to a free port, such as 10036")

    def render(self) -> str:
        """Return the entries as text, with cleanup services last."""
        self._build_entries()
        if self._is_before_queue:
            mode = "a milter, before Postfix's queue"
        else:
            mode = "a content filter. Leave reject_above unset"
        header = f"# For master.cf: bayesfilter as {mode}.\n# Each entry replaces any of the same name and type.\n"
        entries = sorted(self._entries.values(), key=lambda entry: entry.service.program == "cleanup")
        return header + "".join(f"\n# {entry.comment}\n{entry.service}" for entry in entries)

    def _build_entries(self) -> None:
        other_return_ports = self._list_other_return_ports()
        existing_filter = self._get_original_filter(self._inbound_servers[0])
        # In trial mode bayesfilter runs after the other filter, in order to see its verdict.
        runs_last = (
            self._settings.trial and existing_filter and len(other_return_ports) == 1 and not self._is_before_queue
        )
        filtered_servers = other_return_ports if runs_last else self._inbound_servers
        inbound_path = [*self._inbound_servers, *other_return_ports]

        for server in inbound_path:
            entry = self._revert_setup(server)
            if server not in self._inbound_servers:
                if existing_filter:
                    entry = self._add_headroom(entry)
            elif self._is_before_queue:
                entry = self._add_cleanup_service(self._add_milter(entry, server))
            if server in filtered_servers and not self._is_before_queue:
                entry = self._add_cleanup_service(self._add_content_filter(entry, server))
            if entry != server:
                self._add_entry(f'Replace the "{server.name} {server.kind}" entry with this one.', entry)

        for server in self._config.list_submission_servers():
            if server not in inbound_path:
                self._build_submission_entry(server)

        if self._is_before_queue:
            purpose = "Receives mail that is released from the quarantine."
        else:
            purpose = "The return port from bayesfilter."
            transport = Service(TRANSPORT, "unix", ("-", "-", "n", "-", "20"), "smtp", TRANSPORT_OPTIONS)
            self._add_entry("The transport to bayesfilter. It must not modify the message.", transport)
        return_port = self._build_return_port(filtered_servers[0])
        self._add_entry(f"{purpose} It trusts its clients, so keep it on loopback.", return_port)

    def _list_other_return_ports(self) -> list[Service]:
        """Return the return ports of other content filters, including one that a trial has pointed at bayesfilter."""
        return [
            server
            for server in self._config.servers
            if (self._config.is_return_port(server) or self._is_filtered_by_bayesfilter(server))
            and server != self._existing_return_port
            and server not in self._inbound_servers
        ]

    def _build_submission_entry(self, server: Service) -> None:
        entry = self._revert_setup(server)
        if self._is_before_queue and "no_milters" not in self._config.get_receive_overrides(server):
            entry = self._add_milter(entry, server)
        if entry != server:
            self._add_entry(f'Replace the "{server.name} {server.kind}" entry, so that replies are recognized.', entry)

    def _build_return_port(self, filtered_server: Service) -> Service:
        """Return a service that processes mail as `filtered_server` would have done without bayesfilter."""
        overrides = dict.fromkeys([*self._get_original_overrides(filtered_server), *_RETURN_PORT_OVERRIDES])
        options = {
            "content_filter": self._get_original_filter(filtered_server),
            "receive_override_options": ",".join(overrides),
            **_RETURN_PORT_OPTIONS,
        }
        cleanup_name = self._config.get_cleanup_service(filtered_server).name.removeprefix(_CLEANUP_PREFIX)
        if cleanup_name != "cleanup":
            options["cleanup_service_name"] = cleanup_name
        service = Service(str(self._settings.relay), "inet", ("n", "-", "n", "-", "-"), "smtpd", options)
        return self._add_headroom(service, self._config.find_service(cleanup_name, "unix"))

    def _add_entry(self, comment: str, service: Service) -> None:
        self._entries[service.name, service.kind] = _Entry(comment, service)

    def _is_filtered_by_bayesfilter(self, server: Service) -> bool:
        return is_bayesfilter_transport(self._config.get_value(server, "content_filter"))

    def _get_original_filter(self, server: Service) -> str:
        """Return the content filter that `server` would have without bayesfilter."""
        config = self._config
        if not self._is_filtered_by_bayesfilter(server):
            return config.get_value(server, "content_filter")
        if server not in self._inbound_servers:
            return ""  # another filter's return port, which a trial has pointed at bayesfilter
        return_port = self._existing_return_port
        if return_port and (chained_filter := config.get_value(return_port, "content_filter")):
            return chained_filter
        default_filter = config.parameters.get("content_filter", "")
        return "" if is_bayesfilter_transport(default_filter) else default_filter

    def _get_original_overrides(self, server: Service) -> list[str]:
        """Return the `receive_override_options` that `server` would have without bayesfilter."""
        config = self._config
        overrides = config.get_receive_overrides(server)
        if not self._is_filtered_by_bayesfilter(server):
            return overrides
        # An earlier run added no_address_mappings, unless the return port or main.cf shows that it was already there.
        return_port = self._existing_return_port
        if return_port and _NO_ADDRESS_MAPPINGS in config.get_receive_overrides(return_port):
            return overrides
        is_default = _NO_ADDRESS_MAPPINGS in split_list(config.parameters.get("receive_override_options", ""))
        if is_default and server in self._inbound_servers and self._get_original_filter(server):
            return overrides
        return [option for option in overrides if option != _NO_ADDRESS_MAPPINGS]

    def _get_original_milters(self, server: Service) -> list[str]:
        bayesfilter_milters = find_bayesfilter_milters(self._config, server, self._settings)
        return [milter for milter in self._config.get_milters(server) if milter not in bayesfilter_milters]

    def _revert_setup(self, server: Service) -> Service:
        """Return `server` without the options of an earlier run."""
        config = self._config
        entry = server
        if matches_address(config.get_value(server, "smtpd_proxy_filter"), self._settings.listen):
            entry = entry.replace_options(smtpd_proxy_filter=None, smtpd_proxy_options=None)
        if self._is_filtered_by_bayesfilter(server):
            entry = self._set_option(entry, "content_filter", self._get_original_filter(server))
            entry = self._set_option(entry, "receive_override_options", ",".join(self._get_original_overrides(server)))
            if server not in self._inbound_servers:
                entry = entry.replace_options(content_filter="")
        original_milters = self._get_original_milters(server)
        if original_milters != config.get_milters(server):
            entry = self._set_option(entry, "smtpd_milters", ", ".join(original_milters))
        cleanup_name = config.get_value(server, "cleanup_service_name")
        if cleanup_name.startswith(_CLEANUP_PREFIX):
            entry = self._set_option(entry, "cleanup_service_name", cleanup_name.removeprefix(_CLEANUP_PREFIX))
        return entry

    def _set_option(self, entry: Service, name: str, value: str) -> Service:
        """Return `entry` with the option `name` set to `value`, or removed if main.cf has the same value."""
        is_default = split_list(value) == split_list(self._config.parameters.get(name, ""))
        return entry.replace_options(**{name: None if is_default else value})

    def _add_milter(self, entry: Service, server: Service) -> Service:
        if "no_milters" in self._config.get_receive_overrides(entry):
            raise UsageError(f'"{entry.name} {entry.kind}" has no_milters in receive_override_options; remove that')
        is_enforcing = server in self._inbound_servers and not self._settings.trial
        default_action = "tempfail" if is_enforcing else "accept"
        address = _to_connect_address(get_milter_address(self._settings))
        milter = f"{{ inet:{address}, {_MILTER_OPTIONS}{default_action} }}"
        return entry.replace_options(smtpd_milters=", ".join([*self._get_original_milters(server), milter]))

    def _add_content_filter(self, entry: Service, server: Service) -> Service:
        overrides = dict.fromkeys([*self._get_original_overrides(server), _NO_ADDRESS_MAPPINGS])
        address = _to_connect_address(self._settings.listen)
        content_filter = f"{TRANSPORT}:[{address.host}]:{address.port}"  # the brackets disable the MX lookup
        return entry.replace_options(content_filter=content_filter, receive_override_options=",".join(overrides))

    def _compute_raised_size_limit(self) -> int:
        """Return the largest inbound size limit plus HEADROOM_BYTES, or 0 if an inbound server has no limit."""
        limits = self._config.get_inbound_size_limits()
        return max(limits) + HEADROOM_BYTES if all(limits) else 0

    def _add_headroom(self, entry: Service, cleanup: Service | None = None) -> Service:
        """Raise the size limits of `entry`, so that added headers cannot bounce mail that port 25 has accepted."""
        size_limit = self._compute_raised_size_limit()
        if not size_limit and not any(self._config.iter_size_limits(entry)):
            return entry
        return self._add_cleanup_service(entry, cleanup).replace_options(message_size_limit=str(size_limit))

    def _add_cleanup_service(self, entry: Service, cleanup: Service | None = None) -> Service:
        """Add a copy of `cleanup`, by default that of `entry`, with a raised size limit. Return `entry` using it."""
        cleanup = cleanup or self._config.get_cleanup_service(entry)
        name = _CLEANUP_PREFIX + cleanup.name.removeprefix(_CLEANUP_PREFIX)
        size_limit = self._compute_raised_size_limit()
        self._add_entry(
            "Its size limit allows for added headers. Run `setup postfix` again if message_size_limit changes.",
            replace(cleanup, name=name).replace_options(message_size_limit=str(size_limit)),
        )
        return entry.replace_options(cleanup_service_name=name)
