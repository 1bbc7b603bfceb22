import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefer.classifier.decision import DecisionRule
from prefer.review.selection import review, select_uncertain_rows

RULE = DecisionRule(("common", "rare"))


def test_review_has_an_inspectable_signature():
    assert "PreferClassifier" in str(inspect.signature(review))


def test_select_uncertain_rows_takes_one_of_many_near_duplicates():
    copies = [(f"Where is my order? It was due last week. Reference {index}",) for index in range(20)]
    others = [("Please close my account",), ("Card declined twice",), ("Invoice shows the wrong tax",)]
    probabilities = np.array([[0.51, 0.49]] * 20 + [[0.8, 0.2]] * 3)
    assert sorted(select_uncertain_rows(copies + others, probabilities, RULE, 4)) == [0, 20, 21, 22]


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_select_uncertain_rows_measures_the_distance_to_the_decision_boundary(is_multi_label):
    rule = DecisionRule(RULE.classes, np.array([0.0, np.log(9)]), is_multi_label)
    probabilities = np.array([[0.6, 0.4], [0.9, 0.1], [0.99, 0.01]])
    assert select_uncertain_rows([("a",), ("b",), ("c",)], probabilities, rule, 1) == [1]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(max_size=8), st.floats(0, 1)), min_size=1, max_size=12), st.integers(1, 15))
def test_select_uncertain_rows_never_repeats_a_row(pairs, row_count):
    probabilities = np.array([[probability, 1 - probability] for _, probability in pairs])
    selected = select_uncertain_rows([(text,) for text, _ in pairs], probabilities, RULE, row_count)
    assert len(set(selected)) == len(selected) == min(row_count, len(pairs))
