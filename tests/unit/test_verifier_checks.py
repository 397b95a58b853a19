"""The findings of `doctor` for verifiers that do not remove forged Authentication-Results."""

import os
from pathlib import Path

import pytest

from bayesfilter.config import load_settings
from bayesfilter.setup.authentication import _check_removal, _Verifier

HOSTNAME = "mx.example.net"
OPENDKIM = _Verifier("opendkim", Path("opendkim.conf"), {"removearall": "yes"})
OPENDMARC = _Verifier("opendmarc", Path("opendmarc.conf"), {})


@pytest.mark.parametrize(
    ("verifiers", "unknown_milters", "removes_all", "expected_levels"),
    [
        ([OPENDKIM, OPENDMARC], [], False, []),
        ([OPENDKIM, OPENDMARC], [], True, ["failure"]),
        ([OPENDKIM, OPENDMARC._replace(options={"spfignoreresults": "true"})], [], True, []),
        ([OPENDMARC], [], False, ["failure"]),
        ([OPENDKIM._replace(options={"mode": "s"})], [], False, ["failure"]),
        ([OPENDKIM._replace(options={"authservid": "other.example"}), OPENDMARC], [], False, ["failure"]),
        ([OPENDKIM._replace(options={"removearfrom": "a.example,.example.net"})], [], False, []),
        ([], [], False, ["failure"]),
        ([], [], True, ["warning"]),
        ([], ["inet:127.0.0.1:11332"], False, ["warning"]),
    ],
)
def test_trusted_id_needs_a_verifier_that_removes_it(verifiers, unknown_milters, removes_all, expected_levels):
    settings = load_settings(os.devnull, authserv_removes_all=removes_all)
    findings = _check_removal(HOSTNAME, HOSTNAME, verifiers, unknown_milters, settings)
    assert [finding.level for finding in findings] == expected_levels
