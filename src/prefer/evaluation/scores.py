"""The parts of an evaluation: scores by class, by stage, by confidence bin and by coverage."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from prefer.classifier.predictor import Predictions
from prefer.core.formatting import quote_values
from prefer.core.results import Interval
from prefer.core.task import Label
from prefer.evaluation import metrics
from prefer.evaluation.json_result import JsonResult
from prefer.evaluation.outcomes import MultiLabelOutcomes, Outcomes
from prefer.evaluation.threshold import compute_coverage_curve

_MAX_COVERAGE_POINT_COUNT = 50


@dataclass(frozen=True)
class Baseline(JsonResult):
    """The scores of always predicting ``label``: the majority class, or the list with the best micro-F1."""

    label: Label | list[Label]
    accuracy: float
    macro_f1: float
    micro_f1: float | None = None
    json_keys = ("label", "accuracy", "macro_f1", "micro_f1")

    def format_summary(self) -> str:
        """Name the constant prediction."""
        return f"always {quote_values(self.label if isinstance(self.label, list) else [self.label])}"


@dataclass(frozen=True)
class ClassScore(JsonResult):
    """One class's metrics, None where undefined.

    ``ece`` is the calibration error of its probability, and ``failures`` counts its failed rows by status.
    """

    label: Label
    row_count: int
    precision: float | None
    recall: float | None
    f1: float | None
    ece: float | None
    failures: dict[str, int]
    json_keys = ("label", "rows", "precision", "recall", "f1", "ece", "failures")


@dataclass(frozen=True)
class StageScore(JsonResult):
    """The metrics of the predictions after one stage, and the fraction of rows that reached that stage."""

    reached_fraction: float
    macro_f1: float
    accuracy: float
    micro_f1: float | None = None
    json_keys = ("micro_f1", "macro_f1", "accuracy", "reached")


@dataclass(frozen=True)
class CalibrationBin(JsonResult):
    """The mean confidence and the accuracy of the rows in one confidence bin."""

    row_count: int
    confidence: float
    accuracy: Interval
    json_keys = ("rows", "confidence", "accuracy")


@dataclass(frozen=True)
class CoveragePoint(JsonResult):
    """The fraction of all rows at or above ``min_confidence``, and the accuracy on those rows."""

    min_confidence: float
    coverage: float
    accuracy: float
    json_keys = ("min_confidence", "coverage", "accuracy")


def compute_baseline(classes: Sequence[Label], outcomes: Outcomes) -> Baseline:
    """Score the best constant prediction for the true labels of ``outcomes``."""
    constant = outcomes.predict_constant()
    labels = list(compress(classes, constant.predicted_indicators[0]))
    label = labels if isinstance(outcomes, MultiLabelOutcomes) else labels[0]
    return Baseline(label, **constant.compute_scores())


def compute_class_scores(
    classes: Sequence[Label], outcomes: Outcomes, predictions: Predictions
) -> tuple[ClassScore, ...]:
    """Compute each class's precision, recall, F1, calibration error and failure counts."""
    class_scores, failed, predicted_counts = [], predictions.failed, outcomes.count_predictions().tolist()
    for index, (label, is_true) in enumerate(zip(classes, outcomes.true_indicators.T, strict=True)):
        row_count, predicted_count = int(is_true.sum()), predicted_counts[index]
        true_positive_count = int(outcomes.predicted_indicators[is_true, index].sum())
        precision = _divide_counts(true_positive_count, predicted_count)
        recall = _divide_counts(true_positive_count, row_count)
        f1 = _divide_counts(2 * true_positive_count, row_count + predicted_count)
        ece = None
        if index < len(predictions.classes):
            ece = metrics.compute_calibration_error(predictions.probabilities[:, index], is_true)
        failures = Counter(status.value for row_index, status in failed.items() if is_true[row_index])
        class_scores.append(ClassScore(label, row_count, precision, recall, f1, ece, dict(failures)))
    return tuple(class_scores)


def _divide_counts(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


def compute_calibration_bins(confidences: np.ndarray, is_correct: np.ndarray) -> tuple[CalibrationBin, ...]:
    """Compute the non-empty bins of the reliability diagram."""
    row_indices = np.flatnonzero(~np.isnan(confidences))
    bin_indices = metrics.assign_confidence_bins(confidences[row_indices])
    bins = []
    for members in (row_indices[bin_indices == index] for index in np.unique(bin_indices)):
        accuracy = metrics.compute_wilson_interval(int(is_correct[members].sum()), len(members))
        bins.append(CalibrationBin(len(members), float(confidences[members].mean()), accuracy))
    return tuple(bins)


def compute_coverage_points(confidences: np.ndarray, is_correct: np.ndarray) -> tuple[CoveragePoint, ...]:
    """Sample the accuracy-coverage curve at evenly spaced coverages."""
    thresholds, covered_counts, correct_counts = compute_coverage_curve(confidences, is_correct)
    if not len(thresholds):
        return ()
    grid = np.linspace(0, covered_counts[-1], _MAX_COVERAGE_POINT_COUNT + 1)[1:]
    curve = np.column_stack([thresholds, covered_counts / len(is_correct), correct_counts / covered_counts])
    return tuple(CoveragePoint(*row) for row in curve[np.unique(covered_counts.searchsorted(grid))].tolist())
