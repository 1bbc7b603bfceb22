"""Anthropic's Messages API, which has no log-probabilities, temperature, seed or embeddings."""

import json
from typing import Any

import anthropic

from prefer.core.results import Status
from prefer.models.remote.capabilities import ServerCapabilities
from prefer.models.remote.errors import RequestError, parse_embedded_error
from prefer.models.remote.pricing import TokenCounts
from prefer.models.remote.providers import CUT_OFF, ApiCall, ApiResponse
from prefer.models.remote.transport import Transport
from prefer.models.types import Failure

_FAILURES_BY_STOP_REASON = {
    "max_tokens": CUT_OFF,
    "refusal": Failure(Status.REFUSED, "the model refused"),
    "model_context_window_exceeded": Failure(Status.TOO_LONG, "the response exceeded the model's context"),
    "schema_enforcement_failed": Failure(Status.INVALID, "the response violated its schema"),
}


class AnthropicTransport(Transport):
    """Calls through the ``anthropic`` SDK."""

    sdk, client_class = anthropic, anthropic.Anthropic

    def build_body(self, call: ApiCall, capabilities: ServerCapabilities) -> dict[str, Any]:
        optional: dict[str, Any] = {"thinking": {"type": "disabled"}}
        if stop_sequences := [stop for stop in call.stop if stop.strip()]:  # the API rejects whitespace
            optional["stop_sequences"] = stop_sequences
        if call.schema:
            schema = anthropic.transform_schema(json.loads(call.schema))
            optional["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return {
            "model": self._endpoint.model,
            "messages": [{"role": "user", "content": call.texts[0]}],
            "max_tokens": capabilities.compute_max_output_tokens(call.max_tokens),
            **capabilities.filter_parameters(optional),
        }

    def post_body(self, client: Any, call: ApiCall, body: dict[str, Any]) -> ApiResponse | RequestError:
        response = client.post("/v1/messages", cast_to=object, body=body)
        if error := response.get("error"):
            return parse_embedded_error(error)
        blocks, usage = response["content"], response["usage"]
        cache_read = int(usage.get("cache_read_input_tokens") or 0)
        cache_write = int(usage.get("cache_creation_input_tokens") or 0)
        input_tokens = int(usage["input_tokens"]) + cache_read + cache_write
        return ApiResponse(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            TokenCounts(input_tokens, int(usage["output_tokens"]), cache_read, cache_write),
            _FAILURES_BY_STOP_REASON.get(response.get("stop_reason")),
            has_thinking=any(block["type"].endswith("thinking") for block in blocks),
        )
