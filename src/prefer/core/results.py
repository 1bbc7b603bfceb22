"""Result types that every layer shares."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


class Status(StrEnum):
    """The outcome of predicting one row."""

    OK = "ok"
    SHORTENED = "shortened"
    UNFAMILIAR = "unfamiliar"
    UNSURE = "unsure"
    EMPTY = "empty"
    UNREADABLE = "unreadable"
    REFUSED = "refused"
    FILTERED = "filtered"
    TOO_LONG = "too_long"
    CUT_OFF = "cut_off"
    INVALID = "invalid"
    REJECTED = "rejected"
    ERROR = "error"
    BUDGET = "budget"

    @property
    def has_label(self) -> bool:
        """Whether the row receives a label."""
        return self in _LABELLED_STATUSES

    @property
    def failed(self) -> bool:
        """Whether the row has no probabilities. An ``unsure`` row has them, but no label."""
        return self is not Status.UNSURE and self not in _LABELLED_STATUSES


_LABELLED_STATUSES = frozenset({Status.OK, Status.SHORTENED, Status.UNFAMILIAR})


@dataclass(frozen=True)
class Usage:
    """Calls, tokens and cost. ``cost`` is in US dollars, and None when a price is unknown."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    cache_hits: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.cache_hits + other.cache_hits,
        )

    def __sub__(self, other: Usage) -> Usage:
        cost = None if other.cost is None else -other.cost
        return self + Usage(-other.calls, -other.input_tokens, -other.output_tokens, cost, -other.cache_hits)


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float
