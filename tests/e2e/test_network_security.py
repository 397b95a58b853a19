"""The relay on an open network: untrusted clients, TLS, authentication and socket families."""

import asyncio
import re
import socket
import ssl

import pytest
import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from tests.support import mail
from tests.support.mail import strip_verdict_headers
from tests.support.sink import Sink

NON_LOOPBACK_NETWORKS = ["192.0.2.0/24"]  # makes loopback clients untrusted


@pytest.fixture(scope="module")
def certificate_authority():
    return trustme.CA()


def test_untrusted_client_is_rejected_by_default(installation, sink):
    with installation.serve(sink, trusted_networks=NON_LOOPBACK_NETWORKS).open_raw_client(greet=False) as client:
        assert client.read_reply() == 554
        assert client.read_reply() == 0
    assert sink.connections == []


def test_untrusted_client_can_send_only_to_configured_domains(installation, sink):
    external_recipients = [
        "a@other.example", "a@sub.example.net", "a@example.net.other.example", "a%other.example@example.net",
        "other.example!a@example.net", '"a@other.example"@example.net', "@example.net:a@other.example",
        "a@other.example,b@example.net", "<a@example.net> <b@other.example>", "a@[127.0.0.1]", "a",
    ]  # fmt: skip
    with installation.serve(
        sink, trusted_networks=NON_LOOPBACK_NETWORKS, domains=["Example.NET"]
    ).open_raw_client() as client:
        assert client.exchange(b"XFORWARD ADDR=127.0.0.1\r\n") == [550]
        codes = client.begin(["Bob@EXAMPLE.net", *external_recipients, "Postmaster"])
        assert codes == [250, 250, *[554] * len(external_recipients), 250, 354]
        assert client.finish(mail.make_ham()) == 250
    assert [command for command in sink.commands if b"RCPT" in command] == [
        b"RCPT TO:<Bob@EXAMPLE.net>",
        b"RCPT TO:<Postmaster>",
    ]
    received_pattern = (
        rb"Received: from client\.example \(\[127\.0\.0\.1\]\)\r\n\tby \S+ \(bayesfilter\) with ESMTP;\r\n\t.+\r\n"
    )
    assert re.fullmatch(received_pattern + re.escape(mail.make_ham()), strip_verdict_headers(sink.last_content))


@pytest.fixture
def tls_daemon(installation, sink, certificate_authority):
    certificate_authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        installation.directory / "mx.pem"
    )
    return installation.serve(sink, tls_certificate="mx.pem")


@pytest.fixture
def client_context(certificate_authority):
    return ssl.create_default_context(cadata=certificate_authority.cert_pem.bytes().decode())


def test_large_message_is_relayed_after_starttls(tls_daemon, sink, client_context):
    large_message = mail.compose_message("line\n" * 500_000)
    with tls_daemon.open_smtp_client() as client:
        client.starttls(context=client_context)
        client.ehlo()
        assert {"starttls", "auth"}.isdisjoint(client.esmtp_features)
        client.sendmail("a@x", ["b@x"], large_message)
    assert strip_verdict_headers(sink.last_content) == large_message
    assert tls_daemon.stop() == 0


def test_plaintext_pipelined_after_starttls_is_discarded(tls_daemon, client_context):
    with tls_daemon.open_raw_client() as client:
        assert client.exchange(b"STARTTLS\r\nEHLO injected\r\n") == [220]
        with client_context.wrap_socket(client.socket, server_hostname="127.0.0.1") as tls_socket:
            tls_socket.sendall(b"MAIL FROM:<a@x>\r\n")
            assert tls_socket.recv(100).startswith(b"503")


def test_failed_handshake_closes_only_its_connection(tls_daemon):
    with tls_daemon.open_raw_client() as client:
        assert client.exchange(b"STARTTLS\r\n") == [220]
        client.socket.sendall(b"this is not TLS\r\n")
        tls_daemon.wait_for_log("tls_failed")
    assert tls_daemon.send(mail.make_ham()) == 250
    assert tls_daemon.stop() == 0


class RecordingHandler(list):
    async def handle_DATA(self, _server, session, envelope):
        self.append((session.authenticated, envelope.content))
        return "250 ok"


@pytest.mark.parametrize(
    ("security", "certificate_name", "password", "excluded_mechanisms", "expected_code"),
    [
        ("starttls", "127.0.0.1", "sésame", [], 250),
        ("starttls", "127.0.0.1", "sésame", ["PLAIN"], 250),
        ("implicit", "127.0.0.1", "sésame", [], 250),
        ("starttls", "127.0.0.1", "incorrect", [], 451),
        ("starttls", "impostor.example", "sésame", [], 451),
        ("implicit", "impostor.example", "sésame", [], 451),
    ],
)
async def test_next_hop_delivery_requires_valid_tls_credentials(
    installation, certificate_authority, security, certificate_name, password, excluded_mechanisms, expected_code
):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    handler = RecordingHandler()
    certificate_authority.issue_cert(certificate_name).configure_cert(context)
    certificate_authority.cert_pem.write_to_path(installation.directory / "ca.pem")

    def authenticate_login(_server, _session, _envelope, _mechanism, login):
        return AuthResult(success=tuple(login) == (b"filter", "sésame".encode()), handled=False)

    def create_next_hop():
        tls = {"tls_context": context} if security == "starttls" else {"auth_require_tls": False}
        return SMTP(
            handler, hostname="hop", authenticator=authenticate_login, auth_exclude_mechanism=excluded_mechanisms, **tls
        )

    loop = asyncio.get_running_loop()
    server = await loop.create_server(create_next_hop, "127.0.0.1", 0, ssl=context if security == "implicit" else None)
    installation.configure(relay_tls=security, relay_ca_file="ca.pem", relay_username="filter", relay_password=password)
    daemon = await asyncio.to_thread(installation.serve, relay=f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
    assert await asyncio.to_thread(daemon.send, mail.make_ham()) == expected_code
    deliveries = [(is_authenticated, strip_verdict_headers(content)) for is_authenticated, content in handler]
    assert deliveries == ([(True, mail.make_ham())] if expected_code == 250 else [])
    assert password not in daemon.log
    await asyncio.to_thread(daemon.stop)
    server.close()


def test_next_hop_without_starttls_receives_no_plaintext_mail(installation, sink):
    sink.set_reply("STARTTLS", "502 no")
    assert installation.serve(sink, relay_tls="starttls").send(mail.make_ham()) == 451
    assert not any(command.startswith(b"MAIL") for command in sink.commands)


def test_unix_socket_relay_survives_restarts(installation):
    with Sink(str(installation.directory / "out"), socket.AF_UNIX) as sink:
        daemon = installation.serve(sink, listen=str(installation.directory / "in"))
        assert (installation.directory / "in").stat().st_mode & 0o777 == 0o660
        daemon.reload()
        assert daemon.send(mail.make_ham()) == 250
        daemon.kill()
        assert installation.serve().send(mail.make_ham()) == 250
        assert len(sink.deliveries) == 2


def test_relay_over_ipv6(installation):
    try:
        sink = Sink(("::1", 0), socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with sink:
        assert installation.serve(sink, listen="[::1]:0").send(mail.make_ham()) == 250
        assert strip_verdict_headers(sink.last_content) == mail.make_ham()
