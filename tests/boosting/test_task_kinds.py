"""Several labels per row, no labels, an embedding model alone, long rows and unfamiliar rows."""

from collections import Counter
from itertools import compress
from operator import eq

import numpy as np
import pytest
from support.fake_backend import open_fake_models
from support.training import (
    build_config,
    build_example_writer,
    build_hidden_state_function,
    build_noisy_scorer,
    build_rows,
    build_set,
    build_text,
    favor_answer,
    fit_texts,
    get_cell,
    get_true_index,
    hash_to_unit,
    measure_accuracy,
    predict_texts,
)

from prefer import InputError
from prefer.boosting import fit_classifier
from prefer.classifier.chunking import Chunking
from prefer.classifier.explanation import explain_row
from prefer.classifier.novelty import describe_drift
from prefer.classifier.predictor import Predictor
from prefer.classifier.serialization import load_classifier, save_classifier
from prefer.core.results import Status
from prefer.forecast.fit import estimate_fit_cost
from prefer.models.config import ModelConfig
from prefer.models.types import Scores

CLAUSE = "No licence is granted."


def reload_classifier(classifier, directory):
    save_classifier(classifier, directory / "model.prefer")
    return load_classifier(directory / "model.prefer")


def build_label_sets(row_count, seed):
    masks = np.random.default_rng(seed).random((row_count, 3)) < [0.5, 0.3, 0.2]
    texts = [build_text("".join(str(int(bit)) for bit in mask), seed, k) for k, mask in enumerate(masks)]
    return texts, [tuple(np.array(list("cab"))[mask].tolist()) for mask in masks], masks


def test_multi_label_fit_is_calibrated_and_takes_one_call_per_row(tmp_path):
    def compute_hidden_state(request):
        noise = np.random.default_rng(list(get_cell(request).encode())).normal(size=8)
        return noise + 3 * np.array([*map(int, get_cell(request)[-3:]), *[0] * 5])

    models = open_fake_models(lambda request: [1 / 3] * 3, hidden_state_function=compute_hidden_state)
    training_set = build_set(*build_label_sets(80, 0)[:2], dict.fromkeys("cab", ""), is_multi_label=True)
    classifier = reload_classifier(
        fit_classifier(training_set, build_config(round_count=0), models).classifier, tmp_path
    )
    texts, label_sets, masks = build_label_sets(400, 1)
    predictions = predict_texts(classifier, models, texts)
    micro_f1 = 2 * (predictions.indicators & masks).sum() / (predictions.indicators.sum() + masks.sum())
    is_exact = [
        tuple(actual) == expected for actual, expected in zip(predictions.labels, label_sets, strict=True)
    ]
    assert micro_f1 > 0.85
    assert classifier.record.micro_f1.value == pytest.approx(micro_f1, abs=0.06)
    assert predictions.probabilities.mean(axis=0) == pytest.approx(masks.mean(axis=0), abs=0.05)
    assert predictions.confidences.mean() == pytest.approx(np.mean(is_exact), abs=0.1)
    assert len(models.backend_factory.score_requests) == 80 + 400
    with pytest.raises(InputError, match="cannot use a multi-label task"):
        fit_classifier(training_set, build_config(method="paper"), models)


def test_multi_label_fit_finds_class_names_that_the_scorer_misses(tmp_path):
    names = ["refund", "overdraft", "direct debit", "mortgage"]

    def build_messages(row_count, seed, class_count):
        masks = np.random.default_rng(seed).random((row_count, class_count)) < 0.4
        label_sets = [tuple(compress(names, mask)) for mask in masks]
        return [
            f"{' and '.join(labels).title()}s {seed}-{k}" for k, labels in enumerate(label_sets)
        ], label_sets

    models = open_fake_models(lambda request: [1 / 4] * 4)
    training_set = build_set(*build_messages(40, 0, 3), dict.fromkeys(names, ""), is_multi_label=True)
    classifier = fit_classifier(training_set, build_config(round_count=0), models).classifier
    texts, label_sets = build_messages(30, 1, 3)
    predictions = predict_texts(reload_classifier(classifier, tmp_path), models, [*texts, "a mortgage"])
    assert np.mean(list(map(eq, map(tuple, predictions.labels[:-1]), label_sets, strict=True))) > 0.9
    assert predictions.probabilities[-1].argmax() == names.index("mortgage")  # a class with no training row


@pytest.mark.parametrize("unlabeled_count", [0, 60])
def test_fit_without_labels_learns_from_examples_and_gives_no_estimate(unlabeled_count, tmp_path):
    models = open_fake_models(
        build_noisy_scorer(0.5),
        build_example_writer(),
        hidden_state_function=build_hidden_state_function(4),
        supports_prefill=True,
    )
    rows = [(text,) for text in build_rows(3, unlabeled_count)[0]]
    training_set = build_set([], [], dict.fromkeys("abc", ""), unlabeled_rows=rows)
    bare, classifier = (
        fit_classifier(training_set, build_config(round_count=count), models).classifier for count in (0, 3)
    )
    assert classifier.record.usage.calls <= estimate_fit_cost(training_set, build_config(), models).calls.high
    assert (classifier.record.macro_f1, classifier.record.accuracy) == (None, None)
    assert "quality is unknown" in classifier.record.notes[-1]
    assert measure_accuracy(bare, models, 3) < 0.6
    assert measure_accuracy(reload_classifier(classifier, tmp_path), models, 3) > 0.8


def embed_topic(text):
    """Rows that end in a digit share a direction, and any other text is noise."""
    noise = np.random.default_rng(list(text.encode())).normal(size=64)
    return noise + 6 * np.eye(64)[-1] + 4 * np.eye(64)[int(text[-1])] if text[-1].isdigit() else noise


def test_embedding_model_can_be_the_only_model():
    models = open_fake_models(None, embed_function=embed_topic)
    classifier = fit_texts(
        models, *build_rows(3, 30), model=ModelConfig("fake-embedder"), embedder="auto", round_count=0
    )
    assert [stage.extractor.kind for stage in classifier.stages] == ["embedding"]
    assert measure_accuracy(classifier, models, 3) > 0.9


def test_unfamiliar_rows_keep_their_label_at_a_lower_confidence(tmp_path):
    models = open_fake_models(
        lambda request: favor_answer(request, int(get_cell(request)[-1] != "0"), 0.99),
        embed_function=embed_topic,
    )
    classifier = reload_classifier(
        fit_texts(models, *build_rows(2, 50), embedder="fake", round_count=0), tmp_path
    )
    familiar = predict_texts(classifier, models, build_rows(2, 300, "new")[0])
    foreign = predict_texts(classifier, models, [f"{build_text(1, k)} abroad" for k in range(100)])
    assert familiar.statuses.count(Status.UNFAMILIAR) < 24
    assert set(foreign.statuses) == {Status.UNFAMILIAR}
    assert None not in foreign.labels
    assert foreign.confidences.max() < 0.9 < np.median(familiar.confidences)
    assert describe_drift(classifier, 10, 300) is None
    assert "40% of the rows are unfamiliar" in describe_drift(classifier, 120, 300)


def build_document(seed, sentences):
    filler = [f"{build_text(0, seed, k)}." for k in range(150)]
    position = int(hash_to_unit(seed) * 100) + 45
    return " ".join([*filler[:position], *sentences, *filler[position:]])


def score_clause(request):
    """Read only the first 1,500 characters, as a model with a short input does."""
    cell = get_cell(request)
    return Scores(np.log(favor_answer(request, int(CLAUSE in cell[:1500]))), shortened=len(cell) > 1500)


@pytest.mark.parametrize("embedder", ["none", "fake"])
def test_clause_late_in_a_long_row_decides_and_is_shown(embedder, tmp_path):
    embedded_texts = []

    def embed_clause(text):
        embedded_texts.append(text)
        return np.eye(16)[int(CLAUSE in text)] + np.random.default_rng(len(text)).normal(size=16) / 10

    def build_documents(seeds):
        return [build_document(seed, [CLAUSE] * (seed % 2)) for seed in seeds], [
            "ab"[seed % 2] for seed in seeds
        ]

    models = open_fake_models(score_clause, embed_function=embed_clause)
    training_set = build_set(*build_documents(range(20)), instruction=f"Does it say: {CLAUSE}")
    config = build_config(embedder=embedder, round_count=0)
    classifier = reload_classifier(fit_classifier(training_set, config, models).classifier, tmp_path)
    assert max(Counter(text for text in embedded_texts if len(text) > 100).values(), default=1) == 1
    texts, labels = build_documents(range(20, 30))
    embedded_texts.clear()
    predictions = predict_texts(classifier.disable_early_exit(), models, texts)
    assert sum(map(len, embedded_texts)) < 1.01 * sum(map(len, texts))  # two stages read each word
    assert predictions.labels == labels
    predictions = predict_texts(classifier, models, texts)
    assert predictions.labels == labels
    assert Status.SHORTENED not in predictions.statuses
    assert bool(classifier.stages[-1].extractor.chunking.selector) == (embedder == "fake")
    passage = explain_row(Predictor(classifier, models), (texts[1],)).passage
    assert CLAUSE in passage and len(passage) < len(texts[1]) / 2
    assert estimate_fit_cost(training_set, config, models).calls.high > 40


def test_label_that_spreads_over_a_long_row_is_pooled():
    def embed_noise(text):
        return np.random.default_rng(len(text)).normal(size=16)

    def score_tone(request):
        return favor_answer(request, int("awful" in get_cell(request)))

    texts = [build_document(seed, []).replace(".", " awful." if seed % 2 else ".") for seed in range(20)]
    models = open_fake_models(score_tone, embed_function=embed_noise)
    classifier = fit_texts(models, texts, list("ab" * 10), embedder="fake", round_count=0)
    assert classifier.stages[-1].extractor.chunking.selector is None
    assert "the average of their chunks" in classifier.record.notes[0]


def test_passage_selection_ignores_the_topic_that_all_passages_share():
    def embed_passage(text):
        """The query is mostly about the topic, so boilerplate is nearer to it than the clause is."""
        noise = np.random.default_rng(list(text.encode())).normal(size=16) / 50
        return np.append(
            {"query": [1, 0.5, 0]}.get(text, [0.5, 0.5, 1] if CLAUSE in text else [1, 0, 0]), noise
        )

    models = open_fake_models(None, embed_function=embed_passage)
    chunking = Chunking(300, models.resolve_embedder_spec("fake"), "query")
    [(passages,)] = chunking.split_row((build_document(0, [CLAUSE]),), models)
    assert CLAUSE in passages.splitlines()[0]


def test_long_class_definitions_are_left_out_of_a_short_input():
    descriptions = {label: f"{label} applies when " + "many long words follow " * 100 for label in "ab"}
    models = open_fake_models(lambda request: favor_answer(request, get_true_index(request)))
    classifier = fit_texts(models, *build_rows(2, 10), descriptions, round_count=0)
    assert classifier.prompt_extractors[0].prompt.context == ""
    assert "definitions do not fit" in classifier.record.notes[0]
