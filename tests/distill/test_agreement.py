import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefer.classifier.decision import DecisionRule
from prefer.distill.agreement import compute_agreement, compute_fraction_interval, find_exit_margin


def test_compute_agreement_uses_the_decision_rule_and_counts_unreadable_rows():
    rule = DecisionRule(("common", "rare"), np.array([0.0, np.log(4)]))
    teacher_probabilities = np.array([[0.9, 0.1], [0.7, 0.3], [0.6, 0.4], [0.7, 0.3]])
    student_logits = np.log([[0.95, 0.05], [0.4, 0.6], [0.9, 0.1], [0.7, 0.3]])
    has_features = np.array([True, True, True, False])
    agreement = compute_agreement(student_logits, has_features, teacher_probabilities, np.arange(4), rule)
    assert (agreement.accuracy.value, agreement.baseline) == (0.5, 0.75)
    assert agreement.macro_f1 == pytest.approx((2 / 3 + 2 / 4) / 2)


def test_compute_fraction_interval_does_not_narrow_with_copies():
    mask, groups = np.arange(20) < 15, np.arange(20)
    assert compute_fraction_interval(mask.repeat(5), groups.repeat(5)) == compute_fraction_interval(
        mask, groups
    )


def test_find_exit_margin_weights_a_rare_class_like_a_common_one():
    rule = DecisionRule(("common", "rare"))
    teacher_probabilities = np.eye(2)[np.zeros(1000, int)]
    teacher_probabilities[[100, 900, 950]] = [0, 1]
    logits = np.column_stack([np.linspace(10, 1, 1000), np.zeros(1000)])
    assert np.sum(rule.compute_margins(logits) > find_exit_margin(logits, teacher_probabilities, rule)) == 100


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(0, 1000), st.floats(0, 3), st.booleans())
def test_find_exit_margin_changes_few_labels_and_needs_enough_rows(
    row_count, seed, noise_std, is_multi_label
):
    generator = np.random.default_rng(seed)
    rule = DecisionRule(("a", "b", "c"), generator.normal(0, 1, 3), is_multi_label)
    teacher_logits = generator.normal(0, 2, (row_count, 3))
    student_logits = (teacher_logits + generator.normal(0, noise_std, teacher_logits.shape)).round()
    exit_margin = find_exit_margin(student_logits, rule.compute_probabilities(teacher_logits), rule)
    if exit_margin is not None:
        does_exit = rule.compute_margins(student_logits) > exit_margin
        student_labels, teacher_labels = (
            rule.decide_labels(rule.compute_probabilities(logits)).reshape(row_count, -1)
            for logits in (student_logits, teacher_logits)
        )
        assert row_count >= 100 and exit_margin >= 0 and does_exit.any()
        assert np.sum(does_exit & (student_labels != teacher_labels).any(axis=1)) <= 0.02 * row_count
