"""The history's tables. A change here needs a migration in `store.migrations`."""

from sqlalchemy import BigInteger, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text

from bayesfilter.store import migrations
from bayesfilter.store.database.schema import Schema

metadata = MetaData()

verdicts = Table(
    "verdicts",
    metadata,
    Column("id", Text, primary_key=True),  # sorts by time
    Column("at", Float, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("probability", Float, nullable=False),
    Column("log_odds", Float, nullable=False),
    Column("action", Text, nullable=False),
    Column("message_id", Text, nullable=False),
    Column("sender", Text, nullable=False),
    Column("recipients", Text, nullable=False),  # one per line
    Column("author", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("sources", Text, nullable=False),  # one per line: the plugins, then other terms such as the prior
    Column("evidence", LargeBinary, nullable=False),  # each source's contribution, as little-endian float64
    Column("strongest", LargeBinary, nullable=False),  # little-endian uint32 keys, then float32 contributions
    Column("other_verdict", Text),  # in trial mode, the other filter's verdict: spam, ham or none
    Column("identity", LargeBinary),  # as in the training store
    Column("context", Text),  # the envelope and lookup results, as JSON
    Column("reason", Text),  # why it was deferred or refused
    # Case-folded. Empty if it is too long to index, or if a migrated row has text that is not ASCII.
    Column("searchable", Text, nullable=False, server_default=""),
    Index("verdicts_for_search", "id", "action", "searchable"),  # a fifth of the size of the table
    Index("verdicts_by_identity", "identity"),
    sqlite_with_rowid=False,
)

# Later events of quarantined messages, such as release or deletion.
outcomes = Table(
    "outcomes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", Float, primary_key=True, index=True),
    Column("recipient", Text, primary_key=True),  # empty for all remaining recipients
    Column("outcome", Text, nullable=False),
    Column("reason", Text, nullable=False),
)

# Verdict counts per hour, so that reports need not scan `verdicts`.
counters = Table(
    "tallies",
    metadata,
    Column("hour", Integer, primary_key=True),
    Column("verdict", Text, primary_key=True),
    Column("action", Text, primary_key=True),
    Column("other_verdict", Text, primary_key=True),  # empty outside trial mode
    Column("band", Integer, primary_key=True),  # the log-odds, rounded down
    Column("count", Integer, nullable=False),
)

# The feature keys of classified messages, so that they can be trained later without their text.
recent_features = Table(
    "recent",
    metadata,
    Column("id", Text, primary_key=True),  # of the verdict, whose `sources` name the feature namespaces
    Column("hashing", Integer, nullable=False),
    Column("keys", LargeBinary, nullable=False),  # little-endian uint32
)

# Examples that the filter labeled itself, each with its verdict's id.
self_training_examples = Table(
    "self_lessons",
    metadata,
    Column("place", BigInteger, primary_key=True, autoincrement=False),  # derived from the sender's domain
    Column("id", Text, nullable=False),
    Column("digest", BigInteger, nullable=False),
    Column("label", Integer, nullable=False),
    Column("slots", LargeBinary, nullable=False),  # little-endian uint32
    Index("self_lessons_by_id", "id", "place"),
)

SCHEMA = Schema("history", metadata, migrations.HISTORY_MIGRATIONS, lock_timeout_seconds=3.0, is_durable=False)
