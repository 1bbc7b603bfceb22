"""Class counts of a finite population, by prediction-powered inference with power tuning (PPI++).

The estimate of a proportion is ``mean(y) + weight * (population mean(f) - mean(f))``, for the true indicators
``y`` and the scores ``f`` of a simple random sample (Angelopoulos, Duchi and Zrnic, 2023). The paper's normal
interval undercovers when the sample holds few rows of a class or few errors, so a score test is inverted
instead. With a weight of 0, that gives Wilson's interval.
"""

import math
from typing import NamedTuple

import numpy as np

from prefer.core.results import Floats

_Z_SQUARED = 1.959964**2  # for a two-sided 95% interval
_MAX_WEIGHT = 2.0  # above 1 for underconfident scores, but bounded for scores that barely vary
_MIN_REGRESSION_ROW_COUNT = 10  # fewer rows give too noisy a weight
_CONTINUITY_CORRECTION = 0.3  # in rows; offsets the dips in Wilson's coverage where the scores do not help
_PSEUDO_ERROR_COUNT = 3  # a sample with no errors allows about this many (the rule of three)


class CountEstimate(NamedTuple):
    """Each class's estimated count with its 95% interval."""

    value: Floats
    low: Floats
    high: Floats


def compute_scores(probabilities: Floats, indicators: np.ndarray) -> Floats:
    """Average each probability with the decision, which sharpens it. A failed row scores 0."""
    return (np.nan_to_num(probabilities) + indicators) / 2


def estimate_counts(
    indicators: np.ndarray, scores: Floats, score_sums: Floats, population_size: int
) -> CountEstimate:
    """Estimate the counts from a random sample's true ``indicators`` and ``scores``, one column per class.

    ``score_sums`` are over the whole population, which includes the sample.
    """
    sample_size, positive_counts = len(indicators), indicators.sum(axis=0)
    min_counts, max_counts = positive_counts, positive_counts + population_size - sample_size
    if sample_size in (0, population_size):
        return CountEstimate(np.clip(score_sums, min_counts, max_counts), min_counts, max_counts)
    weights, r_squared = _fit_weights(indicators, scores)
    score_gaps = score_sums - population_size * scores.mean(axis=0)
    sample_estimates = population_size * positive_counts / sample_size
    values = np.clip(sample_estimates + weights * score_gaps, min_counts, max_counts)
    critical_value = _Z_SQUARED * (population_size - sample_size) / (population_size - 1)
    positive_ratio = _compute_lower_ratio(indicators, weights * scores, r_squared, critical_value)
    negative_ratio = _compute_lower_ratio(1 - indicators, -weights * scores, r_squared, critical_value)
    low, high = values * positive_ratio, population_size - (population_size - values) * negative_ratio
    low, high = np.maximum(low, min_counts), np.minimum(high, max_counts)
    if sample_size < _MIN_REGRESSION_ROW_COUNT:  # a weight of 1 avoids 100% from three rows of one class
        values = np.clip(sample_estimates + score_gaps, low, high)
    return CountEstimate(values, low, high)


def cover_strata(pooled: CountEstimate, first: CountEstimate, second: CountEstimate) -> CountEstimate:
    """Add the estimates of two strata, whose errors add in quadrature, and cover ``pooled``'s interval."""
    values = first.value + second.value
    low = values - np.hypot(first.value - first.low, second.value - second.low)
    high = values + np.hypot(first.high - first.value, second.high - second.value)
    return CountEstimate(values, np.minimum(low, pooled.low), np.maximum(high, pooled.high))


def round_estimate(estimate: CountEstimate, total: int | None, min_counts: np.ndarray) -> CountEstimate:
    """Round to whole rows, and scale the excess over ``min_counts`` so that the sum is any ``total``."""
    values = np.round(estimate.value)
    excess = np.maximum(estimate.value - min_counts, 0)
    if total is not None and excess.any():
        cumulative_counts = np.round(excess.cumsum() * (total - min_counts.sum()) / excess.sum())
        values = min_counts + np.diff(cumulative_counts, prepend=0)
    low, high = np.minimum(np.round(estimate.low), values), np.maximum(np.round(estimate.high), values)
    return CountEstimate(values.astype(int), low.astype(int), high.astype(int))


def compute_sample_size(margin: float, population_size: int, variance: float = 0.25) -> int:
    """Return the sample size for a proportion within ``margin``. The default ``variance`` is the maximum."""
    scaled_variance = _Z_SQUARED * variance
    denominator = scaled_variance + margin**2 * (population_size - 1)
    return math.ceil(population_size * scaled_variance / denominator)


def estimate_variance(margin: float, sample_size: int, population_size: int) -> float:
    """Invert `compute_sample_size` for a sample that is smaller than the population."""
    return margin**2 * sample_size * (population_size - 1) / (population_size - sample_size) / _Z_SQUARED


def _fit_weights(indicators: np.ndarray, scores: Floats) -> tuple[Floats, Floats]:
    """Return the weights that minimize the variance, and the adjusted fraction of it that they remove."""
    sample_size, class_count = indicators.shape
    if sample_size < _MIN_REGRESSION_ROW_COUNT:
        return np.zeros(class_count), np.zeros(class_count)
    epsilon = 1e-12
    covariances = (indicators * (scores - scores.mean(axis=0))).mean(axis=0)
    weights = np.clip(covariances / (scores.var(axis=0) + epsilon), 0, _MAX_WEIGHT)
    residual_variances = (indicators - weights * scores).var(axis=0)
    residual_fraction = (residual_variances + epsilon) / (indicators.var(axis=0) + epsilon)
    return weights, 1 - residual_fraction * np.where(weights > 0, (sample_size - 1) / (sample_size - 2), 1)


def _compute_lower_ratio(
    indicators: np.ndarray, weighted_scores: Floats, r_squared: Floats, critical_value: float
) -> Floats:
    """Return the smallest ratio ``t`` of the true to the estimated proportion that a score test accepts.

    For ``k`` positive rows, the limit solves ``k * (1 - t) ** 2 = critical_value * variance(t)``, where
    ``variance(t) = dispersion * t ** 2 + slope * t * (1 - t)`` holds under the null hypothesis. ``slope`` is
    1 if the classifier is confidently wrong about the rows that this takes away. It is lower where the
    skewness of the residuals shows that errors go both ways.
    """
    sample_size, counts = len(indicators), indicators.sum(axis=0)
    k = np.maximum(counts - (_CONTINUITY_CORRECTION + 1 / sample_size) * (1 - r_squared), 0)
    k = np.where(counts == 1, k * 0.8, k)  # a single row needs a larger correction to reach 93%
    dispersion = (1 - r_squared) * (1 - k / sample_size)
    residuals = indicators - weighted_scores
    residuals -= residuals.mean(axis=0)
    second_moment = (residuals**2).sum(axis=0) + _PSEUDO_ERROR_COUNT
    skewness = ((residuals**3).sum(axis=0) - _PSEUDO_ERROR_COUNT) / second_moment
    slope = np.clip(2 * dispersion - skewness, 1 - r_squared, 1)
    root = np.sqrt((critical_value * slope) ** 2 + 4 * k * critical_value * dispersion)
    return 2 * k / (2 * k + critical_value * slope + root) * k / np.maximum(counts, 1)
