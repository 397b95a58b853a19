"""Naive Bayes over hashed features: the counts, the scoring formulas and the learning rule. No I/O happens here."""
