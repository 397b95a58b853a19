"""Send recipients a digest of their newly quarantined mail, or a new link to the console.

The messages are plain text, so nothing from quarantined mail is interpreted as markup.
"""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from email.message import EmailMessage
from email.policy import SMTPUTF8
from email.utils import formatdate, make_msgid

from bayesfilter.config import Settings
from bayesfilter.delivery.client import NextHop, NextHopError
from bayesfilter.delivery.sending import send_message
from bayesfilter.errors import ConfigError
from bayesfilter.installation import Installation
from bayesfilter.log import escape_unprintable, get_logger
from bayesfilter.mail.envelope import Envelope
from bayesfilter.store.quarantine.message import QuarantinedMessage
from bayesfilter.store.quarantine.trash import TrashFilter
from bayesfilter.web.authentication import Authenticator

MIN_LINK_INTERVAL_SECONDS = 15 * 60
_MAX_LISTED_MESSAGES = 100
_DIGEST_INTRODUCTION = "These messages were quarantined as spam. To read or release them, open:"
_LINK_INTRODUCTION = "A new link was requested. To see your quarantined mail, open:"
_AUTOLINK_TRIGGER = re.compile(r"://|(?<=\S)[.。．｡](?=[^\W\d]|\d+\.\d|\d+[^\W\d])")
_PLAIN_ADDRESS = re.compile(r"[\w.'=&#$*/?^`{|}~-]+@(?P<domain>[\w.-]+)")


def send_digests(installation: Installation) -> Iterator[tuple[str, str]]:
    """Send the pending digests of `installation`, and yield each mailbox with its delivery error, or "" on success.

    Raises ConfigError if `domains` or the console's URL is not set.
    """
    settings, store = installation.settings, installation.quarantine
    _get_console_url(settings)  # fails even if no digest is pending
    for mailbox in store.list_unannounced_mailboxes():
        if not _is_local_mailbox(mailbox, settings):
            continue
        lease_name = f"digest {mailbox}"
        if not store.credentials.acquire_lease(lease_name, 3 * settings.relay_timeout):
            continue
        try:
            listed_messages, all_ids = store.list_unannounced(mailbox, _MAX_LISTED_MESSAGES)
            if not all_ids:
                continue
            subject = f"{len(all_ids)} new message{'' if len(all_ids) == 1 else 's'} quarantined as spam"
            listing = _format_listing(listed_messages, len(all_ids))
            error_text = _send_mail_with_link(installation, mailbox, subject, _DIGEST_INTRODUCTION, listing)
            # An unsafe address fails permanently, so it is reported once and not retried.
            should_retry = error_text and _PLAIN_ADDRESS.fullmatch(mailbox)
            if not should_retry:
                store.mark_announced(mailbox, all_ids)
            yield mailbox, error_text
        finally:
            store.credentials.set_marker(lease_name, 0)  # releases the lease


def send_link(installation: Installation, mailbox: str) -> str:
    """Send `mailbox` a link to the console of `installation`, and return the delivery error, or "" on success.

    Raises ConfigError if the console's URL is not set.
    """
    if not _is_local_mailbox(mailbox, installation.settings):
        return f"{mailbox} is not in domains"
    return _send_mail_with_link(installation, mailbox, "Your link to your quarantined mail", _LINK_INTRODUCTION, [])


def handle_link_request(installation: Installation, mailbox: str) -> None:
    """Send `mailbox` a link if `installation` has mail for it, at most once per MIN_LINK_INTERVAL_SECONDS.

    Both limits apply because the request is unauthenticated. A delivery error is logged.
    """
    store = installation.quarantine
    if not (store.count("", mailbox) or store.trash.count(TrashFilter(actor=mailbox))):
        return
    if not store.credentials.acquire_lease(f"link {mailbox}", MIN_LINK_INTERVAL_SECONDS):
        return
    if error_text := send_link(installation, mailbox):
        get_logger().warning("link_not_sent", recipient=mailbox, problem=error_text)


def _is_local_mailbox(mailbox: str, settings: Settings) -> bool:
    return mailbox.rpartition("@")[2] in settings.domains


def _get_console_url(settings: Settings) -> str:
    url = settings.console_url
    if not url and settings.http and not settings.http.path:
        url = f"http://{settings.http}"
    if not (settings.domains and url):
        raise ConfigError("digests need domains, to select their recipients, and console_url, for links. Set both.")
    return url.rstrip("/")


def _send_mail_with_link(
    installation: Installation, mailbox: str, subject: str, introduction: str, listing: list[str]
) -> str:
    """Send `introduction`, a new link and `listing` to `mailbox`. Return the delivery error, or "" on success."""
    settings = installation.settings
    address_match = _PLAIN_ADDRESS.fullmatch(mailbox)
    if not address_match:
        return "an address with quotes, % or ! could be routed elsewhere"
    console_url = _get_console_url(settings)
    token = Authenticator(installation).issue_token(mailbox, settings.link_lifetime)
    expiry = datetime.fromtimestamp(time.time() + settings.link_lifetime)
    lines = [
        introduction,
        "",
        f"{console_url}/enter?pass={token}",
        "",
        f"The link is personal, so do not forward it. It is valid until {expiry:%d %B %Y}.",
        *listing,
    ]
    sender = settings.digest_from or f"postmaster@{address_match['domain']}"
    content = _compose_message(sender, mailbox, subject, "\n".join(lines) + "\n")
    envelope = Envelope("<>" if content.isascii() else "<> SMTPUTF8", (f"<{mailbox}>",))
    try:
        results = send_message(NextHop.from_settings(settings), envelope, [content], settings)
    except NextHopError as error:
        return str(error)
    return results[0].reason


def _compose_message(sender: str, recipient: str, subject: str, text: str) -> bytes:
    message = EmailMessage(SMTPUTF8)
    message["From"] = f"Spam filter <{sender}>"
    message["To"] = recipient
    message["Subject"] = subject
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=sender.rpartition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(text, cte="quoted-printable")
    return message.as_bytes()


def _escape_links(text: str) -> str:
    """Bracket the dots and `://` in `text`, so that mail clients do not link a spammer's URL in a trusted message."""
    return _AUTOLINK_TRIGGER.sub(lambda match: f"[{match[0]}]", escape_unprintable(text))


def _format_listing(listed_messages: list[QuarantinedMessage], total_count: int) -> list[str]:
    lines = ["The messages least likely to be spam are listed first."]
    for quarantined in listed_messages:
        lines.append("")
        lines.append(f"From:    {_escape_links(quarantined.author[:100])}")
        lines.append(f"Subject: {_escape_links(quarantined.subject[:150])}")
    if total_count > len(listed_messages):
        lines += ["", f"And {total_count - len(listed_messages)} more."]
    return lines
