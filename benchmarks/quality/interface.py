"""What every method receives and returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from benchmarks.quality.protocol import Target
from prefer.core.results import Floats
from prefer.core.task import Row
from prefer.models import Models
from prefer.models.config import ModelConfig


@dataclass(frozen=True)
class MethodContext:
    """The models and the seed of one cell."""

    models: Models
    scorer: ModelConfig
    writer: str
    seed: int = 0


@dataclass(frozen=True)
class FittedMethod:
    """``predict`` returns each row's prediction (-1 if it failed) and confidence (NaN if it failed)."""

    predict: Callable[[Sequence[Row]], tuple[list[Target], Floats]]
    estimate: float | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_probabilities(
        cls, compute_probabilities: Callable[[Sequence[Row]], Floats], **details: Any
    ) -> Self:
        """Predict the most probable class."""

        def predict(rows: Sequence[Row]) -> tuple[list[Target], Floats]:
            probabilities = compute_probabilities(rows)
            return select_classes(probabilities), probabilities.max(axis=1)

        return cls(predict, details=details)


def select_classes(probabilities: Floats) -> list[int]:
    """Return each row's most probable class, or -1 where its probabilities are NaN."""
    return np.where(np.isnan(probabilities).any(axis=1), -1, probabilities.argmax(axis=1)).tolist()
