"""The control process, which trains on feedback and serves HTTP."""
