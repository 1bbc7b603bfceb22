"""Classification metrics and their 95% intervals. A predicted class index of -1 marks a failed row."""

import heapq
import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from prefer.core.results import Interval

CALIBRATION_BIN_COUNT = 10
BOOTSTRAP_SAMPLE_COUNT = 1000
TAIL_PROBABILITY = 0.025  # on each side of a 95% interval
NORMAL_QUANTILE = 1.959964  # at 1 - TAIL_PROBABILITY

type Average = Callable[[np.ndarray, np.ndarray], np.ndarray]


def get_score_names(is_multi_label: bool) -> dict[str, str]:
    """Return the display name of each headline score by its ``--json`` key, the primary score first."""
    if is_multi_label:
        return {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "accuracy": "Exact match"}
    return {"macro_f1": "Macro-F1", "accuracy": "Accuracy"}


def compute_confusion_matrix(
    true_indices: ArrayLike, predicted_indices: ArrayLike, class_count: int
) -> np.ndarray:
    """Count rows by true class (matrix rows) and predicted class (columns, the last for failed rows)."""
    confusion = np.zeros((class_count, class_count + 1), dtype=int)
    np.add.at(confusion, (np.asarray(true_indices, dtype=int), np.asarray(predicted_indices, dtype=int)), 1)
    return confusion


def assign_failed_predictions(confusion: np.ndarray) -> np.ndarray:
    """Return, for each class, the number of failed rows that count as its false positives.

    Each failed row takes the incorrect class that lowers macro-F1 most, so a content filter that removes
    only hard rows cannot raise precision. F1 is convex in the false positives, so the greedy choice is exact.
    """
    true_positives, failed_counts = confusion.diagonal(), confusion[:, -1]
    denominators, failed_count = _compute_f1_denominators(confusion), int(failed_counts.sum())

    def iterate_f1_changes(index: int) -> Iterator[tuple[float, int]]:
        start = denominators[index]
        for denominator in range(start, start + failed_count - failed_counts[index]):
            yield -true_positives[index] / (denominator * (denominator + 1)), index

    changes = heapq.merge(*map(iterate_f1_changes, np.flatnonzero(denominators).tolist()))
    assigned_indices = np.array([index for _, index in islice(changes, failed_count)], dtype=int)
    return np.bincount(assigned_indices, minlength=len(confusion))


def _compute_f1_denominators(confusion: np.ndarray) -> np.ndarray:
    return confusion.sum(axis=1) + confusion[:, :-1].sum(axis=0)


def compute_failure_fractions(confusion: np.ndarray) -> np.ndarray:
    """Return the fraction of the failed rows that `assign_failed_predictions` assigns to each class."""
    return assign_failed_predictions(confusion) / max(int(confusion[:, -1].sum()), 1)


def compute_class_f1(confusion: np.ndarray) -> np.ndarray:
    """Return each class's F1, or NaN for a class that is neither a true nor a predicted label."""
    denominators = _compute_f1_denominators(confusion) + assign_failed_predictions(confusion)
    return 2 * confusion.diagonal() / np.where(denominators > 0, denominators, np.nan)


def compute_macro_f1(true_indices: ArrayLike, predicted_indices: ArrayLike, class_count: int) -> float:
    """Return the mean F1 of the classes that occur in ``true_indices`` or ``predicted_indices``."""
    confusion = compute_confusion_matrix(true_indices, predicted_indices, class_count)
    return float(np.nanmean(compute_class_f1(confusion)))


def compute_majority_baseline(class_counts: ArrayLike) -> tuple[int, float, float]:
    """Return the index of the most frequent class, and the accuracy and macro-F1 of always predicting it."""
    counts = np.asarray(class_counts)
    majority_count, row_count = int(counts.max()), int(counts.sum())
    majority_f1 = 2 * majority_count / (majority_count + row_count)
    return int(counts.argmax()), majority_count / row_count, majority_f1 / int(np.count_nonzero(counts))


def assign_confidence_bins(confidences: ArrayLike) -> np.ndarray:
    """Return the index of each confidence's equal-width calibration bin."""
    bin_indices = (np.asarray(confidences) * CALIBRATION_BIN_COUNT).astype(int)
    return np.minimum(bin_indices, CALIBRATION_BIN_COUNT - 1)


def compute_calibration_error(confidences: ArrayLike, is_correct: ArrayLike) -> float:
    """Return the expected calibration error.

    A failed row (NaN confidence) adds the maximum gap of 1, so the result is an upper bound on the error
    under any prediction for that row.
    """
    gaps = np.asarray(confidences, dtype=float) - np.asarray(is_correct, dtype=float)
    is_failed = np.isnan(gaps)
    bin_gaps = np.bincount(assign_confidence_bins(np.asarray(confidences)[~is_failed]), gaps[~is_failed])
    return float((np.abs(bin_gaps).sum() + is_failed.sum()) / len(gaps))


def compute_wilson_interval(success_count: int, trial_count: int) -> Interval:
    """Return a proportion with its Wilson score interval."""
    proportion, shrinkage = success_count / trial_count, NORMAL_QUANTILE**2 / trial_count
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) / (1 + shrinkage)
    return build_interval(proportion, center - half_width, center + half_width)


def compute_accuracy_interval(true_indices: ArrayLike, predicted_indices: ArrayLike) -> Interval:
    """Return the accuracy with its Wilson score interval."""
    is_correct = np.asarray(true_indices) == np.asarray(predicted_indices)
    return compute_wilson_interval(int(is_correct.sum()), len(is_correct))


def compute_macro_f1_interval(
    true_indices: ArrayLike,
    predicted_indices: ArrayLike,
    class_count: int,
    *,
    true_classes_only: bool = False,
) -> Interval:
    """Return macro-F1 with a Bayesian bootstrap interval, sampled from the confusion counts.

    With ``true_classes_only``, a class that no row has is not averaged, but predicting it is an error.
    """
    confusion = compute_confusion_matrix(true_indices, predicted_indices, class_count)
    rng, class_f1 = np.random.default_rng(0), compute_class_f1(confusion)
    is_present = confusion.any(axis=1) if true_classes_only else ~np.isnan(class_f1)
    shape = (BOOTSTRAP_SAMPLE_COUNT, int(is_present.sum()))
    true_positives = rng.standard_gamma(confusion.diagonal()[is_present], shape)
    errors = _sample_error_weights(confusion, rng)[:, is_present]
    pseudocounts = rng.standard_gamma(1 / shape[1], shape)
    macro_f1 = float(class_f1[is_present].mean())
    return build_f1_interval(macro_f1, average_macro_f1, true_positives, errors, pseudocounts)


def build_f1_interval(
    value: float,
    average_f1: Average,
    true_positives: np.ndarray,
    errors: np.ndarray,
    pseudocounts: np.ndarray,
) -> Interval:
    """Bound ``value`` from bootstrap samples of each class's counts.

    As in the Clopper-Pearson interval, the lower bound adds one incorrect row and the upper bound one correct
    row, divided among the classes by ``pseudocounts``. A perfect score on ten rows keeps a wide interval.
    """
    low_samples = average_f1(true_positives, errors + pseudocounts + np.roll(pseudocounts, 1, axis=1))
    high_samples = average_f1(true_positives + pseudocounts, errors)
    # With few rows per class, the samples underestimate the score as the score underestimates the true value.
    bias = max(value - average_f1(true_positives, errors).mean(), 0)
    high = np.quantile(high_samples, 1 - TAIL_PROBABILITY) + 2 * bias
    return build_interval(value, np.quantile(low_samples, TAIL_PROBABILITY), high)


def build_difference_interval(difference: float, samples: np.ndarray) -> Interval:
    """Bound a difference of two scores by the quantiles of its bootstrap samples."""
    low, high = np.quantile(samples, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    return build_interval(difference, low, high, minimum=-1)


def average_macro_f1(true_positives: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return macro-F1 from counts whose last axis is the class."""
    return (2 * true_positives / (2 * true_positives + errors)).mean(axis=-1)


def _sample_error_weights(confusion: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the weight of each class's false negatives and false positives in each bootstrap sample."""
    column_count = confusion.shape[1]
    rows, columns = np.nonzero(np.triu(confusion, 1) + np.tril(confusion, -1))
    errors = np.zeros((BOOTSTRAP_SAMPLE_COUNT, column_count))
    for sample in errors:
        weights = rng.standard_gamma(confusion[rows, columns])
        sample += np.bincount(rows, weights, column_count) + np.bincount(columns, weights, column_count)
    return errors[:, :-1] + np.outer(errors[:, -1], compute_failure_fractions(confusion))


def build_interval(value: float, low: float, high: float, minimum: float = 0.0) -> Interval:
    """Clip the bounds so that they contain ``value`` and lie between ``minimum`` and 1."""
    return Interval(value, float(np.clip(low, minimum, value)), float(np.clip(high, value, 1)))
