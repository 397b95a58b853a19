"""Detect Postfix configurations in which bayesfilter would lose, alter or bounce mail, or let forgeries be signed."""

from collections.abc import Iterator
from typing import NamedTuple

from bayesfilter.config import Settings
from bayesfilter.finding import Finding
from bayesfilter.setup.authentication import check_authentication
from bayesfilter.setup.postfix import (
    TRANSPORT_OPTIONS,
    find_bayesfilter_milters,
    get_milter_address,
    is_bayesfilter_transport,
)
from bayesfilter.setup.postfix_config import PostfixConfig
from bayesfilter.setup.postfix_syntax import Service, is_loopback, matches_address, parse_endpoint, split_list

_MIN_HEADROOM_BYTES = 4096


class _Problem(NamedTuple):
    description: str
    remedy: str = ""
    """If empty, the remedy is to run `setup postfix` again."""


class _ConnectedServers(NamedTuple):
    """The smtpd services that send mail to bayesfilter, by mechanism."""

    by_proxy: list[Service]
    by_content_filter: list[Service]
    by_milter: list[Service]


def check_postfix(settings: Settings) -> Iterator[Finding]:
    """Yield findings on how Postfix is connected to the addresses in `settings`; none with LMTP or without Postfix.

    Raises ConfigError if `postconf` fails.
    """
    config = None if settings.lmtp else PostfixConfig.read()
    if config is None:
        return
    connected = _find_connected_servers(config, settings)
    all_connected = [*connected.by_proxy, *connected.by_content_filter, *connected.by_milter]
    if not all_connected:
        if not settings.spamd:
            yield Finding("warning", "Postfix sends no mail through bayesfilter.", "Run `bayesfilter setup postfix`.")
        return

    problems = list(_check_frontends(settings, connected))
    for server in connected.by_content_filter:
        problems += _check_transport(config, server)
    if return_port := config.find_listener(settings.relay):
        problems += _check_return_port(config, return_port, all_connected, settings)
        problems += _check_size_limits(config, return_port)
    command = "bayesfilter setup postfix" if connected.by_content_filter else "bayesfilter setup postfix --before-queue"
    default_remedy = f"Put the entries from `{command}` into master.cf, and reload Postfix."
    for problem in dict.fromkeys(problems):
        yield Finding("failure", problem.description, problem.remedy or default_remedy)

    for server in connected.by_milter:
        yield from _check_default_milters(config, server)
    yield from check_authentication(config, settings)
    if not problems:
        yield Finding("ok", "Postfix is connected safely.")


def _find_connected_servers(config: PostfixConfig, settings: Settings) -> _ConnectedServers:
    connected = _ConnectedServers(by_proxy=[], by_content_filter=[], by_milter=[])
    for server in config.servers:
        if matches_address(config.get_value(server, "smtpd_proxy_filter"), settings.listen):
            connected.by_proxy.append(server)
        if _is_bayesfilter(config.get_value(server, "content_filter"), settings):
            connected.by_content_filter.append(server)
        if find_bayesfilter_milters(config, server, settings):
            connected.by_milter.append(server)
    return connected


def _is_bayesfilter(content_filter: str, settings: Settings) -> bool:
    if is_bayesfilter_transport(content_filter):
        return True
    return settings.is_relaying and matches_address(content_filter, settings.listen)


def _check_frontends(settings: Settings, connected: _ConnectedServers) -> Iterator[_Problem]:
    if connected.by_proxy:
        yield _Problem("bayesfilter is Postfix's smtpd_proxy_filter, behind which a DKIM milter signs forged mail.")
    if connected.by_content_filter and settings.reject_above and not settings.trial:
        yield _Problem(
            "reject_above is set behind Postfix's queue, so spam bounces to forged senders.",
            "Unset it, or use --before-queue.",
        )
    if connected.by_content_filter and not settings.is_relaying:
        yield _Problem(
            "Postfix sends mail to bayesfilter's relay, but only the milter runs.", "Set listen, or use --before-queue."
        )
    if connected.by_milter and not settings.milter:
        yield _Problem(
            "Postfix calls bayesfilter's milter, which is disabled.", f'Set milter = "{get_milter_address(settings)}".'
        )
    if any(server in connected.by_content_filter for server in connected.by_milter):
        yield _Problem("Postfix sends mail through both bayesfilter's milter and its relay.")


def _check_transport(config: PostfixConfig, server: Service) -> Iterator[_Problem]:
    transport_name, _, _ = config.get_value(server, "content_filter").partition(":")
    transport = config.find_service(transport_name, "unix")
    if transport is None:
        yield _Problem(f"master.cf has no transport named {transport_name}, so mail stays in the queue.")
        return
    for name, expected_value in TRANSPORT_OPTIONS.items():
        value = config.get_value(transport, name)
        if name in config.parameters and value not in (expected_value, ""):
            yield _Problem(f"Postfix applies {name} = {value} to mail for bayesfilter, which is deferred or altered.")


def _check_return_port(
    config: PostfixConfig, return_port: Service, connected_servers: list[Service], settings: Settings
) -> Iterator[_Problem]:
    if not is_loopback(parse_endpoint(return_port.name).host):
        yield _Problem(f"Postfix's return port {return_port.name} trusts its clients, and is not on loopback.")
    if milters := config.get_milters(return_port):
        yield _Problem(f"The milter {milters[0]} runs on the return port, where it treats external mail as local.")
    chained_filter = config.get_value(return_port, "content_filter")
    if _is_bayesfilter(chained_filter, settings):
        yield _Problem("The return port sends mail to bayesfilter again, in a loop.")
    inbound_servers = config.list_inbound_servers()
    for server in connected_servers:
        if server not in inbound_servers:
            continue
        expected_filter = config.get_value(server, "content_filter")
        if _is_bayesfilter(expected_filter, settings):
            expected_filter = config.parameters["content_filter"]
        if expected_filter and not _is_bayesfilter(expected_filter, settings) and not chained_filter:
            yield _Problem(f"Mail that returns from bayesfilter skips the content filter {expected_filter}.")


def _check_size_limits(config: PostfixConfig, return_port: Service) -> Iterator[_Problem]:
    inbound_limits = config.get_inbound_size_limits()
    is_inbound_unlimited = 0 in inbound_limits
    required_limit = max(inbound_limits, default=0) + _MIN_HEADROOM_BYTES
    downstream_servers = [return_port]
    if config.get_value(return_port, "content_filter"):
        downstream_servers += [server for server in config.servers if config.is_return_port(server)]
    for server in downstream_servers:
        if any(limit and (is_inbound_unlimited or limit < required_limit) for limit in config.iter_size_limits(server)):
            yield _Problem(f"Mail just under Postfix's size limit is accepted, and then bounces at {server.name}.")


def _check_default_milters(config: PostfixConfig, server: Service) -> Iterator[Finding]:
    """Warn about the first milter of main.cf that the override on `server` omits."""
    for milter in split_list(config.parameters["smtpd_milters"]):
        if milter not in config.get_milters(server):
            yield Finding(
                "warning",
                f"Postfix's {server.name} service does not run main.cf's milter {milter}.",
                "If it should, add it before bayesfilter's milter in master.cf.",
            )
            return
