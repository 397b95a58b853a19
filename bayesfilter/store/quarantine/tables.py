"""The quarantine's tables. A change here needs a migration in `store.migrations`."""

from sqlalchemy import Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text, false

from bayesfilter.store import migrations
from bayesfilter.store.database.schema import Schema

metadata = MetaData()

quarantined_messages = Table(
    "held",
    metadata,
    Column("id", Text, primary_key=True),  # sorts by time
    Column("held_at", Float, nullable=False, index=True),
    Column("probability", Float, nullable=False),
    Column("author", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("next_hop", Text, nullable=False),
    Column("client", Text, nullable=False),
    Column("mail_argument", LargeBinary, nullable=False),
    Column("lmtp", Boolean, nullable=False),
    Column("claimed_until", Float, nullable=False, default=0.0),
    Column("searchable", Text, nullable=False),
    Index("held_by_doubt", "probability", "id", "searchable"),  # a covering index for searches
)

recipients = Table(
    "recipients",
    metadata,
    Column("id", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("argument", LargeBinary, nullable=False),
    Column("mailbox", Text, nullable=False),
    Column("is_announced", Boolean, nullable=False, default=False),  # whether a digest has listed it
    Column("may_have_it", Boolean, nullable=False, server_default=false()),  # a release got no final reply
    Index("recipients_by_mailbox", "mailbox", "id"),
)

contents = Table(
    "contents", metadata, Column("id", Text, primary_key=True), Column("content", LargeBinary, nullable=False)
)

signing_keys = Table(
    "signing_keys", metadata, Column("purpose", Text, primary_key=True), Column("key", Text, nullable=False)
)

# One row per recipient of a recently deleted message. Its content is kept while a row here or in `held` refers to it.
trash = Table(
    "bin",
    metadata,
    Column("id", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("argument", LargeBinary, nullable=False),
    Column("mailbox", Text, nullable=False),
    Column("batch", Text, nullable=False),  # identifies the request, which one Undo reverts
    Column("binned_at", Float, nullable=False, index=True),
    Column("actor", Text, nullable=False),  # a mailbox, or empty for the operator
    Column("teacher", Text),  # the labeler, if the deletion created a training example
    Column("earlier_label", Integer),  # that labeler's previous label, or -1 if there was none
    Column("size", Integer, nullable=False),
    Column("held", Text, nullable=False),  # the message's row in `held`, as JSON
)

# Expiring markers: revoked sessions and leases.
markers = Table(
    "marks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("at", Float, nullable=False),
    Column("until", Float, nullable=False),
)

# The lock timeout is short, because an SMTP client is waiting.
SCHEMA = Schema("quarantine", metadata, migrations.QUARANTINE_MIGRATIONS, lock_timeout_seconds=3.0)
