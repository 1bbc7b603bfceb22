"""Requests, results and the backend protocol. Calls take batches and return failures as values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from prefer.core.results import Floats, Status, Usage
from prefer.core.task import Message
from prefer.models.config import ModelConfig

NO_USAGE = Usage()
Scoring = Literal["logprobs", "stated"]
Role = Literal["scorer", "writer", "embedder"]


@dataclass(frozen=True)
class ModelSpec:
    """Everything that a model's results depend on. It is saved with a classifier, so it holds no API key.

    ``base_url`` records a custom server for error messages only: a saved file never selects a host.
    ``answer_format`` is appended to each scoring message; for an embedder it identifies the pooling.
    """

    name: str
    revision: str = ""
    precision: str = ""
    scoring: Scoring = "logprobs"
    max_input_tokens: int = 512
    answer_format: str = ""
    base_url: str = ""


@dataclass(frozen=True)
class ScoreRequest:
    """A message and the answers to score.

    ``backward`` marks a message that asks which answer can be ruled out. ``seed`` enables sampling under
    stated scoring; log-probabilities do not depend on it.
    """

    message: Message
    answers: tuple[str, ...]
    backward: bool = False
    return_hidden_state: bool = False
    seed: int | None = None


@dataclass(frozen=True)
class GenerationRequest:
    """A message to answer in free text.

    The response starts with ``prefill``, ends before any of ``stop`` and follows the JSON ``schema``, each
    only where the backend supports it. A response fails, and is not cached, if it lacks
    ``required_substring``, or if it reaches ``max_tokens`` without ``allow_truncation``.
    """

    message: Message
    seed: int = 0
    max_tokens: int = 200
    temperature: float = 0.0
    prefill: str = ""
    stop: tuple[str, ...] = ()
    schema: str = ""
    required_substring: str = ""
    allow_truncation: bool = False


@dataclass(frozen=True)
class Scores:
    """A finite log-probability for each answer. ``shortened`` marks a truncated input."""

    logprobs: Floats
    hidden_state: Floats | None = None
    shortened: bool = False
    usage: Usage = NO_USAGE


@dataclass(frozen=True)
class Generation:
    """Generated text. ``shortened`` marks a truncated input."""

    text: str
    shortened: bool = False
    usage: Usage = NO_USAGE


@dataclass(frozen=True)
class Embedding:
    """A vector of unit length. ``shortened`` marks a truncated input."""

    vector: Floats
    shortened: bool = False
    usage: Usage = NO_USAGE


@dataclass(frozen=True)
class Failure:
    """The reason that one request has no result. Errors that affect every request raise ``ModelError``."""

    status: Status
    detail: str = ""
    usage: Usage = NO_USAGE


type Result = Scores | Generation | Embedding
type ResultCallback[T] = Callable[[int, T | Failure], None]


@dataclass(frozen=True)
class BackendCapabilities:
    """What a backend supports. ``preferred_batch_size`` is in rows."""

    is_remote: bool
    returns_hidden_states: bool
    supports_prefill: bool
    preferred_batch_size: int


@dataclass(frozen=True)
class ModelProfile:
    """What a dry run needs to know about an in-process model."""

    max_input_tokens: int
    count_tokens: Callable[[str], int]
    parameter_count: float


class Backend(Protocol):
    """A local or remote model, without deduplication or caching.

    Each batch method calls ``on_result(index, result)`` once per input, in any order and from any thread,
    as soon as the result exists, so that the cache stores it before an interrupt can discard it.
    """

    @property
    def spec(self) -> ModelSpec:
        """The specification that the backend was opened with."""

    def render_request(self, request: ScoreRequest) -> str:
        """Return the exact text that the model receives, after truncation."""

    def count_tokens(self, text: str) -> int:
        """Return the token count that is compared with ``spec.max_input_tokens``."""

    def score_requests(self, requests: Sequence[ScoreRequest], on_result: ResultCallback[Scores]) -> None:
        """Compute the log-probabilities of each request's answers."""

    def generate_texts(
        self, requests: Sequence[GenerationRequest], on_result: ResultCallback[Generation]
    ) -> None:
        """Generate a response to each request."""

    def embed_texts(
        self, texts: Sequence[str], on_result: ResultCallback[Embedding], instruction: str = ""
    ) -> None:
        """Embed each text. Only instruction-following embedders use ``instruction``."""


class BackendFactory(Protocol):
    """Resolves model names and opens their backends, for models that are not reached over HTTP."""

    def get_capabilities(self, name: str) -> BackendCapabilities:
        """Return the model's capabilities without a download or a call."""

    def is_embedding_model(self, name: str) -> bool:
        """Return whether the model only embeds text, without downloading its weights."""

    def validate_model(self, name: str, revision: str) -> None:
        """Raise ``InputError`` if the model cannot be used."""

    def inspect_model(self, config: ModelConfig, revision: str) -> ModelProfile:
        """Describe the model without loading its weights."""

    def estimate_parameter_count(self, name: str, revision: str) -> float:
        """Estimate the weights that multiply each token, for any kind of model, without loading them."""

    def resolve_spec(self, config: ModelConfig, role: Role) -> ModelSpec:
        """Resolve every automatic setting of ``config``."""

    def open_backend(self, spec: ModelSpec) -> Backend:
        """Create the backend for ``spec``."""
