"""The recipients and Message-IDs of outgoing mail, by which replies are recognized as ham.

An entry is a 64-bit integer: a 48-bit digest of the address or Message-ID, then the 16-bit day on which it was last
seen. Entries are sorted and sharded by digest, so that adding one rewrites only one small shard.
"""

import math
import re
import time
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b

import numpy as np

from bayesfilter.mail.addresses import normalize_address, parse_addresses
from bayesfilter.mail.message import Message
from bayesfilter.mail.sender import Sender, is_within_domains
from bayesfilter.model.contributions import Contribution, ContributionKind, create_contribution

RETENTION_DAYS = 365

_REPLY = create_contribution(ContributionKind.REPLY, math.log(1 / 1000))
_REPLYING_CORRESPONDENT = create_contribution(ContributionKind.CORRESPONDENT, math.log(1 / 1000))
_AUTHENTICATED_CORRESPONDENT = create_contribution(ContributionKind.CORRESPONDENT, math.log(1 / 100))

_SECONDS_PER_DAY = 86400
_ENTRY_BYTES = 8
_DAY_BITS = 16
_DAY_MASK = (1 << _DAY_BITS) - 1
_SHARD_SHIFT = 58
_MESSAGE_ID = re.compile(r"<[^\s<>]{1,250}>")
_MAX_REFERENCE_COUNT = 20
_MAX_RECIPIENT_COUNT = 1000
_MAX_REFERENCES_LENGTH = 4000
_MAX_IN_REPLY_TO_LENGTH = 1000


def _compute_digest(text: str) -> int:
    """Return the entry for `text` with a day of 0."""
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=6).digest()) << _DAY_BITS


def _get_current_day() -> int:
    return int(time.time() // _SECONDS_PER_DAY)


def create_entries(message: Message, local_domains: Collection[str]) -> list[int]:
    """Return the entries for the Message-ID of the outgoing `message`, and for its recipients outside `local_domains`.

    A bounce or an automatic reply has none; otherwise a spammer could become a correspondent by triggering one.
    """
    get_header, envelope = message.headers.undecoded, message.envelope
    is_automatic = get_header("auto-submitted").lower().startswith("auto-replied") or get_header("x-autoreply")
    if is_automatic or (envelope and not envelope.sender):
        return []

    today = _get_current_day()
    if envelope:
        recipients = [normalize_address(recipient) for recipient in envelope.recipients]
        day = today
    else:
        recipients = [address for name in ("to", "cc", "bcc") for address in parse_addresses(get_header(name))]
        day = int(max(0, min(message.arrival_time / _SECONDS_PER_DAY, today)))
    if day <= today - RETENTION_DAYS:
        return []

    identifiers = _MESSAGE_ID.findall(get_header("message-id"))[:1]
    for recipient in recipients[:_MAX_RECIPIENT_COUNT]:
        if recipient and not is_within_domains(recipient.rpartition("@")[2], local_domains):
            identifiers.append(recipient)
    return [_compute_digest(identifier) | day for identifier in identifiers]


def group_by_shard(entries: Iterable[int]) -> dict[int, list[int]]:
    """Return `entries` by the number of their shard."""
    shards: dict[int, list[int]] = {}
    for entry in entries:
        shards.setdefault(entry >> _SHARD_SHIFT, []).append(entry)
    return shards


def merge_into_shard(shard: bytes, entries: list[int]) -> bytes:
    """Return `shard` with `entries` added. Only each digest's latest entry is kept, unless it has expired."""
    merged_entries = np.sort(np.concatenate((np.frombuffer(shard, "<u8"), np.array(entries, np.uint64))))
    digests = merged_entries >> np.uint64(_DAY_BITS)
    days = merged_entries & np.uint64(_DAY_MASK)
    is_kept = days > _get_current_day() - RETENTION_DAYS
    is_kept[:-1] &= digests[:-1] != digests[1:]
    return merged_entries[is_kept].astype("<u8").tobytes()


class Correspondents:
    """A read-only set of addresses and Message-IDs, backed by the shards."""

    def __init__(self, shards: Mapping[int, bytes]) -> None:
        self.shards = {number: shard for number, shard in shards.items() if shard}

    def __len__(self) -> int:
        return sum(map(len, self.shards.values())) // _ENTRY_BYTES

    def __contains__(self, identifier: str) -> bool:
        digest = _compute_digest(identifier)
        entries = memoryview(self.shards.get(digest >> _SHARD_SHIFT, b"")).cast("Q")
        first_unexpired_day = _get_current_day() - RETENTION_DAYS + 1
        index = bisect_left(entries, digest + first_unexpired_day)
        return index < len(entries) and entries[index] <= digest | _DAY_MASK

    def get_contributions(self, message: Message, sender: Sender) -> list[Contribution]:
        """Return the contributions for `message` being a reply, and for its `sender` being a correspondent.

        From can be forged, so it counts only if it is authenticated or the message cites an outgoing Message-ID.
        """
        if not self.shards or sender.is_suspect:
            return []
        references = message.headers.undecoded("references")[-_MAX_REFERENCES_LENGTH:]
        in_reply_to = message.headers.undecoded("in-reply-to")[:_MAX_IN_REPLY_TO_LENGTH]
        cited_ids = _MESSAGE_ID.findall(f"{references} {in_reply_to}")[-_MAX_REFERENCE_COUNT:]
        if any(message_id in self for message_id in cited_ids):
            return [_REPLY, _REPLYING_CORRESPONDENT] if sender.address in self else [_REPLY]
        if sender.is_authenticated and sender.address in self:
            return [_AUTHENTICATED_CORRESPONDENT]
        return []
