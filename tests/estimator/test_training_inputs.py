"""Synthetic examples, several labels a row and no labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.preprocessing import MultiLabelBinarizer
from support.fake_backend import open_fake_models
from support.training import (
    build_example_writer,
    build_hidden_state_function,
    build_noisy_scorer,
    build_rows,
)

from prefer import InputError, PreferClassifier, PreferWarning, score_macro_f1
from prefer.models.config import DEFAULT_MODEL, MULTILINGUAL_MODEL

INSTRUCTION = "Name the kind, counting from 0"  # a fit with no rows scores this, so it ends in a class index
TEXTS, LABELS = build_rows(3, 30)
TEST_TEXTS, TEST_LABELS = build_rows(3, 30, seed="test")
SYNTHETIC = build_rows(3, 12, seed="synthetic")
LABEL_SETS = [{"a": ["a", "c"], "b": ["c"], "c": []}[label] for label in LABELS]
COLUMNS = ["c", "a"]
MATRIX = MultiLabelBinarizer(classes=COLUMNS).fit_transform(LABEL_SETS)


@pytest.fixture
def classifier(monkeypatch):
    def open_models(_):
        hidden_state_function = build_hidden_state_function(8)
        return open_fake_models(
            build_noisy_scorer(0.5), build_example_writer(), hidden_state_function=hidden_state_function
        )

    monkeypatch.setattr(PreferClassifier, "open_models", open_models)
    return PreferClassifier(INSTRUCTION, model="fake", embedder="none", n_rounds=0)


def test_fit_learns_class_from_synthetic_examples_and_does_not_save_them(classifier, tmp_path):
    texts, labels = build_rows(2, 20)
    classifier.set_params(labels=list("abc")).fit(texts, labels, synthetic=SYNTHETIC)
    assert classifier.predict(TEST_TEXTS).tolist().count("c") >= 5
    assert classifier.record_.label_counts == (10, 10, 0)
    expected = {"text": SYNTHETIC[0][0], "label": "a", "origin": "model-written", "round": 0, "reason": ""}
    assert (classifier.synthetic_examples_[0], len(classifier.synthetic_examples_)) == (expected, 12)
    classifier.save(tmp_path / "model.prefer")
    assert PreferClassifier.load(tmp_path / "model.prefer").synthetic_examples_ == []


def test_fit_warns_about_synthetic_copies(classifier):
    with pytest.warns(PreferWarning, match="Left out 2 rows of synthetic"):
        classifier.fit(TEXTS, LABELS, synthetic=(SYNTHETIC[0] + TEXTS[:2], SYNTHETIC[1] + LABELS[:2]))


@pytest.mark.parametrize("synthetic", [TEXTS, (TEXTS, LABELS[1:]), (["new text"], ["z"])])
def test_fit_rejects_invalid_synthetic(classifier, synthetic):
    with pytest.raises(InputError, match="synthetic"):
        classifier.fit(TEXTS, LABELS, synthetic=synthetic)


def test_forecast_counts_synthetic_examples(classifier):
    forecasts = [classifier.forecast(TEXTS, LABELS, synthetic=synthetic) for synthetic in (None, SYNTHETIC)]
    assert forecasts[1].calls.high - forecasts[0].calls.high == 12


def test_export_request_holds_task_and_rows(classifier):
    assert all(part in classifier.export_request(TEXTS, LABELS) for part in (INSTRUCTION, TEXTS[0]))
    assert "first kind" in classifier.set_params(labels={"a": "first kind", "b": ""}).export_request()


def test_fit_without_rows_has_no_estimate(classifier):
    with pytest.raises(InputError, match="labels"):
        classifier.fit()
    zero_shot_score = classifier.set_params(labels=list("abc")).fit().score(TEST_TEXTS, TEST_LABELS)
    assert classifier.set_params(n_rounds=3).fit().score(TEST_TEXTS, TEST_LABELS) > zero_shot_score + 0.2
    assert classifier.record_.macro_f1 is None
    classifier.fit(None, None, unlabeled=pd.DataFrame({"note": TEXTS}))
    assert classifier.classifier_.task.fields == ("note",)


def test_predict_returns_label_lists_for_lists(classifier):
    classifier.fit(TEXTS, LABEL_SETS)
    assert classifier.predict(TEST_TEXTS[:3]).tolist() == [["a", "c"], ["c"], []]
    assert classifier.score(TEST_TEXTS[:3], [["c", "a"], ["a"], []]) == pytest.approx(2 / 3)
    scores = cross_val_score(classifier, TEXTS, LABEL_SETS, cv=KFold(2), scoring=score_macro_f1)
    evaluation = classifier.fit(TEXTS[15:], LABEL_SETS[15:]).evaluate(TEXTS[:15], LABEL_SETS[:15])
    assert scores[0] == evaluation.macro_f1.value


@pytest.mark.parametrize(("y", "labels"), [(MATRIX, COLUMNS), (pd.DataFrame(MATRIX, columns=COLUMNS), None)])
def test_predict_returns_matrix_for_matrix_also_after_load(classifier, tmp_path, y, labels):
    classifier.set_params(labels=labels).fit(TEXTS, y).save(tmp_path / "model.prefer")
    for estimator in (classifier, PreferClassifier.load(tmp_path / "model.prefer")):
        assert estimator.classes_.tolist() == COLUMNS
        assert estimator.predict(TEST_TEXTS[:3]).tolist() == [[1, 1], [1, 0], [0, 0]]
    scores = cross_val_score(classifier, TEXTS, y, cv=2, scoring="f1_micro")
    assert scores[0] == pytest.approx(
        classifier.fit(TEXTS[15:], y[15:]).evaluate(TEXTS[:15], y[:15]).micro_f1.value
    )


def test_multi_label_scores_equal_scikit_learn(classifier):
    classifier.set_params(labels=COLUMNS).fit(TEXTS, MATRIX)
    y, predicted = np.vstack([MATRIX[:20], MATRIX[21:], MATRIX[:1]]), classifier.predict(TEST_TEXTS)
    expected = pytest.approx(f1_score(y, predicted, average="macro"))
    assert score_macro_f1(classifier, TEST_TEXTS, y) == expected
    assert classifier.evaluate(TEST_TEXTS, y).macro_f1.value == expected
    assert classifier.score(TEST_TEXTS, y) == accuracy_score(y, predicted) < 1
    assert cross_val_predict(classifier, TEXTS, MATRIX, cv=2, method="predict_proba").shape == MATRIX.shape


def test_multi_label_failed_row_is_nan_and_counts_as_wrong(classifier):
    classifier.set_params(labels=COLUMNS).fit(TEXTS, MATRIX)
    texts, y = [*TEST_TEXTS[:2], ""], MATRIX[:3]
    with pytest.warns(PreferWarning, match="No prediction for 1 row"):
        assert np.isnan(classifier.predict(texts)).all(axis=1).tolist() == [False, False, True]
        assert classifier.score(texts, y) == pytest.approx(2 / 3)
        assert score_macro_f1(classifier, texts, y) == classifier.evaluate(texts, y).macro_f1.value < 1


def test_fit_warns_about_unnamed_matrix_columns(classifier):
    with pytest.warns(PreferWarning, match="unnamed columns"):
        classifier.fit(TEXTS, MATRIX)


@pytest.mark.parametrize(("multilingual", "expected"), [(False, DEFAULT_MODEL), (True, MULTILINGUAL_MODEL)])
def test_default_model_follows_multilingual(classifier, multilingual, expected):
    classifier.set_params(model=PreferClassifier().model, multilingual=multilingual)
    texts = [f"The kind of the note number {index} is {index % 3}" for index in range(len(LABELS))]
    loaded = PreferClassifier.from_classifier(classifier.fit(texts, LABELS).classifier_)
    assert (classifier.model, loaded.model, loaded.multilingual) == ("auto", expected, multilingual)
