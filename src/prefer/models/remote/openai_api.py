"""OpenAI's chat completions and embeddings, which Ollama, vLLM, llama.cpp and most gateways implement."""

import json
import math
import re
from typing import Any

import numpy as np
import openai

from prefer.core.results import Status
from prefer.models.remote.capabilities import ServerCapabilities
from prefer.models.remote.errors import RequestError, parse_embedded_error
from prefer.models.remote.pricing import TokenCounts
from prefer.models.remote.providers import CUT_OFF, ApiCall, ApiResponse, SampledToken
from prefer.models.remote.transport import Transport
from prefer.models.types import Failure

_FAILURES_BY_FINISH_REASON = {
    "length": CUT_OFF,
    "content_filter": Failure(Status.FILTERED, "a content filter stopped the response"),
}
_THINKING_PATTERN = re.compile(r"\A.*</think>|\A\s*<think>.*", re.DOTALL)
_MAX_STOP_SEQUENCES = 4


class OpenAITransport(Transport):
    """Calls through the ``openai`` SDK."""

    sdk, client_class = openai, openai.OpenAI

    def build_body(self, call: ApiCall, capabilities: ServerCapabilities) -> dict[str, Any]:
        endpoint, rejected = self._endpoint, capabilities.rejected_parameters
        if call.is_embedding:
            return {"model": endpoint.model, "input": list(call.texts)}
        optional: dict[str, Any] = {"temperature": call.temperature, "seed": call.seed % 2**31}
        optional["reasoning_effort"] = "none"
        if endpoint.provider == "openai" and endpoint.is_custom:
            optional["chat_template_kwargs"] = {"enable_thinking": False}
        if call.stop and not capabilities.always_thinks:
            optional["stop"] = call.stop[:_MAX_STOP_SEQUENCES]
        if call.schema:
            schema = {"name": "reply", "strict": True, "schema": json.loads(call.schema)}
            optional["response_format"] = {"type": "json_schema", "json_schema": schema}
        limit_parameter = "max_tokens"
        if "max_tokens" in rejected or (endpoint.is_hosted and "max_completion_tokens" not in rejected):
            limit_parameter = "max_completion_tokens"
        return {
            "model": endpoint.model,
            "messages": [{"role": "user", "content": call.texts[0]}],
            limit_parameter: capabilities.compute_max_output_tokens(call.max_tokens),
            **({"logprobs": True, "top_logprobs": capabilities.top_logprobs} if call.logprobs else {}),
            **capabilities.filter_parameters(optional),
        }

    def post_body(self, client: Any, call: ApiCall, body: dict[str, Any]) -> ApiResponse | RequestError:
        if call.is_embedding:
            return _fetch_embeddings(client, body)
        # Plain JSON: a typed model for every log-probability would take more CPU time than the call.
        url, options = f"{self._endpoint.url}/chat/completions", {"security": {"bearer_auth": True}}
        return _parse_completion(client.post(url, cast_to=object, body=body, options=options))


def _fetch_embeddings(client: openai.OpenAI, body: dict[str, Any]) -> ApiResponse:
    response = client.embeddings.create(**body)
    vectors = {item.index or 0: np.array(item.embedding, dtype=np.float32) for item in response.data}
    input_tokens = getattr(response.usage, "prompt_tokens", None)
    token_counts = TokenCounts(int(input_tokens), 0) if input_tokens else None
    return ApiResponse("", token_counts, vectors=tuple(vectors[index] for index in range(len(body["input"]))))


def _parse_completion(response: Any) -> ApiResponse | RequestError:
    if error := response.get("error"):
        return parse_embedded_error(error)
    choice, usage = response["choices"][0], response.get("usage") or {}
    if choice.get("finish_reason") == "error":  # OpenRouter: the upstream host failed during generation
        return parse_embedded_error(choice.get("error") or "the response ended with finish_reason 'error'")
    message = choice.get("message") or {}
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text") or "" for part in content)
    text, token_counts = _THINKING_PATTERN.sub("", content), _parse_token_counts(usage)
    has_thinking = (
        re.sub(r"</?think>", "", content.removesuffix(text)).strip()
        or message.get("reasoning_content")
        or message.get("reasoning")
        or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        # Gemini counts thinking only in total_tokens.
        or (token_counts and token_counts.output > int(usage.get("completion_tokens") or 0))
    )
    failure = _FAILURES_BY_FINISH_REASON.get(choice.get("finish_reason"))
    if refusal := message.get("refusal"):
        failure = Failure(Status.REFUSED, f"the model refused: {refusal}")
    sampled_tokens = tuple(map(_parse_sampled_token, (choice.get("logprobs") or {}).get("content") or ()))
    return ApiResponse(text, token_counts, failure, bool(has_thinking), sampled_tokens)


def _parse_token_counts(usage: Any) -> TokenCounts | None:
    if not usage.get("prompt_tokens"):
        return None
    input_tokens, details = int(usage["prompt_tokens"]), usage.get("prompt_tokens_details") or {}
    total_tokens = int(usage.get("total_tokens") or 0)
    output_tokens = max(int(usage.get("completion_tokens") or 0), total_tokens - input_tokens)
    cache_read = min(input_tokens, int(details.get("cached_tokens") or 0))
    cache_write = min(input_tokens - cache_read, int(details.get("cache_write_tokens") or 0))
    return TokenCounts(input_tokens, output_tokens, cache_read, cache_write)


def _parse_sampled_token(entry: Any) -> SampledToken:
    """A sampled token cannot have probability 0, so a null, NaN or -9999 means unknown."""
    token = _parse_token_bytes(entry)
    alternatives: dict[bytes, float] = {}
    for alternative in entry.get("top_logprobs") or ():
        alternatives.setdefault(_parse_token_bytes(alternative), _parse_probability(alternative))
    probability = max(alternatives.pop(token, 0.0), _parse_probability(entry))
    return SampledToken(token, probability or None, alternatives)


def _parse_token_bytes(entry: Any) -> bytes:
    return bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode(errors="replace")


def _parse_probability(entry: Any) -> float:
    logprob = entry.get("logprob")
    return math.exp(min(logprob, 0.0)) if logprob is not None and math.isfinite(logprob) else 0.0
