import numpy as np
import pytest

from prefer.evaluation import metrics
from prefer.evaluation.comparison import compute_accuracy_difference, compute_macro_f1_difference


def sample_predictions(rng, row_count, priors):
    """Sample two correlated classifiers, of which the first is better."""
    true_indices, noise = rng.choice(len(priors), (2, row_count), p=priors)
    difficulty = rng.random(row_count)
    other_difficulty = np.where(rng.random(row_count) < 0.7, difficulty, rng.random(row_count))
    first = np.where(difficulty < 0.75, true_indices, noise)
    return true_indices, first, np.where(other_difficulty < 0.65, true_indices, noise)


def compute_differences(true_indices, first, second, class_count):
    return (
        compute_macro_f1_difference(true_indices, first, second, class_count),
        compute_accuracy_difference(first == true_indices, second == true_indices),
    )


@pytest.mark.parametrize(("row_count", "priors"), [(30, [0.5, 0.5]), (150, [0.6, 0.3, 0.1])])
def test_compute_differences_cover_the_population_difference(row_count, priors):
    rng = np.random.default_rng(0)
    population = compute_differences(*sample_predictions(rng, 50_000, priors), len(priors))
    trials = [
        compute_differences(*sample_predictions(rng, row_count, priors), len(priors)) for _ in range(30)
    ]
    for expected, intervals in zip(population, zip(*trials, strict=True), strict=True):
        assert np.mean([interval.low <= expected.value <= interval.high for interval in intervals]) >= 0.9


def test_compute_macro_f1_difference_detects_a_gain_that_unpaired_intervals_miss():
    true_indices = np.arange(200) % 2
    first, second = (true_indices ^ (np.arange(200) < error_count) for error_count in (50, 60))
    unpaired = [metrics.compute_macro_f1_interval(true_indices, indices, 2) for indices in (first, second)]
    assert unpaired[0].low < unpaired[1].high
    for difference in compute_differences(true_indices, first, second, 2):
        assert 0 < difference.low < difference.value == pytest.approx(0.05)


def test_compute_differences_keep_a_wide_interval_for_equal_predictions_on_few_rows():
    indices = np.arange(10) % 2
    for difference in compute_differences(indices, indices, indices, 2):
        assert difference.low < -0.15 and difference.value == 0 and difference.high > 0.15
