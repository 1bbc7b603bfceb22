"""True and predicted labels as indicator matrices, with the metrics of single-label and multi-label tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from prefer.classifier.predictor import Predictions
from prefer.core.labels import LabelEncoder, normalize_label
from prefer.core.results import Interval
from prefer.core.task import Label
from prefer.evaluation import metrics
from prefer.evaluation import multi_label_metrics as multi_label
from prefer.evaluation.comparison import compute_macro_f1_difference

LABEL_SET_TYPES = (list, tuple, set, frozenset)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The rows of a single-label task. Both matrices have the shape (row_count, class_count)."""

    true_indicators: np.ndarray
    predicted_indicators: np.ndarray
    has_prediction: np.ndarray

    @property
    def is_correct(self) -> np.ndarray:
        """A mask of the rows whose prediction is entirely correct."""
        return (self.true_indicators == self.predicted_indicators).all(axis=1) & self.has_prediction

    @property
    def indices(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The true indices, predicted indices and class count that the single-label metrics take."""
        predicted_indices = np.where(self.has_prediction, self.predicted_indicators.argmax(axis=1), -1)
        return self.true_indicators.argmax(axis=1), predicted_indices, self.true_indicators.shape[1]

    @property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.true_indicators, self.predicted_indicators, self.has_prediction

    def select_rows(self, selection: np.ndarray) -> Self:
        """Return the rows that a mask or an array of indices selects."""
        return type(self)(*(array[selection] for array in self._arrays))

    def count_predictions(self) -> np.ndarray:
        """Count each class's predictions, with one false positive for each failed row."""
        failed_counts = metrics.assign_failed_predictions(metrics.compute_confusion_matrix(*self.indices))
        return self.predicted_indicators.sum(axis=0) + failed_counts

    def compute_scores(self) -> dict[str, float]:
        """Return each headline score by its ``--json`` key."""
        accuracy = float(self.is_correct.mean())
        return {"macro_f1": metrics.compute_macro_f1(*self.indices), "accuracy": accuracy}

    def compute_intervals(self) -> dict[str, Interval]:
        """Return the scores of `compute_scores` with their intervals."""
        accuracy = metrics.compute_wilson_interval(int(self.is_correct.sum()), len(self.has_prediction))
        return {"macro_f1": metrics.compute_macro_f1_interval(*self.indices), "accuracy": accuracy}

    def compute_f1_differences(self, other: Self) -> dict[str, Interval]:
        """Return each F1 score minus that of ``other``, which has the same true labels."""
        true_indices, indices, class_count = self.indices
        return {"macro_f1": compute_macro_f1_difference(true_indices, indices, other.indices[1], class_count)}

    def predict_constant(self) -> Self:
        """Return the outcomes of the best constant prediction, which is the baseline."""
        predicted_indicators = np.zeros_like(self.true_indicators)
        predicted_indicators[:, self._select_constant_classes()] = True
        return type(self)(self.true_indicators, predicted_indicators, np.ones_like(self.has_prediction))

    def _select_constant_classes(self) -> np.ndarray:
        return np.atleast_1d(self.true_indicators.sum(axis=0).argmax())


class MultiLabelOutcomes(Outcomes):
    """The rows of a multi-label task."""

    @property
    def _imputed(self) -> np.ndarray:
        return multi_label.impute_failed_predictions(*self._arrays)

    def count_predictions(self) -> np.ndarray:
        return self._imputed.sum(axis=0)

    def compute_scores(self) -> dict[str, float]:
        micro_f1, macro_f1 = multi_label.compute_f1_scores(self.true_indicators, self._imputed)
        return {"micro_f1": micro_f1, "macro_f1": macro_f1, "accuracy": float(self.is_correct.mean())}

    def compute_intervals(self) -> dict[str, Interval]:
        return multi_label.compute_multi_label_scores(*self._arrays)._asdict()

    def compute_f1_differences(self, other: Self) -> dict[str, Interval]:
        differences = multi_label.compute_f1_differences(self.true_indicators, self._imputed, other._imputed)
        return dict(zip(("micro_f1", "macro_f1"), differences, strict=True))

    def _select_constant_classes(self) -> np.ndarray:
        """Return the most frequent classes, as many as maximize micro-F1."""
        counts = self.true_indicators.sum(axis=0)
        order = np.argsort(-counts, kind="stable")
        totals = counts.sum() + len(self.true_indicators) * np.arange(1, len(order) + 1)
        return order[: (counts[order].cumsum() / totals).argmax() + 1]


def encode_indicators(
    known_classes: Sequence[Label], labels: Sequence[Any]
) -> tuple[list[Label], np.ndarray]:
    """Return ``known_classes`` followed by the unknown labels, and the indicator matrix of ``labels``."""
    encoder, classes = LabelEncoder(known_classes), list(known_classes)
    unknown_indices: dict[str, int] = {}
    row_indices, class_indices = [], []
    for row_index, item in enumerate(labels):
        if item is None:
            continue
        for label in item if isinstance(item, LABEL_SET_TYPES) else [item]:
            if (index := encoder.find_index(label)) is None:
                index = unknown_indices.setdefault(normalize_label(label), len(classes))
                if index == len(classes):
                    classes.append(label)
            row_indices.append(row_index)
            class_indices.append(index)
    indicators = np.zeros((len(labels), len(classes)), dtype=bool)
    indicators[row_indices, class_indices] = True
    return classes, indicators


def build_outcomes(
    true_indicators: np.ndarray, predictions: Predictions, classes: Sequence[Label]
) -> Outcomes:
    """Pair ``true_indicators`` with ``predictions``. Both get a column for each of ``classes``."""
    true_indicators = np.pad(true_indicators, [(0, 0), (0, len(classes) - true_indicators.shape[1])])
    _, predicted_indicators = encode_indicators(classes, predictions.labels)
    outcomes_type = MultiLabelOutcomes if predictions.rule.is_multi_label else Outcomes
    return outcomes_type(true_indicators, predicted_indicators, predictions.has_label)
