"""Synthetic examples: planning, writing, admission and their effect."""

import json
from dataclasses import replace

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
    fit_texts,
    get_cell,
    measure_accuracy,
)

from prefer import InputError
from prefer.boosting import build_training_set, fit_classifier
from prefer.boosting.base_learners import fit_ridge_learner
from prefer.boosting.context import MisclassifiedExample
from prefer.boosting.example_planning import ExampleTarget, plan_examples
from prefer.boosting.example_selection import add_provided_examples
from prefer.boosting.example_writing import build_example_requests
from prefer.boosting.reflection import Reflection
from prefer.boosting.training_set import SyntheticExample
from prefer.classifier.schema import encode_value
from prefer.forecast.fit import estimate_fit_cost


def open_models(generate_function, signal=2.5, **options):
    hidden_state_function = build_hidden_state_function(signal)
    return open_fake_models(
        build_noisy_scorer(0.4), generate_function, hidden_state_function=hidden_state_function, **options
    )


@pytest.mark.parametrize("supports_prefill", [True, False])
def test_examples_raise_accuracy_without_a_call_at_prediction(supports_prefill):
    models = open_models(build_example_writer(), supports_prefill=supports_prefill)
    baseline = fit_texts(models, *build_rows(3, 24), round_count=0)
    result = fit_classifier(build_set(*build_rows(3, 24)), build_config(), models)
    classifier = result.classifier
    assert measure_accuracy(classifier, models, 3) > measure_accuracy(baseline, models, 3) + 0.08
    assert (len(classifier.stages), classifier.record.calls_per_row) == (1, 1)
    round_sizes = [sum(round_.example_counts) for round_ in classifier.record.rounds[1:]]
    assert (round_sizes, len(result.synthetic_examples)) == ([32] * 3, 96)
    content = json.dumps(encode_value(classifier))
    assert not any(example.row[0] in content for example in result.synthetic_examples)


def test_wrongly_labelled_examples_get_a_weight_near_zero():
    models = open_models(build_example_writer(label_shift=1), supports_prefill=True)
    baseline, classifier = (fit_texts(models, *build_rows(3, 48), round_count=count) for count in (0, 3))
    assert classifier.record.rounds[-1].weight < 0.02
    assert measure_accuracy(classifier, models, 3) > measure_accuracy(baseline, models, 3) - 0.02


def test_examples_are_kept_when_the_rewrite_after_them_fails():
    def generate_response(request):
        return "" if "Rewrite" in request.message.text else build_example_writer()(request)

    record = fit_texts(open_models(generate_response, is_remote=True), *build_rows(3, 24)).record
    assert (record.termination_status, sum(record.rounds[-1].example_counts)) == ("writer", 32)


def test_examples_teach_a_class_with_no_row():
    models = open_models(build_example_writer(), signal=5, supports_prefill=True)
    descriptions = dict.fromkeys("abc", "")
    baseline, classifier = (
        fit_texts(models, *build_rows(2, 30), descriptions, round_count=count) for count in (0, 3)
    )
    assert classifier.record.rounds[1].example_counts[2] > 0
    assert measure_accuracy(baseline, models, 3) < 0.8 < measure_accuracy(classifier, models, 3)


def test_examples_keep_their_weight_when_many_classes_have_no_row():
    rng = np.random.default_rng(0)
    real_labels, example_labels = np.arange(60) % 4, 4 + np.arange(96) % 8
    real, synthetic = (
        rng.normal(size=(len(labels), 100)) + 2 * np.eye(100)[labels]
        for labels in (real_labels, example_labels)
    )
    training_set = build_set(*build_rows(4, 60), dict.fromkeys("abcdefghijkl", ""))
    examples = [SyntheticExample(("text",), (label,)) for label in example_labels.tolist()]
    learner = fit_ridge_learner(real, synthetic, replace(training_set, synthetic_examples=examples))
    assert learner.synthetic_weight > 0.25


def test_examples_written_from_a_row_do_not_flatter_its_estimate():
    """The labels are noise, and each example has the hidden state of the last row in its prompt."""
    source_by_text = {}

    def generate_response(request):
        if "<START>" in request.prefill:
            return "<START>It is hard.<END>"
        source_by_text[text := build_text(0, request.seed)] = request.prefill.splitlines()[-2][3:]
        return f"{request.prefill} {text}"

    def compute_hidden_state(request):
        source = source_by_text.get(get_cell(request), get_cell(request))
        return np.random.default_rng(list(source.encode())).normal(size=300)

    accuracies = []
    for seed in range(5):
        models = open_fake_models(
            lambda request: [0.5, 0.5],
            generate_response,
            hidden_state_function=compute_hidden_state,
            supports_prefill=True,
        )
        accuracies.append(fit_texts(models, *build_rows(2, 12, seed), seed=seed).record.accuracy.value)
    assert np.mean(accuracies) < 0.6


def test_scores_only_model_learns_from_examples_through_the_embedder():
    def embed_text(text):
        noise = np.random.default_rng(list(text.encode())).normal(size=96)
        return noise + 2.5 * (np.arange(96) == int(text[-1])) if text[-1].isdigit() else noise

    models = open_fake_models(build_noisy_scorer(0.4), build_example_writer(), embed_function=embed_text)
    texts, labels = build_rows(3, 24, seed=1)
    baseline, classifier = (
        fit_texts(models, texts, labels, embedder="fake", round_count=count) for count in (0, 3)
    )
    assert set(map(get_cell, models.backend_factory.score_requests)) == set(texts)
    assert measure_accuracy(classifier, models, 3) > measure_accuracy(baseline, models, 3) + 0.08


@pytest.mark.parametrize("supports_prefill", [True, False])
def test_dry_run_bounds_the_calls_of_a_fit_with_examples(supports_prefill):
    models, training_set = (
        open_models(build_example_writer(), supports_prefill=supports_prefill),
        build_set(*build_rows(3, 24)),
    )
    calls = estimate_fit_cost(training_set, build_config(), models).calls
    assert (
        calls.low
        == 24
        < fit_classifier(training_set, build_config(), models).classifier.record.usage.calls
        <= calls.high
    )


def test_plan_examples_covers_sparse_classes_then_both_sides_of_an_error():
    training_set = build_set(*build_rows(2, 20), dict.fromkeys("abc", ""))
    error = MisclassifiedExample(training_set.rows[5], 5, 1, 0)
    targets = plan_examples(training_set, [error], np.random.default_rng(0))
    assert [(target.class_index, target.contrast_index) for target in targets[:3]] == [
        (2, None),
        (1, 0),
        (0, 1),
    ]
    assert targets[1].seed_indices[-1] == 5


def test_list_response_is_split_into_fields():
    training_set = build_training_set(
        "Which?", ["title", "body"], [("one", "two"), ("six", "ten")], ["a", "b"]
    )
    plan = build_example_requests(training_set, [ExampleTarget(1, (1,), 1)], Reflection(1), use_prefill=True)
    prefill = plan.requests[0].prefill
    assert prefill == "1. Title: six | Body: ten\n2. Title:"
    assert plan.parse_response(0, f"{prefill} A crash | Body: It | stops")[0].row == ("A crash", "It | stops")
    assert plan.parse_response(0, f"{prefill} No body here") == []


def test_json_response_is_usable_when_fenced_truncated_or_partly_invalid():
    plan = build_example_requests(
        build_set(*build_rows(2, 4)), [ExampleTarget(0, (0,), 4)], Reflection(1), False
    )
    response = (
        'Sure!\n```json\n{"examples": [{"label": "A", "text": "first {one}"}, {"label": "z", "text": "x"},'
        '{"label": "b", "text": 3}, {"text": "second", "label": "b"}, {"label": "a", "text": "cut of'
    )
    examples = plan.parse_response(0, response)
    assert [(example.row, example.class_indices) for example in examples] == [
        (("first {one}",), (0,)),
        (("second",), (1,)),
    ]


def test_add_provided_examples_drops_copies_and_links_each_to_its_nearest_row():
    texts = [
        "my card was charged twice this month",
        "the parcel never arrived at my door",
        "send me the invoice",
    ]
    training_set = build_set(texts, ["billing", "delivery", "billing"])
    rows = [(texts[0].upper(),), ("where is that invoice for March, please?",)]
    (example,) = add_provided_examples(training_set, rows, ["billing", "Billing"]).synthetic_examples
    assert (example.row, example.class_indices, example.source_groups) == (rows[1], (0,), (2,))
    with pytest.raises(InputError, match="'refunds' is not one of the classes"):
        add_provided_examples(training_set, rows[1:], ["refunds"])
