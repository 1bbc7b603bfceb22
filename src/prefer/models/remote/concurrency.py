"""Concurrent calls on threads, which also work inside a running event loop, and their adaptive limit."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import contextmanager

_INITIAL_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 20.0
_MAX_BACKOFF_EXPONENT = 16  # keeps the power small however long a rate limit lasts
_DECREASE_FACTOR = 0.6
_TOLERATED_RATE_LIMITS = 2  # these many consecutive 429s only lower the limit
_TARGET_TIMEOUT_FRACTION = 0.25
_POLL_INTERVAL_SECONDS = 0.1
_INTERRUPT_GRACE_SECONDS = 2.0


class CancelledError(Exception):
    """The run stopped while a call was waiting."""


def compute_backoff(failure_count: int) -> float:
    """Return the exponential backoff in seconds."""
    factor = 2.0 ** min(failure_count, _MAX_BACKOFF_EXPONENT)
    return min(_INITIAL_BACKOFF_SECONDS * factor, _MAX_BACKOFF_SECONDS)


def run_concurrently(
    run_task: Callable[[int, threading.Event], None], task_count: int, get_thread_limit: Callable[[], int]
) -> None:
    """Call ``run_task(index, stop_event)`` for each index on worker threads, and raise the first error.

    After an error, in-flight calls finish, as they are paid for. After Ctrl-C they get a grace period, and
    the daemon threads do not keep the process alive.
    """
    if task_count == 1 and threading.current_thread() is not threading.main_thread():
        run_task(0, threading.Event())  # KeyboardInterrupt reaches only the main thread
        return
    stop_event, condition = threading.Event(), threading.Condition()
    errors: list[BaseException] = []
    pending_indices, thread_count = deque(range(task_count)), 0

    def pop_index() -> int | None:
        with condition:
            condition.notify()
            return pending_indices.popleft() if pending_indices and not stop_event.is_set() else None

    def run_worker() -> None:
        nonlocal thread_count
        try:
            while (index := pop_index()) is not None:
                run_task(index, stop_event)
        except CancelledError:
            pass
        except BaseException as error:
            errors.append(error)
            stop_event.set()
        finally:
            with condition:
                thread_count -= 1
                condition.notify()

    try:
        with condition:
            while (has_work := bool(pending_indices) and not stop_event.is_set()) or thread_count:
                if has_work and thread_count < min(task_count, get_thread_limit()):
                    threading.Thread(target=run_worker, daemon=True).start()
                    thread_count += 1
                condition.wait(_POLL_INTERVAL_SECONDS)
    except BaseException:
        stop_event.set()
        with condition:
            condition.wait_for(lambda: thread_count <= 0, _INTERRUPT_GRACE_SECONDS)
        raise
    if errors:
        raise errors[0]


class ConcurrencyLimiter:
    """Limits concurrent calls by additive increase and multiplicative decrease.

    The limit is 1 until the first response, then ``timeout / (4 * latency)``, which even a serial server
    can answer in time, and never above ``max_concurrency``.
    """

    def __init__(self, max_concurrency: int, timeout: float) -> None:
        self.limit = 1.0
        self._max_concurrency, self._target_latency = max_concurrency, timeout * _TARGET_TIMEOUT_FRACTION
        self._min_latency = timeout
        self._in_flight_count = self._consecutive_rate_limits = 0
        self._has_response = self._is_congested = False
        self._decreased_at = self._paused_until = self._rate_limited_since = 0.0
        self._waiters: deque[threading.Condition] = deque()
        self._lock = threading.RLock()

    @contextmanager
    def acquire_slot(self, stop_event: threading.Event) -> Generator[None]:
        """Wait for a slot in FIFO order, or raise ``CancelledError``."""
        waiter = threading.Condition(self._lock)
        with self._lock:
            self._waiters.append(waiter)
            try:
                self._wait_for_slot(waiter, stop_event)
                self._in_flight_count += 1
            finally:
                self._waiters.remove(waiter)
                self._notify_next()
        try:
            yield
        finally:
            with self._lock:
                self._in_flight_count -= 1
                self._notify_next()

    def record_response(self, sent_at: float) -> None:
        """Raise the limit, unless the latency shows that the server is queueing."""
        latency = time.monotonic() - sent_at
        with self._lock:
            self._min_latency = min(self._min_latency, latency)
            self._consecutive_rate_limits = 0
            if not self._has_response:
                self.limit = max(1.0, self._target_latency / max(latency, 1e-3))
            elif latency > max(self._target_latency, 2 * self._min_latency):
                self.decrease_limit(sent_at)
            else:
                self.limit += 1 / self.limit if self._is_congested else 1
            self._has_response, self.limit = True, min(self.limit, self._max_concurrency)

    def record_rate_limit(self, sent_at: float, retry_after: float | None) -> float:
        """Lower the limit and pause. Return for how many seconds the rate limit has persisted."""
        with self._lock:
            self._consecutive_rate_limits += self.decrease_limit(sent_at)
            if self._consecutive_rate_limits <= _TOLERATED_RATE_LIMITS:
                self._rate_limited_since = time.monotonic()
            backoff = compute_backoff(self._consecutive_rate_limits - _TOLERATED_RATE_LIMITS)
            self.pause_calls(retry_after or backoff)
            return time.monotonic() - self._rate_limited_since

    def decrease_limit(self, sent_at: float) -> bool:
        """Lower the limit and return True, unless the call was sent before the previous decrease."""
        with self._lock:
            if sent_at < self._decreased_at:
                return False
            self._is_congested = self._has_response
            self.limit, self._decreased_at = max(1.0, self.limit * _DECREASE_FACTOR), time.monotonic()
            return True

    def pause_calls(self, seconds: float) -> None:
        """Delay every call, not only the one that received Retry-After."""
        with self._lock:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def reset_backoff(self) -> None:
        """End any pause after a fatal error, so that later calls do not wait out a long Retry-After."""
        with self._lock:
            self._paused_until, self._consecutive_rate_limits = 0.0, 0

    def _wait_for_slot(self, waiter: threading.Condition, stop_event: threading.Event) -> None:
        while not stop_event.is_set():
            delay = self._paused_until - time.monotonic()
            if self._waiters[0] is waiter and delay <= 0 and self._in_flight_count < int(self.limit):
                return
            waiter.wait(min(delay, _POLL_INTERVAL_SECONDS) if delay > 0 else _POLL_INTERVAL_SECONDS)
        raise CancelledError

    def _notify_next(self) -> None:
        if self._waiters:
            self._waiters[0].notify()
