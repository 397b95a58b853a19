"""The history store: past verdicts, their outcomes and hourly counters, recent features and self-training examples."""
