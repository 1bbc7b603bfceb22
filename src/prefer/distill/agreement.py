"""Out-of-fold agreement between a student and its teacher, and the exit margin of a cascade."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from prefer.classifier.decision import DecisionRule
from prefer.core.results import Floats, Interval
from prefer.evaluation.metrics import compute_wilson_interval

MAX_MACRO_F1_LOSS = 0.01  # Of a cascade, relative to its teacher.
_MAX_CHANGED_FRACTION = 0.02  # Of the teacher's labels, in case its probabilities are poorly calibrated.
# Fractions of the gap between the baseline and full agreement.
_MIN_GAIN_LEARNED = 0.8
_MIN_GAIN_PARTLY = 1 / 3


@dataclass(frozen=True)
class Agreement:
    """How often the student's out-of-fold label equals the teacher's.

    Attributes
    ----------
    row_count : int
        The number of rows that the teacher labelled.
    accuracy : Interval
        The fraction of equal labels, with its 95% interval.
    baseline : float
        The agreement of always predicting the teacher's most frequent label.
    macro_f1 : float
        The student's macro-F1, with the teacher's labels as the truth.
    """

    row_count: int
    accuracy: Interval
    baseline: float
    macro_f1: float

    @property
    def verdict(self) -> Literal["learned", "partly", "not_learned"]:
        """How much of the gap between the baseline and full agreement the student closes."""
        gain, gap = self.accuracy.value - self.baseline, 1 - self.baseline
        if self.accuracy.low <= self.baseline or gain < _MIN_GAIN_PARTLY * gap:
            return "not_learned"
        return "learned" if gain >= _MIN_GAIN_LEARNED * gap else "partly"


def compute_agreement(
    student_logits: Floats,
    is_readable: np.ndarray,
    teacher_probabilities: Floats,
    groups: np.ndarray,
    rule: DecisionRule,
) -> Agreement:
    """Compare the decisions. A row that the student cannot read counts as a disagreement."""
    teacher_labels = _decide_indicators(teacher_probabilities, rule)
    student_labels = (
        _decide_indicators(rule.compute_probabilities(student_logits), rule) & is_readable[:, None]
    )
    is_equal = is_readable & (student_labels == teacher_labels).all(axis=1)
    baseline = np.unique(teacher_labels, axis=0, return_counts=True)[1].max() / len(groups)
    label_counts = student_labels.sum(axis=0) + teacher_labels.sum(axis=0)
    class_f1 = 2 * (student_labels & teacher_labels).sum(axis=0) / np.maximum(label_counts, 1)
    macro_f1 = class_f1.sum() / max(np.count_nonzero(label_counts), 1)
    return Agreement(
        len(groups), compute_fraction_interval(is_equal, groups), float(baseline), float(macro_f1)
    )


def compute_fraction_interval(mask: np.ndarray, groups: np.ndarray) -> Interval:
    """Return the mean of ``mask`` with a Wilson interval in which a near-duplicate group is one trial."""
    fraction, group_count = float(mask.mean()), len(np.unique(groups))
    interval = compute_wilson_interval(round(fraction * group_count), group_count)
    return Interval(fraction, min(interval.low, fraction), max(interval.high, fraction))


def find_exit_margin(
    student_logits: Floats, teacher_probabilities: Floats, rule: DecisionRule
) -> float | None:
    """Return the margin above which the student may replace the teacher, or None if no margin is safe.

    The student takes rows in order of decreasing margin, until the macro-F1 expected under the teacher's
    probabilities has fallen by half of ``MAX_MACRO_F1_LOSS``, or one more error could exceed all of it.
    """
    row_count, margins = len(student_logits), rule.compute_margins(student_logits)
    order = np.argsort(-margins, kind="stable")
    student_labels = _decide_indicators(rule.compute_probabilities(student_logits[order]), rule)
    teacher_labels = _decide_indicators(teacher_probabilities[order], rule)
    losses = _compute_expected_losses(student_labels, teacher_labels, teacher_probabilities[order])
    max_loss = min(MAX_MACRO_F1_LOSS / 2, MAX_MACRO_F1_LOSS - 1 / row_count)
    changed_counts = (student_labels != teacher_labels).any(axis=1).cumsum()
    is_unsafe = (losses > max_loss) | (changed_counts > _MAX_CHANGED_FRACTION * row_count)
    exit_margin = float(margins[order][is_unsafe.argmax()] if is_unsafe.any() else margins.min())
    return exit_margin if max_loss >= 0 and exit_margin < margins.max() else None


def describe_agreement(agreement: Agreement, field_count: int) -> Iterator[str]:
    """Yield the agreement and the advice that follows from it, as sentences."""
    yield (
        f"On {agreement.row_count:,} held-out rows, the student agrees with the teacher on "
        f"{_format_percentage(agreement.accuracy)}. Always predicting the teacher's most frequent label "
        f"agrees on {agreement.baseline:.0%}."
    )
    if agreement.baseline == 1:
        yield "The teacher gave every row one label, so there was nothing to learn. Provide more varied rows."
    elif agreement.verdict == "not_learned":
        yield "The student could not learn this task from these rows. Do not use it alone: keep the teacher."
        yield (
            "A student cannot relate one field to another, as entailment requires."
            if field_count > 1
            else "More rows can help if the words determine the label, but not if the task needs reasoning."
        )
    elif agreement.verdict == "partly":
        yield "The student learned part of the task. More rows should help, as does a cascade."


def describe_cascade(calls_saved: Interval, row_count: int) -> str:
    """Return a sentence on the calls that a cascade saves, or on why it saves none."""
    if calls_saved.value:
        return (
            f"The cascade saves {_format_percentage(calls_saved)} of the teacher's calls. The expected loss "
            f"is under {MAX_MACRO_F1_LOSS} macro-F1, which only test rows can confirm."
        )
    if row_count < 1 / MAX_MACRO_F1_LOSS:
        return (
            f"This cascade saves no calls: it takes {1 / MAX_MACRO_F1_LOSS:.0f} rows to set an exit margin."
        )
    return "This cascade saves no calls: the student differs from the teacher even at its highest confidence."


def _decide_indicators(probabilities: Floats, rule: DecisionRule) -> np.ndarray:
    decisions = rule.decide_labels(probabilities)
    return decisions if rule.is_multi_label else decisions[:, None] == np.arange(len(rule.classes))


def _compute_expected_losses(
    student_labels: np.ndarray, teacher_labels: np.ndarray, probabilities: Floats
) -> Floats:
    """Return the loss in expected macro-F1 once the first 1, 2, 3... rows take the student's labels."""
    changes = student_labels.astype(int) - teacher_labels
    true_positives = (probabilities * teacher_labels).sum(axis=0)
    denominators = probabilities.sum(axis=0) + teacher_labels.sum(axis=0) + 1e-9
    new_true_positives = true_positives + (changes * probabilities).cumsum(axis=0)
    f1_losses = 2 * (
        true_positives / denominators - new_true_positives / (denominators + changes.cumsum(axis=0))
    )
    return f1_losses.sum(axis=1) / max(np.count_nonzero((student_labels | teacher_labels).any(axis=0)), 1)


def _format_percentage(interval: Interval) -> str:
    return f"{interval.value:.0%} (95% interval {interval.low:.0%} to {interval.high:.0%})"
