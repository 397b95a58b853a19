"""The worker process, which serves the frontends and classifies mail."""
