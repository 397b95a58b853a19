"""Third-party mail filters: OpenDKIM, and an amavis-style content filter."""

import base64
import smtplib
import subprocess
from contextlib import ExitStack

import dkim
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.installation import wait_until_listening
from tests.support.ports import reserve_port
from tests.support.sink import Sink

_OPENDKIM = """\
Background no
Syslog no
Mode sv
Domain example.net
Selector s
KeyFile {directory}/signing.key
RequireSafeKeys no
InternalHosts csl:127.0.0.1
TestPublicKeys {directory}/public-keys
Socket inet:{port}@127.0.0.1
"""


class DkimKey:
    """A DKIM key, with the selector `s`."""

    def __init__(self):
        key = rsa.generate_private_key(65537, 2048)
        encodings = serialization.Encoding
        self.private = key.private_bytes(
            encodings.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        public = key.public_key().public_bytes(encodings.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        self.record = b"v=DKIM1; p=" + base64.b64encode(public)

    def sign(self, message):
        return dkim.sign(message, b"s", b"example.org", self.private, canonicalize=(b"simple", b"simple")) + message

    def verify(self, message):
        return dkim.verify(message, dnsfunc=lambda _name, timeout: self.record)


class OpenDkim(ExitStack):
    """Signs example.net's mail from 127.0.0.1, and verifies the rest. example.org's key is read from a file."""

    def __init__(self, program, directory, sender_key, options=""):
        super().__init__()
        port = reserve_port()
        self.address = f"inet:127.0.0.1:{port}"
        (directory / "signing.key").write_bytes(DkimKey().private)
        (directory / "public-keys").write_bytes(b"s._domainkey.example.org %s\n" % sender_key.record)
        (directory / "opendkim.conf").write_text(_OPENDKIM.format(directory=directory, port=port) + options)
        process = self.enter_context(subprocess.Popen([program, "-f", "-x", directory / "opendkim.conf"]))
        self.callback(process.kill)
        wait_until_listening(process, ("127.0.0.1", port))


class Scanner(Sink):
    """Adds X-Virus-Scanned, flags messages that contain "lottery", and reinjects them into Postfix."""

    def __init__(self):
        super().__init__()
        self.return_port = reserve_port()
        self.main = f"content_filter = scan:[127.0.0.1]:{self.server_address[1]}\n"
        self.master = (
            "scan unix - - n - 2 smtp\n  -o smtp_send_xforward_command=yes\n  -o smtp_header_checks=\n"
            "  -o smtp_bind_address=\n  -o smtp_tls_wrappermode=no\n"
            f"127.0.0.1:{self.return_port} inet n - n - - smtpd\n  -o content_filter=\n"
            "  -o receive_override_options=no_header_body_checks,no_milters\n"
        )
        self.script = self._reinject_message

    def _reinject_message(self, stage, content):
        if stage != "END":
            return None
        added_headers = b"X-Virus-Scanned: yes\r\n" + (b"X-Spam-Flag: YES\r\n" if b"lottery" in content else b"")
        try:
            with smtplib.SMTP("127.0.0.1", self.return_port, "scanner.example") as client:
                client.sendmail("ann@example.org", ["bob@example.net"], added_headers + content)
        except smtplib.SMTPResponseException as error:
            return f"{error.smtp_code} the return port refused it"
        return None
