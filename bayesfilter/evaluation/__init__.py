"""Measure accuracy by replaying labeled mail through the classification and training code, on a model in memory."""
