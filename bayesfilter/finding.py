"""The result type of the checks that `doctor` and `setup` run."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """The result of one check. `fix` tells the operator how to correct a warning or a failure."""

    level: Literal["ok", "warning", "failure"]
    text: str
    fix: str = ""

    def to_dict(self) -> dict[str, str]:
        """Return the object that `doctor --json` prints."""
        return {"level": self.level, "text": self.text, "mend": self.fix}
