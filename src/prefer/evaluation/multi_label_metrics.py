"""Multi-label metrics and their 95% intervals, from boolean matrices of shape (row_count, class_count)."""

from typing import NamedTuple

import numpy as np

from prefer.core.results import Interval
from prefer.evaluation import metrics


class MultiLabelScores(NamedTuple):
    """The headline scores. ``accuracy`` is the fraction of rows whose whole label set is correct."""

    micro_f1: Interval
    macro_f1: Interval
    accuracy: Interval


def impute_failed_predictions(
    true_indicators: np.ndarray, predicted_indicators: np.ndarray, has_prediction: np.ndarray
) -> np.ndarray:
    """Make each failed row miss its true labels and predict the incorrect label whose F1 falls most."""
    imputed = predicted_indicators & has_prediction[:, None]
    totals = true_indicators.sum(axis=0) + imputed.sum(axis=0)
    f1_losses = np.where(totals, (true_indicators & imputed).sum(axis=0) / np.maximum(totals, 1) ** 2, -1)
    failed_indices = np.flatnonzero(~has_prediction & ~true_indicators.all(axis=1))
    imputed[failed_indices, np.where(true_indicators[failed_indices], -2, f1_losses).argmax(axis=1)] = True
    return imputed


def compute_f1_scores(true_indicators: np.ndarray, predicted_indicators: np.ndarray) -> list[float]:
    """Return micro-F1 and macro-F1, over the labels that occur. Both are 1 if none does."""
    counts = _split_outcomes(true_indicators, predicted_indicators).sum(axis=1)
    return [float(average_f1(*counts)) if counts.size else 1.0 for average_f1 in _AVERAGES]


def compute_multi_label_scores(
    true_indicators: np.ndarray, predicted_indicators: np.ndarray, has_prediction: np.ndarray
) -> MultiLabelScores:
    """Score the predictions, with a Bayesian bootstrap of rows. A row with no prediction counts as wrong."""
    imputed = impute_failed_predictions(true_indicators, predicted_indicators, has_prediction)
    is_correct = (true_indicators == imputed).all(axis=1)
    accuracy = metrics.compute_wilson_interval(int(is_correct.sum()), len(is_correct))
    true_positives, errors = _sample_outcomes(true_indicators, imputed)
    if not errors.size:
        return MultiLabelScores(Interval(1.0, 0.0, 1.0), Interval(1.0, 0.0, 1.0), accuracy)
    pseudocounts = np.random.default_rng(1).standard_gamma(1 / errors.shape[1], errors.shape)
    micro_f1, macro_f1 = (
        metrics.build_f1_interval(value, average_f1, true_positives, errors, pseudocounts)
        for value, average_f1 in zip(compute_f1_scores(true_indicators, imputed), _AVERAGES, strict=True)
    )
    return MultiLabelScores(micro_f1, macro_f1, accuracy)


def compute_f1_differences(
    true_indicators: np.ndarray, predicted_indicators: np.ndarray, other_indicators: np.ndarray
) -> list[Interval]:
    """Return the paired differences in micro-F1 and macro-F1, with one error added for each side."""
    sides, samples = (predicted_indicators, other_indicators), []
    values = np.subtract(*(compute_f1_scores(true_indicators, side) for side in sides)).tolist()
    for seed, side in enumerate(sides, start=1):
        true_positives, errors = _sample_outcomes(true_indicators, side)
        if not errors.size:
            return [Interval(value, -1.0, 1.0) for value in values]
        pseudocounts = np.random.default_rng(seed).standard_gamma(1 / errors.shape[1], errors.shape)
        samples.append([average_f1(true_positives, errors + 2 * pseudocounts) for average_f1 in _AVERAGES])
    return list(map(metrics.build_difference_interval, values, np.subtract(*samples), strict=True))


def _split_outcomes(true_indicators: np.ndarray, predicted_indicators: np.ndarray) -> np.ndarray:
    """Return the masks of the true positives and of the errors, for the labels that occur."""
    is_present = (true_indicators | predicted_indicators).any(axis=0)
    outcomes = np.array([true_indicators & predicted_indicators, true_indicators ^ predicted_indicators])
    return outcomes[:, :, is_present]


def _sample_outcomes(true_indicators: np.ndarray, predicted_indicators: np.ndarray) -> np.ndarray:
    """Bootstrap the counts of `_split_outcomes`. The fixed seed pairs the samples of two classifiers."""
    rng = np.random.default_rng(0)
    outcomes = _split_outcomes(true_indicators, predicted_indicators).astype(float)
    weights = (rng.standard_exponential(len(true_indicators)) for _ in range(metrics.BOOTSTRAP_SAMPLE_COUNT))
    return np.stack([row_weights @ outcomes for row_weights in weights], axis=1)


def _average_micro_f1(true_positives: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return 2 * true_positives.sum(axis=-1) / (2 * true_positives + errors).sum(axis=-1)


_AVERAGES = (_average_micro_f1, metrics.average_macro_f1)
