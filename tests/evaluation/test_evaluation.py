from dataclasses import replace

import numpy as np
import pytest
from support import classifiers
from support.classifiers import LABELS, build_multi_label_classifier, build_prompt_classifier, evaluate_pairs

from prefer.core.errors import InputError

PAIRS = [
    ("billing 0.95", "billing"),
    ("billing 0.92", "billing"),
    ("shipping 0.65", "billing"),
    ("shipping 0.85", "shipping"),
    ("account 0.75", "account"),
]
MULTI_LABEL_PAIRS = [
    ("billing shipping", ("shipping", "billing")),
    ("billing", ["Billing", "account"]),
    ("shipping", ("billing",)),
    ("hello", ()),
    ("account", ("account",)),
]


def test_evaluate_computes_the_expected_scores():
    evaluation = evaluate_pairs(PAIRS)
    assert evaluation.accuracy.low < evaluation.accuracy.value == 0.8 < evaluation.accuracy.high
    assert evaluation.macro_f1.value == pytest.approx((4 / 5 + 2 / 3 + 1) / 3)
    assert evaluation.ece == pytest.approx((0.05 + 0.08 + 0.65 + 0.15 + 0.25) / 5)
    assert evaluation.confusion.tolist() == [[2, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]
    assert [(score.precision, score.recall) for score in evaluation.classes] == [(1, 2 / 3), (0.5, 1), (1, 1)]
    assert [(point.coverage, point.accuracy) for point in evaluation.coverage[-2:]] == [(0.8, 1), (1, 0.8)]
    assert evaluation.baseline.to_json() == {
        "label": "billing",
        "accuracy": 0.6,
        "macro_f1": 0.25,
        "micro_f1": None,
    }
    assert evaluation.beats_baseline and not any("baseline" in note for note in evaluation.notes)
    assert (
        repr(evaluation) == "Evaluation(row_count=5, macro_f1=0.822, accuracy=0.800, baseline_accuracy=0.600)"
    )


@pytest.mark.parametrize(
    ("predicted_labels", "deficit"),
    [
        (["billing"] * 4, "accuracy (0.75 against 0.75) or macro-F1 (0.43 against 0.43)."),
        (["billing", "shipping", "shipping", "shipping"], "accuracy (0.50 against 0.75)."),
    ],
)
def test_evaluate_notes_each_score_that_does_not_beat_the_baseline(predicted_labels, deficit):
    texts = [f"{label} 0.9" for label in predicted_labels]
    evaluation = evaluate_pairs(list(zip(texts, ["billing"] * 3 + ["shipping"], strict=True)))
    assert not evaluation.beats_baseline
    assert evaluation.notes[-1].endswith(f"majority-class baseline (always 'billing') on {deficit}")


def test_evaluate_follows_the_decision_rule():
    classifier = replace(build_prompt_classifier(), decision_bias=np.array([0.0, 0.0, 2.0]))
    evaluation = evaluate_pairs([("billing 0.6", "account")], classifier)
    assert evaluation.accuracy.value == 1 and evaluation.calibration[0].confidence == pytest.approx(0.2)


def test_evaluate_counts_filtered_rows_as_errors_of_their_class():
    before = evaluate_pairs(PAIRS)
    after = evaluate_pairs([*PAIRS, ("blocked one", "account"), ("blocked two", "account")])
    assert [score.failures for score in after.classes] == [{}, {}, {"filtered": 2}]
    assert after.accuracy.value == 4 / 7 and after.coverage[-1].coverage == 5 / 7
    assert after.macro_f1.value < before.macro_f1.value and after.ece > before.ece


def test_evaluate_gives_the_worst_scores_if_every_row_fails():
    evaluation = evaluate_pairs([("blocked", "account")])
    assert (evaluation.accuracy.value, evaluation.macro_f1.value, evaluation.ece) == (0, 0, 1)
    assert evaluation.threshold(0.5).min_confidence is None


def test_evaluate_reports_training_rows_and_excludes_them_from_the_threshold():
    pairs = [(f"billing 0.9 number {index}", "billing") for index in range(40)] + PAIRS[2:4]
    classifier = build_prompt_classifier(training_texts=[text.upper() for text, _ in pairs[:40]])
    evaluation = evaluate_pairs(pairs, classifier)
    assert evaluation.to_json()["training_rows"] == 40
    assert "40 of 42" in evaluation.notes[0] and "accuracy is 0.50" in evaluation.notes[0]
    assert (evaluation.threshold(0.8).row_count, evaluation.threshold(0.8).outcome) == (2, "too_few_rows")


def test_evaluate_does_not_report_a_stock_answer_as_a_training_row():
    classifier = build_prompt_classifier(training_texts=["Did not answer", "The parcel came two weeks late."])
    evaluation = evaluate_pairs([*PAIRS, *[("Did not answer", "billing")] * 2], classifier)
    assert not evaluation.is_training_row.any() and evaluation.threshold(0.8).row_count == 7


def test_evaluate_resolves_spellings_and_counts_unknown_labels_as_errors():
    extra_pairs = [("billing 0.7", "legal"), ("billing 0.7", "Legal"), ("billing 0.8", " Billing")]
    evaluation = evaluate_pairs([*PAIRS, *extra_pairs])
    assert evaluation.accuracy.value == 5 / 8
    assert [(score.label, score.f1) for score in evaluation.classes[3:]] == [("legal", 0)]
    assert "does not know: 2 ('legal')" in evaluation.notes[0]


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        ([], {}, "rows is empty"),
        ([*PAIRS, ("text", None)], {}, r"labels\[5\] is None"),
        (PAIRS, {"coder_labels": {"Ann": ["billing"]}}, r"coder_labels\['Ann'\] has 1 items and rows has 5"),
        ([("text", ["billing"])], {}, "takes one label for each row"),
        (PAIRS, {"classifier": build_multi_label_classifier()}, "takes a list of labels"),
        (PAIRS, {"against": build_multi_label_classifier()}, "Only one of"),
        (PAIRS, {"against": build_prompt_classifier(fields=("subject", "body"))}, "against reads the fields"),
    ],
)
def test_evaluate_rejects_invalid_arguments(pairs, options, message):
    with pytest.raises(InputError, match=message):
        evaluate_pairs(pairs, **options)


@pytest.mark.parametrize(
    ("build_classifier", "expected_fractions"),
    [
        (classifiers.build_voting_classifier, [1, 1]),
        (classifiers.build_student_classifier, [1]),
        (classifiers.build_cascade_classifier, [1, 0.5]),
    ],
)
def test_evaluate_scores_each_stage(build_classifier, expected_fractions):
    pairs = [("shipping 0.9", "shipping"), ("nothing that it knows", "billing")]
    evaluation = evaluate_pairs(pairs, build_classifier())
    assert evaluation.accuracy.value == 1
    assert [stage.reached_fraction for stage in evaluation.stages] == expected_fractions


def test_evaluate_adds_weighted_kappa_only_for_an_ordinal_task():
    assert evaluate_pairs(PAIRS).weighted_kappa is None
    # The mean squared distance is 1/5 as observed, and 31/25 by chance.
    evaluation = evaluate_pairs(PAIRS, build_prompt_classifier(is_ordinal=True))
    assert evaluation.weighted_kappa == pytest.approx(1 - 5 / 31)


def test_evaluate_against_matches_classes_by_label_and_excludes_training_rows():
    pairs = [*PAIRS, ("account 0.9, a row that the other was trained on", "account")]
    other = build_prompt_classifier(labels=("shipping", "billing", "legal"), training_texts=[pairs[-1][0]])
    comparison = evaluate_pairs(pairs, against=other).comparison
    assert comparison.row_count == 5
    assert comparison.accuracy.value == pytest.approx(4 / 5 - 1 / 5)
    assert comparison.macro_f1.value == pytest.approx((4 / 5 + 2 / 3 + 1) / 3 - (2 / 5) / 4)


def test_evaluate_against_gives_no_difference_without_held_out_rows():
    other = build_prompt_classifier(training_texts=[text for text, _ in PAIRS])
    comparison = evaluate_pairs(PAIRS, against=other).comparison
    assert (comparison.row_count, comparison.macro_f1) == (0, None)


def test_to_frame_has_one_row_for_each_class():
    frame = evaluate_pairs([*PAIRS[:4], ("blocked", "shipping")]).to_frame()
    assert tuple(frame.index) == LABELS and list(frame) == [
        "rows",
        "precision",
        "recall",
        "f1",
        "ece",
        "failed",
    ]
    assert frame.loc["shipping", ["rows", "recall", "failed"]].tolist() == [2, 0.5, 1]
    assert np.isnan(frame.loc["account", "f1"])


def test_evaluate_computes_the_multi_label_scores():
    evaluation = evaluate_pairs(MULTI_LABEL_PAIRS, build_multi_label_classifier())
    assert evaluation.micro_f1.value == pytest.approx(8 / 11) and evaluation.accuracy.value == 0.6
    assert [score.f1 for score in evaluation.classes] == pytest.approx([4 / 5, 2 / 3, 2 / 3])
    assert evaluation.macro_f1.value == evaluation.stages[0].macro_f1 == pytest.approx(32 / 45)
    assert (evaluation.baseline.label, evaluation.baseline.micro_f1) == (["billing", "account"], 10 / 16)
    assert evaluation.find_top_confusions(5) == [("billing", "shipping", 1)]
    # Each label has one confident error in five rows.
    assert [score.ece for score in evaluation.classes] == pytest.approx([0.2] * 3, abs=0.04)
    assert evaluation.beats_baseline and evaluation.confusion is None


def test_evaluate_counts_a_failed_row_with_no_true_label_as_wrong():
    evaluation = evaluate_pairs([("billing", ["billing"]), (" ", [])], build_multi_label_classifier())
    assert evaluation.is_correct.tolist() == [True, False]
    assert evaluation.micro_f1.value == evaluation.classes[0].f1 == pytest.approx(2 / 3)


def test_evaluate_counts_rows_with_unknown_labels_once():
    pairs = [*MULTI_LABEL_PAIRS, ("billing", ["billing", "legal", "press"])]
    evaluation = evaluate_pairs(pairs, build_multi_label_classifier())
    assert evaluation.micro_f1.value == pytest.approx(10 / 15)
    assert "does not know: 1 ('legal', 'press')" in evaluation.notes[0]


def test_evaluate_compares_multi_label_classifiers_and_coders():
    labels = [label_set for _, label_set in MULTI_LABEL_PAIRS]
    other = build_multi_label_classifier(labels=("account", "billing"), keywords=("account", "billing"))
    coder_labels = {"Ann": labels, "Bob": [["billing", "shipping"], None, [], [], ["account"]]}
    evaluation = evaluate_pairs(
        MULTI_LABEL_PAIRS, build_multi_label_classifier(), against=other, coder_labels=coder_labels
    )
    assert evaluation.comparison.micro_f1.value == pytest.approx(8 / 11 - 6 / 9)
    assert "micro-F1 interval includes 0" in evaluation.comparison.format_summary()
    pairs = evaluation.agreement.coder_pairs + evaluation.agreement.model_pairs
    assert [(pair.row_count, pair.observed) for pair in pairs] == [(4, 0.75), (5, 0.6), (4, 0.75)]


def test_evaluate_scores_and_counts_unfamiliar_rows(monkeypatch):
    classifiers.mark_unfamiliar_rows(monkeypatch, "0.9")
    evaluation = evaluate_pairs(PAIRS)
    result = evaluation.to_json()
    assert (result["accuracy"], result["unfamiliar"], result["failed"]) == (0.8, 2, 0)
    assert "(unfamiliar): 2 of 5" in evaluation.notes[0]
