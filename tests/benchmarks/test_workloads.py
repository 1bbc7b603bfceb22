"""The benchmarks of distill, review and --target-accuracy, on a task that the fake scorer solves."""

import numpy as np

from benchmarks import review, student, threshold
from benchmarks.workload import Workload


def test_measure_review_refits_with_added_rows(dataset_directory, models):
    assert review.measure_review(Workload.load(dataset_directory), "scorer", models, 0, 1) == [1, 1, 1]


def test_measure_students_scores_the_student_against_true_labels(dataset_directory, models, monkeypatch):
    monkeypatch.setattr(student, "_MIN_TIMED_SECONDS", 0.01)
    figures = student.measure_students(
        dataset_directory, "scorer", models, models, row_count=270, peer="none"
    )
    assert (figures["Teacher macro-F1"], figures["Rows that the teacher labelled"]) == (1, 270)
    names = ("Student macro-F1", "N-gram student macro-F1", "Cascade macro-F1", "Agreement, on test rows")
    assert min(figures[name] for name in names) > 0.98
    assert figures["Calls saved, on test rows"] > 0.5


def test_run_trials_detects_the_violations_of_the_naive_threshold():
    rng = np.random.default_rng(0)
    confidences = rng.uniform(0.5, 1, 2000)
    is_correct = rng.random(2000) < confidences
    violation_rates = {
        name: threshold.run_trials(confidences, is_correct, selector, 0.85, 100)[2]
        for name, selector in threshold.SELECTORS.items()
    }
    assert violation_rates["prefer"] < 0.1 < 0.3 < violation_rates["naive"]
