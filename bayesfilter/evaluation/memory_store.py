"""An in-memory replacement for the training store, for one simulated model."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from bayesfilter.features.hashing import Keys
from bayesfilter.model.counts import Change


class MemoryStore:
    """Numbers messages, keeps their keys, and implements `training.reconcile.ChangeLog`."""

    def __init__(self) -> None:
        self._numbers_by_identity: dict[bytes, int] = {}
        self._keys: list[Keys] = []
        self._related_changes: defaultdict[int, list[Change]] = defaultdict(list)

    def add_message(self, identity: bytes, keys: Keys) -> int:
        """Return the number of the message `identity`. Its `keys` are stored if it is new."""
        if identity not in self._numbers_by_identity:
            self._numbers_by_identity[identity] = len(self._keys)
            self._keys.append(keys)
        return self._numbers_by_identity[identity]

    def load_keys(self, numbers: Collection[int]) -> dict[int, Keys]:
        """Return the keys of the messages `numbers`, in that order."""
        return {number: self._keys[number] for number in numbers}

    def get_net_changes(self, number: int) -> list[Change]:
        """Return the sums, where not zero, of the changes that apply to the message `number` or that it caused."""
        sums: dict[Change, Change] = {}
        for change in self._related_changes.get(number, ()):
            group = change._replace(weight=0, example_count=0)
            total = sums.get(group, group)
            sums[group] = group._replace(
                weight=total.weight + change.weight, example_count=total.example_count + change.example_count
            )
        return [total for total in sums.values() if total.weight or total.example_count]

    def record(self, changes: Sequence[Change]) -> None:
        """Append `changes`."""
        for change in changes:
            self._related_changes[change.message_number].append(change)
            if change.cause_number != change.message_number:
                self._related_changes[change.cause_number].append(change)
