"""Summary statistics of a column's values."""

import re
from collections import Counter
from collections.abc import Iterable
from statistics import median
from typing import Any

from prefer.core.labels import is_numeric, normalize_text
from prefer.tables.table import format_cell

TRUE_FLAGS = frozenset(("1", "1.0", "true", "yes", "y", "x", "✓", "✔"))
FALSE_FLAGS = frozenset(("0", "0.0", "false", "no", "n"))
FLAGS = TRUE_FLAGS | FALSE_FLAGS
PREFIX_LENGTH = 300  # Long cells are profiled by their prefix, which bounds the time per cell.

_BINARY_VALUES = FLAGS - {"yes", "no", "y", "n"}
_MIN_MATCHING_FRACTION = 0.8  # Tolerates a few missing-value markers in a column of numbers or identifiers.
_MAX_CATEGORICAL_DISTINCT_FRACTION = 0.67
_MAX_CATEGORICAL_LENGTH = 60
_IDENTIFIER = re.compile(r"(?=(?:\D*\d){3})[a-z0-9#_./:\-]{3,40}")
_UNSPACED_LETTER = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


def count_words(text: str) -> int:
    """Count words. In scripts without spaces, two letters count as one word."""
    return max(len(text.split()), len(_UNSPACED_LETTER.findall(text)) // 2)


class ColumnProfile:
    """Statistics of the non-empty ``cells`` of a column, or of the single ``labels`` that they hold."""

    def __init__(self, cells: Iterable[Any], labels: Iterable[str] | None = None) -> None:
        self.cells = list(map(_normalize_cell, cells))
        self.values = list(filter(None, self.cells if labels is None else map(_normalize_cell, labels)))
        self.counts = Counter(self.values)
        self.median_word_count = median(map(count_words, self.values or [""]))
        self.median_length = median(map(len, self.values or [""]))
        self.is_numeric = sum(map(is_numeric, self.values)) > _MIN_MATCHING_FRACTION * len(self.values)
        self.is_binary = bool(self.values) and self.counts.keys() <= _BINARY_VALUES
        self.is_sparse = len(self.values) < len(self.cells) / 2
        has_repeats = 0 < len(self.counts) <= _MAX_CATEGORICAL_DISTINCT_FRACTION * len(self.values)
        self.is_categorical = has_repeats and self.median_length <= _MAX_CATEGORICAL_LENGTH

    @property
    def is_identifier(self) -> bool:
        """Whether the values are numbers, dates or codes such as ``TCK-1042``."""
        code_count = sum(_IDENTIFIER.fullmatch(value) is not None for value in self.values)
        return self.is_numeric or code_count > _MIN_MATCHING_FRACTION * len(self.values)

    def is_equivalent(self, other: ColumnProfile) -> bool:
        """Return whether the two columns' cells map one to one, as a code and its name do."""
        pairs = set(zip(self.cells, other.cells, strict=True))
        return len(pairs) == len(set(self.cells)) == len(set(other.cells))


def _normalize_cell(cell: Any) -> str:
    if isinstance(cell, list) and len(cell) < 2:
        cell = next(iter(cell), None)
    return normalize_text(format_cell(cell)[:PREFIX_LENGTH])
