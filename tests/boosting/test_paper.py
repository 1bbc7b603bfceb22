import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import AdaBoostClassifier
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

from prefer.boosting.paper import apply_samme_step


def test_apply_samme_step_matches_equations_4_to_6():
    targets, votes = np.eye(3, dtype=bool)[[0, 1, 1, 2]], np.array([1, 2, 1, 2])
    error, weight, row_weights = apply_samme_step(votes, targets, np.array([1.0, 2.0, 3.0, 4.0]))
    assert (error, weight) == pytest.approx((0.3, math.log(14 / 3)))
    assert row_weights == pytest.approx([2 / 9, 4 / 9, 1 / 7, 4 / 21])


@pytest.mark.parametrize("class_count", [2, 4])
def test_paper_method_matches_scikit_learn_samme(class_count):
    texts, labels = build_rows(class_count, 60)
    models = open_fake_models(build_noisy_scorer(0.75))
    classifier = fit_texts(models, texts, labels, method="paper", round_count=4, bagging="none")
    rows = [(text,) for text in texts]
    votes = [
        entry.extract_features(("text",), rows, models).values.argmax(axis=1)
        for entry in classifier.prompt_extractors
    ]
    assert len(votes) == 5
    remaining_votes = iter(votes)

    class ReplayedLearner(ClassifierMixin, BaseEstimator):
        def fit(self, X, y, sample_weight=None):
            self.classes_, self.votes_ = np.unique(y), next(remaining_votes)
            return self

        def predict(self, X):
            return self.classes_[self.votes_[X[:, 0].astype(int)]]

    X = np.arange(60)[:, None]
    reference = AdaBoostClassifier(ReplayedLearner(), n_estimators=5).fit(X, labels)
    assert [round_.error for round_ in classifier.accepted_rounds] == pytest.approx(
        reference.estimator_errors_
    )
    assert [round_.weight for round_ in classifier.accepted_rounds] == pytest.approx(
        reference.estimator_weights_
    )
    assert predict_texts(classifier, models, texts).labels == reference.predict(X).tolist()


@settings(max_examples=15)
@given(class_count=st.integers(2, 5), accuracy=st.floats(0.55, 0.9), seed=st.integers(0, 99))
def test_early_exit_never_changes_a_vote(class_count, accuracy, seed):
    texts, labels = build_rows(class_count, 60)
    models = open_fake_models(build_noisy_scorer(accuracy))
    classifier = fit_texts(
        models, texts[:20], labels[:20], method="paper", round_count=4, seed=seed, bagging="none"
    )
    assert (
        predict_texts(classifier, models, texts).labels
        == predict_texts(classifier, models, texts, False).labels
    )


def test_round_costs_at_most_2n_plus_2_calls():
    def score_uncertainly(request):
        return np.array(build_noisy_scorer(0.7)(request))[:: -1 if request.backward else 1] / 2

    classifier = fit_texts(
        open_fake_models(score_uncertainly), *build_rows(2, 20), method="paper", round_count=1
    )
    assert classifier.record.usage.calls == 2 * 20 + (2 * 20 + 2)


def test_feedback_shows_errors_and_refinement_shows_only_reasons():
    texts, labels = build_rows(2, 10)

    def generate_response(request):
        if "reasons why" in request.message.text:
            return "Sure.\n<START>It ignores tone.<END>\n<START>It is too vague.<END>"
        return "<START>Mind the tone.<END>"

    def score_request(request):
        is_wrong = get_cell(request) == texts[4] and get_instruction(request) == INSTRUCTION
        return favor_answer(request, 1 if is_wrong else get_true_index(request))

    models = open_fake_models(score_request, generate_response)
    second_round = fit_texts(models, texts, labels, method="paper").accepted_rounds[1]
    feedback, refinement = (request.message.text for request in models.backend_factory.generation_requests)
    assert f"{texts[4]}\nRight label: a\nWrong answer given: b" in feedback
    assert "- It ignores tone.\n- It is too vague." in refinement
    assert texts[4] not in refinement
    assert second_round.instruction == f"{INSTRUCTION} Mind the tone."
    assert second_round.reflection == ("It ignores tone.", "It is too vague.")


def test_writer_sees_no_row_without_feedback():
    models = open_fake_models(build_noisy_scorer(0.7))
    fit_texts(models, *build_rows(2, 20), method="paper", feedback=False, round_count=2)
    messages = [request.message for request in models.backend_factory.generation_requests]
    assert len(messages) == 2
    assert all("other words" in message.text and not message.cells for message in messages)


def test_prompt_at_chance_is_rejected_and_retries_are_bounded():
    models = open_fake_models(lambda request: favor_answer(request, 0))
    classifier = fit_texts(models, *build_rows(2, 10), method="paper", round_count=50)
    assert [round_.note for round_ in classifier.record.rounds] == ["no better than chance"] * 3
    assert [round_.instruction for round_ in classifier.accepted_rounds] == [INSTRUCTION]
    assert "No prompt beat chance" in classifier.record.notes[0]
    assert predict_texts(classifier, models, ["new is 1"]).confidences[0] == pytest.approx(0.5, abs=0.01)


def test_prompt_that_always_gives_the_majority_label_cannot_outvote_a_useful_one():
    def score_request(request):
        return (
            favor_answer(request, 0)
            if get_instruction(request) == INSTRUCTION
            else build_noisy_scorer(0.85)(request)
        )

    texts, labels = [build_text(int(k < 6), k) for k in range(60)], ["b"] * 6 + ["a"] * 54
    models = open_fake_models(score_request)
    classifier = fit_texts(models, texts, labels, method="paper", round_count=1, bagging="none")
    assert [round_.is_accepted for round_ in classifier.record.rounds] == [False, True]
    assert (
        predict_texts(classifier, models, [build_text(1, "new", k) for k in range(40)]).labels.count("b") > 28
    )
