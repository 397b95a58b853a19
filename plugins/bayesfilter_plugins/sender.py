"""The sender's address, registered domain and name, and the SPF, DKIM and DMARC results."""

from collections.abc import Iterator

from bayesfilter import FixedEvidence, Sender, Words, hookimpl

__version__ = "1"

_MAX_TRIGRAM_SOURCE_CHARACTERS = 80
_UNAUTHENTICATED_LOCAL_DOMAIN = FixedEvidence("claims our domain without proof", 4)
_FORGED_LOCAL_DOMAIN = FixedEvidence("forges our domain", 20)


@hookimpl
def extract_features(sender: Sender) -> Iterator[str | Words | FixedEvidence]:
    """Yield the authentication results of `sender` and, unless it is suspect, tokens for its address and name."""
    for check in sender.results:
        token = f"{check.method}={check.result}"
        yield token if check.is_aligned else f"{token} for another site"
    if not sender.address:
        return
    if sender.is_suspect:
        yield "suspect"
        if sender.is_ours:
            yield _FORGED_LOCAL_DOMAIN if sender.has_failed_dmarc else _UNAUTHENTICATED_LOCAL_DOMAIN
        return
    yield f"suffix:{sender.site.partition('.')[2]}"
    yield f"address:{sender.address}"
    yield f"site:{sender.site}"
    yield f"local part:{sender.address.rpartition('@')[0]}"
    yield f"subdomain:{sender.domain.removesuffix(sender.site)}"
    yield Words(sender.name, limit=20)
    # Most tokens are separate for authenticated mail, so that a forger gains little of a signing sender's reputation.
    trigram_prefix = "letters:"
    if sender.is_authenticated:
        trigram_prefix = "verified letters:"
        yield f"verified address:{sender.address}"
        yield f"verified site:{sender.site}"
    anchored_address = f"^{sender.address[-_MAX_TRIGRAM_SOURCE_CHARACTERS:]}$"
    yield from [trigram_prefix + anchored_address[start : start + 3] for start in range(len(anchored_address) - 2)]
