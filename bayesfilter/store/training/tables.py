"""The training store's tables. A change here needs a migration in `store.migrations`.

The stored names differ from the code's: the store is `ledger`, a commit is an `entry`, a feature schema is a `recipe`,
a training example is a `lesson`, and its labeler is a `teacher`.
"""

from sqlalchemy import BigInteger, Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text

from bayesfilter.store import migrations
from bayesfilter.store.database.schema import Schema

metadata = MetaData()
SCHEMA = Schema(
    "ledger", metadata, migrations.TRAINING_STORE_MIGRATIONS, lock_timeout_seconds=30.0, has_single_writer=True
)

feature_schemas = Table(
    "recipes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("description", Text, nullable=False),  # JSON
    Column("parser", Integer, nullable=False, server_default="1"),
)

# `commits.Commit` describes the columns.
commits = Table(
    "entries",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("token", Text, nullable=False, unique=True),
    Column("generation", Integer, nullable=False),
    Column("recipe", Integer, nullable=False),
    Column("reason", Text, nullable=False),
    Column("at", Float, nullable=False),
    Column("scoring", Text, nullable=False),
    Column("parser", Integer, nullable=False, server_default="1"),
    Column("calibration", Text, nullable=False, server_default="[]"),
)

# The commits that each node has snapshots of. No node may prune them.
pins = Table(
    "pins",
    metadata,
    Column("node", Text, primary_key=True),
    Column("token", Text, primary_key=True),  # the commit's nonce
)

messages = Table(
    "messages",
    metadata,
    Column("id", Integer, primary_key=True),  # the message number
    Column("identity", LargeBinary, nullable=False, unique=True),
    Column("staged_at", Float, nullable=False),
    Column("arrived_at", Float),  # 0 if the message has no date, and NULL if the date has not been extracted
    sqlite_autoincrement=True,
)

copies = Table(
    "copies",
    metadata,
    Column("message", Integer, primary_key=True, autoincrement=False),
    Column("compressed", LargeBinary, nullable=False),  # zlib
    Column("context", Text),  # the envelope and lookup results, as JSON
)

features = Table(
    "features",
    metadata,
    Column("message", Integer, primary_key=True),
    Column("recipe", Integer, primary_key=True),
    Column("keys", LargeBinary, nullable=False),  # little-endian uint32
)

# An example is active from the commit `added` until the commit `retired`.
examples = Table(
    "lessons",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("message", Integer, nullable=False, index=True),
    Column("teacher", Text, nullable=False, index=True),  # empty for the operator
    Column("label", Integer, nullable=False),
    Column("reach", Integer, nullable=False),  # a VoteScope
    Column("taught_at", Float, nullable=False),
    Column("added", Integer, nullable=False),
    Column("retired", Integer),
)
IS_ACTIVE_EXAMPLE = examples.c.retired.is_(None)

# What each commit added to the counts of the features of `message`.
changes = Table(
    "changes",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("entry", Integer, nullable=False, index=True),
    Column("message", Integer, nullable=False),
    Column("cause", Integer, nullable=False),  # the message whose training caused the change
    Column("label", Integer, nullable=False),
    Column("weight", Integer, nullable=False),
    Column("lessons", Integer, nullable=False),
    Column("user", Text, nullable=False),  # empty for the installation's counts
    Index("changes_by_message", "message", "entry"),
    Index("changes_by_cause", "cause", "entry"),
)

# The tables below are not part of commits or snapshots. A change to a part of them gives that part a new nonce here.
revisions = Table(
    "revisions",
    metadata,
    Column("part", Text, primary_key=True),
    Column("nonce", Text, nullable=False),
)

rules = Table(
    "rules",
    metadata,
    Column("pattern", Text, primary_key=True),
    Column("action", Text, nullable=False),
    Column("user", Text, primary_key=True),  # empty for the whole installation
    Column("unauthenticated", Boolean, nullable=False),
    Column("added_at", Float, nullable=False),
)

# Recipient addresses of messages that `user` relabeled as ham.
aliases = Table(
    "aliases",
    metadata,
    Column("alias", Text, primary_key=True),
    Column("user", Text, primary_key=True),
)

correspondents = Table(
    "correspondents",
    metadata,
    Column("shard", Integer, primary_key=True, autoincrement=False),
    Column("entries", LargeBinary, nullable=False),  # little-endian uint64
)

category_examples = Table(
    "category_lessons",
    metadata,
    Column("identity", LargeBinary, primary_key=True),
    Column("category", Text, nullable=False),
    Column("taught_at", Float, nullable=False),
    Column("keys", LargeBinary, nullable=False),  # little-endian uint32
    Column("compressed", LargeBinary),
    Column("context", Text),
)

UNVERSIONED_TABLES = frozenset((revisions, rules, aliases, correspondents, category_examples))
