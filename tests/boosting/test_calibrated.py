import numpy as np
import pytest
from support.fake_backend import open_fake_models
from support.training import (
    INSTRUCTION,
    build_config,
    build_hidden_state_function,
    build_noisy_scorer,
    build_rows,
    build_set,
    build_text,
    favor_answer,
    fit_texts,
    get_cell,
    get_instruction,
    get_true_index,
    hash_to_unit,
    measure_accuracy,
    predict_texts,
)

from prefer.boosting import fit_classifier
from prefer.boosting.base_learners import build_zero_shot_learners
from prefer.boosting.stacking import fit_stacker
from prefer.boosting.training_set import add_coder_labels
from prefer.evaluation.metrics import compute_calibration_error


def score_with_gaussian_noise(request):
    noise = np.random.default_rng(int(hash_to_unit(request.message.text) * 2**32)).normal()
    probability = 1 / (1 + np.exp(-(2.4 * get_true_index(request) - 1.2 + noise)))
    return [1 - probability, probability]


def test_fit_stacker_keeps_coefficients_non_negative():
    training_set = build_set(*build_rows(2, 40))
    scores = 1.0 - training_set.targets
    inverted = build_zero_shot_learners(scores, scores, np.eye(2), training_set, prior_mean=1.0)
    assert not fit_stacker(inverted, training_set).weights.any()


def test_fit_removes_a_bias_toward_one_label():
    models = open_fake_models(
        lambda request: favor_answer(request, 0, 0.8 if get_true_index(request) else 0.99)
    )
    assert measure_accuracy(fit_texts(models, *build_rows(2, 20), round_count=0), models, 2) == 1


def test_fit_learns_answers_that_mean_other_classes():
    models = open_fake_models(lambda request: favor_answer(request, (get_true_index(request) + 1) % 3))
    assert measure_accuracy(fit_texts(models, *build_rows(3, 30), round_count=0), models, 3) == 1


@pytest.mark.parametrize("prefix", ["", "Re: "])
def test_estimate_is_near_chance_for_repeated_rows_with_random_labels(prefix):
    def compute_hidden_state(request):
        return np.random.default_rng(list(get_cell(request).removeprefix("Re: ").encode())).normal(size=200)

    accuracies = []
    for seed in range(4):
        texts, labels = build_rows(2, 30, seed)
        models = open_fake_models(lambda request: [0.5, 0.5], hidden_state_function=compute_hidden_state)
        record = fit_texts(
            models, texts + [prefix + text for text in texts], labels * 2, round_count=0
        ).record
        accuracies.append(record.accuracy.value)
    assert np.mean(accuracies) < 0.6


def test_repeated_rows_do_not_change_the_classifier_or_its_estimate():
    texts, labels = build_rows(2, 40)
    models = open_fake_models(build_noisy_scorer(0.7), hidden_state_function=build_hidden_state_function(1.5))
    original = fit_texts(models, texts, labels, round_count=0)
    repeated = fit_texts(models, texts + texts[:10], labels + labels[:10], round_count=0)
    new_texts = build_rows(2, 100, "new")[0]
    expected = predict_texts(original, models, new_texts).probabilities
    assert predict_texts(repeated, models, new_texts).probabilities == pytest.approx(expected, abs=1e-3)
    assert repeated.record.accuracy == original.record.accuracy


def test_probabilities_are_calibrated_for_skewed_classes_and_the_rare_class_is_still_predicted():
    models = open_fake_models(score_with_gaussian_noise)
    texts = [build_text(int(k < 5), k) for k in range(100)]
    classifier = fit_texts(models, texts, ["b"] * 5 + ["a"] * 95, round_count=0)
    predictions = predict_texts(classifier, models, [build_text(int(k < 50), "new", k) for k in range(1000)])
    assert predictions.probabilities[:, 1].mean() == pytest.approx(0.05, abs=0.025)
    assert predictions.labels[:50].count("b") > (predictions.probabilities[:50, 1] > 0.5).sum()
    assert predictions.confidences == pytest.approx(
        predictions.probabilities[np.arange(1000), predictions.indices]
    )


def test_estimate_takes_no_credit_for_fitting_noise():
    models = open_fake_models(
        build_noisy_scorer(0.5), hidden_state_function=build_hidden_state_function(0, 24)
    )
    records = [fit_texts(models, *build_rows(2, 50, seed), round_count=0).record for seed in range(8)]
    assert np.mean([record.accuracy.value for record in records]) == pytest.approx(0.5, abs=0.05)


def test_estimate_does_not_average_a_class_with_no_training_row():
    texts, labels = build_rows(2, 40)
    texts[0] = build_text(2, "mistaken for the third class")
    models = open_fake_models(build_noisy_scorer(1))
    record = fit_texts(models, texts, labels, dict.fromkeys("abc", ""), round_count=0).record
    assert record.macro_f1.value == pytest.approx((38 / 39 + 1) / 2)


def test_rewritten_prompt_is_accepted_if_it_corrects_the_errors():
    def score_request(request):
        if get_instruction(request) != INSTRUCTION:
            return favor_answer(request, get_true_index(request))
        return favor_answer(
            request, min(get_true_index(request), 1), 0.7 + hash_to_unit(get_cell(request)) / 5
        )

    models = open_fake_models(score_request)
    assert measure_accuracy(fit_texts(models, *build_rows(3, 48), round_count=0), models, 3) < 0.75
    assert measure_accuracy(fit_texts(models, *build_rows(3, 48), bagging="none"), models, 3) > 0.97


def test_prompts_of_pure_noise_are_seldom_accepted():
    def score_request(request):
        return build_noisy_scorer(0.8 if get_instruction(request) == INSTRUCTION else 0.5)(request)

    classifiers = [
        fit_texts(open_fake_models(score_request), *build_rows(2, 50), seed=seed, bagging="none")
        for seed in range(8)
    ]
    assert np.mean([len(classifier.stages) - 1 for classifier in classifiers]) <= 0.5


def test_errors_of_a_rare_class_reach_the_writer():
    texts = [build_text(int(index < 4), index) for index in range(80)]
    models = open_fake_models(
        lambda request: favor_answer(request, 0, 0.5 + hash_to_unit(get_cell(request)) / 3)
    )
    fit_texts(models, texts, ["rare"] * 4 + ["common"] * 76, round_count=1)
    assert "Right label: rare" in models.backend_factory.generation_requests[0].message.text


def test_early_exit_saves_calls_and_stays_accurate_and_calibrated():
    models = open_fake_models(score_with_gaussian_noise)
    classifier = fit_texts(models, *build_rows(2, 200), bagging="none")
    assert len(classifier.stages) > 2
    texts, labels = build_rows(2, 1000, "new")
    early, full = predict_texts(classifier, models, texts), predict_texts(classifier, models, texts, False)
    is_correct = np.array(early.labels) == labels
    assert early.depths.mean() == pytest.approx(classifier.record.calls_per_row, abs=0.15)
    assert early.depths.mean() < 0.6 * len(classifier.stages)
    assert is_correct.mean() >= np.mean(np.array(full.labels) == labels) - 0.01
    assert compute_calibration_error(early.confidences, is_correct) < 0.05


@pytest.mark.parametrize(("signal", "min_fraction", "max_fraction"), [(0, 0, 0.02), (4, 0.7, 1)])
@pytest.mark.parametrize("unlabeled_count", [0, 100])
def test_embedding_exit_follows_the_embedders_skill(signal, min_fraction, max_fraction, unlabeled_count):
    def embed_text(text):
        noise = np.random.default_rng(list(text.encode())).normal(size=16)
        return noise + signal * np.eye(16)[int(text[-1] == "1")]

    models = open_fake_models(
        build_noisy_scorer(0.95),
        embed_function=embed_text,
        hidden_state_function=build_hidden_state_function(5),
    )
    unlabeled_rows = [(text,) for text in build_rows(2, unlabeled_count, "unlabeled")[0]]
    training_set = build_set(*build_rows(2, 50), unlabeled_rows=unlabeled_rows)
    classifier = fit_classifier(training_set, build_config(embedder="fake", round_count=0), models).classifier
    texts, labels = build_rows(2, 400, "new")
    early, full = predict_texts(classifier, models, texts), predict_texts(classifier, models, texts, False)
    assert min_fraction <= np.mean(early.depths == 1) <= max_fraction
    assert np.mean(np.array(early.labels) == labels) >= np.mean(np.array(full.labels) == labels) - 0.01


def test_fit_learns_from_every_coder():
    texts, labels = build_rows(2, 60)
    models = open_fake_models(build_noisy_scorer(1))
    training_set = add_coder_labels(
        build_set(texts, labels), {"first": labels, "second": ["a"] * 59 + [None]}
    )
    classifier = fit_classifier(training_set, build_config(round_count=0), models).classifier
    probabilities = predict_texts(classifier, models, ["new is 0", "new is 1"]).probabilities
    assert probabilities[:, 1] == pytest.approx([0, 0.5], abs=0.1)


def test_unlabeled_rows_improve_the_readout():
    models = open_fake_models(build_noisy_scorer(0.8), hidden_state_function=build_hidden_state_function(3))
    rows = [(text,) for text in build_rows(2, 300, "unlabeled")[0]]
    training_sets = [build_set(*build_rows(2, 12), unlabeled_rows=extra) for extra in ((), rows)]
    before, after = (
        fit_classifier(entry, build_config(round_count=0), models).classifier for entry in training_sets
    )
    assert "300 of the 300 unlabelled rows" in after.record.notes[0]
    assert measure_accuracy(after, models, 2) > measure_accuracy(before, models, 2)
