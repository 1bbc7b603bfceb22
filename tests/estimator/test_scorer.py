import pytest
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_score

from prefer import PreferWarning, score_macro_f1

TEXTS = [f"Note {index} is about {['cats', 'dogs'][index % 2]}." for index in range(12)]
LABELS = ["cats", "dogs"] * 6


def test_score_macro_f1_equals_f1_score_without_failures(classifier):
    true_labels = ["cats"] * 5 + LABELS[5:]
    expected = f1_score(true_labels, classifier.fit(TEXTS, LABELS).predict(TEXTS), average="macro")
    assert score_macro_f1(classifier, TEXTS, true_labels) == pytest.approx(expected)


def test_score_macro_f1_counts_failed_row_as_wrong(classifier):
    texts, true_labels = ["cats", "dogs", "more dogs", ""], ["cats", "dogs", "dogs", "cats"]
    with pytest.warns(PreferWarning, match="scoring=prefer.score_macro_f1"):
        score = score_macro_f1(classifier.fit(TEXTS, LABELS), texts, true_labels)
    assert score == pytest.approx(f1_score(true_labels, ["cats", "dogs", "dogs", "dogs"], average="macro"))
    assert score == pytest.approx(classifier.evaluate(texts, true_labels).macro_f1.value)


@pytest.mark.filterwarnings("ignore::prefer.PreferWarning")
def test_score_macro_f1_works_in_cross_validation(classifier):
    scores = cross_val_score(classifier, ["", *TEXTS[1:]], LABELS, cv=2, scoring=score_macro_f1)
    assert scores.tolist() == pytest.approx([(4 / 5 + 6 / 7) / 2, 1])
