import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

from prefer.evaluation.multi_label_metrics import compute_f1_differences, compute_multi_label_scores


def draw_indicators(rng, row_count):
    true_indicators = rng.random((row_count, 4)) < [0.5, 0.3, 0.3, 0.2]
    return true_indicators, true_indicators ^ (rng.random((row_count, 4)) < 0.1)


def test_compute_multi_label_scores_matches_sklearn_and_ignores_an_absent_label():
    matrices = draw_indicators(np.random.default_rng(0), 60)
    padded = (np.pad(matrix, [(0, 0), (0, 1)]) for matrix in matrices)
    scores = compute_multi_label_scores(*padded, np.ones(60, dtype=bool))
    assert scores.micro_f1.value == pytest.approx(f1_score(*matrices, average="micro"))
    assert scores.macro_f1.value == pytest.approx(f1_score(*matrices, average="macro"))
    assert scores.accuracy.value == accuracy_score(*matrices)


def test_compute_multi_label_scores_has_intervals_that_cover_the_true_scores():
    rng, cover_counts = np.random.default_rng(0), np.zeros(2)
    population = draw_indicators(rng, 50_000)
    true_scores = [f1_score(*population, average=average) for average in ("micro", "macro")]
    for _ in range(60):
        scores = compute_multi_label_scores(*draw_indicators(rng, 50), np.ones(50, dtype=bool))
        pairs = zip((scores.micro_f1, scores.macro_f1), true_scores, strict=True)
        cover_counts += [interval.low <= score <= interval.high for interval, score in pairs]
    assert cover_counts.min() >= 55


@pytest.mark.parametrize("true_row", [[False, False], [True, False], [True, True]])
def test_compute_multi_label_scores_counts_a_failed_row_as_wrong(true_row):
    indicators = np.array([true_row])
    scores = compute_multi_label_scores(indicators, indicators, np.array([False]))
    assert (scores.micro_f1.value, scores.macro_f1.value, scores.accuracy.value) == (0, 0, 0)


def test_compute_f1_differences_separates_only_different_classifiers():
    true_indicators, predicted_indicators = draw_indicators(np.random.default_rng(0), 100)
    for interval in compute_f1_differences(true_indicators, predicted_indicators, predicted_indicators):
        assert -0.05 < interval.low < interval.value == 0 < interval.high < 0.05
    for interval in compute_f1_differences(true_indicators, true_indicators, predicted_indicators):
        assert 0 < interval.low < interval.value < interval.high
