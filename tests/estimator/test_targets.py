import numpy as np
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from prefer import InputError, PreferWarning
from prefer.estimator.targets import find_encoded_classes

CLASSES = ["birds", "cats", "dogs"]
X = np.array([[f"Note {index} is about {CLASSES[index % 3]}."] for index in range(18)], dtype=object)
Y = np.array(CLASSES * 6)


@pytest.fixture
def classifier(classifier):
    return classifier.set_params(labels=["dogs", "birds", "cats"])


def assert_cross_val_predict_equals_direct_fits(classifier, splits):
    probabilities = cross_val_predict(classifier, X, Y, cv=splits, method="predict_proba")
    for train, test in splits:
        expected = clone(classifier).fit(X[train], Y[train]).predict_proba(X[test])
        np.testing.assert_allclose(probabilities[test], expected)


@pytest.mark.filterwarnings("error::prefer.PreferWarning")
@pytest.mark.parametrize("ordinal", [False, True])
def test_cross_val_predict_equals_direct_fit(classifier, ordinal):
    splits = list(StratifiedKFold(2).split(X, Y))
    assert_cross_val_predict_equals_direct_fits(classifier.set_params(ordinal=ordinal), splits)


def test_cross_val_predict_equals_direct_fit_when_fold_lacks_class(classifier):
    splits = [(np.flatnonzero(label != Y), np.flatnonzero(label == Y)) for label in CLASSES]
    with pytest.warns(PreferWarning, match="read as 'birds', 'cats'"):
        assert_cross_val_predict_equals_direct_fits(classifier, splits)


@pytest.mark.parametrize(
    "wrap_classifier",
    [
        lambda classifier: CalibratedClassifierCV(classifier, cv=2, ensemble=False),
        lambda classifier: CalibratedClassifierCV(classifier, cv=2, ensemble=True),
        lambda classifier: StackingClassifier([("prefer", classifier)], cv=2),
        lambda classifier: VotingClassifier([("prefer", classifier)], voting="hard"),
        lambda classifier: VotingClassifier([("prefer", classifier)], voting="soft"),
        lambda classifier: BaggingClassifier(classifier, n_estimators=2, random_state=0),
    ],
)
def test_meta_estimator_sends_class_names(classifier, server, wrap_classifier):
    assert wrap_classifier(classifier).fit(X, Y).predict(X).tolist() == Y.tolist()
    assert {tuple(request.options) for request in server.requests if not request.is_probe} == {tuple(CLASSES)}


def test_fit_on_indices_keeps_encoding(classifier):
    indices = [0, 1, 2] * 6
    classifier.fit(X, indices)
    assert (classifier.classes_.tolist(), classifier.predict(X).tolist()) == ([0, 1, 2], indices)
    assert classifier.score(X, indices) == classifier.evaluate(X, indices).accuracy.value == 1
    assert classifier.classify(X).labels == Y.tolist()


def test_fit_rejects_index_out_of_range(classifier):
    with pytest.raises(InputError, match="not in the list of classes"):
        classifier.fit(X, [1, 2, 3] * 6)


def test_cross_val_predict_without_names_warns(classifier):
    with pytest.warns(PreferWarning, match="labels=None"):
        cross_val_predict(classifier.set_params(labels=None), X, Y, cv=2, method="predict_proba")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("y", "declared_classes", "expected"),
    [
        ([0, 1, 2], [3, 1, 2], [1, 2, 3]),
        ([1, 2, 3], [3, 1, 2], None),
        ([0, 1], [0, 1, 5], None),
        ([0, 1], [True, False], [False, True]),
        ([False, True], ["no", "yes"], None),
        ([1, 2, 5], [], None),
    ],
)
def test_find_encoded_classes_distinguishes_indices_from_labels(y, declared_classes, expected):
    assert find_encoded_classes(y, declared_classes) == expected


def test_find_encoded_classes_warns_when_labels_could_be_indices():
    with pytest.warns(PreferWarning, match="could be indices"):
        assert find_encoded_classes([1, 2], [1, 2, 3]) is None
