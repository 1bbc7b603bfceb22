import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import hypergeom, linregress

from prefer.counting import intervals


def estimate_one_class(indicators, scores, score_sum, population_size):
    columns = (np.array(values, dtype=float)[:, None] for values in (indicators, scores))
    return [
        values[0] for values in intervals.estimate_counts(*columns, np.array([score_sum]), population_size)
    ]


def test_estimate_counts_equals_the_regression_estimator():
    generator = np.random.default_rng(0)
    scores = generator.random(2000)
    indicators = generator.random(2000) < scores
    value, low, high = estimate_one_class(indicators, scores, 4500, 10_000)
    line = linregress(scores, indicators.astype(float))
    assert value == pytest.approx(10_000 * (line.intercept + line.slope * 0.45))
    standard_error = np.std(indicators - line.slope * scores) * np.sqrt(0.8 / 2000)
    assert high - low == pytest.approx(2 * 1.96 * 10_000 * standard_error, rel=0.03)


def test_estimate_counts_with_constant_scores_is_wilsons_interval():
    def compute_excess(proportion, count):
        return (count - 50 * proportion) ** 2 - 1.959964**2 * 50 * proportion * (1 - proportion) * 950 / 999

    expected = [
        200,
        1000 * brentq(compute_excess, 0, 0.19, 9.68),
        1000 * brentq(compute_excess, 0.21, 1, 10.32),
    ]
    assert estimate_one_class([1] * 10 + [0] * 40, [0.3] * 50, 300, 1000) == pytest.approx(expected)


@pytest.mark.parametrize("sample_size", [2, 5, 10, 20, 50, 100])
def test_estimate_counts_has_exact_coverage_of_93_percent_without_a_classifier(sample_size):
    counts = np.arange(sample_size + 1)
    indicators = np.arange(sample_size)[:, None] < counts
    estimate = intervals.estimate_counts(indicators, 0.0 * indicators, 0.0 * counts, 5000)
    true_counts = np.r_[:200, 200:2501:7][:, None]
    is_covered = (estimate.low <= true_counts) & (true_counts <= estimate.high)
    assert (hypergeom.pmf(counts, 5000, true_counts, sample_size) * is_covered).sum(axis=1).min() >= 0.93


@pytest.mark.parametrize(
    ("proportion", "error_rate"), [(0.5, 0.1), (0.02, 0.01), (0.1, 0.5), (0.3, 0.9), (0.5, 0.03)]
)
def test_estimate_counts_covers_the_true_count(proportion, error_rate):
    generator = np.random.default_rng(1)
    indicators = generator.random(2000) < proportion
    scores = (indicators ^ (generator.random(2000) < error_rate)).astype(float)
    samples = np.array([generator.choice(2000, 50, replace=False) for _ in range(2000)]).T
    estimate = intervals.estimate_counts(indicators[samples], scores[samples], scores.sum(), 2000)
    assert np.mean((estimate.low <= indicators.sum()) & (indicators.sum() <= estimate.high)) >= 0.93


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 40), st.integers(0, 40), st.integers(0, 1000))
def test_round_estimate_sums_to_the_total_within_the_proven_bounds(sample_size, unchecked_count, seed):
    generator, total = np.random.default_rng(seed), sample_size + unchecked_count
    indicators = np.eye(4, dtype=bool)[generator.integers(3, size=sample_size)]
    scores, counts = generator.dirichlet([0.2] * 4, total), indicators.sum(axis=0)
    estimate = intervals.estimate_counts(indicators, scores[:sample_size], scores.sum(axis=0), total)
    value, low, high = intervals.round_estimate(estimate, total, counts)
    assert value.sum() == total
    assert (np.diff([counts, low, value, high, counts + unchecked_count], axis=0) >= 0).all()


def test_compute_sample_size_matches_cochrans_formula():
    assert [intervals.compute_sample_size(0.05, size) for size in (1, 1000, 10**9)] == [1, 278, 385]


def test_estimate_counts_uses_the_scores_for_the_value_of_a_tiny_sample():
    value, low, high = estimate_one_class([1, 1, 1], [1, 1, 1], 600, 1000)
    assert (value, high) == (600, 1000)
    assert low < 400
