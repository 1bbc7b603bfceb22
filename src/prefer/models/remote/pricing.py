"""Token prices: the user's, or those bundled with genai-prices. Nothing is fetched."""

from dataclasses import dataclass
from functools import lru_cache

from prefer.core.errors import InputError
from prefer.models.remote.endpoint import Endpoint


@dataclass(frozen=True)
class TokenCounts:
    """``input`` includes the tokens read from and written to the provider's prompt cache."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


@lru_cache(maxsize=4096)
def compute_cost(endpoint: Endpoint, tokens: TokenCounts) -> float | None:
    """Return the cost in USD, or None if the price is unknown."""
    if endpoint.price is not None:
        return (endpoint.price[0] * tokens.input + endpoint.price[1] * tokens.output) / 1e6
    if endpoint.is_loopback:
        return 0.0 if endpoint.provider == "ollama" and not endpoint.model.endswith("cloud") else None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    try:
        calculation = genai_prices.calc_price(usage, endpoint.model, provider_api_url=endpoint.url)
    except LookupError:
        return None
    return float(calculation.total_price) or None  # a model listed without prices is not free


def compute_max_cost(endpoint: Endpoint, input_tokens: int, output_tokens: int) -> float:
    """Return the highest possible cost, including any surcharge for writing to the prompt cache."""
    cases = (TokenCounts(input_tokens, output_tokens, cache_write=count) for count in (0, input_tokens))
    return max(compute_cost(endpoint, tokens) or 0.0 for tokens in cases)


def has_known_price(endpoint: Endpoint) -> bool:
    """Return whether costs can be computed for ``endpoint``."""
    return compute_cost(endpoint, TokenCounts(1, 1)) is not None


def check_price(endpoint: Endpoint, max_cost: float | None) -> None:
    """Raise ``InputError`` if ``max_cost`` cannot be enforced."""
    if max_cost is not None and not has_known_price(endpoint):
        raise InputError(
            f"--max-cost needs a price, and none is known for {endpoint.name} at {endpoint.host}. Pass "
            f"{endpoint.flag_prefix}price in USD per million tokens, or use --max-calls."
        )
