"""The specifications of remote models, as far as they are known without a call."""

from prefer.core.errors import InputError
from prefer.models.config import ModelConfig
from prefer.models.remote.endpoint import Endpoint
from prefer.models.remote.logprobs import LOGPROBS_FORMAT
from prefer.models.remote.server_store import ServerStore
from prefer.models.stated import STATED_FORMAT
from prefer.models.types import ModelSpec, Scoring

EMBEDDING_FORMAT = "embeddings"  # the answer_format that identifies a saved remote embedder
_HOSTED_INPUT_TOKENS = 8192
_SCORER_INPUT_TOKENS = 2048  # half of Ollama's default context, beyond which it drops a prompt's start
_WRITER_INPUT_TOKENS = 3072
_HOSTED_EMBEDDER_INPUT_TOKENS = 4096  # half of OpenAI's limit, because the count is an estimate
_EMBEDDER_INPUT_TOKENS = 256  # the maximum length of all-MiniLM-L6-v2, the shortest of the common embedders


def build_scorer_spec(config: ModelConfig, endpoint: Endpoint, scoring: Scoring) -> ModelSpec:
    """Build the specification that is saved with a classifier."""
    default_limit = _HOSTED_INPUT_TOKENS if endpoint.is_hosted else _SCORER_INPUT_TOKENS
    return ModelSpec(
        config.name,
        scoring=scoring,
        max_input_tokens=config.max_input_tokens or default_limit,
        answer_format=LOGPROBS_FORMAT if scoring == "logprobs" else STATED_FORMAT,
        base_url=endpoint.url if endpoint.is_custom else "",
    )


def build_writer_spec(endpoint: Endpoint, scorer: ModelConfig) -> ModelSpec:
    """Build a writer's specification. If it is also the scorer, a higher input limit applies to both."""
    limit = _HOSTED_INPUT_TOKENS if endpoint.is_hosted else _WRITER_INPUT_TOKENS
    if scorer.name == endpoint.name:
        limit = max(limit, scorer.max_input_tokens or 0)
    return ModelSpec(endpoint.name, max_input_tokens=limit, base_url=endpoint.url)


def build_embedder_spec(endpoint: Endpoint) -> ModelSpec:
    """Build the specification that is saved with an embedding stage."""
    return ModelSpec(
        endpoint.name,
        max_input_tokens=_HOSTED_EMBEDDER_INPUT_TOKENS if endpoint.is_hosted else _EMBEDDER_INPUT_TOKENS,
        answer_format=EMBEDDING_FORMAT,
        base_url=endpoint.url if endpoint.is_custom else "",
    )


def get_known_scoring(config: ModelConfig, endpoint: Endpoint, store: ServerStore) -> Scoring | None:
    """Return the mode that the provider requires, the user forced or a probe detected, or None."""
    if endpoint.provider == "anthropic":
        if config.scoring == "logprobs":
            raise InputError(f"--scoring logprobs is not supported by {endpoint.name}. Omit --scoring.")
        return "stated"
    return store.load_scoring(endpoint) if config.scoring == "auto" else config.scoring
