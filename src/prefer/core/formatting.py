"""Formatting of counts, lists and values in notes and error messages."""

from collections.abc import Iterable, Mapping
from typing import Any


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, such as ``1,200 rows`` or ``1 class``."""
    suffix = "" if count == 1 else "es" if noun.endswith(("ss", "ch", "x")) else "s"
    return f"{count:,} {noun}{suffix}"


def format_counts(counts: Mapping[Any, int]) -> str:
    """Format the non-zero counts in descending order, such as ``3 empty, 1 error``."""
    ranked_counts = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {name}" for name, count in ranked_counts if count)


def format_list(items: Iterable[object], max_items: int = 5, separator: str = ", ") -> str:
    """Join the first ``max_items`` items and count the others, such as ``2, 3 and 7 more``."""
    texts = [str(item) for item in items]
    omitted_count = len(texts) - max_items
    return separator.join(texts[:max_items]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def quote_value(value: object, max_length: int = 40) -> str:
    """Quote a value on one line, truncated to ``max_length`` characters, with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= max_length else text[: max_length - 3] + "...")


def quote_values(values: Iterable[object], max_items: int = 5) -> str:
    """Quote and join values, such as ``'billing', 'delivery' and 3 more``."""
    return format_list(map(quote_value, values), max_items)
