"""Ranges of calls, tokens, cost and time, which dry runs add and scale."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Range:
    """A closed interval."""

    low: float = 0.0
    high: float = 0.0

    def __add__(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high)

    @property
    def midpoint(self) -> float:
        """The mean of both ends."""
        return (self.low + self.high) / 2

    def scale_by(self, low: float, high: float | None = None) -> Range:
        """Multiply each end by its factor. ``high`` defaults to ``low``."""
        return Range(self.low * low, self.high * (low if high is None else high))

    def union_with(self, other: Range) -> Range:
        """Return the smallest range that covers both."""
        return Range(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class Forecast:
    """Expected usage. ``cost`` is in USD, and None if a price is unknown. ``hosts`` would receive text."""

    calls: Range = Range()
    input_tokens: Range = Range()
    output_tokens: Range = Range()
    cost: Range | None = Range()
    seconds: Range = Range()
    hosts: tuple[str, ...] = ()

    def __add__(self, other: Forecast) -> Forecast:
        return self._combine_ranges(other, Range.__add__)

    def union_with(self, other: Forecast) -> Forecast:
        """Return a forecast that covers both alternatives."""
        return self._combine_ranges(other, Range.union_with)

    def scale_by(self, low: float, high: float | None = None) -> Forecast:
        """Repeat the work between ``low`` and ``high`` times. ``high`` defaults to ``low``."""
        if (low if high is None else high) == 0:
            return Forecast()
        return self._combine_ranges(self, lambda value, _: value.scale_by(low, high))

    def _combine_ranges(self, other: Forecast, operation: Callable[[Range, Range], Range]) -> Forecast:
        return Forecast(
            operation(self.calls, other.calls),
            operation(self.input_tokens, other.input_tokens),
            operation(self.output_tokens, other.output_tokens),
            self.cost and other.cost and operation(self.cost, other.cost),
            operation(self.seconds, other.seconds),
            tuple(dict.fromkeys(self.hosts + other.hosts)),
        )
