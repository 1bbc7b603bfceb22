import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.fake_backend import open_fake_models
from support.training import (
    build_hidden_state_function,
    build_noisy_scorer,
    build_rows,
    fit_texts,
    predict_texts,
)

from prefer import InputError
from prefer.classifier.serialization import VERSION, compute_checksum, load_classifier, save_classifier
from prefer.core.atomic_write import hash_json

FIXTURES = Path(__file__).parent.parent / "fixtures"
TEXTS = build_rows(3, 60, "new")[0]


@pytest.fixture
def models():
    return open_fake_models(build_noisy_scorer(0.7), hidden_state_function=build_hidden_state_function(2, 8))


@pytest.fixture(params=["calibrated", "paper"])
def saved(request, models, tmp_path):
    classifier = fit_texts(
        models, *build_rows(3, 30), instruction='Is it "é", 中 or {x}?', method=request.param, round_count=0
    )
    save_classifier(classifier, tmp_path / "model.prefer")
    return classifier, tmp_path / "model.prefer"


def test_load_classifier_restores_the_saved_one(saved, models):
    classifier, path = saved
    loaded = load_classifier(path)
    assert (loaded.task, loaded.record) == (classifier.task, classifier.record)
    actual, expected = (predict_texts(entry, models, TEXTS) for entry in (loaded, classifier))
    assert np.array_equal(actual.probabilities, expected.probabilities)
    assert actual.labels == expected.labels


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(fraction=st.floats(0, 1, exclude_max=True), junk=st.binary(max_size=2), truncate=st.booleans())
def test_load_classifier_rejects_damage_that_changes_the_content(saved, fraction, junk, truncate):
    classifier, path = saved
    content, damaged_path = path.read_bytes(), path.with_suffix(".damaged")
    offset = int(fraction * len(content))
    damaged_path.write_bytes(content[:offset] + junk + (b"" if truncate else content[offset + 1 :]))
    with suppress(InputError):
        assert compute_checksum(load_classifier(damaged_path)) == compute_checksum(classifier)


def test_load_classifier_asks_for_an_upgrade_for_a_newer_format(saved):
    _, path = saved
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": VERSION + 1}))
    with pytest.raises(InputError, match=r"newer prefer.*Upgrade"):
        load_classifier(path)


def test_load_classifier_names_the_part_with_the_wrong_shape(saved):
    _, path = saved
    document = json.loads(path.read_text())
    document["classifier"]["stages"][0]["source"]["prompt"]["answers"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match="sha256 mismatch"):
        load_classifier(path)
    path.write_text(json.dumps(document | {"sha256": hash_json(document["classifier"])}))
    with pytest.raises(InputError, match=r"stages\[0\].weights has shape"):
        load_classifier(path)


def test_save_classifier_keeps_the_old_file_on_failure(saved, monkeypatch):
    classifier, path = saved
    content = path.read_bytes()

    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises((OSError, InputError), match="No space"):
        save_classifier(classifier, path)
    assert (path.read_bytes(), list(path.parent.glob(".*"))) == (content, [])


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*.prefer")), ids=lambda path: path.stem)
def test_load_classifier_reads_every_key_of_each_released_format(path):
    """Every later version must open these files. Never rewrite them."""
    assert compute_checksum(load_classifier(path)) == json.loads(path.read_text())["sha256"]


@pytest.mark.parametrize("method", ["calibrated", "paper"])
def test_seeded_fit_matches_the_one_saved_by_release_0_1(method, models):
    """That release kept the decision bias inside the last stage."""
    expected = load_classifier(FIXTURES / f"format-1-seeded-{method}.prefer")
    texts, labels = build_rows(3, 45)
    indices = [index for index in range(45) if index % 3 or index < 12]
    actual = fit_texts(
        models, [texts[k] for k in indices], [labels[k] for k in indices], method=method, round_count=0
    )
    (actual_stage,), (expected_stage,) = actual.stages, expected.stages
    assert actual_stage.extractor.prompt == expected_stage.extractor.prompt
    assert actual_stage.weights == pytest.approx(expected_stage.weights, abs=1e-4)
    rule = actual.decision_rule
    actual_predictions, expected_predictions = (
        predict_texts(entry, models, TEXTS) for entry in (actual, expected)
    )
    biased = rule.compute_probabilities(rule.compute_logits(actual_predictions.probabilities) + rule.bias)
    assert biased == pytest.approx(expected_predictions.probabilities, abs=1e-4)
    assert actual_predictions.labels == expected_predictions.labels
