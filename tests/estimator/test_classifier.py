import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from prefer import InputError, PreferClassifier, PreferWarning

TEXTS = [f"Note {index} is about {['cats', 'dogs'][index % 2]}." for index in range(12)]
LABELS = ["cats", "dogs"] * 6
NOISY_TEXTS = [f"{index}. {text}" for index, text in enumerate(TEXTS * 2)]
NOISY_LABELS = ["cats", "dogs"] * 11 + ["dogs", "cats"]


class TaggedClassifier(PreferClassifier):
    def __init__(self, task="", *, tag="", model="", base_url=None, n_rounds=0):
        super().__init__(task, model=model, base_url=base_url, n_rounds=n_rounds)
        self.tag = tag


@pytest.mark.parametrize(
    "container",
    [
        list,
        np.array,
        pl.Series,
        lambda texts: pd.Series(texts, index=range(100, 100 + len(texts))),
        lambda texts: pd.DataFrame({"note": texts}),
        lambda texts: pl.DataFrame({"note": texts, "source": ["web"] * len(texts)}),
    ],
)
def test_fit_supports_cross_validation_and_grid_search(classifier, container):
    assert cross_val_score(classifier, container(TEXTS), LABELS, cv=2, scoring="f1_macro").tolist() == [1, 1]
    search = GridSearchCV(classifier, {"method": ["paper", "calibrated"]}, cv=2, error_score="raise")
    search.fit(container(TEXTS), pl.Series(LABELS))
    assert search.predict(container(["More dogs."])).tolist() == ["dogs"]


def test_fit_supports_pipeline(classifier):
    pipeline = make_pipeline(FunctionTransformer(lambda texts: list(map(str.lower, texts))), classifier)
    assert pipeline.fit(TEXTS, LABELS).score(["CATS!", "DOGS!"], ["cats", "cats"]) == 0.5


def test_subclass_with_added_parameter_clones_fits_and_loads(server, tmp_path):
    classifier = clone(TaggedClassifier("Which pet?", tag="a", model="openai:mock", base_url=server.url))
    classifier.fit(TEXTS, LABELS).save(tmp_path / "model.prefer")
    loaded = TaggedClassifier.load(tmp_path / "model.prefer", tag="a", base_url=server.url)
    assert (loaded.get_params(), loaded.predict(["dogs"]).tolist()) == (classifier.get_params(), ["dogs"])


@pytest.mark.filterwarnings("ignore:y holds the integers")
@pytest.mark.parametrize(
    "classes", [[0, 1], [False, True], [1.0, 2.0], ["0", "1"], [np.int64(3), np.int64(7)]]
)
def test_predict_preserves_label_type(classifier, classes, server, tmp_path):
    texts = [f"Note {index + 10} says {classes[index % 2]}" for index in range(12)]
    classifier.fit(texts, classes * 6).save(tmp_path / "model.prefer")
    for fitted in (classifier, PreferClassifier.load(tmp_path / "model.prefer", base_url=server.url)):
        assert repr(fitted.predict(texts[:2]).tolist()) == repr(np.array(classes).tolist())
        assert fitted.classes_.tolist() == classes


def test_fit_offers_short_descriptions_for_codes(classifier, server):
    classifier.set_params(labels={0: "cats", 1: "dogs", 2: "birds"}).fit(TEXTS, [0, 1] * 6)
    assert server.requests[-1].options == ["cats", "dogs", "birds"]
    assert classifier.predict(["I like birds.", "I like dogs."]).tolist() == [2, 1]


def test_predict_proba_columns_follow_sorted_classes_when_ordinal(classifier):
    scale = ["low", "medium", "high"]
    classifier.set_params(labels=scale, ordinal=True)
    classifier.fit([f"Risk {index} is {scale[index % 3]}." for index in range(12)], scale * 4)
    assert (classifier.classifier_.task.labels, classifier.classes_.tolist()) == (tuple(scale), sorted(scale))
    assert classifier.predict(scale).tolist() == scale
    for probabilities in (classifier.predict_proba(scale), *classifier.staged_predict_proba(scale)):
        assert classifier.classes_[probabilities.argmax(axis=1)].tolist() == scale


def test_predict_matches_columns_by_name(classifier, server):
    classifier.fit(pd.DataFrame({"title": TEXTS, "body": "none"}), LABELS)
    classifier.predict(pd.DataFrame({"id": [1], "body": ["the body"], "title": ["the title"]}))
    assert "Title: the title\nBody: the body\n" in server.requests[-1].text
    for invalid_rows in (pd.DataFrame({"a": ["x"], "b": ["y"]}), ["one field"]):
        with pytest.raises(InputError, match=r"title.*body"):
            classifier.predict(invalid_rows)


def test_predict_returns_none_for_failed_rows(classifier):
    classifier.fit(TEXTS, LABELS)
    rows = ["cats", None, float("nan"), " "]
    with pytest.warns(PreferWarning, match="No prediction for 3 rows: 3 empty") as warning_records:
        assert classifier.predict(rows).tolist() == ["cats", None, None, None]
    assert warning_records[0].filename == __file__
    with pytest.warns(PreferWarning):
        assert classifier.score(rows, ["cats"] * 4) == 0.25
    assert classifier.classify(rows).failed == {1: "empty", 2: "empty", 3: "empty"}
    assert classifier.predict_proba([]).shape == (0, 2)


def test_staged_predict_ends_with_prediction(classifier):
    classifier.set_params(method="paper", n_rounds=3).fit(NOISY_TEXTS, NOISY_LABELS)
    stages = list(classifier.staged_predict(TEXTS))
    assert len(stages) == len(classifier.prompts_) == len(classifier.weights_) == len(classifier.reflections_)
    assert stages[-1].tolist() == classifier.predict(TEXTS).tolist()


def test_pickle_preserves_predictions_and_notebook_card(classifier):
    with pytest.raises(NotFittedError):
        classifier.predict(["x"])
    assert "prefer-card" not in classifier._repr_html_()
    copy = pickle.loads(pickle.dumps(classifier.fit(TEXTS, LABELS)))
    assert copy.predict(["dogs"]).tolist() == ["dogs"]
    assert "prefer-card" in copy._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize("method_name", ["fit", "forecast"])
@pytest.mark.parametrize(
    ("arguments", "params", "expected_message"),
    [
        (("one string", LABELS), {}, r"X .*\bstr\b"),
        ((TEXTS, LABELS[:3]), {}, "one label"),
        ((TEXTS, None), {}, "requires y"),
        ((TEXTS, ["cats"] * 12), {}, "more than one class"),
        ((TEXTS, [None, *LABELS[1:]]), {}, r"\b0\b.*label"),
        ((TEXTS, [1, "1"] * 6), {}, "differ only in type"),
        (([""] * 12, LABELS), {}, "text"),
        ((TEXTS, LABELS), {"task": " "}, "task"),
        ((TEXTS, LABELS), {"method": "best"}, "calibrated.*paper"),
        ((TEXTS, LABELS), {"n_rounds": -1}, "0 to 100"),
        ((TEXTS, LABELS), {"labels": ["cats", "birds"]}, "'dogs' is not in the list"),
        ((TEXTS, LABELS), {"labels": "cats"}, "labels must be a list"),
        ((TEXTS, LABELS), {"ordinal": True}, "ordinal=True"),
        ((TEXTS, LABELS, ["More cats."]), {"method": "paper"}, "paper"),
    ],
)
def test_fit_and_forecast_reject_invalid_input_before_any_request(
    classifier, server, method_name, arguments, params, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        getattr(classifier.set_params(**params), method_name)(*arguments)
    assert not server.requests


def test_forecast_bounds_calls_of_fit(classifier, server):
    calls = classifier.forecast(TEXTS, LABELS).calls
    assert not server.requests
    assert calls.low <= classifier.fit(TEXTS, LABELS).usage_.calls <= calls.high


def test_evaluate_and_explain_use_fitted_classifier(classifier, server):
    classifier.fit(TEXTS, LABELS)
    assert classifier.evaluate(["cats", "dogs", "cats!"], ["cats", "dogs", "dogs"]).accuracy.value == 2 / 3
    (explanation,) = classifier.explain(["Only dogs."])
    assert explanation.prediction == "dogs"
    assert explanation.contributions[0].exchanges[0].message == server.requests[-1].text


def test_evaluate_accepts_coders_and_other_classifier(classifier):
    coder_labels = pd.DataFrame({"first": LABELS, "second": [None, *LABELS[1:]]})
    other = clone(classifier).fit(TEXTS, LABELS)
    result = classifier.fit(TEXTS, LABELS).evaluate(TEXTS, LABELS, coder_labels=coder_labels, against=other)
    expected = classifier.evaluate(
        TEXTS, LABELS, coder_labels={"first": LABELS, "second": [None, *LABELS[1:]]}
    )
    assert result.agreement == expected.agreement is not None
    assert (result.comparison is None, expected.comparison is None) == (False, True)


def test_fit_discards_distillation_result(classifier):
    classifier.distilled_ = object()
    assert not hasattr(classifier.fit(TEXTS, LABELS), "distilled_")


def test_load_restores_fit_parameters(classifier, server, tmp_path):
    classifier.set_params(labels={"dogs": "barks", "cats": ""}, ordinal=True, method="paper", random_state=5)
    classifier.set_params(gate=0.6, n_samples=5, n_reasons=3, feedback=False, bagging="none")
    classifier.set_params(n_demonstrations=2, max_input_tokens=400, scoring="stated", embedder="none")
    classifier.fit(TEXTS, LABELS).save(tmp_path / "model.prefer")
    loaded = PreferClassifier.load(tmp_path / "model.prefer", base_url=server.url, verbose=False)
    assert loaded.get_params() == classifier.get_params()
    assert PreferClassifier.load(tmp_path / "model.prefer", method="calibrated").method == "calibrated"


def test_save_replaces_other_file_only_with_overwrite(classifier, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("my notes")
    with pytest.raises(InputError, match="overwrite"):
        classifier.fit(TEXTS, LABELS).save(path)
    assert path.read_text() == "my notes"
    classifier.save(path, overwrite=True)
    classifier.save(path)
    assert PreferClassifier.load(path).task == "Which pet?"


def test_save_after_budget_stop_keeps_complete_classifier(classifier, tmp_path):
    path = tmp_path / "model.prefer"
    classifier.fit(NOISY_TEXTS, NOISY_LABELS).save(path)
    content = path.read_bytes()
    with pytest.warns(PreferWarning):
        classifier.set_params(n_rounds=3, max_calls=1).fit(NOISY_TEXTS, NOISY_LABELS)
    with pytest.warns(PreferWarning, match="model.incomplete.prefer"):
        classifier.save(path)
    assert path.read_bytes() == content
