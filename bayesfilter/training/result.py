"""The result of one training call."""

from dataclasses import dataclass


@dataclass
class TrainingResult:
    """How many messages were new, had the other label, and already had this label."""

    new_count: int = 0
    relabeled_count: int = 0
    unchanged_count: int = 0

    def to_dict(self) -> dict[str, int]:
        """Return the fields of the API's reply and of the `taught` log event."""
        return {"learnt": self.new_count, "relabelled": self.relabeled_count, "known": self.unchanged_count}
