"""Forecasts of model requests, made without a call, an API key or model weights."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from prefer.core.results import Floats
from prefer.core.task import Message
from prefer.forecast.ranges import Forecast, Range
from prefer.models import Models
from prefer.models.answers import append_answer_format
from prefer.models.cache import compute_embedding_keys, compute_score_keys
from prefer.models.config import DEFAULT_MAX_CONCURRENCY, ModelConfig
from prefer.models.remote import specs
from prefer.models.remote.backend import PROBE_CALL, render_message, split_embedding_batches
from prefer.models.remote.endpoint import Endpoint
from prefer.models.remote.logprobs import build_logprobs_call
from prefer.models.remote.pricing import TokenCounts, compute_cost
from prefer.models.stated import STATED_FORMAT, build_stated_request
from prefer.models.tokens import estimate_max_tokens, estimate_tokens
from prefer.models.truncation import MAX_CHARACTERS_PER_TOKEN, truncate_message
from prefer.models.types import GenerationRequest, ModelProfile, ModelSpec, ScoreRequest, Scoring

_MAX_SAMPLE_SIZE = 2000  # more requests take longer to tokenize without improving the mean
_TOKEN_TOLERANCE = Range(0.9, 1.1)
_STATED_JSON_TOLERANCE = Range(0.8, 1.2)
_MEASURED_TIME_TOLERANCE = Range(0.4, 1.5)
_CHAT_TEMPLATE_TOKENS = Range(0, 24)
_ANSWER_JSON_TOKENS = Range(4, 9)
_PROBE_OUTPUT_TOKENS = Range(6, 8)
_REASON_TOKENS = Range(10, 45)
_THINKING_TOKENS = Range(0, 1000)
_GENERATED_FRACTION = Range(0.2, 1.0)  # of max_tokens
_CORE_SECONDS_PER_PARAMETER = Range(1 / 1.2e11, 1 / 3e10)  # for one input token, on a fast and a slow CPU
_MAX_EFFECTIVE_CORES = 8  # memory bandwidth limits the speed beyond this
_GENERATION_SLOWDOWN = 8  # the time of an output token, in input tokens
_RATE_LIMITED_CONCURRENCY = 8
# The seconds per call, per input token and per output token.
_FAST_SERVER = (0.3, 0.0, 1 / 200)
_SLOW_PROVIDER = (1.0, 0.0, 1 / 40)
_LAPTOP_SERVER = (0.3, 1 / 150, 1 / 20)


class _PlannedCall(NamedTuple):
    message: Message
    schema: str
    output_tokens: Range


def list_candidate_specs(models: Models, config: ModelConfig) -> list[ModelSpec]:
    """Return what ``resolve_model_spec`` may return: both scoring modes for a server not yet probed."""
    endpoint = models.get_endpoint(config.name)
    if endpoint is None:
        input_limit = models.backend_factory.inspect_model(config, "").max_input_tokens
        spec = ModelSpec(config.name, max_input_tokens=input_limit)
        stated_spec = replace(spec, scoring="stated", answer_format=STATED_FORMAT)
        return [stated_spec if config.scoring == "stated" else spec]
    known_scoring = specs.get_known_scoring(config, endpoint, models.server_store)
    modes: list[Scoring] = [known_scoring] if known_scoring else ["logprobs", "stated"]
    return [specs.build_scorer_spec(config, endpoint, mode) for mode in modes]


def forecast_probe(models: Models, config: ModelConfig) -> Forecast:
    """Forecast the call that ``resolve_model_spec`` makes to a server not yet probed."""
    endpoint = models.get_endpoint(config.name)
    if endpoint is None or specs.get_known_scoring(config, endpoint, models.server_store):
        return Forecast()
    call = _PlannedCall(Message(PROBE_CALL.texts), PROBE_CALL.schema, _PROBE_OUTPUT_TOKENS)
    return _forecast_calls(models, specs.build_scorer_spec(config, endpoint, "logprobs"), endpoint, [call], 1)


def forecast_scores(
    models: Models,
    model: ModelConfig | ModelSpec,
    requests: Sequence[ScoreRequest],
    projection: Floats | None = None,
    *,
    is_exact: bool = True,
) -> Forecast:
    """Forecast each distinct request once.

    Exact requests are looked up in the cache, and raise the same ``InputError`` as the run if the prompt
    leaves no room for a row. Pass ``is_exact=False`` for placeholders of prompts that are not written yet.
    """
    if isinstance(model, ModelConfig):
        candidates = list_candidate_specs(models, model)
        forecasts = [forecast_scores(models, spec, requests, is_exact=is_exact) for spec in candidates]
        return forecasts[0].union_with(forecasts[-1])
    endpoint = models.get_endpoint(model)
    key_spec = replace(model, base_url=endpoint.url) if endpoint else model
    requests_by_key = dict(zip(compute_score_keys(key_spec, requests, projection), requests, strict=True))
    misses = [
        request
        for key, request in requests_by_key.items()
        if not (is_exact and models.cache.get_scores(key, key_spec, request, projection))
    ]
    if is_exact and misses:
        longest = max(misses, key=lambda request: len(request.message.text))
        count_tokens = estimate_max_tokens if endpoint else _inspect_model(models, model).count_tokens
        message = append_answer_format(longest.message, model.answer_format)
        truncate_message(message, count_tokens, model.max_input_tokens)
    sample = misses[:: len(misses) // _MAX_SAMPLE_SIZE + 1]
    calls = [_plan_scoring_call(model, request, is_remote=endpoint is not None) for request in sample]
    return _forecast_calls(models, model, endpoint, calls, len(misses))


def forecast_generations(
    models: Models, name: str, scorer: ModelConfig, requests: Sequence[GenerationRequest]
) -> Forecast:
    """Forecast the writer's responses to ``requests``."""
    endpoint = models.get_endpoint(name, "writer", scorer)
    if endpoint:
        spec = specs.build_writer_spec(endpoint, scorer)
    else:
        (spec,) = list_candidate_specs(models, ModelConfig(name))
    calls = [
        _PlannedCall(request.message, request.schema, _GENERATED_FRACTION.scale_by(request.max_tokens))
        for request in requests
    ]
    return _forecast_calls(models, spec, endpoint, calls, len(calls))


def forecast_embeddings(
    models: Models,
    model: str | ModelSpec,
    texts: Sequence[str],
    scorer: ModelConfig | None = None,
    instruction: str = "",
) -> Forecast:
    """Forecast the distinct, uncached texts for a remote embedder. A local embedder only takes time."""
    endpoint = models.get_endpoint(model, "embedder", scorer)
    if endpoint is None:
        name, revision = (model, "") if isinstance(model, str) else (model.name, model.revision)
        parameter_count = models.backend_factory.estimate_parameter_count(name, revision)
        token_count = sum(map(estimate_tokens, set(texts)))
        return Forecast(seconds=_estimate_token_seconds(parameter_count).scale_by(token_count))
    spec = specs.build_embedder_spec(endpoint) if isinstance(model, str) else model
    spec = replace(spec, base_url=endpoint.url)
    texts_by_key = dict(zip(compute_embedding_keys(spec, texts, instruction), texts, strict=True))
    inputs = [
        render_message(Message(("", text, "")), spec)[0]
        for key, text in texts_by_key.items()
        if text.strip() and not models.cache.get_value(key)
    ]
    if not inputs:
        return Forecast()
    call_count = len(split_embedding_batches(dict(enumerate(inputs))))
    input_tokens = _TOKEN_TOLERANCE.scale_by(sum(map(estimate_tokens, inputs)) / call_count)
    seconds = _estimate_seconds(models, endpoint, input_tokens, Range(), call_count)
    return _build_remote_forecast(endpoint, input_tokens, Range(), seconds).scale_by(call_count)


def _inspect_model(models: Models, spec: ModelSpec) -> ModelProfile:
    return models.backend_factory.inspect_model(ModelConfig(spec.name), spec.revision)


def _plan_scoring_call(spec: ModelSpec, request: ScoreRequest, is_remote: bool) -> _PlannedCall:
    message = append_answer_format(request.message, spec.answer_format)
    if spec.scoring == "stated":
        confidences = dict.fromkeys(request.answers, 50)
        example = {"reason": "", "answer": request.answers[0], "confidences": confidences}
        output_tokens = _REASON_TOKENS + _STATED_JSON_TOLERANCE.scale_by(estimate_tokens(json.dumps(example)))
        return _PlannedCall(message, build_stated_request(request, "").schema, output_tokens)
    if not is_remote:
        return _PlannedCall(message, "", Range(1, 1))
    token_counts = [estimate_tokens(answer) for answer in request.answers]
    output_tokens = Range(min(token_counts), max(token_counts)) + _ANSWER_JSON_TOKENS
    return _PlannedCall(message, build_logprobs_call("", request.answers).schema, output_tokens)


def _forecast_calls(
    models: Models, spec: ModelSpec, endpoint: Endpoint | None, sample: list[_PlannedCall], call_count: int
) -> Forecast:
    """Forecast ``call_count`` calls from the mean of ``sample``."""
    if not call_count:
        return Forecast()
    output_tokens = sum((call.output_tokens for call in sample), Range()).scale_by(1 / len(sample))
    limit = spec.max_input_tokens
    texts = [call.message.text[: MAX_CHARACTERS_PER_TOKEN * limit] for call in sample]
    if endpoint is not None:
        text_tokens = fmean(min(limit, estimate_tokens(text)) for text in texts)
        schema = sample[0].schema
        return _forecast_remote_calls(models, endpoint, schema, text_tokens, output_tokens, call_count)
    profile = _inspect_model(models, spec)
    input_tokens = Range(1, 1).scale_by(fmean(min(limit, profile.count_tokens(text)) for text in texts))
    token_equivalents = input_tokens + (output_tokens + Range(-1, -1)).scale_by(_GENERATION_SLOWDOWN)
    token_seconds = _estimate_token_seconds(profile.parameter_count)
    seconds = token_equivalents.scale_by(token_seconds.low, token_seconds.high)
    return Forecast(Range(1, 1), input_tokens, output_tokens, seconds=seconds).scale_by(call_count)


def _estimate_token_seconds(parameter_count: float) -> Range:
    core_count = min(os.cpu_count() or 1, _MAX_EFFECTIVE_CORES)
    return _CORE_SECONDS_PER_PARAMETER.scale_by(parameter_count / core_count)


def _forecast_remote_calls(
    models: Models, endpoint: Endpoint, schema: str, text_tokens: float, output_tokens: Range, call_count: int
) -> Forecast:
    """Prefer an earlier run's measurements. Otherwise allow for the schema, which providers bill."""
    if totals := models.server_store.load_statistics(endpoint, schema):
        token_ratio = totals.input_tokens / totals.estimated_input_tokens
        input_tokens = _TOKEN_TOLERANCE.scale_by(text_tokens * token_ratio)
        output_tokens = _TOKEN_TOLERANCE.scale_by(totals.output_tokens / totals.call_count)
        seconds = _MEASURED_TIME_TOLERANCE.scale_by(totals.seconds / totals.call_count)
    else:
        schema_tokens = estimate_tokens(schema) if endpoint.is_hosted else 0
        input_tokens = _TOKEN_TOLERANCE.scale_by(text_tokens) + Range(schema_tokens / 2, schema_tokens)
        input_tokens += _CHAT_TEMPLATE_TOKENS
        capabilities = models.server_store.load_capabilities(endpoint)
        if capabilities and capabilities.always_thinks:
            output_tokens += _THINKING_TOKENS
        seconds = _estimate_seconds(models, endpoint, input_tokens, output_tokens, call_count)
    return _build_remote_forecast(endpoint, input_tokens, output_tokens, seconds).scale_by(call_count)


def _build_remote_forecast(
    endpoint: Endpoint, input_tokens: Range, output_tokens: Range, seconds: Range
) -> Forecast:
    min_cost = compute_cost(endpoint, TokenCounts(round(input_tokens.low), round(output_tokens.low)))
    max_cost = compute_cost(endpoint, TokenCounts(round(input_tokens.high), round(output_tokens.high)))
    cost = None if min_cost is None or max_cost is None else Range(min_cost, max_cost)
    return Forecast(Range(1, 1), input_tokens, output_tokens, cost, seconds, (endpoint.host,))


def _estimate_seconds(
    models: Models, endpoint: Endpoint, input_tokens: Range, output_tokens: Range, call_count: int
) -> Range:
    """Return the time per call, from a fast parallel server to a rate-limited or serial one."""
    concurrency = min(call_count, models.config.max_concurrency or DEFAULT_MAX_CONCURRENCY)
    slow_server, slow_concurrency = _LAPTOP_SERVER, 1
    if endpoint.is_hosted:
        slow_server, slow_concurrency = _SLOW_PROVIDER, min(concurrency, _RATE_LIMITED_CONCURRENCY)
    min_seconds = math.sumprod(_FAST_SERVER, (1, input_tokens.low, output_tokens.low))
    max_seconds = math.sumprod(slow_server, (1, input_tokens.high, output_tokens.high))
    return Range(min_seconds / concurrency, max_seconds / slow_concurrency)
