"""Provider-independent calls and responses."""

from dataclasses import dataclass, field

from prefer.core.results import Floats, Status, Usage
from prefer.models.remote.pricing import TokenCounts
from prefer.models.types import NO_USAGE, Failure

CUT_OFF = Failure(Status.CUT_OFF, "the response reached its token limit")


@dataclass(frozen=True)
class ApiCall:
    """A chat completion of one text, or, with ``is_embedding``, the embeddings of several."""

    texts: tuple[str, ...]
    max_tokens: int = 0
    temperature: float = 0.0
    seed: int = 0
    stop: tuple[str, ...] = ()
    schema: str = ""
    logprobs: bool = False
    is_embedding: bool = False


@dataclass(frozen=True)
class SampledToken:
    """One generated token and its top alternatives. ``probability`` is None if the server gave none."""

    token: bytes
    probability: float | None
    alternatives: dict[bytes, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ApiResponse:
    """The result of a call. ``failure`` says why it is incomplete, and ``usage`` covers all attempts."""

    text: str = ""
    token_counts: TokenCounts | None = None
    failure: Failure | None = None
    has_thinking: bool = False
    sampled_tokens: tuple[SampledToken, ...] = ()
    vectors: tuple[Floats, ...] = ()
    usage: Usage = NO_USAGE

    def has_status(self, *statuses: Status) -> bool:
        """Return whether the call failed with one of ``statuses``."""
        return self.failure is not None and self.failure.status in statuses
