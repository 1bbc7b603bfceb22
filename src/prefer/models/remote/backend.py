"""The backend for remote models, and the probe that selects their scoring mode."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from prefer.core.errors import InputError
from prefer.core.results import Floats, Status, Usage
from prefer.core.task import Message
from prefer.models.answers import append_answer_format, quote_response
from prefer.models.remote import logprobs
from prefer.models.remote.concurrency import run_concurrently
from prefer.models.remote.errors import ErrorKind, RequestError, build_fatal_error
from prefer.models.remote.http_client import HttpClient, LogprobsUnsupportedError
from prefer.models.remote.logprobs import LOGPROBS_FORMAT, IncompleteLogprobsError, build_logprobs_call
from prefer.models.remote.providers import ApiCall, ApiResponse
from prefer.models.stated import STATED_FORMAT, build_stated_request, parse_stated_scores
from prefer.models.tokens import estimate_max_tokens, estimate_tokens
from prefer.models.truncation import truncate_message
from prefer.models.types import (
    BackendCapabilities,
    Embedding,
    Failure,
    Generation,
    GenerationRequest,
    ModelSpec,
    Result,
    ResultCallback,
    ScoreRequest,
    Scores,
    Scoring,
)

# A batch of 4,096 rows keeps a server busy even with the few rows that reach a late stage.
REMOTE_CAPABILITIES = BackendCapabilities(
    is_remote=True, returns_hidden_states=False, supports_prefill=False, preferred_batch_size=4096
)
_PROBE_ANSWERS = ("yes", "no")
PROBE_CALL = build_logprobs_call(
    f"Text: The sky is blue.\n\nIs this text about the sky?\n\nOPTIONS:\n- yes\n- no{LOGPROBS_FORMAT}",
    _PROBE_ANSWERS,
)
_MIN_PROBE_MASS = 0.5  # below this, the server's log-probabilities describe something other than the answer
_MAX_CONSECUTIVE_ERRORS = 20
_HEALTH_CHECK_CALL = ApiCall(("Reply with the word: ready",), max_tokens=16)
_MAX_EMBEDDING_BATCH_SIZE = 100  # far below OpenAI's 2,048, so that a slow server answers within the timeout
_MAX_EMBEDDING_BATCH_BYTES = 300_000  # OpenAI's limit in tokens, and a token has at least one byte


class RemoteBackend:
    """Implements ``Backend`` over HTTP. Cache hits need neither the SDK nor the API key."""

    def __init__(self, spec: ModelSpec, get_http_client: Callable[[], HttpClient]) -> None:
        self.spec, self._get_http_client = spec, get_http_client
        self._consecutive_errors = 0

    @cached_property
    def _http_client(self) -> HttpClient:
        return self._get_http_client()

    def render_request(self, request: ScoreRequest) -> str:
        """Return the exact text that the server receives."""
        return self._render_scoring_message(request)[0]

    def count_tokens(self, text: str) -> int:
        """Return a high estimate, as the server's tokenizer is unavailable."""
        return estimate_max_tokens(text)

    def score_requests(self, requests: Sequence[ScoreRequest], on_result: ResultCallback[Scores]) -> None:
        """Score each request in the mode of ``spec.scoring``."""
        score_request = self._score_stated if self.spec.scoring == "stated" else self._score_logprobs
        self._run_requests(requests, score_request, on_result)

    def generate_texts(
        self, requests: Sequence[GenerationRequest], on_result: ResultCallback[Generation]
    ) -> None:
        """Generate a response to each request. A request that cannot fit the input fails alone."""

        def generate_or_fail(request: GenerationRequest, stop_event: threading.Event) -> Generation | Failure:
            try:
                truncate_message(request.message, estimate_max_tokens, self.spec.max_input_tokens)
            except InputError as error:
                return Failure(Status.TOO_LONG, str(error))
            return self._generate_text(request, stop_event)

        self._run_requests(requests, generate_or_fail, on_result)

    def embed_texts(
        self, texts: Sequence[str], on_result: ResultCallback[Embedding], instruction: str = ""
    ) -> None:
        """Embed the texts in batches. The API has no parameter for ``instruction``."""
        inputs, shortened = {}, {}
        for index, text in enumerate(texts):
            if text.strip():
                inputs[index], shortened[index] = render_message(Message(("", text, "")), self.spec)
            else:  # the API rejects the whole batch for one empty input
                on_result(index, Failure(Status.EMPTY, "the text is empty"))

        def embed_batch(indices: Sequence[int], stop_event: threading.Event) -> None:
            call = ApiCall(tuple(inputs[index] for index in indices), is_embedding=True)
            response = self._http_client.send_call(call, stop_event)
            if response.failure is None:
                weights = [estimate_tokens(text) for text in call.texts]
                for index, vector, weight in zip(indices, response.vectors, weights, strict=True):
                    token_count = max(1, round(response.usage.input_tokens * weight / sum(weights)))
                    usage = Usage(input_tokens=token_count)
                    on_result(index, _build_embedding(vector, shortened[index], usage))
            elif len(indices) > 1 and not response.has_status(Status.ERROR, Status.BUDGET):
                # Bisect, so that only the rejected text fails.
                embed_batch(indices[: len(indices) // 2], stop_event)
                embed_batch(indices[len(indices) // 2 :], stop_event)
            else:
                for index in indices:
                    on_result(index, response.failure)

        batches = split_embedding_batches(inputs)
        self._run_tasks(len(batches), lambda index, stop_event: embed_batch(batches[index], stop_event))

    def _render_scoring_message(self, request: ScoreRequest) -> tuple[str, bool]:
        return render_message(append_answer_format(request.message, self.spec.answer_format), self.spec)

    def _score_logprobs(self, request: ScoreRequest, stop_event: threading.Event) -> Scores | Failure:
        text, shortened = self._render_scoring_message(request)
        response = self._http_client.send_call(build_logprobs_call(text, request.answers), stop_event)
        if response.failure:
            return response.failure
        if response.text.strip() and not response.sampled_tokens:
            return Failure(Status.INVALID, "the response had no log-probabilities", response.usage)
        try:
            masses = logprobs.compute_answer_masses(response.text, response.sampled_tokens, request.answers)
        except IncompleteLogprobsError:  # the missing probability cannot be recovered, so ask for it
            result = self._score_stated(request, stop_event)
            if isinstance(result, Scores):
                result = replace(result, logprobs=result.logprobs - np.logaddexp.reduce(result.logprobs))
            return replace(result, usage=response.usage + result.usage)
        if masses is None:
            detail = f"{quote_response(response.text)} is not one of the answers"
            return Failure(Status.INVALID, detail, response.usage)
        return Scores(logprobs.normalize_masses(masses), shortened=shortened, usage=response.usage)

    def _score_stated(self, request: ScoreRequest, stop_event: threading.Event) -> Scores | Failure:
        answer_format = self.spec.answer_format if self.spec.scoring == "stated" else STATED_FORMAT
        result = self._generate_text(build_stated_request(request, answer_format), stop_event)
        return parse_stated_scores(result, request)

    def _generate_text(self, request: GenerationRequest, stop_event: threading.Event) -> Generation | Failure:
        text, shortened = render_message(request.message, self.spec)
        call = ApiCall(
            (text,), request.max_tokens, request.temperature, request.seed, request.stop, request.schema
        )
        response = self._http_client.send_call(call, stop_event)
        is_usable = request.allow_truncation and response.text and response.has_status(Status.CUT_OFF)
        if response.failure and not is_usable:
            return response.failure
        return Generation(response.text, shortened, response.usage)

    def _run_requests[R, T: Result](
        self,
        requests: Sequence[R],
        send_request: Callable[[R, threading.Event], T | Failure],
        on_result: ResultCallback[T],
    ) -> None:
        def run_task(index: int, stop_event: threading.Event) -> None:
            result = send_request(requests[index], stop_event)
            on_result(index, result)
            self._check_health(result, stop_event)

        self._run_tasks(len(requests), run_task)

    def _run_tasks(self, task_count: int, run_task: Callable[[int, threading.Event], None]) -> None:
        """Use spare threads, so that calls in backoff do not delay the detection of a failed server."""
        limiter = self._http_client.limiter
        run_concurrently(run_task, task_count, lambda: max(int(limiter.limit), _MAX_CONSECUTIVE_ERRORS))

    def _check_health(self, result: Result | Failure, stop_event: threading.Event) -> None:
        """After consecutive errors, send a trivial call to distinguish a failed server from bad rows."""
        is_error = isinstance(result, Failure) and result.status is Status.ERROR
        self._consecutive_errors = self._consecutive_errors + 1 if is_error else 0
        if self._consecutive_errors >= _MAX_CONSECUTIVE_ERRORS:
            self._consecutive_errors = 0
            _send_required_call(self._http_client, _HEALTH_CHECK_CALL, stop_event)


def probe_scoring(http_client: HttpClient) -> Scoring | None:
    """Select the scoring mode with one easy question. Return None if the budget allows no call."""
    try:
        response = _send_required_call(http_client, PROBE_CALL, threading.Event())
        masses = logprobs.compute_answer_masses(response.text, response.sampled_tokens, _PROBE_ANSWERS)
    except LogprobsUnsupportedError, IncompleteLogprobsError:
        return "stated"
    if response.has_status(Status.BUDGET):
        return None
    if response.failure or response.has_thinking or masses is None or masses.sum() < _MIN_PROBE_MASS:
        return "stated"
    return "logprobs"


def render_message(message: Message, spec: ModelSpec) -> tuple[str, bool]:
    """Return the text to send, without lone surrogates, and whether the row was truncated."""
    truncated = truncate_message(message, estimate_max_tokens, spec.max_input_tokens)
    return truncated.text.encode(errors="replace").decode(), truncated != message


def split_embedding_batches(texts: dict[int, str]) -> list[list[int]]:
    """Split the indices of ``texts`` into batches within the API's limits."""
    batches: list[list[int]] = []
    byte_count = 0
    for index, text in texts.items():
        size = len(text.encode())
        byte_count += size
        is_full = not batches or len(batches[-1]) == _MAX_EMBEDDING_BATCH_SIZE
        if is_full or byte_count > _MAX_EMBEDDING_BATCH_BYTES:
            batches.append([])
            byte_count = size
        batches[-1].append(index)
    return batches


def _build_embedding(vector: Floats, shortened: bool, usage: Usage) -> Embedding | Failure:
    norm = np.linalg.norm(vector)
    if vector.ndim != 1 or not 0 < norm < np.inf:
        return Failure(Status.INVALID, "the server returned no finite, non-zero vector", usage)
    return Embedding(vector / norm, shortened, usage)


def _send_required_call(http_client: HttpClient, call: ApiCall, stop_event: threading.Event) -> ApiResponse:
    response = http_client.send_call(call, stop_event)
    if response.failure and response.has_status(Status.ERROR):
        error = RequestError(ErrorKind.SERVER_ERROR, response.failure.detail)
        raise build_fatal_error(error, http_client.endpoint)
    return response
