"""Tests of label normalization, validation and encoding."""

import pytest

from prefer.core.errors import InputError
from prefer.core.labels import MAX_CLASS_COUNT, LabelEncoder, normalize_label, validate_labels


def test_normalize_label_merges_spellings_but_not_leading_zeros():
    assert normalize_label(" Ｂilling\u200b ") == "billing"
    assert normalize_label(1.0) == normalize_label("1") == "1"
    assert normalize_label("007") == "007"


def test_encode_labels_prefers_exact_matches_and_marks_unknown_labels():
    encoder = LabelEncoder(["us", "US", "Billing", 7])
    labels = ["US", "us", "Us", " billing", "7.0", "other"]
    assert encoder.encode_labels(labels).tolist() == [1, 0, -1, 2, 3, -1]
    assert encoder.find_index("other") is None


def test_from_labels_sorts_classes_and_includes_declared_ones():
    assert LabelEncoder.from_labels(["b", 10, "a", 2]).classes == (2, 10, "a", "b")
    assert LabelEncoder.from_labels(["b"], {"c": "", "b": ""}).classes == ("b", "c")


@pytest.mark.parametrize(
    ("labels", "declared_classes", "message"),
    [
        (["a", "c"], ["a", "b"], "'c' is not in the list of classes"),
        (["a", "a"], [], "Every row has the label 'a'"),
        ([], [], "no labelled rows"),
        ([1, "1"], [], "differ only in type"),
    ],
)
def test_from_labels_rejects_invalid_classes(labels, declared_classes, message):
    with pytest.raises(InputError, match=message):
        LabelEncoder.from_labels(labels, declared_classes)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"T-{i}" for i in range(30)], "ids"),
        ([i % 25 + 0.5 for i in range(40)], "measurements"),
        (["a", "b", "word " * 50], "free text"),
        ([f"class {i}" for i in range(MAX_CLASS_COUNT + 1)] * 3, f"limit is {MAX_CLASS_COUNT}"),
    ],
)
def test_validate_labels_rejects_values_that_are_not_classes(labels, message):
    with pytest.raises(InputError, match=message):
        validate_labels(labels)
