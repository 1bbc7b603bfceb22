from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support.classifiers import LABELS, build_student_classifier

from prefer import InputError, PreferClassifier
from prefer.core.fingerprint import compute_fingerprint
from prefer.counting import count

# The classifier predicts billing for half of the rows, but half of those are about shipping.
TEXTS = [f"{('billing', 'billing', 'shipping', 'account')[index % 4]} ticket {index}" for index in range(400)]
TRUE_LABELS = [("billing", "shipping", "shipping", "account")[index % 4] for index in range(400)]
CHECKED = (TEXTS[:80], TRUE_LABELS[:80])


def build_estimator(training_texts=(), **task_options):
    classifier = build_student_classifier()
    fingerprints = tuple(compute_fingerprint((text,)) for text in training_texts)
    record = replace(classifier.record, fingerprints=fingerprints)
    estimator = PreferClassifier.from_classifier(classifier, verbose=False)
    estimator.classifier_ = replace(classifier, record=record, task=replace(classifier.task, **task_options))
    return estimator


def test_count_without_checked_rows_is_uncorrected():
    counts = count(build_estimator(), TEXTS)
    assert repr(counts) == "<Uncorrected counts of 400 rows: billing 200, shipping 100, account 100>"
    assert {(entry.low, entry.high) for entry in counts.classes} == {(None, None)}
    assert counts.required_checked_count == 197


def test_count_corrects_a_biased_classifier():
    frame = count(build_estimator(), TEXTS, CHECKED).to_frame()
    assert frame["count"].tolist() == pytest.approx([100, 200, 100], abs=1)
    assert frame["raw_count"].tolist() == [200, 100, 100]
    assert frame["high"][0] < 150


def test_count_is_exact_when_every_row_is_checked():
    counts = count(build_estimator(), TEXTS, (TEXTS, TRUE_LABELS))
    assert [(x.low, x.count, x.high) for x in counts.classes] == [(100,) * 3, (200,) * 3, (100,) * 3]


def test_count_never_narrows_an_interval_with_training_rows():
    estimator = build_estimator(TEXTS[80:200])
    baseline, extended = (count(estimator, TEXTS, (TEXTS[:end], TRUE_LABELS[:end])) for end in (80, 200))
    assert extended.checked_count == 80
    for first, second in zip(baseline.classes, extended.classes, strict=True):
        assert second.low <= first.low < first.high <= second.high


def test_count_covers_a_repeated_training_text_that_is_misclassified():
    checked = (CHECKED[0] + ["billing n/a"] * 80, CHECKED[1] + ["account"] * 80)
    account = count(build_estimator(["billing n/a"]), TEXTS + ["billing n/a"] * 400, checked).classes[2]
    assert account.count == pytest.approx(500, abs=2)
    assert account.low < 500 < account.high


def test_count_by_a_column_gives_an_unchecked_group_the_full_range():
    frame = pd.DataFrame({"text": TEXTS, "site": ["site 10"] * 200 + ["site 2"] * 196 + [None] * 4})
    counts = count(build_estimator(), frame, CHECKED, by="site")
    assert [(name, group.checked_count) for name, group in counts.groups.items()] == [
        ("site 2", 0),
        ("site 10", 80),
        ("(blank)", 0),
    ]
    assert {(entry.low, entry.high) for entry in counts.groups["site 2"].classes} == {(0, 196)}
    assert counts.to_frame().groupby("group")["count"].sum().to_dict() == {
        "site 2": 196,
        "site 10": 200,
        "(blank)": 4,
    }


def test_count_spreads_a_repeated_text_over_its_groups():
    counts = count(build_estimator(), ["billing"] * 400, (["billing"] * 80,) * 2, by=[0] * 200 + [1] * 200)
    assert 25 < counts.groups["0"].checked_count < 55


def test_count_adds_a_class_that_only_the_checked_rows_have():
    labels = ["other" if label == "account" else label for label in CHECKED[1]]
    other = count(build_estimator(), TEXTS, (CHECKED[0], labels)).classes[3]
    assert (other.label, other.raw_count, other.count) == ("other", 0, pytest.approx(100, abs=1))


def test_count_estimates_each_label_of_a_multi_label_classifier():
    label_sets = [[LABELS[0], LABELS[1]] if index % 4 else [] for index in range(80)]
    counts = count(build_estimator(is_multi_label=True), TEXTS, (CHECKED[0], label_sets))
    assert [entry.count for entry in counts.classes] == pytest.approx([300, 300, 0], abs=3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"checked": (TEXTS[:5], TRUE_LABELS[:5])}, "Every checked row is a training row"),
        ({"checked": (["unknown"], ["billing"])}, "no match for 1 checked row: index 0"),
        ({"checked": ([TEXTS[9]] * 2, ["billing"] * 2)}, "no match for 1 checked row: index 1"),
        ({"checked": ([], [])}, "checked has no rows"),
        ({"checked": TEXTS}, "checked must be a path or a tuple"),
        ({"by": "site"}, "by must name a column"),
        ({"by": [1, 2]}, "each of the 400 rows"),
        ({"margin": 5}, "margin must be a fraction"),
    ],
)
def test_count_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        count(build_estimator(TEXTS[:5]), TEXTS, **arguments)


def test_count_rejects_too_many_groups():
    with pytest.raises(InputError, match="more than 500 distinct values"):
        count(build_estimator(), TEXTS * 2, by=range(800))


@pytest.mark.parametrize(("stride", "has_note"), [(2, True), (50, False)])
def test_count_notes_far_more_unfamiliar_rows_than_at_the_fit(stride, has_note):
    classifier = build_student_classifier()
    detector = SimpleNamespace(flag_rows=lambda features: np.arange(features.shape[0]) % stride == 0)
    estimator = build_estimator()
    estimator.classifier_ = replace(
        classifier,
        stages=(replace(classifier.stages[0], novelty_detector=detector),),
        record=replace(classifier.record, unfamiliar_rate=0.03),
    )
    counts = count(estimator, TEXTS)
    assert counts.statuses["unfamiliar"] == 400 // stride
    assert sum(entry.count for entry in counts.classes) == 400
    assert any("of the rows are unfamiliar" in note for note in counts.notes) == has_note
