"""Selection of the confidence threshold at which predictions reach a target accuracy.

This is fixed-sequence testing: thresholds are tested in descending order with an exact binomial test, up to
the first failure, so one significance level covers them all. The threshold 0 has a separate test, so that a
few confident errors do not hide a classifier that needs no threshold.

It assumes that new rows come from the test distribution and that accuracy does not decrease with the
threshold. The confidences need not be calibrated.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from prefer.core.errors import InputError
from prefer.core.results import Interval
from prefer.evaluation.json_result import JsonResult
from prefer.evaluation.metrics import compute_wilson_interval

SIGNIFICANCE_LEVEL = 0.05
_SEQUENCE_SIGNIFICANCE_LEVEL = 0.04  # the remainder goes to the test of the threshold 0
_THRESHOLD_GRID = np.arange(10_002) / 10_000  # four decimals, so the printed threshold is the tested one
_MIN_COVERAGE_DIVISOR = 10  # a target met on a tenth of the rows may become significant with more rows


@dataclass(frozen=True)
class Threshold(JsonResult):
    """The result of a threshold search on ``row_count`` test rows.

    ``min_confidence``, ``coverage`` (the fraction of rows at or above it) and ``accuracy`` (on those rows)
    are None unless ``outcome`` is ``"reached"``.
    """

    target: float
    row_count: int
    outcome: Literal["reached", "too_few_rows", "not_reached", "unfinished"]
    min_confidence: float | None = None
    coverage: Interval | None = None
    accuracy: float | None = None
    json_keys = ("target", "rows", "outcome", "min_confidence", "coverage", "accuracy")

    def describe(self) -> str:
        """Return sentences that state the outcome and the next step."""
        target = f"{self.target * 100:.8g}% accuracy"
        if self.coverage is not None:
            action = f"predict with --min-confidence {self.min_confidence:g}"
            return (
                f"For {target}, {action if self.min_confidence else 'keep every label'}. "
                f"That covers {self.coverage.value:.0%} of rows (95% interval {self.coverage.low:.0%} to "
                f"{self.coverage.high:.0%}), with {self.accuracy:.1%} accuracy on the covered test rows. "
                f"With {1 - SIGNIFICANCE_LEVEL:.0%} confidence, the target holds on new rows like these."
            )
        if self.outcome == "unfinished":
            return f"No threshold was selected for {target}: the budget ended before every row was predicted."
        if self.outcome == "not_reached":
            return (
                f"No threshold reaches {target} on these test rows. "
                "Choose a lower target, or fit with more labels or a stronger model."
            )
        min_row_count = _compute_min_row_count(self.target)
        reason = "Some thresholds reach it on these rows, but not significantly."
        if self.row_count < min_row_count:
            reason = f"Even with no errors it takes {min_row_count:,} rows that get a label."
        return (
            f"There are too few test rows ({self.row_count:,}) to tell whether {target} can be reached. "
            f"{reason} Label more rows, or choose a lower target."
        )


def find_threshold(confidences: np.ndarray, is_correct: np.ndarray, target: float) -> Threshold:
    """Find the lowest threshold whose accuracy is significantly above ``target``. NaN is never covered."""
    from scipy.special import bdtrc

    if not 0 < target < 1:
        raise InputError(f"target must be an accuracy between 0 and 1, such as 0.9, got {target!r}.")
    row_count, min_row_count = len(confidences), _compute_min_row_count(target)
    thresholds, covered_counts, correct_counts = compute_coverage_curve(confidences, is_correct)
    # A first test on min_row_count rows would fail at one error, so its size grows with row_count.
    first_test_size = max(min_row_count, math.isqrt(row_count * min_row_count // 2))
    start = int(np.searchsorted(covered_counts, first_test_size))
    p_values = bdtrc(correct_counts - 1, covered_counts, target)
    is_significant = np.zeros(len(thresholds), dtype=bool)
    is_significant[start:] = np.logical_and.accumulate(p_values[start:] <= _SEQUENCE_SIGNIFICANCE_LEVEL)
    is_significant[-1:] |= p_values[-1:] <= SIGNIFICANCE_LEVEL - _SEQUENCE_SIGNIFICANCE_LEVEL
    if is_significant.any():
        index = np.flatnonzero(is_significant)[-1]
        coverage = compute_wilson_interval(int(covered_counts[index]), row_count)
        accuracy = float(correct_counts[index] / covered_counts[index])
        return Threshold(target, row_count, "reached", float(thresholds[index]), coverage, accuracy)
    has_coverage = covered_counts >= min(min_row_count, row_count // _MIN_COVERAGE_DIVISOR)
    meets_target = (has_coverage & (correct_counts >= target * covered_counts)).any()
    is_inconclusive = row_count < min_row_count or meets_target
    return Threshold(target, row_count, "too_few_rows" if is_inconclusive else "not_reached")


def compute_coverage_curve(
    confidences: np.ndarray, is_correct: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct thresholds in descending order, and the covered and correct row counts of each."""
    has_label = ~np.isnan(confidences)
    excluding_indices = np.searchsorted(_THRESHOLD_GRID, confidences[has_label], side="right")
    grid_indices, groups = np.unique(excluding_indices, return_inverse=True)
    thresholds = _THRESHOLD_GRID[np.append(0, grid_indices)[:-1]]
    correct_counts = np.bincount(groups[is_correct[has_label]], minlength=len(grid_indices))
    return thresholds[::-1], np.bincount(groups)[::-1].cumsum(), correct_counts[::-1].cumsum()


def _compute_min_row_count(target: float) -> int:
    """Return the smallest test set on which zero errors are significant for ``target``."""
    return math.ceil(math.log(_SEQUENCE_SIGNIFICANCE_LEVEL) / math.log(target))
