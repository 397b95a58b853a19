"""Blocking delivery of a message that has no connected client: one released from the quarantine, or a digest."""

import asyncio
from collections.abc import Iterable
from typing import Literal, NamedTuple

from bayesfilter.config import Address, Settings
from bayesfilter.delivery import framing
from bayesfilter.delivery.client import NextHop, UnknownOutcomeError
from bayesfilter.delivery.pool import ConnectionPool
from bayesfilter.delivery.replies import NEXT_HOP_UNAVAILABLE, Reply
from bayesfilter.delivery.transaction import Transaction
from bayesfilter.mail.envelope import Envelope
from bayesfilter.mail.verdict_headers import RELEASED_HEADERS, format_header_block
from bayesfilter.store.quarantine.message import QuarantinedMessage


class DeliveryResult(NamedTuple):
    """The outcome of a delivery for one recipient."""

    outcome: Literal["delivered", "maybe delivered", "refused"]
    reason: str = ""


def send_released_message(record: QuarantinedMessage, content: bytes, settings: Settings) -> list[DeliveryResult]:
    """Send the quarantined `content`, marked as released, and return a result for each recipient in `record`.

    Raises NextHopError if the message was not sent.
    """
    content = framing.normalize_line_endings(content)
    next_hop = _select_next_hop(record, settings)
    return send_message(next_hop, record.envelope, (format_header_block(RELEASED_HEADERS, content), content), settings)


def _select_next_hop(record: QuarantinedMessage, settings: Settings) -> NextHop:
    """Explicit `relay` and `lmtp` settings take precedence over the values stored in `record`."""
    explicit_settings = settings.model_fields_set
    address = settings.relay if "relay" in explicit_settings else Address.parse(record.next_hop)
    lmtp = settings.lmtp if "lmtp" in explicit_settings else record.lmtp
    return NextHop.from_settings(settings, address, lmtp)


def _build_xforward_attributes(client_address: str) -> dict[str, str]:
    """Forward a remote `client_address`, so that a downstream filter does not sign the message as local mail."""
    if not client_address or client_address.startswith("[") or not client_address.isprintable():
        return {}
    is_loopback = client_address.startswith("127.") or client_address.upper() in ("::1", "IPV6:::1")
    if is_loopback:
        return {}
    is_bare_ipv6 = ":" in client_address and not client_address.upper().startswith("IPV6:")
    return {"ADDR": f"IPv6:{client_address}" if is_bare_ipv6 else client_address}


def send_message(
    next_hop: NextHop, envelope: Envelope, parts: Iterable[bytes], settings: Settings
) -> list[DeliveryResult]:
    """Send the concatenation of `parts` to `next_hop`, and return a result for each recipient in `envelope`.

    Raises NextHopError if the message was not sent.
    """

    async def run_transaction() -> list[Reply]:
        pool = ConnectionPool(next_hop, max_connections=1)
        try:
            xforward_attributes = _build_xforward_attributes(envelope.client)
            transaction = Transaction(pool, settings.relay_timeout, envelope.mail_argument, xforward_attributes)
            return await transaction.deliver_separately(envelope.rcpt_arguments, framing.encode_data(*parts))
        finally:
            pool.close_idle(max_idle_seconds=0)

    try:
        replies = asyncio.run(run_transaction())
    except UnknownOutcomeError as error:
        return [DeliveryResult("maybe delivered", str(error))] * len(envelope.rcpt_arguments)
    return [_convert_reply(reply) for reply in replies]


def _convert_reply(reply: Reply) -> DeliveryResult:
    if reply is NEXT_HOP_UNAVAILABLE:  # an LMTP connection was lost between the per-recipient replies
        return DeliveryResult("maybe delivered", "the next hop's answer was lost")
    if reply.is_success:
        return DeliveryResult("delivered")
    return DeliveryResult("refused", str(reply))
