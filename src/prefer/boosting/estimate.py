"""The fit's estimate of its own quality, and the training labels that it contradicts."""

from dataclasses import replace

import numpy as np

from prefer.boosting.context import TrainingResult
from prefer.boosting.training_set import TrainingSet
from prefer.classifier.decision import DecisionRule
from prefer.classifier.record import FitRecord, Suspect
from prefer.evaluation import metrics
from prefer.evaluation.multi_label_metrics import compute_multi_label_scores

_MIN_SUSPECT_CONFIDENCE = 0.85
_MAX_SUSPECT_COUNT = 10


def add_estimate(
    record: FitRecord, training_set: TrainingSet, indices: np.ndarray, result: TrainingResult
) -> FitRecord:
    """Score the out-of-fold predictions for the rows at ``indices``. Near-duplicates count once per label."""
    task, targets, labels = training_set.task, training_set.targets[indices], training_set.labels[indices]
    bias = 0.0 if result.decision_bias is None else result.decision_bias
    rule = DecisionRule(task.labels, bias, task.is_multi_label)
    decisions = rule.decide_labels(result.out_of_fold_probabilities)
    is_answered = np.array([not status.failed for status in result.statuses])
    scored = np.sort(
        np.unique(training_set.groups[indices] * len(task.labels) + labels, return_index=True)[1]
    )
    if task.is_multi_label:
        scores = compute_multi_label_scores(targets[scored], decisions[scored], is_answered[scored])
        return replace(record, micro_f1=scores.micro_f1, macro_f1=scores.macro_f1, accuracy=scores.accuracy)
    predicted = np.where(is_answered, decisions, -1)
    confidences = rule.compute_confidences(result.out_of_fold_probabilities)
    _, baseline_accuracy, baseline_macro_f1 = metrics.compute_majority_baseline(np.bincount(labels[scored]))
    return replace(
        record,
        macro_f1=metrics.compute_macro_f1_interval(
            labels[scored], predicted[scored], len(task.labels), true_classes_only=True
        ),
        accuracy=metrics.compute_accuracy_interval(labels[scored], predicted[scored]),
        baseline_macro_f1=baseline_macro_f1,
        baseline_accuracy=baseline_accuracy,
        suspects=tuple(
            Suspect(int(indices[index]), int(predicted[index]), float(confidences[index]))
            for index in _find_suspects(labels, predicted, confidences)
        ),
    )


def _find_suspects(labels: np.ndarray, predicted: np.ndarray, confidences: np.ndarray) -> list[int]:
    """A class's only row is never a suspect, since nothing supports its label once it is left out."""
    is_contradicted = (predicted >= 0) & (predicted != labels) & (confidences >= _MIN_SUSPECT_CONFIDENCE)
    indices = np.flatnonzero(is_contradicted & (np.bincount(labels)[labels] > 1))
    return sorted(indices.tolist(), key=lambda index: -confidences[index])[:_MAX_SUSPECT_COUNT]
