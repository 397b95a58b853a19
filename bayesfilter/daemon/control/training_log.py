"""The log event for feedback that the control process has trained on."""

from bayesfilter.log import get_logger
from bayesfilter.model.counts import LABEL_NAMES
from bayesfilter.training.result import TrainingResult


def log_training(label: int, labeler: str, result: TrainingResult) -> None:
    """Log the `result` of training the examples that `labeler` submitted with `label`."""
    get_logger().info("taught", label=LABEL_NAMES[label], user=labeler, **result.to_dict())
