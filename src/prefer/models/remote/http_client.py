"""Completes one call: the budget, retries, and the parameters that the server turns out to reject."""

import random
import threading
import time
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from prefer.core.errors import ModelError
from prefer.core.progress import Progress
from prefer.core.results import Status, Usage
from prefer.models.budget import OVER_BUDGET, Budget
from prefer.models.config import DEFAULT_MAX_CONCURRENCY, RuntimeConfig
from prefer.models.remote.capabilities import ServerCapabilities, mentions_logprobs
from prefer.models.remote.concurrency import CancelledError, ConcurrencyLimiter, compute_backoff
from prefer.models.remote.endpoint import Endpoint
from prefer.models.remote.errors import MAX_DETAIL_LENGTH, ErrorKind, RequestError, build_fatal_error
from prefer.models.remote.pricing import TokenCounts, compute_cost, compute_max_cost, has_known_price
from prefer.models.remote.providers import ApiCall, ApiResponse
from prefer.models.remote.server_store import CallStatistics, ServerStore
from prefer.models.tokens import estimate_tokens
from prefer.models.types import Failure

if TYPE_CHECKING:
    from prefer.models.remote.transport import Transport

_MAX_ATTEMPTS = 6
_MAX_FIRST_CONNECTION_ATTEMPTS = 2  # a server that has never answered is probably not running
_MAX_RETRY_AFTER_SECONDS = 600.0
_MIN_REPORTED_DELAY_SECONDS = 5.0
_DELAY_REPORT_INTERVAL_SECONDS = 60.0
_MAX_OVERHEAD_TOKENS = 512  # a chat template, a system prompt, or a provider's description of the schema
_MIN_MEASURED_CALLS, _MAX_MEASURED_CALLS = 5, 500  # enough for a stable mean
_FATAL_KINDS = (
    ErrorKind.AUTHENTICATION,
    ErrorKind.QUOTA,
    ErrorKind.NOT_FOUND,
    ErrorKind.NO_EMBEDDINGS,
    ErrorKind.REDIRECT,
)
_UNCOUNTED_KINDS = (ErrorKind.RATE_LIMIT, ErrorKind.UNREACHABLE)  # these never reach the model
_PERMANENT_STATUSES = {
    ErrorKind.FILTERED: Status.FILTERED,
    ErrorKind.TOO_LONG: Status.TOO_LONG,
    ErrorKind.OUTPUT_LIMIT: Status.CUT_OFF,
    ErrorKind.REJECTED: Status.REJECTED,
}

type _Outcome = tuple[ApiResponse | RequestError, Usage]


class LogprobsUnsupportedError(ModelError):
    """The server rejects requests for log-probabilities."""


class HttpClient:
    """Sends calls to one endpoint. It is thread-safe."""

    def __init__(
        self,
        endpoint: Endpoint,
        config: RuntimeConfig,
        budget: Budget,
        store: ServerStore,
        progress: Progress,
    ) -> None:
        endpoint.read_key()
        self.endpoint = endpoint
        self.limiter = ConcurrencyLimiter(config.max_concurrency or DEFAULT_MAX_CONCURRENCY, config.timeout)
        self._config, self._budget, self._store, self._progress = config, budget, store, progress
        self._transport = _open_transport(endpoint, config.timeout)
        self._capabilities = store.load_capabilities(endpoint)
        self._statistics: dict[str, CallStatistics] = defaultdict(CallStatistics)
        self._statistics_lock = threading.Lock()
        self._last_response_at = 0.0
        self._last_delay_report_at = float("-inf")

    def close(self) -> None:
        """Close the connections, and save the measured usage for later dry runs."""
        self._transport.close()
        with self._statistics_lock:
            for schema, totals in self._statistics.items():
                if schema and totals.call_count >= _MIN_MEASURED_CALLS:
                    self._store.save_statistics(self.endpoint, schema, totals)

    def send_call(self, call: ApiCall, stop_event: threading.Event) -> ApiResponse:
        """Send ``call`` until it has a result. Raise ``ModelError`` if no call can succeed."""
        total_usage, failure_count = Usage(), 0
        while True:
            with self.limiter.acquire_slot(stop_event):
                outcome, usage = self._negotiate_parameters(call, stop_event)
            total_usage += usage
            if isinstance(outcome, ApiResponse):
                failure = outcome.failure and replace(outcome.failure, usage=total_usage)
                return replace(outcome, failure=failure, usage=total_usage)
            if outcome.kind is not ErrorKind.RATE_LIMIT:
                failure_count += 1
                if status := self._get_final_status(outcome, failure_count):
                    failure = Failure(status, outcome.message[:MAX_DETAIL_LENGTH], total_usage)
                    return ApiResponse(failure=failure, usage=total_usage)
                stop_event.wait(compute_backoff(failure_count - 1) * random.uniform(0.5, 1.0))

    def _negotiate_parameters(self, call: ApiCall, stop_event: threading.Event) -> _Outcome:
        """Retry with adapted parameters. Other calls adopt a change only after it has succeeded."""
        capabilities, total_usage = self._capabilities or ServerCapabilities(), Usage()
        while True:
            body = self._transport.build_body(call, capabilities)
            reserved_cost = self._compute_reservation(call, capabilities)
            if not self._budget.reserve_call(reserved_cost):
                return ApiResponse(failure=OVER_BUDGET), total_usage
            outcome, usage = self._send_attempt(call, body, reserved_cost, stop_event)
            total_usage += usage
            if isinstance(outcome, RequestError):
                adapted = self._adapt_capabilities(capabilities, body, outcome)
            else:
                observed = capabilities.merge_with(ServerCapabilities(always_thinks=outcome.has_thinking))
                self._save_capabilities(observed)
                adapted = observed if outcome.has_status(Status.CUT_OFF) else None
            if adapted is None or adapted == capabilities:
                return outcome, total_usage
            capabilities = adapted

    def _send_attempt(
        self, call: ApiCall, body: dict[str, Any], reserved_cost: float, stop_event: threading.Event
    ) -> _Outcome:
        released_cost, usage = reserved_cost, Usage()
        try:
            if stop_event.is_set():
                raise CancelledError
            sent_at = time.monotonic()
            outcome = self._transport.send_body(call, body)
            if isinstance(outcome, ApiResponse):
                usage = self._measure_usage(call, outcome, sent_at)
                released_cost = reserved_cost if outcome.token_counts else usage.cost or 0.0
            elif outcome.kind not in _UNCOUNTED_KINDS:
                usage = Usage(calls=1, cost=0.0 if has_known_price(self.endpoint) else None)
                released_cost = 0.0 if outcome.may_be_billed else reserved_cost
        finally:
            self._budget.commit_reservation(min(released_cost, reserved_cost), usage)
        if isinstance(outcome, ApiResponse):
            self.limiter.record_response(sent_at)
        else:
            self._handle_error(outcome, sent_at, stop_event)
        return outcome, usage

    def _compute_reservation(self, call: ApiCall, capabilities: ServerCapabilities) -> float:
        """Bound the cost by one token per byte, which no tokenizer exceeds."""
        if self._config.max_cost is None:
            return 0.0
        input_tokens = len("".join((*call.texts, call.schema)).encode()) + _MAX_OVERHEAD_TOKENS
        output_tokens = capabilities.compute_max_output_tokens(call.max_tokens)
        return compute_max_cost(self.endpoint, input_tokens, output_tokens)

    def _measure_usage(self, call: ApiCall, response: ApiResponse, sent_at: float) -> Usage:
        estimated_input = sum(map(estimate_tokens, call.texts))
        tokens = response.token_counts or TokenCounts(estimated_input, estimate_tokens(response.text))
        with self._statistics_lock:
            busy_since, self._last_response_at = max(sent_at, self._last_response_at), time.monotonic()
            totals = self._statistics[call.schema]
            if totals.call_count < _MAX_MEASURED_CALLS:
                totals.call_count += 1
                totals.estimated_input_tokens += estimated_input
                totals.input_tokens += tokens.input
                totals.output_tokens += tokens.output
                totals.seconds += self._last_response_at - busy_since
        return Usage(1, tokens.input, tokens.output, compute_cost(self.endpoint, tokens))

    def _handle_error(self, error: RequestError, sent_at: float, stop_event: threading.Event) -> None:
        """Inform the limiter, and stop the run if every call would meet this error."""
        delay, rate_limited_seconds = error.retry_after or 0.0, 0.0
        if error.kind is ErrorKind.RATE_LIMIT:
            rate_limited_seconds = self.limiter.record_rate_limit(sent_at, delay)
        elif error.kind in (ErrorKind.OVERLOADED, ErrorKind.TIMEOUT):
            self.limiter.decrease_limit(sent_at)
        is_wait_too_long = rate_limited_seconds > self._config.timeout or delay > _MAX_RETRY_AFTER_SECONDS
        if error.kind in _FATAL_KINDS or is_wait_too_long:
            stop_event.set()
            self.limiter.reset_backoff()
            raise build_fatal_error(error, self.endpoint)
        self.limiter.pause_calls(delay)
        is_report_due = time.monotonic() > self._last_delay_report_at + _DELAY_REPORT_INTERVAL_SECONDS
        if delay >= _MIN_REPORTED_DELAY_SECONDS and is_report_due:
            self._last_delay_report_at = time.monotonic()
            self._progress.print_note(f"Waiting {delay:.0f} s, as {self.endpoint.host} requested.")

    def _adapt_capabilities(
        self, capabilities: ServerCapabilities, body: dict[str, Any], error: RequestError
    ) -> ServerCapabilities | None:
        if error.kind is ErrorKind.OUTPUT_LIMIT:  # OpenAI's error when reasoning uses all output tokens
            return replace(capabilities, always_thinks=True)
        if error.kind is not ErrorKind.REJECTED:
            return None
        if adapted := capabilities.adapt_to_error(body, error.message):
            return adapted
        if "logprobs" in body and mentions_logprobs(error.message):
            raise LogprobsUnsupportedError(
                f"{self.endpoint.name} returns no log-probabilities ({error.message[:MAX_DETAIL_LENGTH]}). "
                "Fit with --scoring stated, or use a server that returns them."
            )
        return None if self._capabilities else capabilities.drop_optional_parameters(body)

    def _get_final_status(self, error: RequestError, failure_count: int) -> Status | None:
        """Return the row's status, or None if the call should be retried."""
        max_connection_attempts = _MAX_ATTEMPTS if self._last_response_at else _MAX_FIRST_CONNECTION_ATTEMPTS
        if error.kind is ErrorKind.UNREACHABLE and failure_count >= max_connection_attempts:
            raise build_fatal_error(error, self.endpoint)
        return _PERMANENT_STATUSES.get(error.kind, Status.ERROR if failure_count >= _MAX_ATTEMPTS else None)

    def _save_capabilities(self, observed: ServerCapabilities) -> None:
        merged = observed.merge_with(self._capabilities or observed)
        if merged != self._capabilities:
            self._capabilities = merged
            self._store.save_capabilities(self.endpoint, merged)


def _open_transport(endpoint: Endpoint, timeout: float) -> Transport:
    """Import only the SDK that is needed, as each is slow to import."""
    if endpoint.provider == "anthropic":
        from prefer.models.remote.anthropic_api import AnthropicTransport

        return AnthropicTransport(endpoint, timeout)
    from prefer.models.remote.openai_api import OpenAITransport

    return OpenAITransport(endpoint, timeout)
