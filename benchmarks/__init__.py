"""Measurements on a corpus that you supply. Run them from the checkout: `python -m benchmarks.NAME INDEX`."""
