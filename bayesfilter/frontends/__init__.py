"""The frontends through which mail arrives. Each implements only its protocol, and calls the pipeline."""
