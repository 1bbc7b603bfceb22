import numpy as np
import pytest

from prefer.classifier.decision import DecisionRule
from prefer.core.duplicates import group_near_duplicates
from prefer.core.progress import Progress
from prefer.distill.agreement import MAX_MACRO_F1_LOSS, find_exit_margin
from prefer.distill.student import train_student
from prefer.evaluation import metrics

WORDS = [f"w{index}x" for index in range(150)]
WORD_LOGITS = np.random.default_rng(0).normal(0, 1.2, (len(WORDS), 3))
RULE = DecisionRule(("a", "b", "c"))


def generate_rows(row_count, seed, noise_std=0.0, rule=RULE):
    """Return rows, true probabilities and sampled labels. ``noise_std`` is signal that the words lack."""
    generator = np.random.default_rng(seed)
    word_indices = generator.integers(len(WORDS), size=(row_count, 8))
    noise = generator.normal(0, noise_std, (row_count, 3))
    probabilities = rule.compute_probabilities(WORD_LOGITS[word_indices].sum(axis=1) + noise - rule.bias)
    labels = (probabilities.cumsum(axis=1) < generator.random((row_count, 1))).sum(axis=1)
    return [(" ".join(WORDS[index] for index in row),) for row in word_indices], probabilities, labels


def train_grouped_student(rows, targets, rule=RULE):
    student = train_student(rows, group_near_duplicates(rows), targets, rule, Progress())
    return *student.stages, student.logits


def compute_logits(stage, rows):
    return stage.compute_logits(stage.extractor.extract_features(("text",), rows, None).values)


@pytest.mark.parametrize("noise_std", [0.0, 2.0, 20.0])
def test_train_student_is_calibrated_and_its_cascade_is_safe_on_new_rows(noise_std):
    rows, targets, _ = generate_rows(1000, 1, noise_std)
    stage, out_of_fold_logits = train_grouped_student(rows, targets)
    test_rows, test_targets, true_labels = generate_rows(6000, 2, noise_std)
    logits = compute_logits(stage, test_rows)
    student_labels, teacher_labels = logits.argmax(axis=1), test_targets.argmax(axis=1)
    confidences = RULE.compute_probabilities(logits).max(axis=1)
    assert metrics.compute_calibration_error(confidences, student_labels == true_labels) < 0.04
    estimated_agreement = np.mean(out_of_fold_logits.argmax(axis=1) == targets.argmax(axis=1))
    assert np.mean(student_labels == teacher_labels) == pytest.approx(estimated_agreement, abs=0.05)

    does_exit = RULE.compute_margins(logits) > (find_exit_margin(out_of_fold_logits, targets, RULE) or np.inf)
    cascade_f1 = metrics.compute_macro_f1(true_labels, np.where(does_exit, student_labels, teacher_labels), 3)
    assert metrics.compute_macro_f1(true_labels, teacher_labels, 3) - cascade_f1 < MAX_MACRO_F1_LOSS
    assert does_exit.mean() < 0.05 if noise_std == 20 else does_exit.mean() > 0.1


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_train_student_follows_the_decision_rule_and_keeps_class_frequencies(is_multi_label):
    rule = DecisionRule(RULE.classes, np.array([0.0, 3.0, 4.0]), is_multi_label)
    rows, targets, _ = generate_rows(1000, 1, rule=rule)
    stage, _ = train_grouped_student(rows, targets, rule)
    test_rows, test_targets, _ = generate_rows(2000, 2, rule=rule)
    probabilities = rule.compute_probabilities(compute_logits(stage, test_rows))
    assert np.mean(rule.decide_labels(probabilities) == rule.decide_labels(test_targets)) > 0.85
    assert probabilities.mean(axis=0) == pytest.approx(test_targets.mean(axis=0), abs=0.03)


def test_train_student_keeps_near_duplicates_in_one_fold():
    originals, _, _ = generate_rows(150, 1)
    rows = [(f"{prefix}{text}",) for (text,) in originals for prefix in ("", "Re: ", "Fwd: ", "thanks ann ")]
    labels = np.random.default_rng(0).integers(3, size=150).repeat(4)
    _, grouped_logits = train_grouped_student(rows, np.eye(3)[labels])
    ungrouped_logits = train_student(rows, np.arange(600), np.eye(3)[labels], RULE, Progress()).logits
    assert np.mean(grouped_logits.argmax(axis=1) == labels) < 0.45
    assert np.mean(ungrouped_logits.argmax(axis=1) == labels) > 0.9


def test_train_student_learns_nothing_from_rows_without_common_ngrams():
    rows = [(chr(0x4E00 + index),) for index in range(12)]
    stage, out_of_fold_logits = train_grouped_student(rows, np.eye(3)[np.arange(12) % 3])
    assert not out_of_fold_logits.any()
    assert not compute_logits(stage, rows).any()
