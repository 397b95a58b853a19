"""Revision nonces, from which readers detect changes to rules, correspondents and categories.

A part is RULES (which includes aliases), CATEGORIES, or the number of a shard of the correspondents.
"""

from sqlalchemy import delete, insert, select

from bayesfilter.store.training.commits import generate_nonce
from bayesfilter.store.training.tables import revisions
from bayesfilter.store.training.transaction import Transaction

RULES = "rules"
CATEGORIES = "categories"


def read_revisions(transaction: Transaction) -> dict[str, str]:
    """Return each part's nonce in `transaction`."""
    return dict(transaction.connection.execute(select(revisions.c.part, revisions.c.nonce)).all())


def update_revision(transaction: Transaction, part: str) -> None:
    """Give `part` a new nonce in `transaction`."""
    transaction.connection.execute(delete(revisions).where(revisions.c.part == part))
    transaction.connection.execute(insert(revisions).values(part=part, nonce=generate_nonce()))
