"""Model selection, server addresses and spending limits. These come from the user, never from a file."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Literal, get_args

from prefer.core.errors import InputError

AUTO_MODEL = "auto"  # one of the next two, by the language of the rows
DEFAULT_MODEL = "google/flan-t5-large"
MULTILINGUAL_MODEL = "intfloat/multilingual-e5-large-instruct"
DEFAULT_WRITER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_EMBEDDER = "intfloat/e5-small-v2"
DEFAULT_MAX_CONCURRENCY = 64
PROVIDER_NAMES = ("openai", "ollama", "anthropic")
_OPTIONAL_MINIMUMS = {"max_cost": 0, "max_calls": 0, "embedder_price": 0, "max_concurrency": 1}

Device = Literal["auto", "cpu", "cuda", "mps"]


@dataclass(frozen=True)
class RuntimeConfig:
    """Server addresses, limits, the cache switch and the device. It names API keys and never holds one.

    ``price`` and ``writer_price`` are (input, output) pairs in USD per million tokens. ``embedder_price``
    is one such number, as embeddings have no output tokens.
    """

    base_url: str | None = None
    api_key_env: str | None = None
    writer_base_url: str | None = None
    writer_api_key_env: str | None = None
    price: tuple[float, float] | None = None
    writer_price: tuple[float, float] | None = None
    max_cost: float | None = None
    max_calls: int | None = None
    max_concurrency: int | None = None
    timeout: float = 120.0
    cache: bool = True
    device: Device = "auto"
    embedder_base_url: str | None = None
    embedder_api_key_env: str | None = None
    embedder_price: float | None = None

    def __post_init__(self) -> None:
        for name, price in (("price", self.price), ("writer_price", self.writer_price)):
            if price is not None and not (isinstance(price, Sized) and len(price) == 2):
                expected = "two numbers (USD per million input and output tokens)"
                raise InputError(f"{name} must be {expected}, got {price!r}.")
            for amount in () if price is None else price:
                _check_minimum(name, amount, 0)
        for name, minimum in _OPTIONAL_MINIMUMS.items():
            if (value := getattr(self, name)) is not None:
                _check_minimum(name, value, minimum)
        _check_minimum("timeout", self.timeout, 0)
        if self.timeout == 0:
            raise InputError(f"timeout must be greater than 0, got {self.timeout!r}.")
        if self.device not in get_args(Device):
            raise InputError(f"device must be one of {', '.join(get_args(Device))}, got {self.device!r}.")


@dataclass(frozen=True)
class ModelConfig:
    """A model as the user selects it for a fit. ``Models`` resolves it into a ``ModelSpec``."""

    name: str
    scoring: Literal["auto", "logprobs", "stated"] = "auto"
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    max_input_tokens: int | None = None


def is_remote_model(name: str) -> bool:
    """Return whether ``name`` has a provider prefix, as in ``openai:NAME``."""
    provider, separator, _ = name.partition(":")
    return bool(separator) and provider in PROVIDER_NAMES


def _check_minimum(name: str, value: float, minimum: int) -> None:
    try:
        is_valid = value >= minimum  # False for NaN
    except TypeError:
        is_valid = False
    if not is_valid:
        raise InputError(f"{name} must be a number of at least {minimum}, got {value!r}.")
