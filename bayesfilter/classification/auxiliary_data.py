"""The data that classification needs besides the counts: rules, correspondents and categories."""

from collections.abc import Mapping
from typing import NamedTuple

from bayesfilter.model.categories import CategoryModel
from bayesfilter.model.correspondents import Correspondents
from bayesfilter.model.rules import Rules
from bayesfilter.store.training import categories, revisions, senders
from bayesfilter.store.training.transaction import Transaction


class AuxiliaryData(NamedTuple):
    """Immutable, so that one thread can load the next version while another classifies with this one."""

    revisions: Mapping[str, str] = {}
    """The revision of each part: the rules, the categories, and each shard of correspondents under its number."""
    rules: Rules = Rules()
    correspondents: Correspondents = Correspondents({})
    categories: CategoryModel | None = None

    def reload(self, transaction: Transaction) -> "AuxiliaryData":
        """Return the current data, reading from `transaction` only the parts whose revision has changed."""
        current_revisions = revisions.read_revisions(transaction)
        if current_revisions == self.revisions:
            return self
        changed_parts = {part for part, _ in current_revisions.items() ^ self.revisions.items()}
        changed_shard_numbers = {int(part) for part in changed_parts if part.isdecimal()}
        shards = self.correspondents.shards | dict.fromkeys(changed_shard_numbers, b"")  # A shard may be deleted.
        shards |= senders.read_shards(transaction, changed_shard_numbers)
        return AuxiliaryData(
            current_revisions,
            senders.read_rules(transaction) if revisions.RULES in changed_parts else self.rules,
            Correspondents(shards),
            categories.read_categories(transaction) if revisions.CATEGORIES in changed_parts else self.categories,
        )
