"""A private Dovecot on loopback, with IMAP and LMTP. It accepts any user name, and stores all mail as `nobody`."""

import imaplib
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import trustme

from tests.support.installation import is_listening, wait_until_listening
from tests.support.ports import reserve_port
from tests.support.sink import wait_until

_VERSION_23 = """\
mail_location = maildir:~/Maildir
passdb {{
  driver = static
  args = password=secret
}}
userdb {{
  driver = static
  args = uid=nobody gid=nogroup home={directory}/homes/%Ln allow_all_users=yes
}}
"""
_VERSION_24 = """\
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
mail_driver = maildir
mail_path = ~/Maildir
passdb static {{
  password = secret
}}
userdb static {{
  allow_all_users = yes
  fields {{
    uid = nobody
    gid = nogroup
    home = {directory}/homes/%{{user | username | lower}}
  }}
}}
"""
_SETTINGS = """\
base_dir = {directory}/run
state_dir = {directory}/state
log_path = {directory}/log
instance_name = {directory}
listen = 127.0.0.1
protocols = imap lmtp
ssl = no
postmaster_address = postmaster@example.net
recipient_delimiter = +
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap_port}
  }}
}}
service anvil {{
  chroot =
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
namespace inbox {{
  inbox = yes
{mailboxes}}}
{extra_settings}!include_try conf.d/*.conf
"""


def is_version_23(program):
    return subprocess.check_output([program, "--version"]).startswith(b"2.3")


class Dovecot(ExitStack):
    def __init__(self, program, installation, folders=None, prefix="", extra_settings=""):
        """`folders` maps names to special-use flags or None. `setup dovecot` is applied if `installation` is set."""
        super().__init__()
        self.directory = Path(tempfile.mkdtemp(prefix="dovecot"))
        self.callback(shutil.rmtree, self.directory)
        self.directory.chmod(0o755)
        (self.directory / "homes").mkdir()
        shutil.chown(self.directory / "homes", "nobody")
        self.imap_port = reserve_port()
        self.server_address = ("127.0.0.1", reserve_port())
        mailboxes = f"  prefix = {prefix}\n  separator = .\n"
        for name, flag in (folders or dict.fromkeys(("Junk", "Trash", "Archive"))).items():
            special_use = f"    special_use = {flag}\n" if flag else ""
            mailboxes += f'  mailbox "{name}" {{\n    auto = create\n{special_use}  }}\n'
        settings = self.directory / "dovecot.conf"
        ports = {"imap_port": self.imap_port, "lmtp_port": self.server_address[1]}
        template = (_VERSION_23 if is_version_23(program) else _VERSION_24) + _SETTINGS
        settings.write_text(
            template.format(directory=self.directory, mailboxes=mailboxes, extra_settings=extra_settings, **ports)
        )
        (self.directory / "log").touch()
        self.spool = self.directory / "spool"
        if installation:
            installation.configure(spool_dir=str(self.spool))
            installation.environment |= {"CONFIG_FILE": str(settings)}
        for _ in range(2 if installation else 0):  # the second run reads what the first wrote
            script = installation.run("setup", "dovecot", "--etc", self.directory, "--account", "root").stdout
            subprocess.run(["sh"], input=script, check=True)
        self._command = [program, "-F", "-c", settings]
        self.start()

    def start(self):
        self._process = self.enter_context(subprocess.Popen(self._command))
        self.callback(self._process.terminate)
        imap_address = ("127.0.0.1", self.imap_port)
        wait_until_listening(self._process, self.server_address, imap_address, read_log=lambda: self.log)

    def kill(self):
        """Send SIGKILL to the master process and its children."""
        pid = self._process.pid
        child_pids = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        for target_pid in (pid, *child_pids):
            with suppress(ProcessLookupError):
                os.kill(target_pid, signal.SIGKILL)
        self._process.wait()
        wait_until(lambda: not is_listening(("127.0.0.1", self.imap_port)))

    def reset_uids(self):
        """Delete the UID lists and indexes of a stopped server, so that every folder gets a new UIDVALIDITY.

        The dovecot-uidvalidity counter is kept. It starts at the Unix time and increases by one per folder, so it runs
        ahead of the clock, and a recreated counter could assign a folder its previous UIDVALIDITY again.
        """
        for path in self.directory.glob("homes/*/Maildir/**/dovecot*"):
            if not path.name.startswith("dovecot-uidvalidity"):
                path.unlink()

    @property
    def address(self):
        return "{}:{}".format(*self.server_address)

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def login(self, name):
        client = Mailbox("127.0.0.1", self.imap_port)
        client.login(name, "secret")
        return client


class Provider(Dovecot):
    """A hosted mailbox: IMAP over TLS, with a certificate that `installation` trusts, and no Sieve."""

    def __init__(self, program, installation, folders=None, prefix="", extra_settings=""):
        self.tls_port = reserve_port()
        authority = trustme.CA()
        authority.cert_pem.write_to_path(installation.directory / "ca.pem")
        pem = installation.directory / "imap.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        installation.environment |= {
            "SSL_CERT_FILE": str(installation.directory / "ca.pem"),
            "BAYESFILTER_IMAP_PASSWORD": "secret",
        }
        if is_version_23(program):
            tls = f"ssl_cert = <{pem}\nssl_key = <{pem}\nauth_mechanisms = plain xoauth2\n"
        else:
            tls = f"ssl_server_cert_file = {pem}\nssl_server_key_file = {pem}\n"
        tls += f"ssl = yes\nservice imap-login {{\n inet_listener imaps {{\n port = {self.tls_port}\n }}\n}}\n"
        super().__init__(program, None, folders, prefix, tls + extra_settings)

    def get_url(self, user="ann@example.net", port=None):
        return f"imaps://{user}@127.0.0.1:{port or self.tls_port}"


class Mailbox(imaplib.IMAP4):
    def put(self, folder, *messages, flags=None, date=None):
        for message in messages:
            assert self.append(f'"{folder}"', flags, date, message)[0] == "OK"

    def fetch_messages(self, folder):
        """Return the flags of the messages in `folder`, keyed by content. Fails if a message is duplicated."""
        message_count = int(self.select(f'"{folder}"', readonly=True)[1][0])
        if not message_count:
            return {}
        _, response = self.fetch("1:*", "(FLAGS BODY.PEEK[])")
        items = [item for item in response if item != b")"]
        flags_by_content = {content: set(imaplib.ParseFlags(prefix)) - {b"\\Recent"} for prefix, content in items}
        assert len(flags_by_content) == len(items)
        return flags_by_content

    def move_one(self, message, source, target, command="MOVE"):
        sequence_number = list(self.fetch_messages(source)).index(message) + 1
        self.select(f'"{source}"')
        assert self.xatom(command, str(sequence_number), f'"{target}"')[0] == "OK"

    def count(self, folder):
        return int(self.select(f'"{folder}"')[1][0])

    def fetch_newest(self, folder):
        """Wait until `folder` is not empty, and return its last message."""
        message_count = wait_until(lambda: self.count(folder))
        _, items = self.fetch(str(message_count), "(BODY.PEEK[])")
        _, content = items[0]
        return content

    def fetch_uid_validity(self, folder):
        self.select(f'"{folder}"', readonly=True)
        _, (uid_validity,) = self.response("UIDVALIDITY")
        return int(uid_validity)

    def move_all(self, source, target):
        self.select(f'"{source}"')
        assert self.uid("MOVE", "1:*", f'"{target}"')[0] == "OK"
