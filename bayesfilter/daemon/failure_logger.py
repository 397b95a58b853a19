"""Keeps a periodic task running when it fails, and logs a persistent failure only once."""

from bayesfilter.errors import BayesfilterError
from bayesfilter.log import get_logger


class FailureLogger:
    """A reusable context manager that suppresses exceptions.

    It logs an exception as `event_name` unless it equals the previous one, and logs the first success after a failure.
    """

    def __init__(self, event_name: str) -> None:
        self._event_name = event_name
        self._last_error_repr = ""

    @property
    def is_failing(self) -> bool:
        """Whether the most recent attempt failed."""
        return bool(self._last_error_repr)

    def __enter__(self) -> None:
        pass

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> bool:
        if error is None:
            if self.is_failing:
                get_logger().info("recovered", after=self._event_name)
            self._last_error_repr = ""
        elif isinstance(error, Exception) and self._last_error_repr != repr(error):
            self._last_error_repr = repr(error)
            is_expected = isinstance(error, BayesfilterError | OSError)
            get_logger().error(self._event_name, problem=str(error), exc_info=False if is_expected else error)
        return isinstance(error, Exception)
