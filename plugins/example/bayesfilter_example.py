"""The largest sum of money that the text names."""

import re
from collections.abc import Iterator

from pydantic import BaseModel, Field

from bayesfilter import Message, binned, hookimpl


class Settings(BaseModel):
    """This plugin's settings."""

    currency_signs: str = Field("$€£", min_length=1)


@hookimpl
def extract_features(message: Message, settings: Settings) -> Iterator[str]:
    """Yield the bin of the largest amount in `message.text` that follows one of `settings.currency_signs`."""
    amounts = re.findall(rf"[{re.escape(settings.currency_signs)}] ?([0-9][0-9,]{{0,15}})", message.text)
    if amounts:
        yield binned("largest sum", max(int(amount.replace(",", "")) for amount in amounts))
