"""The client around a backend: deduplication, caching, the budget and the circuit breaker."""

import random
import threading
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from prefer.core.progress import Progress
from prefer.core.results import Floats, Status, Usage
from prefer.models import cache
from prefer.models.budget import OVER_BUDGET, Budget
from prefer.models.circuit_breaker import MIN_FAILURE_COUNT, CircuitBreaker
from prefer.models.remote.endpoint import Endpoint
from prefer.models.remote.pricing import TokenCounts, compute_cost
from prefer.models.types import (
    Backend,
    Embedding,
    Failure,
    Generation,
    GenerationRequest,
    Result,
    ResultCallback,
    ScoreRequest,
    Scores,
)

MAX_RECENT_EMBEDDINGS = 16_384  # about 30 MB, which holds the passages of a batch of long rows
_RETRYABLE_STATUSES = (Status.ERROR, Status.BUDGET)
_MAX_PERMANENT_FAILURES = 100_000  # bounds the memory of a long-running server


@dataclass
class RunState:
    """What all clients of one run share."""

    response_cache: cache.ResponseCache
    budget: Budget
    progress: Progress
    last_failure_detail: str = ""
    permanent_failures: dict[bytes, Failure] = field(default_factory=dict)


class ModelClient:
    """Returns results in request order, and sends only distinct requests that are not cached.

    ``endpoint`` is None for an in-process backend, whose calls are counted here. A remote backend charges
    the budget itself, once per HTTP attempt.
    """

    def __init__(self, backend: Backend, state: RunState, endpoint: Endpoint | None = None) -> None:
        self.spec = backend.spec
        self._backend, self._endpoint = backend, endpoint
        self._state, self._cache = state, state.response_cache
        self._key_spec = replace(self.spec, base_url=endpoint.url) if endpoint else self.spec
        self._circuit_breaker = CircuitBreaker(self.spec.name)
        self._recent_embeddings: OrderedDict[bytes, Embedding] = OrderedDict()
        self._lock = threading.Lock()

    def render_request(self, request: ScoreRequest) -> str:
        """Return the exact text that the model receives, after truncation."""
        return self._backend.render_request(request)

    def count_tokens(self, text: str) -> int:
        """Return the token count that is compared with ``spec.max_input_tokens``."""
        return self._backend.count_tokens(text)

    def score_requests(
        self, requests: Sequence[ScoreRequest], projection: Floats | None = None
    ) -> list[Scores | Failure]:
        """Score each request. Hidden states are multiplied by ``projection`` before they are cached."""
        return self._resolve_requests(
            requests,
            cache.compute_score_keys(self._key_spec, requests, projection),
            lambda key, request: self._cache.get_scores(key, self._key_spec, request, projection),
            self._backend.score_requests,
            lambda scores, _: _validate_scores(scores, projection),
        )

    def generate_texts(self, requests: Sequence[GenerationRequest]) -> list[Generation | Failure]:
        """Generate a response to each request. The caller decides how many failures are acceptable."""
        return self._resolve_requests(
            requests,
            cache.compute_generation_keys(self._key_spec, requests),
            lambda key, _: self._cache.get_result(key, Generation),
            self._backend.generate_texts,
            _validate_generation,
            use_circuit_breaker=False,
        )

    def embed_texts(self, texts: Sequence[str], instruction: str = "") -> list[Embedding | Failure]:
        """Embed each text."""
        if self._endpoint is None:
            return self._embed_in_process(texts, instruction)
        return self._resolve_requests(
            texts,
            cache.compute_embedding_keys(self._key_spec, texts, instruction),
            lambda key, _: self._cache.get_result(key, Embedding),
            lambda batch, on_result: self._backend.embed_texts(batch, on_result, instruction),
            lambda embedding, _: embedding,
        )

    def _embed_in_process(self, texts: Sequence[str], instruction: str) -> list[Embedding | Failure]:
        """Bypass the budget and the cache file: these vectors are free, large, and can be inverted into text.

        The latest stay in memory, since a later stage or a student often reads the same texts.
        """
        keys = cache.compute_embedding_keys(self._key_spec, texts, instruction)
        key_counts, recent = Counter(keys), self._recent_embeddings
        with self._lock:
            results: dict[bytes, Embedding | Failure] = {
                key: recent[key] for key in key_counts if key in recent
            }
        self._state.progress.advance_steps(sum(key_counts[key] for key in results))
        missing_texts = {key: text for key, text in zip(keys, texts, strict=True) if key not in results}
        missing_keys = list(missing_texts)

        def store_result(index: int, result: Embedding | Failure) -> None:
            results[key := missing_keys[index]] = result
            self._state.progress.advance_steps(key_counts[key])
            if isinstance(result, Failure):
                self._state.last_failure_detail = result.detail
                return
            with self._lock:
                recent[key] = result
                if len(recent) > MAX_RECENT_EMBEDDINGS:
                    recent.popitem(last=False)

        if missing_keys:
            self._backend.embed_texts(list(missing_texts.values()), store_result, instruction)
        return [results[key] for key in keys]

    def _resolve_requests[R, T: Result](
        self,
        requests: Sequence[R],
        keys: Sequence[bytes],
        get_cached: Callable[[bytes, R], T | None],
        send_batch: Callable[[Sequence[R], ResultCallback[T]], None],
        validate_result: Callable[[T, R], T | Failure],
        use_circuit_breaker: bool = True,
    ) -> list[T | Failure]:
        """Look up each distinct request, and send the misses in one batch.

        The circuit breaker needs an unbiased sample. So misses are shuffled (a file may be sorted by class)
        and counted in that order (failures return sooner), and small batches are not counted (one client
        of ``prefer serve`` must not trip it for the others).
        """
        use_circuit_breaker &= len(requests) >= MIN_FAILURE_COUNT
        requests_by_key, key_counts = dict(zip(keys, requests, strict=True)), Counter(keys)
        results: dict[bytes, T | Failure] = {}
        for key, request in requests_by_key.items():
            if cached := get_cached(key, request):
                results[key] = cached
                self._record_cache_hit(cached)
                if use_circuit_breaker:
                    self._circuit_breaker.record_result(cached)
            elif failure := self._state.permanent_failures.get(key):
                results[key] = failure
        self._state.progress.advance_steps(sum(key_counts[key] for key in results))
        missing_keys = [key for key in requests_by_key if key not in results]
        random.Random(0).shuffle(missing_keys)
        uncounted_keys = deque(missing_keys if use_circuit_breaker else ())

        def accept_result(index: int, result: T | Failure) -> None:
            key = missing_keys[index]
            if self._endpoint is None:
                self._state.budget.record_usage(result.usage)
            if not isinstance(result, Failure):
                result = validate_result(result, requests_by_key[key])
            with self._lock:
                self._store_result(key, result)
                results[key] = result
                self._state.progress.advance_steps(key_counts[key])
                while uncounted_keys and uncounted_keys[0] in results:
                    self._circuit_breaker.record_result(results[uncounted_keys.popleft()])

        miss_count = len(missing_keys)
        granted_count = miss_count if self._endpoint else self._state.budget.grant_calls(miss_count)
        if granted_count:
            self._cache.prepare_database()
            send_batch([requests_by_key[key] for key in missing_keys[:granted_count]], accept_result)
        for index in range(granted_count, miss_count):
            accept_result(index, OVER_BUDGET)
        return [results[key] for key in keys]

    def _record_cache_hit(self, result: Result) -> None:
        tokens = TokenCounts(result.usage.input_tokens, result.usage.output_tokens)
        cost = compute_cost(self._endpoint, tokens) if self._endpoint else 0.0
        call_count = 0 if isinstance(result, Embedding) else 1  # many texts share one call
        self._state.budget.record_cache_hit(Usage(call_count, tokens.input, tokens.output, cost))

    def _store_result(self, key: bytes, result: Result | Failure) -> None:
        """Cache a success. Remember a permanent failure for this run only, so that a rerun retries it."""
        state = self._state
        if not isinstance(result, Failure):
            self._cache.put_result(key, result)
            return
        if result.status is not Status.BUDGET:
            state.last_failure_detail = result.detail
        if result.status not in _RETRYABLE_STATUSES:
            if len(state.permanent_failures) >= _MAX_PERMANENT_FAILURES:
                state.permanent_failures.clear()
            state.permanent_failures[key] = result


def _validate_scores(scores: Scores, projection: Floats | None) -> Scores | Failure:
    if not np.isfinite(scores.logprobs).all():
        return Failure(Status.INVALID, "the model returned a non-finite log-probability", scores.usage)
    return cache.project_hidden_state(scores, projection)


def _validate_generation(generation: Generation, request: GenerationRequest) -> Generation | Failure:
    if not generation.text.strip():
        return Failure(Status.INVALID, "the response was empty", generation.usage)
    if request.required_substring.casefold() not in generation.text.casefold():
        return Failure(Status.INVALID, f"the response lacks {request.required_substring}", generation.usage)
    return generation
