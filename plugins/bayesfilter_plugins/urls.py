"""Hosts of URLs, and links whose text names another host."""

import re
from collections.abc import Iterator

from bayesfilter import Message, binned, hookimpl, host_of, site_of

__version__ = "2"

_URL_AS_TEXT = re.compile(r"(?:https?://)?((?:[\w-]{1,63}\.){1,8}(?:[^\W\d_]{2,24}|xn--\w+)(?:[/:?]\S*)?)")
_MAX_URLS = 40
_MAX_LINK_TEXT_CHARACTERS = 2000


@hookimpl
def extract_features(message: Message) -> Iterator[str]:
    """Yield the binned URL count of `message`, tokens for each host, and a token if any link's text is misleading."""
    urls = message.urls
    yield binned("links", len(urls))
    hosts = set(map(host_of, urls[:_MAX_URLS])) - {""}
    for host in hosts:
        if host.replace(".", "").isdigit():
            yield "host is a number"
        else:
            registered_domain = site_of(host)
            yield f"site:{registered_domain}"
            yield f"suffix:{registered_domain.partition('.')[2]}"
        yield f"host:{host}"
    links = message.html.links if message.html else []
    for link in links:
        if "." in link.text and _is_misleading_link(link.text, link.url):
            yield "link text names another host"
            break


def _is_misleading_link(text: str, url: str) -> bool:
    """Return whether `text` looks like a URL, in a different registered domain from `url`."""
    match = _URL_AS_TEXT.fullmatch(text[:_MAX_LINK_TEXT_CHARACTERS].lower())
    if not match:
        return False
    target_host = host_of(url)
    return bool(target_host) and site_of(host_of(f"//{match[1]}")) != site_of(target_host)
