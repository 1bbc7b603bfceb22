"""A student with an embedding, on rows whose class only the fake embedder and scorer can read."""

import random
import zlib
from collections import Counter

import numpy as np
import pytest
from support.fake_backend import open_fake_models

from prefer import InputError, ModelError
from prefer.boosting import FitConfig, build_training_set, fit_classifier
from prefer.classifier.predictor import Predictor
from prefer.classifier.serialization import load_classifier, save_classifier
from prefer.core.results import Status
from prefer.distill.distillation import distill_classifier
from prefer.models.config import DEFAULT_EMBEDDER, MULTILINGUAL_MODEL, ModelConfig
from prefer.models.types import Failure

CLASSES = ("red", "green", "blue")
WORDS = ["".join(random.Random(seed).choices("abcdefghijklmnop", k=5)) for seed in range(60)]


def generate_rows(row_count, seed):
    generator = random.Random(seed)
    return [(f"the <{' '.join(generator.sample(WORDS, 6))}>",) for _ in range(row_count)]


def compute_vector(text):
    """Return 3 class logits, then 37 irrelevant values, from a hash of the text in the last brackets."""
    return np.random.default_rng(zlib.crc32(text.rpartition("<")[2].partition(">")[0].encode())).normal(
        size=40
    )


def embed_text(text):
    """Hide part of the first logit, so that the scorer knows more than the embedder."""
    vector = compute_vector(text)
    return np.append(vector[0] + 0.5 * vector[-1], vector[1:-1])


def score_request(request):
    weights = np.exp(3 * compute_vector(request.message.text)[:3])
    return weights / weights.sum()


@pytest.fixture
def models():
    with open_fake_models(score_request, embed_function=embed_text) as fake_models:
        yield fake_models


def fit_teacher(models, model="scorer", is_multi_label=False, **parameters):
    rows = generate_rows(60, seed=0)
    logits = [compute_vector(text)[:3] for (text,) in rows]
    labels = [
        tuple(np.compress(row > 0, CLASSES).tolist()) if is_multi_label else CLASSES[row.argmax()]
        for row in logits
    ]
    training_set = build_training_set(
        "Which colour?", ["text"], rows, labels, dict.fromkeys(CLASSES, ""), is_multi_label=is_multi_label
    )
    config = FitConfig(ModelConfig(model), round_count=0, **parameters)
    return Predictor(fit_classifier(training_set, config, models).classifier, models)


def reload_predictor(classifier, models, path):
    save_classifier(classifier, path)
    return Predictor(load_classifier(path), models)


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_student_learns_from_the_embedding_what_ngrams_cannot(models, tmp_path, is_multi_label):
    teacher = fit_teacher(models, is_multi_label=is_multi_label)
    rows, test_rows = generate_rows(300, seed=1), generate_rows(400, seed=2)
    result, expected = distill_classifier(teacher, rows), teacher.predict(test_rows)
    assert result.embedder == DEFAULT_EMBEDDER
    models.backend_factory.score_requests.clear()
    actual = reload_predictor(result.classifier, models, tmp_path / "student.prefer").predict(test_rows)
    agreement = (actual.indicators == expected.indicators).all(axis=1).mean()
    assert not models.backend_factory.score_requests
    assert agreement == pytest.approx(result.agreement.accuracy.value, abs=0.1)
    assert actual.statuses == expected.statuses
    ngram_result = distill_classifier(teacher, rows, embedder="none")
    assert (ngram_result.agreement.verdict, ngram_result.classifier.model_specs) == ("not_learned", [])
    assert agreement > ngram_result.agreement.accuracy.value + 0.25


def test_cascade_embeds_each_row_once_and_saves_the_reported_calls(models, tmp_path):
    teacher, factory = fit_teacher(models), models.backend_factory
    rows, test_rows = generate_rows(400, seed=1), generate_rows(400, seed=2)
    result = distill_classifier(teacher, rows, cascade=True)
    assert set(Counter(factory.embedded_texts).values()) == {1}
    cascade = reload_predictor(result.classifier, models, tmp_path / "cascade.prefer")
    factory.score_requests.clear()
    expected, teacher_call_count = teacher.predict(test_rows), len(factory.score_requests)
    factory.score_requests.clear()
    factory.embedded_texts.clear()
    models.close()  # discards the recent vectors
    actual = cascade.predict(test_rows)
    assert Counter(factory.embedded_texts) == Counter(text for (text,) in test_rows)
    saved_fraction = 1 - len(factory.score_requests) / teacher_call_count
    assert 0.1 < saved_fraction == pytest.approx(result.calls_saved.value, abs=0.12)
    is_deferred = actual.depths > 2
    assert is_deferred.any()
    assert np.allclose(actual.probabilities[is_deferred], expected.probabilities[is_deferred])
    assert np.mean(actual.indices == expected.indices) > 0.95
    assert distill_classifier(cascade, rows).agreement == result.agreement


def test_student_keeps_the_language_check_and_is_not_a_teacher(models):
    rows = generate_rows(40, seed=1)
    student = Predictor(distill_classifier(fit_teacher(models), rows).classifier, models)
    text = f"Почему мой заказ до сих пор не пришёл, и где же он сейчас находится {WORDS[0]} {WORDS[1]}"
    assert [entry.statuses for entry in student.predict_stages([(text,)])] == [
        [Status.OK],
        [Status.UNREADABLE],
    ]
    with pytest.raises(InputError, match="already a student"):
        distill_classifier(student, rows)


def test_multilingual_teacher_gets_an_embedder_only_by_name(models):
    teacher, rows = fit_teacher(models, MULTILINGUAL_MODEL), generate_rows(200, seed=1)
    assert distill_classifier(teacher, rows).embedder is None
    result = distill_classifier(teacher, rows, embedder="small-embedder", cascade=True)
    assert (result.embedder, result.agreement.accuracy.value > 0.8) == ("small-embedder", True)
    assert np.mean(Predictor(result.classifier, models).predict(generate_rows(100, 2)).depths == 2) > 0.3


def test_student_stores_no_vector_of_a_single_row(models):
    rows = generate_rows(60, seed=1)
    stage = distill_classifier(fit_teacher(models), rows).classifier.stages[1]
    stored = np.vstack([stage.weights.T, stage.novelty_detector.centroids])
    vectors = np.array([embed_text(text) for (text,) in (*rows, *generate_rows(60, seed=0))])
    stored, vectors = (matrix / np.linalg.norm(matrix, axis=1, keepdims=True) for matrix in (stored, vectors))
    assert len(stored) <= 2 * len(CLASSES) + 1
    assert np.abs(stored @ vectors.T).max() < 0.7


def test_rows_that_the_embedder_fails_on_count_as_disagreements_or_raise(models):
    teacher, rows = fit_teacher(models, embedder="none"), generate_rows(200, seed=1)
    agreement = distill_classifier(teacher, rows, embedder="embedder").agreement.accuracy.value
    failed_texts = {text for (text,) in rows[:20]}
    failure = Failure(Status.UNREADABLE, "Unknown letters.")
    models.close()  # discards the recent vectors
    models.backend_factory.embed_function = lambda text: failure if text in failed_texts else embed_text(text)
    result = distill_classifier(teacher, rows, embedder="embedder")
    assert result.agreement.accuracy.value == pytest.approx(0.9 * agreement, abs=0.05)
    with pytest.raises(ModelError, match=r"failed on 20 of 50 rows\. Unknown letters"):
        distill_classifier(teacher, rows[:50], embedder="embedder")
