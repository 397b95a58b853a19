"""Port reservation and startup error reporting for the test servers."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ports
from tests.support.postfix import Postfix


def test_reserved_ports_are_distinct_non_ephemeral_ports():
    reserved_ports = {ports.reserve_port() for _ in range(20)}
    assert len(reserved_ports) == 20
    assert reserved_ports.isdisjoint(ports.get_ephemeral_range())


def test_another_process_cannot_reserve_a_reserved_port():
    code = f"from tests.support import ports; print(ports.try_reserve_port({ports.reserve_port()}))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) == b"False\n"


def test_failed_postfix_start_reports_cause(sink, require):
    with Postfix(require("postfix", as_root=True), sink) as postfix, socket.create_server(postfix.filtered):
        expected = f"port {postfix.filtered[1]}: Address already in use"
        with pytest.raises(RuntimeError, match=expected):
            postfix.start()
