"""Words of the text that a reader sees."""

from pydantic import BaseModel, Field

from bayesfilter import Message, Words, hookimpl

__version__ = "1"


class Settings(BaseModel):
    """This plugin's settings."""

    limit: int = Field(1000, ge=1, le=10_000, description="Words read from one message")


@hookimpl
def extract_features(message: Message, settings: Settings) -> Words:
    """Return the first and last words of `message.text`, up to `settings.limit` in total."""
    return Words(message.text, limit=settings.limit)
