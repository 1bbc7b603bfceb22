"""Both methods on a small real scorer and a small real writer."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from prefer import InputError, PreferClassifier
from prefer.cli.demo import EXAMPLE_DIRECTORY, TASK
from prefer.tables import read_examples

pytestmark = pytest.mark.real

SMALL_MODELS = {
    "model": "google/flan-t5-small",
    "writer": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "precision": "float32",
}
TRAIN, TEST = (read_examples([EXAMPLE_DIRECTORY / name]) for name in ("train.csv", "test.csv"))
BASELINE_ACCURACY = max(Counter(TEST.labels).values()) / len(TEST.labels)
FIXTURE_DIRECTORY = Path(__file__).parent.parent / "fixtures"
PREDICT_SCRIPT = """
import json, sys
from prefer import PreferClassifier
classifier = PreferClassifier.load(sys.argv[1], cache=False)
print(json.dumps(classifier.predict_proba(json.load(sys.stdin)).tolist()))
"""


@pytest.mark.parametrize(("method", "min_accuracy"), [("calibrated", 0.75), ("paper", BASELINE_ACCURACY)])
def test_fit_beats_baseline_and_loads_in_new_process(method, min_accuracy, tmp_path):
    classifier = PreferClassifier(TASK, method=method, n_rounds=1, **SMALL_MODELS)
    classifier.fit(TRAIN.rows, TRAIN.labels).save(tmp_path / "model.prefer")
    assert any(entry.reflection for entry in classifier.record_.rounds)
    assert classifier.score(TEST.rows, TEST.labels) > min_accuracy
    command = [sys.executable, "-c", PREDICT_SCRIPT, tmp_path / "model.prefer"]
    process = subprocess.run(command, input=json.dumps(TEST.rows), capture_output=True, text=True, check=True)
    assert np.allclose(json.loads(process.stdout), classifier.predict_proba(TEST.rows), atol=1e-5)


def test_classify_marks_empty_long_and_unreadable_rows():
    classifier = PreferClassifier(TASK, n_rounds=0, **SMALL_MODELS).fit(TRAIN.rows, TRAIN.labels)
    texts = ["", "I was charged twice. " * 400, "لا أستطيع تسجيل الدخول", "我被收了两次钱"]
    predictions = classifier.classify(texts)
    assert predictions.failed == {0: "empty", 2: "unreadable", 3: "unreadable"}
    assert predictions.statuses[1] != "shortened"
    assert [label is not None for label in predictions.labels] == [False, True, False, False]


def test_fit_on_unreadable_rows_names_suitable_model():
    texts = ["مرحبا بكم", "شكرا جزيلا", "你好世界", "非常感谢"]
    with pytest.raises(InputError, match=r"cannot read 4 of (the )?4.*--multilingual"):
        PreferClassifier(TASK, n_rounds=0, **SMALL_MODELS).fit(texts, ["a", "a", "b", "b"])


def test_fit_with_unlabeled_rows_changes_probabilities():
    classifier = PreferClassifier(TASK, n_rounds=0, embedder="none", **SMALL_MODELS)
    supervised_probabilities = classifier.fit(TRAIN.rows[:20], TRAIN.labels[:20]).predict_proba(TEST.rows)
    classifier.fit(TRAIN.rows[:20], TRAIN.labels[:20], unlabeled=TRAIN.rows[20:])
    assert any("28 of" in note for note in classifier.record_.notes)
    assert 0 < np.abs(classifier.predict_proba(TEST.rows) - supervised_probabilities).mean() < 0.1


@pytest.mark.parametrize("name", ["paper", "cascade"])
def test_load_format_1_reproduces_probabilities(name):
    expected = json.loads((FIXTURE_DIRECTORY / "format-1-probabilities.json").read_text())
    classifier = PreferClassifier.load(FIXTURE_DIRECTORY / f"format-1-{name}.prefer")
    assert np.allclose(classifier.predict_proba(expected["texts"]), expected[name], atol=1e-3)
