"""Read-only views of an installation: status, accuracy, training examples, explanations and health checks."""
