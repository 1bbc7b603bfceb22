"""Classifies a server's errors, and builds the message for one that stops the run."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from prefer.core.errors import ModelError
from prefer.models.remote.capabilities import mentions_logprobs
from prefer.models.remote.endpoint import PROVIDERS, Endpoint

MAX_DETAIL_LENGTH = 300
_MIN_SECRET_LENGTH = 12  # a shorter key is a placeholder such as "none", which can occur in ordinary text
_VISIBLE_KEY_PREFIX_LENGTH = 8  # providers echo this much of a key that they mask
_QUOTA_PATTERN = (
    r"insufficient_quota|credit.balance|billing_hard_limit|billing_error"
    r"|(spend|usage)_limit_(exceeded|reached)|reached your .{0,30}API usage limits"
)
_FILTER_PATTERN = r"content.?filter|content.policy|content management|moderation|flagged|invalid_prompt"
_CONTEXT_PATTERN = (
    r"context.(length|size|window)|prompt is too long|maximum model length|string_above_max_length"
)
_MODEL_PATTERN = (
    r"model_not_found|(unknown|invalid|no such) model|model\b.{0,100}(not found|not exist|not a valid)"
)
_KEY_PATTERN = r"(invalid|incorrect|expired).api.key|api.key.(not valid|expired|invalid)"


class ErrorKind(Enum):
    """Why a call returned no response."""

    UNREACHABLE = auto()
    TIMEOUT = auto()
    SERVER_ERROR = auto()
    OVERLOADED = auto()
    RATE_LIMIT = auto()
    QUOTA = auto()
    AUTHENTICATION = auto()
    NOT_FOUND = auto()
    NO_EMBEDDINGS = auto()
    REDIRECT = auto()
    FILTERED = auto()
    TOO_LONG = auto()
    OUTPUT_LIMIT = auto()
    REJECTED = auto()


# The problem and the remedy of each error that stops a run.
_FATAL_MESSAGES = {
    ErrorKind.UNREACHABLE: (
        "Cannot reach {host}",
        "Check that the server is running and that {flag} is correct",
    ),
    ErrorKind.AUTHENTICATION: ("{host} rejected the API key", "{key_remedy}"),
    ErrorKind.QUOTA: ("The quota or spend limit at {host} is exhausted", "Add credit or raise the limit"),
    ErrorKind.RATE_LIMIT: ("The rate limit at {host} persists", "Wait, or raise the limit"),
    ErrorKind.NOT_FOUND: (
        "The model '{model}' does not exist at {url}",
        "Check the model's name and {flag}, which often ends in /v1",
    ),
    ErrorKind.NO_EMBEDDINGS: ("{host} returns no embeddings", "Pass an embedding server as {flag}"),
    ErrorKind.REDIRECT: ("{host} sent a redirect, which is not followed", "Pass its target as {flag}"),
}
_OLLAMA_REMEDIES = {
    ErrorKind.UNREACHABLE: "Start Ollama with 'ollama serve', or set OLLAMA_HOST",
    ErrorKind.NOT_FOUND: "Run 'ollama pull {model}'",
}


@dataclass(frozen=True)
class RequestError:
    """A failed attempt. ``may_be_billed`` is True if the model may have run."""

    kind: ErrorKind
    message: str
    may_be_billed: bool = True
    retry_after: float | None = None


def parse_http_error(status: int, body: Any, retry_after: float | None = None) -> RequestError:
    """Classify an error response by its status, message and error codes."""
    if isinstance(body, list) and body:  # Gemini wraps the object in an array
        body = body[0]
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    if isinstance(body, dict) and body.get("message"):
        details = body["details"] if isinstance(body.get("details"), dict) else {}
        codes = [body.get("type"), body.get("code"), body.get("param"), details.get("error_code")]
        suffix = ", ".join(dict.fromkeys(str(code) for code in codes if code))
        message = f"{body['message']} [{suffix}]" if suffix else str(body["message"])
    else:
        message = body if isinstance(body, str) else json.dumps(body)
    kind = _classify_error(status, message)
    return RequestError(kind, f"HTTP {status}: {message}", kind is ErrorKind.OUTPUT_LIMIT, retry_after)


def _classify_error(status: int, message: str) -> ErrorKind:
    def matches_pattern(pattern: str) -> bool:
        return re.search(pattern, message, re.IGNORECASE) is not None

    rules = (
        (ErrorKind.REDIRECT, 300 <= status < 400),
        (ErrorKind.QUOTA, status == 402 or matches_pattern(_QUOTA_PATTERN)),
        (ErrorKind.RATE_LIMIT, status == 429),
        (ErrorKind.AUTHENTICATION, status in (401, 407)),
        (ErrorKind.NO_EMBEDDINGS, matches_pattern("not support embedding")),
        (ErrorKind.OUTPUT_LIMIT, matches_pattern("output limit was reached")),
        (ErrorKind.FILTERED, status < 500 and matches_pattern(_FILTER_PATTERN)),
        (ErrorKind.TOO_LONG, status == 413 or (status < 500 and matches_pattern(_CONTEXT_PATTERN))),
        (ErrorKind.TOO_LONG, matches_pattern("too large to process")),  # a 500 from llama.cpp's embeddings
        (ErrorKind.REJECTED, status in (403, 501) and mentions_logprobs(message)),
        (ErrorKind.NOT_FOUND, status in (404, 405) or (status < 500 and matches_pattern(_MODEL_PATTERN))),
        (ErrorKind.AUTHENTICATION, status == 403 or (status < 500 and matches_pattern(_KEY_PATTERN))),
        # llama.cpp's slots share one context, so concurrent requests can overflow it together.
        (ErrorKind.OVERLOADED, status in (503, 529) or matches_pattern(_CONTEXT_PATTERN)),
        (ErrorKind.SERVER_ERROR, status >= 500 or status in (408, 409)),
    )
    return next((kind for kind, applies in rules if applies), ErrorKind.REJECTED)


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds that the server requests, or None."""
    parsers = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for parse_seconds in parsers:
        try:
            seconds = parse_seconds()
        except KeyError, ValueError:
            continue
        return max(0.0, seconds) if math.isfinite(seconds) else None
    return None


def redact_generated_text(text: str, key: str | None) -> str:
    """Remove the API key from generated text."""
    return text.replace(key, "[key]") if key and len(key) >= _MIN_SECRET_LENGTH else text


def redact_message(message: str, key: str | None) -> str:
    """Remove the API key, whole or partly masked, from a server's message, and join its lines."""
    if key:
        message = message.replace(key, "[key]")
        if len(key) >= _MIN_SECRET_LENGTH:
            message = re.sub(rf"{re.escape(key[:_VISIBLE_KEY_PREFIX_LENGTH])}[\w*.\-]*", "[key]", message)
    return " ".join(message.split())


def build_fatal_error(error: RequestError, endpoint: Endpoint) -> ModelError:
    """Build the exception that stops the run, with the server's message and a remedy."""
    problem, remedy = _FATAL_MESSAGES.get(error.kind, ("{host} keeps failing", "Check the server"))
    if endpoint.provider == "ollama":
        remedy = _OLLAMA_REMEDIES.get(error.kind, remedy)
    values = {"host": endpoint.host, "url": endpoint.url, "model": endpoint.model, "flag": endpoint.url_flag}
    values |= {"key_remedy": _describe_key_remedy(endpoint), "detail": error.message[:MAX_DETAIL_LENGTH]}
    return ModelError((problem + " ({detail}). " + remedy + ", then run the command again.").format(**values))


def _describe_key_remedy(endpoint: Endpoint) -> str:
    if endpoint.key_variable:
        return f"Put a valid key in {endpoint.describe_key_variable()}"
    default_variable = PROVIDERS[endpoint.provider].key_variable
    return f"No key was sent: name its environment variable with {endpoint.flag_prefix}api-key-env" + (
        f" ({default_variable} is not sent to another address unless you name it)" if default_variable else ""
    )


def parse_embedded_error(error: Any) -> RequestError:
    """Classify an error inside a 200 response, which gateways send after the model may have run."""
    code = error.get("code") if isinstance(error, dict) else None
    status = code if isinstance(code, int) and code >= 400 else 502
    return replace(parse_http_error(status, error), may_be_billed=True)
