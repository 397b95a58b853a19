"""Check that a sender cannot get forged Authentication-Results with a trusted id past OpenDKIM and OpenDMARC."""

import json
import socket
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from bayesfilter.config import Settings
from bayesfilter.finding import Finding
from bayesfilter.setup.postfix import find_bayesfilter_milters
from bayesfilter.setup.postfix_config import PostfixConfig
from bayesfilter.setup.postfix_syntax import parse_endpoint

_CONFIG_FLAG_BY_PROGRAM = {"opendkim": "-x", "opendmarc": "-c"}


class _Verifier(NamedTuple):
    """An OpenDKIM or OpenDMARC instance, with the configuration file at `path`."""

    program: str
    path: Path
    options: dict[str, str]
    """By option name in lower case."""

    def matches_milter(self, milter: str) -> bool:
        """Return whether Postfix's `milter` entry refers to this verifier's socket."""
        address = self.options.get("socket", "")
        if port := parse_endpoint(milter).port:
            return parse_endpoint(address).port == port
        return bool(address) and Path(address).name in milter  # Postfix names a socket from inside its chroot

    def get_authserv_id(self, mail_server: str) -> str:
        """Return the id that it writes, in lower case. The default is the host name `mail_server`."""
        name = self.options.get("authservid", mail_server)
        return (socket.gethostname() if name == "HOSTNAME" else name).lower()

    def is_enabled(self, option: str) -> bool:
        """Return whether the boolean `option` is set to true."""
        return self.options.get(option, "no").lower().startswith(("t", "y", "1"))

    def can_remove_forgeries(self, authserv_id: str, mail_server: str) -> bool:
        """Return whether it removes incoming fields with `authserv_id` and a DKIM result. OpenDMARC removes none."""
        if self.program != "opendkim" or self.is_enabled("keepauthresults") or "v" not in self.options.get("mode", "v"):
            return False
        host_list = self.options.get("removearfrom", self.get_authserv_id(mail_server))
        hosts = host_list.lower().removeprefix("csl:").split(",")
        return any(authserv_id == host or (host.startswith(".") and authserv_id.endswith(host)) for host in hosts)


def _find_verifiers() -> Iterator[_Verifier]:
    """Yield the running verifiers that name a configuration file, and then those configured in /etc."""
    config_files = []
    for cmdline_path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            executable, *arguments = cmdline_path.read_text(errors="replace").split("\0")
            program = Path(executable).name
            for flag, value in pairwise(arguments):
                if flag == _CONFIG_FLAG_BY_PROGRAM.get(program):
                    config_files.append((program, Path(value)))
    config_files += [(program, Path(f"/etc/{program}.conf")) for program in _CONFIG_FLAG_BY_PROGRAM]
    for program, path in dict.fromkeys(config_files):
        with suppress(OSError):
            yield _Verifier(program, path, _parse_options(path.read_text(errors="replace")))


def _parse_options(text: str) -> dict[str, str]:
    options = {}
    for line in text.splitlines():
        words = line.partition("#")[0].split()
        if len(words) > 1:
            name, *value_words = words
            options[name.lower()] = "".join(value_words)
    return options


def _check_removal(
    authserv_id: str, hostname: str, verifiers: list[_Verifier], unknown_milters: list[str], settings: Settings
) -> Iterator[Finding]:
    """Yield a finding for each way in which a forged field with the trusted `authserv_id` could be accepted."""
    problem = f"Forged Authentication-Results of {authserv_id} are trusted, and match allow rules"
    writers = [verifier for verifier in verifiers if verifier.get_authserv_id(hostname) == authserv_id]
    removers = [verifier for verifier in verifiers if verifier.can_remove_forgeries(authserv_id, hostname)]
    if removers:
        if settings.authserv_removes_all and not any(remover.is_enabled("removearall") for remover in removers):
            remedy = f"Set `RemoveARAll yes` in {removers[0].path}, or unset authserv_removes_all."
            yield Finding("failure", f"{problem}: OpenDKIM removes only fields that have a DKIM result.", remedy)
    elif writers:
        remedy = f"Run OpenDKIM on port 25 with `Mode sv`, `KeepAuthResults no` and `RemoveARFrom {authserv_id}`."
        yield Finding("failure", f"{problem}: with {writers[0].path}, they are not removed.", remedy)
    elif unknown_milters or settings.authserv_removes_all:
        remover = unknown_milters[0] if unknown_milters else "a server before this one"
        remedy = f"Confirm that {remover} removes incoming fields with that id."
        yield Finding(
            "warning", f"Cannot verify that forged Authentication-Results of {authserv_id} are removed.", remedy
        )
    else:
        remedy = "Run OpenDKIM on port 25, or set authserv_removes_all if a server before this one removes them."
        yield Finding("failure", f"{problem}: no milter here removes them.", remedy)
    if not settings.authserv_removes_all:
        return
    for writer in writers:
        if writer.program == "opendmarc" and not writer.is_enabled("spfignoreresults"):
            remedy = f"Set `SPFIgnoreResults yes` and `SPFSelfValidate yes` in {writer.path}."
            yield Finding("failure", "OpenDMARC reads SPF results from headers, which a sender can forge.", remedy)


def check_authentication(config: PostfixConfig, settings: Settings) -> Iterator[Finding]:
    """Yield findings that compare `settings.authserv_ids` with the verifiers that `config` runs on inbound mail."""
    milters: list[str] = []
    for server in config.list_inbound_servers():
        bayesfilter_milters = find_bayesfilter_milters(config, server, settings)
        milters += [milter for milter in config.get_milters(server) if milter not in bayesfilter_milters]
    hostname = config.parameters.get("myhostname", "").lower()
    trusted_ids = settings.authserv_ids
    verifiers = [verifier for verifier in _find_verifiers() if any(map(verifier.matches_milter, milters))]
    unknown_milters = [
        milter for milter in milters if not any(verifier.matches_milter(milter) for verifier in verifiers)
    ]
    findings: list[Finding] = []
    for authserv_id in trusted_ids:
        findings += _check_removal(authserv_id, hostname, verifiers, unknown_milters, settings)
    yield from findings
    verifier_ids = {verifier.get_authserv_id(hostname) for verifier in verifiers}
    safe_ids = {
        authserv_id
        for authserv_id in verifier_ids
        if any(verifier.can_remove_forgeries(authserv_id, hostname) for verifier in verifiers)
    }
    if missing_ids := sorted(safe_ids.difference(trusted_ids)):
        text = (
            f"authserv_ids lacks {', '.join(missing_ids)}, so those results are ignored and allow rules cannot match."
        )
        yield Finding("warning", text, f"Set authserv_ids = {json.dumps([*trusted_ids, *missing_ids])}")
    elif milters and not trusted_ids:
        remedy = f'If {milters[0]} checks DKIM and removes forged results, set authserv_ids = ["{hostname}"]'
        yield Finding("warning", "No mail counts as authenticated, since authserv_ids is empty.", remedy)
    elif trusted_ids and not findings:
        yield Finding("ok", "OpenDKIM removes forged copies of the Authentication-Results that are trusted.")
