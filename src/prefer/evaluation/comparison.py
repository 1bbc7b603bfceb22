"""The paired comparison of two classifiers on the same rows."""

import math
from dataclasses import dataclass

import numpy as np

from prefer.core.results import Interval
from prefer.evaluation import metrics
from prefer.evaluation.json_result import JsonResult


@dataclass(frozen=True)
class Comparison(JsonResult):
    """The evaluated classifier's scores minus the other's, on ``row_count`` rows that neither trained on.

    The differences are None without such rows, and ``micro_f1`` for a single-label task.
    ``other_failed_count`` counts the other's failed rows.
    """

    row_count: int
    other_failed_count: int
    macro_f1: Interval | None = None
    accuracy: Interval | None = None
    micro_f1: Interval | None = None
    json_keys = ("rows", "other_failed", "micro_f1_difference", "macro_f1_difference", "accuracy_difference")

    def format_summary(self) -> str:
        """State which classifier is better, by micro-F1 for a multi-label task and otherwise by macro-F1."""
        name, difference = ("micro-F1", self.micro_f1) if self.micro_f1 else ("macro-F1", self.macro_f1)
        if difference is None:
            return "No row can be compared: each is a training row of either classifier, or over the budget."
        if difference.low <= 0 <= difference.high:
            return f"The {name} interval includes 0, so these rows do not show which classifier is better."
        direction = "higher" if difference.low > 0 else "lower"
        return f"This classifier has a significantly {direction} {name} than the other."


def compute_accuracy_difference(is_correct: np.ndarray, is_other_correct: np.ndarray) -> Interval:
    """Return the paired accuracy difference with a Wald interval, after adding one win and one loss."""
    win_count = int((is_correct & ~is_other_correct).sum())
    loss_count = int((~is_correct & is_other_correct).sum())
    adjusted_count = len(is_correct) + 2
    center = (win_count - loss_count) / adjusted_count
    variance = ((win_count + loss_count + 2) / adjusted_count - center**2) / adjusted_count
    half_width = metrics.NORMAL_QUANTILE * math.sqrt(variance)
    difference = (win_count - loss_count) / len(is_correct)
    return metrics.build_interval(difference, center - half_width, center + half_width, minimum=-1)


def compute_macro_f1_difference(
    true_indices: np.ndarray, predicted_indices: np.ndarray, other_indices: np.ndarray, class_count: int
) -> Interval:
    """Return the paired macro-F1 difference with a Bayesian bootstrap interval.

    One win and one loss are added, divided among the classes, so that equal predictions on a few rows do not
    give an interval of zero width.
    """
    triples = np.column_stack([true_indices, predicted_indices, other_indices])
    cells, counts = np.unique(triples, axis=0, return_counts=True)
    classes = np.unique(true_indices)
    incorrect = np.roll(classes, 1) if len(classes) > 1 else np.array([-1])
    wins, losses = np.array([classes, classes, incorrect]).T, np.array([classes, incorrect, classes]).T
    cells = np.vstack([cells, wins, losses])
    concentrations = np.append(counts, np.full(2 * len(classes), 1 / len(classes)))
    difference = 0.0
    samples = np.zeros(metrics.BOOTSTRAP_SAMPLE_COUNT)
    for column, sign in ((1, 1), (2, -1)):
        confusion = metrics.compute_confusion_matrix(true_indices, triples[:, column], class_count)
        difference += sign * float(np.nanmean(metrics.compute_class_f1(confusion)))
        samples += sign * _sample_macro_f1(cells[:, 0], cells[:, column], concentrations, confusion)
    return metrics.build_difference_interval(difference, samples)


def _sample_macro_f1(
    true_indices: np.ndarray, predicted_indices: np.ndarray, concentrations: np.ndarray, confusion: np.ndarray
) -> np.ndarray:
    """Bootstrap macro-F1. The fixed seed gives both classifiers the same weights, which pairs the samples."""
    rng, class_count = np.random.default_rng(0), len(confusion)
    is_present = ~np.isnan(metrics.compute_class_f1(confusion))
    failure_fractions = metrics.compute_failure_fractions(confusion)
    is_correct, columns = true_indices == predicted_indices, predicted_indices % (class_count + 1)
    samples = np.empty(metrics.BOOTSTRAP_SAMPLE_COUNT)
    for index in range(len(samples)):
        weights = rng.standard_gamma(concentrations)
        true_positives = np.bincount(true_indices, weights * is_correct, class_count)
        column_sums = np.bincount(columns, weights, class_count + 1)
        predicted_sums = column_sums[:-1] + column_sums[-1] * failure_fractions
        denominators = np.bincount(true_indices, weights, class_count) + predicted_sums
        samples[index] = np.mean(2 * true_positives[is_present] / denominators[is_present])
    return samples
