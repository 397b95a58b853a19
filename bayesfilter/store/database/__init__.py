"""Transactions, format checks and migrations for one store, on SQLite or PostgreSQL."""
