"""Stops a run in which nearly every request fails, before the remaining requests are paid for."""

from collections import Counter

from prefer.core.errors import ModelError
from prefer.core.results import Status
from prefer.models.types import Failure, Result

MIN_FAILURE_COUNT = 20  # fewer failures can be a coincidence of the rows
_MAX_FAILURE_RATE = 0.9

# Only these statuses count. The others (unreadable, empty, budget) are assigned without calling the model.
_REMEDIES = {
    Status.REFUSED: "Reword the task, or use another model.",
    Status.FILTERED: "Ask the provider to relax its content filter, or use a local model.",
    Status.TOO_LONG: "Give the server a longer context, or fit with a lower --max-input-tokens.",
    Status.CUT_OFF: "Disable thinking on the server, or use a model that answers briefly.",
    Status.INVALID: "Use a stronger model, or fit with the other --scoring.",
    Status.REJECTED: "Check the model's name and the server's log.",
    Status.ERROR: "Check the server, then run the same command again.",
}


class CircuitBreaker:
    """Counts one model's results, including cache hits, as a resumed run mostly resends failures."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._success_count = 0
        self._failure_counts: Counter[Status] = Counter()
        self._details: dict[Status, str] = {}

    def record_result(self, result: Result | Failure) -> None:
        """Count ``result``. If the failure rate reaches its limit, reset and raise ``ModelError``."""
        if not isinstance(result, Failure):
            self._success_count += 1
            return
        if result.status not in _REMEDIES:
            return
        self._failure_counts[result.status] += 1
        self._details[result.status] = result.detail
        failure_count = self._failure_counts.total()
        request_count = failure_count + self._success_count
        if failure_count >= max(MIN_FAILURE_COUNT, _MAX_FAILURE_RATE * request_count):
            status = self._failure_counts.most_common(1)[0][0]
            self._success_count, self._failure_counts = 0, Counter()
            raise ModelError(
                f"Stopped, because {failure_count} of {request_count} requests to {self._model_name} failed, "
                f"mainly with the status '{status}' ({self._details[status]}). {_REMEDIES[status]}"
            )
