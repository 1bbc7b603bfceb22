import math

import pytest

from prefer.core.errors import InputError
from prefer.models.config import RuntimeConfig


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("price", 1),
        ("price", (1, -1)),
        ("max_cost", math.nan),
        ("max_calls", "3"),
        ("max_concurrency", 0),
        ("timeout", 0),
        ("device", "gpu"),
        ("embedder_price", -1),
    ],
)
def test_runtime_config_names_the_invalid_parameter(name, value):
    with pytest.raises(InputError, match=f"^{name} must be .* got "):
        RuntimeConfig(**{name: value})
