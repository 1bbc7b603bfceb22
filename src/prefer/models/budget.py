"""Usage accounting and spending limits. A paid call reserves its maximum cost before it is sent."""

import threading

from prefer.core.results import Status, Usage
from prefer.models.types import Failure

OVER_BUDGET = Failure(Status.BUDGET, "not sent, because it could exceed --max-calls or --max-cost")


class Budget:
    """Thread-safe totals. ``cached_usage`` is what the cache hits would have used as calls."""

    def __init__(self, max_calls: int | None = None, max_cost: float | None = None) -> None:
        self.usage = self.cached_usage = Usage()
        self.is_exhausted = False
        self._max_calls, self._max_cost = max_calls, max_cost
        self._in_flight_count = 0
        self._reserved_cost = 0.0
        self._condition = threading.Condition()

    @property
    def calls_left(self) -> int | None:
        """``max_calls`` minus finished and in-flight calls, or None without a limit."""
        if self._max_calls is None:
            return None
        return max(0, self._max_calls - self.usage.calls - self._in_flight_count)

    @property
    def cost_left(self) -> float | None:
        """``max_cost`` minus spent and reserved USD, or None without a limit."""
        if self._max_cost is None:
            return None
        return max(0.0, self._max_cost - (self.usage.cost or 0.0) - self._reserved_cost)

    def reserve_call(self, max_cost: float) -> bool:
        """Reserve one call. Near a limit, first wait for in-flight calls, which may release reservations."""
        with self._condition:
            self._condition.wait_for(lambda: self._can_afford(max_cost) or not self._in_flight_count)
            if not self._can_afford(max_cost):
                self.is_exhausted = True
                return False
            self._in_flight_count += 1
            self._reserved_cost += max_cost
            return True

    def commit_reservation(self, released_cost: float, usage: Usage) -> None:
        """Record ``usage`` and release ``released_cost`` USD. Pass 0 when the billed cost is unknown."""
        with self._condition:
            self._in_flight_count -= 1
            self._reserved_cost -= released_cost
            self.record_usage(usage)
            self._condition.notify_all()

    def grant_calls(self, call_count: int) -> int:
        """Return how many of ``call_count`` free calls fit under ``max_calls``."""
        calls_left = self.calls_left
        if calls_left is None or call_count <= calls_left:
            return call_count
        self.is_exhausted = True
        return calls_left

    def record_usage(self, usage: Usage) -> None:
        """Add ``usage`` to the total."""
        with self._condition:
            self.usage += usage

    def record_cache_hit(self, avoided_usage: Usage) -> None:
        """Count a cache hit and the usage that it avoided."""
        with self._condition:
            self.usage += Usage(cache_hits=1)
            self.cached_usage += avoided_usage

    def _can_afford(self, cost: float) -> bool:
        cost_left = self.cost_left
        return self.calls_left != 0 and (cost_left is None or cost <= cost_left)
