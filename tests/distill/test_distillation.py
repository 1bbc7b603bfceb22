import csv
import inspect
import pickle
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from support.tickets import TEAMS, fitted_teacher, generate_texts, load_estimator  # noqa: F401

from prefer import InputError, PreferClassifier
from prefer.boosting.training_set import SyntheticExample
from prefer.classifier.predictor import Predictor
from prefer.distill import distill
from prefer.distill.distillation import distill_classifier
from prefer.review import review
from prefer.tables.synthetic import build_synthetic_records

RUSSIAN_TEXT = "Почему мой заказ до сих пор не пришёл"


@pytest.fixture
def teacher(cli, fitted_teacher):  # noqa: F811
    return load_estimator(cli, "teacher.prefer")


def test_distill_has_an_inspectable_signature():
    assert "PreferClassifier" in str(inspect.signature(distill))


def test_distill_student_gives_no_label_to_another_script(teacher):
    predictions = distill(teacher, generate_texts(40, seed=1)).classify([RUSSIAN_TEXT, "billing please"])
    assert predictions.labels == [None, "billing"]
    assert predictions.failed == {0: "unreadable"}


def test_distill_cascade_keeps_the_paper_vote(cli, teacher):
    cli.fit_classifier("train.csv", "--method", "paper", output="paper.prefer")
    paper_teacher, texts = load_estimator(cli, "paper.prefer"), [RUSSIAN_TEXT, *generate_texts(20, seed=2)]
    cascade = distill(paper_teacher, generate_texts(120, seed=1), cascade=True)
    assert list(cascade.predict(texts)) == list(paper_teacher.predict(texts))
    assert cascade.distilled_.calls_saved.value > 0.9


def test_distill_prefers_true_labels_to_the_teacher(teacher):
    labelled_texts = ["my parcel is lost", "lost parcel box", "a big parcel got lost", "parcel lost, I fear"]
    for team in TEAMS[1:]:
        student = distill(
            teacher, [*generate_texts(60, seed=1), *labelled_texts], labelled_texts, [team.upper()] * 4
        )
        assert student.predict(["lost parcel"]) == [team]
        assert (student.distilled_.agreement.row_count, sum(student.record_.label_counts)) == (60, 22)
    assert pickle.loads(pickle.dumps(student)).predict(["lost parcel"]) == ["shipping"]


def test_distill_learns_from_the_synthetic_examples_of_the_teacher(teacher):
    texts = generate_texts(60, seed=1)
    examples = [f"urgent note {word}" for word in ("again", "today", "please", "sorry", "still", "about")]
    for team in TEAMS[1:]:
        written = [SyntheticExample((text,), (TEAMS.index(team),)) for text in examples]
        teacher.synthetic_examples_ = build_synthetic_records(teacher.classifier_.task, written)
        student = distill(teacher, texts)
        assert (student.predict(["urgent note"]), student.distilled_.synthetic_count) == ([team], 6)
        assert student.record_.label_counts == teacher.record_.label_counts
    assert distill(teacher, texts, synthetic=(examples, ["account"] * 6)).predict(["urgent note"]) == [
        "account"
    ]
    assert distill(teacher, texts, synthetic=([], [])).distilled_.synthetic_count == 0


@pytest.mark.parametrize("is_multi_label", [False, True])
@pytest.mark.parametrize("cascade", [False, True])
def test_distill_classifier_inherits_the_decision_rule(teacher, cascade, is_multi_label):
    task = replace(teacher.classifier_.task, is_multi_label=is_multi_label)
    classifier = replace(teacher.classifier_, task=task, decision_bias=np.array([0.0, -1.0, 3.0]))
    rows, test_rows = ([(text,) for text in generate_texts(150, seed, 0.3)] for seed in (1, 2))
    with teacher.open_models() as models:
        predictor = Predictor(classifier, models)
        true_label = ["billing"] if is_multi_label else "billing"
        student = distill_classifier(
            predictor, rows, ([("billing",)], [true_label]), cascade=cascade
        ).classifier
        expected, actual = predictor.predict(test_rows), Predictor(student, models).predict(test_rows)
    assert student.decision_bias.tolist() == [0.0, -1.0, 3.0]
    assert np.mean(actual.indicators == expected.indicators) > 0.9


@pytest.mark.parametrize(
    "arguments",
    [
        {"X": ["a"]},
        {"y": ["billing"]},
        {"limit": 2.5},
        {"random_state": -1},
        {"embedder": None},
        {"synthetic": ["a"]},
        {"synthetic": (["a"], ["legal"])},
    ],
)
def test_distill_rejects_invalid_arguments(teacher, arguments):
    with pytest.raises(InputError):
        distill(teacher, generate_texts(20, seed=1), **arguments)


@pytest.mark.real
@pytest.mark.filterwarnings("ignore::prefer.PreferWarning")
def test_distill_and_review_with_a_real_teacher(tmp_path):
    train, test = (
        list(csv.DictReader((files("prefer") / "example" / name).read_text(encoding="utf-8").splitlines()))
        for name in ("train.csv", "test.csv")
    )
    X, y = [row["ticket"] for row in train], [row["team"] for row in train]
    new_texts = [row["ticket"] for row in test]
    task = "Which team should handle this ticket?"
    teacher = PreferClassifier(task, model="google/flan-t5-small", embedder="none", n_rounds=0).fit(X, y)
    distill(teacher, new_texts, X, y).save(tmp_path / "student.prefer")
    student = PreferClassifier.load(tmp_path / "student.prefer")
    assert student.score(X, y) > 0.9
    assert student.score(new_texts, teacher.predict(new_texts)) > 0.7
    cascade = distill(teacher, new_texts, cascade=True)
    assert np.allclose(cascade.predict_proba(new_texts), teacher.predict_proba(new_texts))
    candidates = review(teacher, [*X, *new_texts], 5)
    assert all(candidate.position >= len(X) for candidate in candidates)
    assert (
        np.mean([candidate.confidence for candidate in candidates])
        < teacher.classify(new_texts).confidences.mean()
    )
