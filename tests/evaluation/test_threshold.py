import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefer.core.errors import InputError
from prefer.evaluation.threshold import compute_coverage_curve, find_threshold

ACCURACY_CURVES = {
    "calibrated": lambda confidence: confidence,
    "overconfident": lambda confidence: 0.5 + 0.9 * (confidence - 0.5),
    "just_below_target": lambda confidence: np.full_like(confidence, 0.899),
    "oscillating": lambda confidence: 0.9 + 0.09 * np.sin(60 * confidence),
    "confident_errors": lambda confidence: np.where(confidence > 0.97, 0.8, confidence),
}


@pytest.mark.parametrize("row_count", [100, 1000])
@pytest.mark.parametrize("level_count", [20, 2000])
@pytest.mark.parametrize("curve", ACCURACY_CURVES)
def test_find_threshold_misses_the_target_in_at_most_five_percent_of_trials(curve, level_count, row_count):
    rng, trial_count = np.random.default_rng(0), 400
    population = 1 - 0.5 * np.linspace(0, 1, level_count) ** 2
    accuracies, miss_count = ACCURACY_CURVES[curve](population), 0
    for _ in range(trial_count):
        indices = rng.integers(level_count, size=row_count)
        threshold = find_threshold(population[indices], rng.random(row_count) < accuracies[indices], 0.9)
        if threshold.outcome == "reached":
            miss_count += accuracies[population >= threshold.min_confidence].mean() < 0.9
    standard_error = (0.05 * 0.95 / trial_count) ** 0.5
    assert miss_count / trial_count <= 0.05 + 2 * standard_error


def test_find_threshold_approaches_the_optimum_on_many_rows():
    rng = np.random.default_rng(0)
    confidences = rng.uniform(0.5, 1, 20_000)
    thresholds = [find_threshold(confidences, rng.random(20_000) < confidences, 0.9) for _ in range(11)]
    assert 0.8 <= np.median([threshold.min_confidence for threshold in thresholds]) < 0.82
    threshold = thresholds[0]
    assert threshold.coverage.value == np.mean(confidences >= threshold.min_confidence)
    assert f"--min-confidence {threshold.min_confidence}" in threshold.describe()


def test_find_threshold_needs_31_correct_rows_for_90_percent():
    below, at = (find_threshold(np.full(size, 0.7), np.ones(size, bool), 0.9) for size in (30, 31))
    assert below.outcome == "too_few_rows" and "takes 31" in below.describe()
    assert (at.min_confidence, at.coverage.value) == (0, 1)
    assert "keep every label" in at.describe()


def test_find_threshold_distinguishes_inconclusive_from_not_reached():
    confidences = np.full(100, 0.9)
    assert find_threshold(confidences, np.arange(100) < 92, 0.9).outcome == "too_few_rows"
    assert find_threshold(confidences, np.arange(100) < 60, 0.9).outcome == "not_reached"
    assert find_threshold(np.full(100, np.nan), np.zeros(100, bool), 0.9).coverage is None
    assert find_threshold(np.zeros(0), np.zeros(0, bool), 0.9).outcome == "too_few_rows"


def test_find_threshold_returns_zero_despite_a_few_confident_errors():
    threshold = find_threshold(np.linspace(1, 0.5, 30), np.arange(30) >= 2, 0.7)
    assert (threshold.min_confidence, threshold.accuracy) == (0, 28 / 30)


def test_find_threshold_does_not_cover_failed_rows():
    threshold = find_threshold(np.repeat([0.8, np.nan], 50), np.repeat([True, False], 50), 0.9)
    assert threshold.coverage.value == 0.5


@given(
    st.lists(st.tuples(st.floats(0, 1) | st.sampled_from([0.5, 0.7, 1.0, np.nan]), st.booleans()), min_size=1)
)
def test_compute_coverage_curve_counts_the_rows_at_each_printed_threshold(rows):
    confidences, is_correct = map(np.array, zip(*rows, strict=True))
    for threshold, *counts in zip(*compute_coverage_curve(confidences, is_correct), strict=True):
        is_covered = confidences >= float(f"{threshold:g}")
        assert counts == [is_covered.sum(), is_correct[is_covered].sum()]


@pytest.mark.parametrize("target", [0, 1, 90, float("nan")])
def test_find_threshold_rejects_a_target_out_of_range(target):
    with pytest.raises(InputError, match="between 0 and 1"):
        find_threshold(np.ones(5), np.ones(5, bool), target)
