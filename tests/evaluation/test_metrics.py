from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, f1_score

from prefer.evaluation import metrics

INDEX_PAIRS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40)


@given(INDEX_PAIRS)
def test_compute_macro_f1_matches_scikit_learn(pairs):
    true_indices, predicted_indices = zip(*pairs, strict=True)
    expected = f1_score(true_indices, predicted_indices, average="macro", zero_division=0)
    assert metrics.compute_macro_f1(true_indices, predicted_indices, 5) == pytest.approx(expected)
    matrix = confusion_matrix(true_indices, predicted_indices, labels=[0, 1, 2, 3, 4, -1])[:5]
    assert (metrics.compute_confusion_matrix(true_indices, predicted_indices, 5) == matrix).all()
    interval = metrics.compute_macro_f1_interval(true_indices, predicted_indices, 5)
    assert 0 <= interval.low <= interval.value == pytest.approx(expected)
    assert interval.low < interval.high <= 1


@given(INDEX_PAIRS, st.lists(st.integers(0, 4), min_size=1, max_size=3))
def test_compute_macro_f1_interval_scores_failed_rows_as_the_worst_predictions(pairs, failed_classes):
    true_indices, predicted_indices = map(list, zip(*pairs, (0, 0), (1, 1), strict=True))
    true_indices += failed_classes
    completions = product({*true_indices, *predicted_indices}, repeat=len(failed_classes))
    minimum = min(
        metrics.compute_macro_f1(true_indices, [*predicted_indices, *tail], 5) for tail in completions
    )
    interval = metrics.compute_macro_f1_interval(
        true_indices, predicted_indices + [-1] * len(failed_classes), 5
    )
    assert interval.low <= interval.value == pytest.approx(minimum)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40))
def test_compute_majority_baseline_equals_the_scores_of_a_constant_prediction(true_indices):
    class_index, accuracy, macro_f1 = metrics.compute_majority_baseline(
        np.bincount(true_indices, minlength=5)
    )
    constant = [class_index] * len(true_indices)
    assert accuracy == max(map(true_indices.count, range(5))) / len(true_indices)
    assert accuracy == metrics.compute_accuracy_interval(true_indices, constant).value
    assert macro_f1 == metrics.compute_macro_f1(true_indices, constant, 5)  # exactly, so a tie is no win


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 1), (7, 10), (50, 50), (333, 1000)])
def test_compute_wilson_interval_matches_scipy(success_count, trial_count):
    interval = metrics.compute_wilson_interval(success_count, trial_count)
    expected = binomtest(success_count, trial_count).proportion_ci(method="wilson")
    assert (interval.low, interval.high) == pytest.approx(expected, abs=1e-6)


def test_compute_macro_f1_interval_is_wide_for_a_perfect_score_on_few_rows():
    small, large = (metrics.compute_macro_f1_interval([0, 1] * size, [0, 1] * size, 2) for size in (5, 500))
    assert small.low < 0.75 and large.low > 0.99 and small.high == large.high == 1


@pytest.mark.parametrize(("row_count", "priors"), [(30, [0.5, 0.5]), (60, [0.9, 0.1]), (200, [0.2] * 5)])
def test_compute_macro_f1_interval_covers_the_population_score(row_count, priors):
    rng = np.random.default_rng(0)

    def sample_predictions(size):
        true_indices, noise = rng.choice(len(priors), (2, size), p=priors)
        return true_indices, np.where(rng.random(size) < 0.7, true_indices, noise), len(priors)

    expected = metrics.compute_macro_f1(*sample_predictions(200_000))
    intervals = [metrics.compute_macro_f1_interval(*sample_predictions(row_count)) for _ in range(60)]
    assert np.mean([interval.low <= expected <= interval.high for interval in intervals]) >= 0.9
    assert np.mean([interval.high - interval.low for interval in intervals]) < 3 / row_count**0.5


def test_compute_calibration_error_weights_bins_by_row_count():
    # One bin has confidence 0.975 and accuracy 0.5, and the other confidence 0.55 and accuracy 1.
    error = metrics.compute_calibration_error([1.0, 0.95, 0.55], [True, False, True])
    assert error == pytest.approx((2 * 0.475 + 0.45) / 3)


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=2, max_size=30))
def test_compute_calibration_error_never_decreases_with_a_failed_row(rows):
    confidences, is_correct = map(list, zip(*rows, strict=True))
    error = metrics.compute_calibration_error([np.nan, *confidences[1:]], [False, *is_correct[1:]]) + 1e-9
    assert error >= metrics.compute_calibration_error(confidences, is_correct)
    assert error >= metrics.compute_calibration_error(confidences[1:], is_correct[1:])
