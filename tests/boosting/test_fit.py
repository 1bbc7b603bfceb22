"""Behaviour that both methods share."""

import numpy as np
import pytest
from support.fake_backend import open_fake_models
from support.training import (
    INSTRUCTION,
    build_noisy_scorer,
    build_rows,
    build_text,
    favor_answer,
    fit_texts,
    get_cell,
    get_instruction,
    get_true_index,
    predict_texts,
)

from prefer import InputError, ModelError
from prefer.classifier.serialization import compute_checksum, save_classifier
from prefer.core.results import Status
from prefer.models.types import Failure, Scores

pytestmark = pytest.mark.parametrize("method", ["calibrated", "paper"])


def test_fit_stops_when_no_row_is_misclassified(method):
    models = open_fake_models(build_noisy_scorer(1))
    classifier = fit_texts(models, *build_rows(3, 30), method=method)
    assert classifier.record.stop_reason == "No training row was left wrong."
    assert not models.backend_factory.generation_requests
    assert 0 < classifier.accepted_rounds[0].weight < 10
    assert predict_texts(classifier, models, ["new is 2", "new is 0"]).labels == ["c", "a"]


def test_fit_on_an_uninformative_model_is_not_confident(method):
    models = open_fake_models(lambda request: favor_answer(request, 0, 0.6))
    classifier = fit_texts(models, *build_rows(2, 20), method=method, round_count=20)
    assert len(classifier.accepted_rounds) == 1
    assert "added nothing" in classifier.record.stop_reason
    assert predict_texts(classifier, models, ["new is 1"]).confidences[0] < 0.6


@pytest.mark.parametrize("rare_count", [0, 1])
def test_fit_predicts_a_class_with_one_row_or_none(method, rare_count):
    texts, labels = build_rows(2, 30)
    models = open_fake_models(build_noisy_scorer(1))
    texts, labels = texts + ["odd is 2"] * rare_count, labels + ["c"] * rare_count
    classifier = fit_texts(models, texts, labels, dict.fromkeys("abc", ""), method=method)
    assert predict_texts(classifier, models, ["new is 0", "new is 1", "new is 2"]).labels == ["a", "b", "c"]


def test_fit_accepts_one_row_per_class(method):
    models = open_fake_models(build_noisy_scorer(1))
    classifier = fit_texts(models, *build_rows(2, 2), method=method)
    assert predict_texts(classifier, models, ["new is 0", "new is 1"]).labels == ["a", "b"]


@pytest.mark.parametrize("response", ["", "No tags here.", "<START><END>", Failure(Status.REFUSED)])
def test_fit_reports_a_writer_with_no_usable_response(method, response):
    models = open_fake_models(build_noisy_scorer(0.7), lambda request: response)
    classifier = fit_texts(models, *build_rows(2, 30), method=method)
    requests = models.backend_factory.generation_requests
    assert classifier.record.termination_status == "writer"
    assert [round_.instruction for round_ in classifier.accepted_rounds] == [INSTRUCTION]
    assert len({request.seed for request in requests}) == len(requests) == 3


def test_fit_keeps_round_zero_when_the_writer_is_rate_limited(method):
    def raise_rate_limit(request):
        raise ModelError("429 Too Many Requests")

    models = open_fake_models(build_noisy_scorer(0.8), raise_rate_limit)
    classifier = fit_texts(models, *build_rows(2, 30), method=method)
    assert (classifier.record.termination_status, len(classifier.stages)) == ("writer", 1)
    assert "429 Too Many Requests" in classifier.record.stop_reason


def test_fit_does_not_score_a_repeated_prompt(method):
    models = open_fake_models(build_noisy_scorer(0.7), lambda request: f"<START>{INSTRUCTION.upper()}<END>")
    classifier = fit_texts(models, *build_rows(2, 30), method=method, round_count=9, bagging="none")
    assert {round_.note for round_ in classifier.record.rounds[1:]} == {"repeats an earlier prompt"}
    assert len(models.backend_factory.score_requests) == 30


def test_rewritten_prompts_keep_the_rules_of_the_instruction(method):
    instruction = "Pick the team and always send refunds to billing"
    models = open_fake_models(build_noisy_scorer(0.7))
    fit_texts(models, *build_rows(2, 30), instruction=instruction, method=method)
    instructions = set(map(get_instruction, models.backend_factory.score_requests))
    assert len(instructions) > 2
    assert all(text.count(instruction) == 1 for text in instructions)


@pytest.mark.parametrize(
    "mark", ["{row}", "{instruction}", "{options}", "{mistakes}", "{0}", "%s", "$a", "{"]
)
def test_fit_treats_placeholders_in_user_text_as_text(method, mark):
    texts, labels = build_rows(2, 20)
    models, instruction = open_fake_models(build_noisy_scorer(0.7)), f"Is {mark} here?"
    marked_texts, marked_labels = [f"{mark} {text}" for text in texts], [label + mark for label in labels]
    fit_texts(models, marked_texts, marked_labels, instruction=instruction, method=method, round_count=1)
    messages = [request.message.text for request in models.backend_factory.score_requests]
    feedback = models.backend_factory.generation_requests[0].message.text
    assert f"Text: {marked_texts[0]}\n\n{instruction}\nOPTIONS:\n- a{mark}\n- b{mark}" in messages
    assert f'"{instruction}"' in feedback
    assert f"Right label: a{mark}" in feedback or f"Right label: b{mark}" in feedback


def test_fit_is_determined_by_the_seed(method):
    def fit_with_seed(seed):
        models = open_fake_models(build_noisy_scorer(0.7))
        return compute_checksum(fit_texts(models, *build_rows(3, 30), method=method, seed=seed))

    assert fit_with_seed(1) == fit_with_seed(1) != fit_with_seed(2)


def test_failed_rows_are_counted_by_class_and_lower_the_estimate(method):
    texts, labels = build_rows(2, 20)

    def score_request(request):
        is_filtered = get_cell(request) in (texts[1], texts[3])
        return Failure(Status.FILTERED) if is_filtered else favor_answer(request, get_true_index(request))

    models = open_fake_models(score_request)
    classifier = fit_texts(models, [*texts, " "], [*labels, "a"], method=method)
    assert classifier.record.failures == ({"empty": 1}, {"filtered": 2})
    assert classifier.record.accuracy.value == pytest.approx(18 / 21)
    assert classifier.record.baseline_accuracy == pytest.approx(11 / 21)
    predictions = predict_texts(classifier, models, ["", texts[1], "new is 1"])
    assert (predictions.labels, predictions.failed) == (
        [None, None, "b"],
        {0: Status.EMPTY, 1: Status.FILTERED},
    )
    assert np.isnan(predictions.probabilities[:2]).all()


def test_shortened_rows_are_marked_and_keep_their_label(method):
    texts, labels = build_rows(2, 10)

    def score_request(request):
        logprobs = np.log(favor_answer(request, get_true_index(request)))
        return Scores(logprobs, shortened=get_cell(request) == texts[3])

    models = open_fake_models(score_request)
    classifier = fit_texts(models, texts, labels, method=method)
    predictions = predict_texts(classifier, models, [texts[3]])
    assert (classifier.record.shortened, predictions.statuses, predictions.labels) == (
        1,
        [Status.SHORTENED],
        ["b"],
    )


@pytest.mark.parametrize(
    ("status", "error_type", "pattern"),
    [
        (Status.UNREADABLE, InputError, "cannot read 10 of the 10"),
        (Status.REFUSED, ModelError, "nearly all.*said the server"),
        (Status.BUDGET, ModelError, "budget"),
    ],
)
def test_fit_raises_if_no_training_row_is_answered(method, status, error_type, pattern):
    models = open_fake_models(lambda request: Failure(status, "said the server"))
    with pytest.raises(error_type, match=pattern):
        fit_texts(models, *build_rows(2, 10), method=method)


def test_fit_keeps_earlier_rounds_when_the_budget_ends(method):
    def score_request(request):
        return (
            build_noisy_scorer(0.7)(request)
            if get_instruction(request) == INSTRUCTION
            else Failure(Status.BUDGET)
        )

    record = fit_texts(open_fake_models(score_request), *build_rows(2, 30), method=method).record
    assert record.termination_status == "budget"
    assert record.stop_reason == "The budget ended the fit after 0 rounds of reflection."
    assert record.failures == ({}, {})


def test_fit_reports_a_wrong_label_as_a_suspect(method):
    texts, labels = build_rows(2, 40)
    labels[7] = "a"
    record = fit_texts(
        open_fake_models(build_noisy_scorer(1)), texts, labels, method=method, round_count=0
    ).record
    assert [(suspect.row_index, suspect.predicted_class_index) for suspect in record.suspects] == [(7, 1)]


@pytest.mark.parametrize(
    "secret", ["Zebulon Quartermaine", "john baker", "mark", "john.baker@acme.com", "4417-1234", "王小明"]
)
@pytest.mark.parametrize("change_case", [str, str.upper])
def test_saved_classifier_holds_no_training_text(method, secret, change_case, tmp_path):
    labels = build_rows(2, 30)[1]
    texts = [
        f"tell {secret} the parcel never came {build_text(k % 2, k)} {build_text(k % 2, -k)}"
        for k in range(30)
    ]

    def echo_secret(request):
        return f"<START>Watch for {change_case(secret)} and for: the parcel never came.<END>"

    classifier = fit_texts(
        open_fake_models(build_noisy_scorer(0.6), echo_secret), texts, labels, method=method
    )
    save_classifier(classifier, tmp_path / "model.prefer")
    content = (tmp_path / "model.prefer").read_bytes().decode("unicode_escape").casefold()
    assert "watch for" in content
    assert not any(part in content for part in [*secret.casefold().replace(".", " ").split(), "parcel"])


def test_demonstrations_and_their_duplicates_are_shown_but_not_scored(method):
    texts, labels = build_rows(2, 10)
    models = open_fake_models(build_noisy_scorer(1))
    classifier = fit_texts(
        models, [*texts, texts[0].upper()], [*labels, "a"], method=method, demonstration_count=2
    )
    expected_context = f"Text: {texts[0]}\nAnswer: a\n\nText: {texts[1]}\nAnswer: b\n\n"
    assert classifier.prompt_extractors[0].prompt.context == expected_context
    assert set(map(get_cell, models.backend_factory.score_requests)) == set(texts[2:])
    assert classifier.record.label_counts == (6, 5)
