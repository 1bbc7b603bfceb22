from dataclasses import replace

import pytest
from support.fake_backend import open_fake_models
from support.training import build_config, build_noisy_scorer, build_set, predict_texts

from prefer import InputError
from prefer.boosting import FitConfig, fit_classifier
from prefer.boosting.model_selection import resolve_models
from prefer.classifier.schema import decode_classifier, encode_value
from prefer.classifier.serialization import load_classifier, save_classifier
from prefer.core.progress import Progress
from prefer.forecast.fit import estimate_fit_cost
from prefer.models import Models
from prefer.models.config import (
    DEFAULT_EMBEDDER,
    DEFAULT_MODEL,
    DEFAULT_WRITER,
    MULTILINGUAL_MODEL,
    ModelConfig,
)

ENGLISH_TEXTS = [
    "The invoice lists a fee that I never agreed to.",
    "The app freezes when I open it.",
    "Please send my money back.",
    "The page does not load.",
    "Why did the price go up?",
    "It crashes after the update.",
]
GERMAN_TEXTS = [
    "Die Rechnung enthält eine falsche Gebühr.",
    "Die App stürzt beim Öffnen immer ab.",
    "Bitte erstatten Sie mir das Geld zurück.",
    "Die Seite lässt sich nicht mehr laden.",
    "Warum wurde der Preis schon wieder erhöht?",
    "Nach dem Update bleibt der Bildschirm schwarz.",
]
VIETNAMESE_TEXT = "Tôi không nhận được email xác nhận"


class RecordedProgress(Progress):
    def __init__(self):
        self.notes = []

    def print_note(self, message):
        self.notes.append(message)


def build_ticket_set(texts, **options):
    return build_set(texts, ["billing", "technical"] * (len(texts) // 2), **options)


def resolve_config(training_set, config):
    progress = RecordedProgress()
    models = open_fake_models(build_noisy_scorer(1), progress=progress)
    return resolve_models(training_set, config, models), "\n".join(progress.notes)


def fit_tickets(texts, model, **parameters):
    models = open_fake_models(build_noisy_scorer(1))
    config = build_config(model=ModelConfig(model), round_count=0, **parameters)
    return fit_classifier(build_ticket_set(texts), config, models).classifier, models


def test_resolve_models_keeps_the_english_defaults_despite_a_stray_row():
    training_set = build_ticket_set([*ENGLISH_TEXTS, *ENGLISH_TEXTS[:5], GERMAN_TEXTS[0]])
    assert resolve_config(training_set, FitConfig()) == (FitConfig(ModelConfig(DEFAULT_MODEL)), "")


@pytest.mark.parametrize(
    "training_set",
    [
        build_ticket_set(GERMAN_TEXTS),
        build_ticket_set(ENGLISH_TEXTS, unlabeled_rows=[(text,) for text in GERMAN_TEXTS]),
        build_set([], [], {"a": "", "b": ""}, "Welches Team soll diese Anfrage bearbeiten?"),
    ],
)
def test_resolve_models_selects_the_multilingual_model_and_skips_the_writer(training_set):
    config, notes = resolve_config(training_set, FitConfig())
    assert (config.model.name, config.round_count) == (MULTILINGUAL_MODEL, 0)
    assert f"Detected text in de, so the model is {MULTILINGUAL_MODEL}" in notes
    assert "--writer" in notes and "--export-request" in notes


def test_resolve_models_keeps_the_writer_for_english_rows_if_multilingual():
    config, _ = resolve_config(build_ticket_set(ENGLISH_TEXTS), FitConfig(multilingual=True))
    assert (config.model.name, config.round_count) == (MULTILINGUAL_MODEL, 3)


def test_resolve_models_keeps_named_english_models_with_a_note():
    config = FitConfig(ModelConfig(DEFAULT_MODEL), DEFAULT_WRITER, DEFAULT_EMBEDDER)
    resolved, notes = resolve_config(build_ticket_set(GERMAN_TEXTS), config)
    assert resolved == config
    assert notes.count("knows only English") == 3


def test_resolve_models_drops_the_default_embedder_beside_a_multilingual_model():
    config, notes = resolve_config(build_ticket_set(GERMAN_TEXTS), FitConfig(ModelConfig("fake"), "fake"))
    assert (config.embedder_name, config.round_count) == (None, 3)
    assert DEFAULT_EMBEDDER in notes


def test_resolve_models_leaves_a_served_model_unchanged():
    config = FitConfig(ModelConfig("ollama:smollm2-135m"))
    assert resolve_config(build_ticket_set(GERMAN_TEXTS), config) == (config, "")


@pytest.mark.parametrize(
    ("config", "pattern"),
    [
        (FitConfig(method="paper"), "Detected text in de, and method='paper' has no default model"),
        (FitConfig(ModelConfig(DEFAULT_MODEL), multilingual=True), "Pass --model auto"),
        (FitConfig(embedder=DEFAULT_EMBEDDER, multilingual=True), "Pass --embedder auto"),
    ],
)
@pytest.mark.parametrize("function", [fit_classifier, estimate_fit_cost])
def test_fit_and_dry_run_reject_models_that_cannot_read_the_rows(function, config, pattern):
    with pytest.raises(InputError, match=pattern):
        function(build_ticket_set(GERMAN_TEXTS), config, open_fake_models(build_noisy_scorer(1)))


def test_dry_run_counts_the_time_of_the_multilingual_model():
    forecast = estimate_fit_cost(
        build_ticket_set(GERMAN_TEXTS), FitConfig(), open_fake_models(build_noisy_scorer(1))
    )
    assert forecast.calls.high == 0 < forecast.seconds.low


def test_refit_keeps_the_resolved_model_and_has_rounds_for_a_new_writer():
    training_set, models = build_ticket_set(GERMAN_TEXTS), open_fake_models(build_noisy_scorer(1))
    classifier = fit_classifier(training_set, FitConfig(multilingual=True), models).classifier
    assert not models.backend_factory.generation_requests
    config = replace(FitConfig.from_classifier(classifier), writer="fake")
    assert resolve_config(training_set, config)[0] == FitConfig(
        ModelConfig(MULTILINGUAL_MODEL), "fake", multilingual=True
    )


@pytest.mark.parametrize(
    ("texts", "model", "embedder", "expected"),
    [
        (ENGLISH_TEXTS, DEFAULT_MODEL, "none", [False, True, True]),
        (GERMAN_TEXTS, DEFAULT_MODEL, "none", [False, False, True]),
        (ENGLISH_TEXTS, "fake", DEFAULT_EMBEDDER, [False, True, True]),
        (ENGLISH_TEXTS, "fake", "none", [False, False, False]),
    ],
)
def test_saved_classifier_rejects_languages_that_it_cannot_read(tmp_path, texts, model, embedder, expected):
    classifier, models = fit_tickets(texts, model, embedder=embedder)
    save_classifier(classifier, tmp_path / "model.prefer")
    rows = ["refund pls", "Das Paket ist leider beschädigt angekommen.", VIETNAMESE_TEXT]
    predictions = predict_texts(load_classifier(tmp_path / "model.prefer"), models, rows)
    assert [status == "unreadable" for status in predictions.statuses] == expected
    assert [label is None for label in predictions.labels] == expected


def test_unreadable_row_reaches_no_model():
    classifier, _ = fit_tickets(ENGLISH_TEXTS, DEFAULT_MODEL)
    models = open_fake_models(build_noisy_scorer(1))
    assert predict_texts(classifier, models, [VIETNAMESE_TEXT]).statuses == ["unreadable"]
    assert not models.backend_factory.score_requests


def test_classifier_saved_without_languages_labels_every_row():
    classifier, models = fit_tickets(ENGLISH_TEXTS, DEFAULT_MODEL)
    data = encode_value(classifier)
    del data["stages"][0]["languages"], data["record"]["settings"]["multilingual"]
    classifier = decode_classifier(data)
    assert predict_texts(classifier, models, [VIETNAMESE_TEXT]).has_label.all()
    assert not FitConfig.from_classifier(classifier).multilingual


@pytest.mark.real
def test_multilingual_model_fitted_on_german_labels_chinese():
    config = FitConfig(ModelConfig("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"))
    texts = [
        "Mir wurde zu viel Geld berechnet.",
        "Das Programm startet nicht mehr.",
        "请把多收的钱退给我。",
        "软件一打开就崩溃。",
    ]
    with Models() as models:
        classifier = fit_classifier(build_ticket_set(GERMAN_TEXTS), config, models).classifier
        assert predict_texts(classifier, models, texts).labels == ["billing", "technical"] * 2
    assert (len(classifier.stages), classifier.record.writer) == (1, "")
