"""The training store: examples, the commit log of their changes to the counts, snapshots and in-memory replicas."""
