"""The response cache and its stored format. A request is stored only as its SHA-256 hash.

The JSON keys and their order in this module are a stored format: changing one invalidates users' caches.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from prefer.core.errors import ModelError
from prefer.core.results import Floats, Usage
from prefer.core.task import Message
from prefer.models.config import is_remote_model
from prefer.models.store import KeyValueStore
from prefer.models.types import (
    Embedding,
    Generation,
    GenerationRequest,
    ModelSpec,
    Result,
    ScoreRequest,
    Scores,
)

# The JSON keys that are hashed for each type, and the attributes of those that have another name.
_HASHED_KEYS: dict[type, str] = {
    ModelSpec: "name revision precision scoring max_input_tokens answer_format address",
    Message: "pieces",
    ScoreRequest: "message answers backward hidden seed",
    GenerationRequest: "message seed max_tokens temperature opening stop schema expects",
}
_ATTRIBUTES_BY_KEY = {
    "address": "base_url",
    "pieces": "segments",
    "hidden": "return_hidden_state",
    "opening": "prefill",
    "expects": "required_substring",
}
_USAGE_KEYS = ("calls", "input_tokens", "output_tokens", "cost", "cache_hits")


def get_cache_path() -> Path:
    """Return the path of the response cache, under ``PREFER_CACHE_DIR`` if that is set."""
    directory = os.environ.get("PREFER_CACHE_DIR") or platformdirs.user_cache_dir("prefer")
    return Path(directory).expanduser() / "replies.sqlite"


def compute_key(*parts: object) -> bytes:
    """Hash JSON values, model specifications and requests into a cache key."""
    return hashlib.sha256(json.dumps(parts, default=_encode_key_part).encode()).digest()


def compute_score_keys(
    spec: ModelSpec, requests: Sequence[ScoreRequest], projection: Floats | None = None
) -> list[bytes]:
    """Return each request's key. In all keys, ``spec.base_url`` must be the address that is called."""
    projection_digest = None
    if projection is not None:
        matrix = np.ascontiguousarray(projection, dtype=np.float64)
        projection_digest = (matrix.shape, hashlib.sha256(matrix.tobytes()).hexdigest())
    prefix = compute_key("score", spec, projection_digest).hex()
    if spec.scoring != "stated":
        requests = [replace(request, seed=None) for request in requests]
    return [compute_key(prefix, request) for request in requests]


def compute_generation_keys(spec: ModelSpec, requests: Sequence[GenerationRequest]) -> list[bytes]:
    """Return each request's key."""
    return [compute_key("generate", spec, request) for request in requests]


def compute_embedding_keys(spec: ModelSpec, texts: Sequence[str], instruction: str) -> list[bytes]:
    """Return each text's key."""
    prefix = compute_key("embed", spec, instruction).hex()
    return [compute_key(prefix, text) for text in texts]


def project_hidden_state(scores: Scores, projection: Floats | None) -> Scores:
    """Multiply the hidden state by ``projection``, if both exist."""
    if scores.hidden_state is None or projection is None:
        return scores
    if len(scores.hidden_state) != len(projection):
        raise ModelError(
            f"The classifier expects a hidden state of size {len(projection)}, got "
            f"{len(scores.hidden_state)}. The model has changed or the file is corrupt: refit the classifier."
        )
    return replace(scores, hidden_state=scores.hidden_state @ projection)


class ResponseCache(KeyValueStore):
    """Successful results by key. A value is one line of JSON, optionally followed by an array's bytes."""

    def get_result[T: Result](self, key: bytes, result_type: type[T]) -> T | None:
        """Return the result stored under ``key``, or None."""
        value = self.get_value(key)
        result = _decode_result(value) if value else None
        return result if isinstance(result, result_type) else None

    def put_result(self, key: bytes, result: Result) -> None:
        """Store ``result`` under ``key``."""
        self.put_value(key, _encode_result(result))

    def get_scores(
        self, key: bytes, spec: ModelSpec, request: ScoreRequest, projection: Floats | None
    ) -> Scores | None:
        """Return cached scores. An entry with the full hidden state also serves any projection, or none."""
        scores = self.get_result(key, Scores)
        if scores or is_remote_model(spec.name) or (request.return_hidden_state and projection is None):
            return scores
        (full_key,) = compute_score_keys(spec, [replace(request, return_hidden_state=True)])
        if (scores := self.get_result(full_key, Scores)) is None:
            return None
        if request.return_hidden_state:
            return project_hidden_state(scores, projection)
        return replace(scores, hidden_state=None)


def _encode_key_part(part: object) -> dict[str, object]:
    keys = _HASHED_KEYS[type(part)].split()
    encoded = {key: getattr(part, _ATTRIBUTES_BY_KEY.get(key, key)) for key in keys}
    if isinstance(part, GenerationRequest) and part.allow_truncation:  # absent from keys of version 0.1
        encoded["allow_truncation"] = True
    return encoded


def _encode_result(result: Result) -> bytes:
    usage = {key: getattr(result.usage, key) for key in _USAGE_KEYS}
    header: dict[str, Any] = {"shortened": result.shortened, "usage": usage}
    array: Floats | None = None
    if isinstance(result, Generation):
        header["text"] = result.text
    elif isinstance(result, Embedding):
        array, header["vector_type"] = result.vector, result.vector.dtype.str
    else:
        header |= {"logprobs": result.logprobs.tolist(), "logprobs_type": result.logprobs.dtype.str}
        if (array := result.hidden_state) is not None:
            header["hidden_type"] = array.dtype.str
    return json.dumps(header).encode() + (b"" if array is None else b"\n" + array.tobytes())


def _decode_result(value: bytes) -> Result:
    line, _, array_bytes = value.partition(b"\n")
    header = json.loads(line)
    shortened, usage = header["shortened"], Usage(*(header["usage"][key] for key in _USAGE_KEYS))
    if "text" in header:
        return Generation(header["text"], shortened, usage)
    array_type = header.get("vector_type") or header.get("hidden_type")
    array = np.frombuffer(array_bytes, array_type).copy()
    if "vector_type" in header:
        return Embedding(array, shortened, usage)
    logprobs = np.array(header["logprobs"], header["logprobs_type"])
    return Scores(logprobs, array if array_type else None, shortened, usage)
