"""Evaluation of a classifier on labelled rows. A row that gets no label counts as wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prefer.classifier.ensemble import Classifier
from prefer.classifier.predictor import Predictions, Predictor
from prefer.core.errors import InputError
from prefer.core.formatting import quote_values
from prefer.core.results import Interval, Status
from prefer.core.task import Label, Row, Task
from prefer.evaluation import metrics, scores
from prefer.evaluation.agreement import MISSING_INDEX, Agreement, compute_agreement, compute_kappa
from prefer.evaluation.comparison import Comparison, compute_accuracy_difference
from prefer.evaluation.json_result import encode_result
from prefer.evaluation.notes import generate_notes
from prefer.evaluation.outcomes import LABEL_SET_TYPES, Outcomes, build_outcomes, encode_indicators
from prefer.evaluation.overlap import find_training_rows
from prefer.evaluation.threshold import Threshold, find_threshold
from prefer.models import Models

_MAX_UNKNOWN_LABEL_FRACTION = 0.5  # above this, the labels probably come from the wrong column


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate`.

    Attributes
    ----------
    macro_f1, accuracy : Interval
        The scores with their 95% intervals. For a multi-label task, accuracy is exact match.
    micro_f1 : Interval or None
        Set for a multi-label task.
    ece : float
        The expected calibration error of the rows' confidences.
    baseline : Baseline
        The scores of the best constant prediction.
    classes : tuple of ClassScore
        The classifier's classes, followed by any test labels that it does not know.
    confusion : ndarray of shape (n_classes, n_classes + 1), or None
        Row counts by true and predicted class, for a single-label task. The last column counts failed rows.
    calibration, coverage, stages : tuple
        The reliability diagram, the accuracy-coverage curve and the scores after each stage.
    outcomes : Outcomes
        The true and predicted labels, with one column for each of ``classes``.
    is_training_row : ndarray of shape (n_rows,)
    predictions : Predictions
    failure_detail : str
        The server's last error message, if every row failed.
    weighted_kappa : float or None
        Quadratic weighted kappa, for an ordinal task.
    agreement : Agreement or None
        Set by ``coder_labels``.
    comparison : Comparison or None
        Set by ``against``.
    """

    macro_f1: Interval
    accuracy: Interval
    micro_f1: Interval | None
    ece: float
    baseline: scores.Baseline
    classes: tuple[scores.ClassScore, ...]
    confusion: np.ndarray | None
    calibration: tuple[scores.CalibrationBin, ...]
    coverage: tuple[scores.CoveragePoint, ...]
    stages: tuple[scores.StageScore, ...]
    outcomes: Outcomes
    is_training_row: np.ndarray
    predictions: Predictions
    failure_detail: str
    weighted_kappa: float | None
    agreement: Agreement | None
    comparison: Comparison | None = None

    def __repr__(self) -> str:
        values = "".join(f"{key}={getattr(self, key).value:.3f}, " for key in self.score_names)
        baseline = f"baseline_accuracy={self.baseline.accuracy:.3f}"
        return f"Evaluation(row_count={self.row_count}, {values}{baseline})"

    @property
    def row_count(self) -> int:
        """The number of test rows."""
        return len(self.predictions)

    @property
    def is_multi_label(self) -> bool:
        """Whether a row may have any number of labels."""
        return self.predictions.rule.is_multi_label

    @property
    def score_names(self) -> dict[str, str]:
        """The display name of each headline score, by attribute name."""
        return metrics.get_score_names(self.is_multi_label)

    @property
    def is_correct(self) -> np.ndarray:
        """A mask of the correctly predicted rows."""
        return self.outcomes.is_correct

    @property
    def unfamiliar_count(self) -> int:
        """The number of rows with the status ``unfamiliar``, which are scored like any other."""
        return self.predictions.statuses.count(Status.UNFAMILIAR)

    @property
    def keys_at_baseline(self) -> list[str]:
        """The scores that do not exceed those of ``baseline``. Exact match is not compared."""
        keys = ("micro_f1" if self.is_multi_label else "accuracy", "macro_f1")
        return [key for key in keys if getattr(self, key).value <= getattr(self.baseline, key)]

    @property
    def beats_baseline(self) -> bool:
        """Whether macro-F1 and accuracy (micro-F1 for a multi-label task) exceed those of ``baseline``."""
        return not self.keys_at_baseline

    @property
    def exceeded_budget(self) -> bool:
        """Whether the budget ended before every row was predicted."""
        return Status.BUDGET in self.predictions.statuses

    @property
    def is_complete(self) -> bool:
        """Whether no row failed for a transient reason: the budget or a request error."""
        return {Status.BUDGET, Status.ERROR}.isdisjoint(self.predictions.statuses)

    @property
    def notes(self) -> list[str]:
        """Warnings that qualify the scores."""
        return list(generate_notes(self))

    def threshold(self, target: float) -> Threshold:
        """Find the confidence threshold that reaches a target accuracy, ignoring training rows.

        Parameters
        ----------
        target : float
            The accuracy to reach, between 0 and 1.

        Returns
        -------
        Threshold
        """
        is_held_out = ~self.is_training_row
        if self.exceeded_budget:
            return Threshold(target, int(is_held_out.sum()), "unfinished")
        return find_threshold(self.predictions.confidences[is_held_out], self.is_correct[is_held_out], target)

    def find_top_confusions(self, max_count: int) -> list[tuple[Label, Label, int]]:
        """Return the most frequent errors as (missed label, incorrectly predicted label, row count)."""
        errors = self.outcomes.select_rows(~self.is_correct)
        is_true, is_predicted = errors.true_indicators, errors.predicted_indicators
        counts = (is_true & ~is_predicted).T.astype(float) @ (is_predicted & ~is_true)
        pairs = sorted(np.argwhere(counts).tolist(), key=lambda pair: -counts[*pair])[:max_count]
        return [(self.classes[i].label, self.classes[j].label, int(counts[i, j])) for i, j in pairs]

    def to_frame(self) -> Any:
        """Return a pandas data frame of each label's rows, precision, recall, f1, ece and failed count."""
        try:
            import pandas as pd
        except ImportError:
            raise InputError("to_frame() requires pandas. Run: pip install pandas") from None
        frame = pd.DataFrame([score.to_json() for score in self.classes]).set_index("label")
        frame["failed"] = [sum(score.failures.values()) for score in self.classes]
        score_types = dict.fromkeys(("precision", "recall", "f1", "ece"), float)
        return frame.drop(columns="failures").astype(score_types)

    def to_json(self) -> dict[str, Any]:
        """Return the scores under the keys of ``prefer evaluate --json``."""
        result: dict[str, Any] = {"rows": self.row_count}
        for key in ("micro_f1", "macro_f1", "accuracy"):
            score = getattr(self, key)
            result |= {key: score and score.value, f"{key}_interval": score and [score.low, score.high]}
        result |= {
            "failed": len(self.predictions.failed),
            "unfamiliar": self.unfamiliar_count,
            "training_rows": int(self.is_training_row.sum()),
            "confusion": None if self.confusion is None else self.confusion.tolist(),
        }
        summary_keys = ("ece", "baseline", "beats_baseline", "weighted_kappa")
        detail_keys = ("classes", "calibration", "coverage", "stages", "agreement", "comparison", "notes")
        return result | {key: encode_result(getattr(self, key)) for key in summary_keys + detail_keys}


def evaluate(
    classifier: Classifier,
    rows: Sequence[Row],
    labels: Sequence[Any],
    models: Models,
    *,
    coder_labels: Mapping[str, Sequence[Any]] | None = None,
    against: Classifier | None = None,
) -> Evaluation:
    """Score a classifier on labelled rows, with the same model calls as a prediction.

    Parameters
    ----------
    classifier : Classifier
        The ``classifier_`` of a fitted estimator.
    rows : sequence of tuple of str
        One cell for each of the classifier's input fields.
    labels : sequence
        The true label of each row, or its list of labels for a multi-label classifier.
    models : Models
        The runtime that makes the calls.
    coder_labels : mapping of str to sequence, optional
        Each coder's label for each row, or None where that coder gave none.
    against : Classifier, optional
        Another classifier with the same input fields, for a paired comparison.

    Returns
    -------
    Evaluation
    """
    task, coder_labels = classifier.task, coder_labels or {}
    _validate_labels(len(rows), labels, coder_labels, task.is_multi_label)
    classes, true_indicators = encode_indicators(task.labels, labels)
    _validate_known_labels(classes, len(task.labels), true_indicators)
    other_rows = _align_rows(rows, task, against.task) if against else rows
    predictor = Predictor(classifier, models)
    other_predictor = Predictor(against, models) if against else None

    predictor.start_progress("Scoring the test rows", len(rows))
    models.progress.start_batch(len(rows))
    stages = []
    for depth, predictions in enumerate(predictor.predict_stages(rows), start=1):
        outcomes = build_outcomes(true_indicators, predictions, classes)
        reached_fraction = float(np.mean(predictions.depths == depth))
        stages.append(scores.StageScore(reached_fraction, **outcomes.compute_scores()))
    models.progress.end_batch()

    intervals, is_correct = outcomes.compute_intervals(), outcomes.is_correct
    confidences = predictions.confidences
    scale_size = len(task.labels) if task.is_ordinal and not task.is_multi_label else None
    evaluation = Evaluation(
        macro_f1=intervals["macro_f1"],
        accuracy=intervals["accuracy"],
        micro_f1=intervals.get("micro_f1"),
        ece=metrics.compute_calibration_error(confidences, is_correct),
        baseline=scores.compute_baseline(classes, outcomes),
        classes=scores.compute_class_scores(classes, outcomes, predictions),
        confusion=None if task.is_multi_label else metrics.compute_confusion_matrix(*outcomes.indices),
        calibration=scores.compute_calibration_bins(confidences, is_correct),
        coverage=scores.compute_coverage_points(confidences, is_correct),
        stages=tuple(stages),
        outcomes=outcomes,
        is_training_row=find_training_rows(rows, classifier.record.fingerprints),
        predictions=predictions,
        failure_detail=models.get_last_failure_detail() if len(predictions.failed) == len(rows) else "",
        weighted_kappa=compute_kappa(*outcomes.indices[:2], scale_size) if scale_size else None,
        agreement=_compare_coders(coder_labels, predictions, scale_size) if coder_labels else None,
    )
    if other_predictor:
        evaluation = replace(
            evaluation, comparison=_compare_predictor(evaluation, other_predictor, other_rows)
        )
    models.progress.start_activity("")
    return evaluation


def _validate_labels(
    row_count: int, labels: Sequence[Any], coder_labels: Mapping[str, Sequence[Any]], is_multi_label: bool
) -> None:
    if not row_count:
        raise InputError("rows is empty. Pass at least one labelled row.")
    counts = {f"coder_labels[{coder!r}]": len(column) for coder, column in coder_labels.items()}
    for name, count in ({"labels": len(labels)} | counts).items():
        if count != row_count:
            raise InputError(f"{name} has {count:,} items and rows has {row_count:,}. Pass one for each row.")
    for index, label in enumerate(labels):
        if label is None:
            raise InputError(f"labels[{index}] is None. Label that row, or remove it.")
        if isinstance(label, LABEL_SET_TYPES) != is_multi_label:
            expected = "a list of labels" if is_multi_label else "one label"
            raise InputError(f"labels[{index}] is {label!r}. This classifier takes {expected} for each row.")


def _validate_known_labels(classes: Sequence[Label], known_count: int, indicators: np.ndarray) -> None:
    if indicators[:, known_count:].sum() > _MAX_UNKNOWN_LABEL_FRACTION * indicators.sum():
        raise InputError(
            "Most test rows have a label that the classifier does not know "
            f"({quote_values(classes[known_count:])}). "
            f"Its classes are {quote_values(classes[:known_count])}. Check the label column and its spelling."
        )


def _compare_coders(
    coder_labels: Mapping[str, Sequence[Any]], predictions: Predictions, scale_size: int | None
) -> Agreement:
    """A rating is the class index on an ordinal scale, and otherwise identifies a distinct label set."""
    labels = [label for column in (*coder_labels.values(), predictions.labels) for label in column]
    _, indicators = encode_indicators(predictions.classes, labels)
    ratings = (
        indicators.argmax(axis=1) if scale_size else np.unique(indicators, axis=0, return_inverse=True)[1]
    )
    ratings[[label is None for label in labels]] = MISSING_INDEX
    *columns, predicted_indices = ratings.reshape(-1, len(predictions))
    predicted_indices[~predictions.has_label] = -1
    return compute_agreement(dict(zip(coder_labels, columns, strict=True)), predicted_indices, scale_size)


def _align_rows(rows: Sequence[Row], task: Task, other_task: Task) -> Sequence[Row]:
    """Reorder the cells of ``rows`` for ``other_task``. The name of a single field is not significant."""
    if other_task.is_multi_label != task.is_multi_label:
        raise InputError(
            "Only one of the classifier and against is multi-label. Compare two of the same kind."
        )
    fields, other_fields = task.fields, other_task.fields
    if len(fields) == len(other_fields) == 1:
        return rows
    if not set(other_fields) <= set(fields):
        raise InputError(
            f"against reads the fields {quote_values(other_fields)}, and the test rows have "
            f"{quote_values(fields)}. Compare classifiers that read the same fields."
        )
    indices = [fields.index(field) for field in other_fields]
    return [tuple(row[index] for index in indices) for row in rows]


def _compare_predictor(evaluation: Evaluation, other: Predictor, rows: Sequence[Row]) -> Comparison:
    """Compare on the rows that neither classifier trained on, and that were within the budget for both."""
    is_training_row = find_training_rows(rows, other.classifier.record.fingerprints)
    indices = np.flatnonzero(~is_training_row & ~evaluation.is_training_row)
    other.start_progress("Scoring with the other classifier", len(indices))
    other_predictions = other.predict([rows[index] for index in indices.tolist()])
    statuses = [evaluation.predictions.statuses[index] for index in indices.tolist()]
    is_paired = (np.array([statuses, other_predictions.statuses], dtype=str) != Status.BUDGET).all(axis=0)
    if not is_paired.any():
        return Comparison(0, len(other_predictions.failed))
    classes, _ = encode_indicators([score.label for score in evaluation.classes], other_predictions.labels)
    true_indicators = evaluation.outcomes.true_indicators
    outcomes = build_outcomes(true_indicators, evaluation.predictions, classes).select_rows(
        indices[is_paired]
    )
    other_outcomes = build_outcomes(true_indicators[indices], other_predictions, classes).select_rows(
        is_paired
    )
    differences = outcomes.compute_f1_differences(other_outcomes)
    differences["accuracy"] = compute_accuracy_difference(outcomes.is_correct, other_outcomes.is_correct)
    return Comparison(int(is_paired.sum()), len(other_predictions.failed), **differences)
