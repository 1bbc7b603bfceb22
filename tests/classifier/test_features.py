import numpy as np
import pytest
from support.fake_backend import open_fake_models
from support.training import favor_answer, get_cell

from prefer.boosting.prompts import build_backward_prompt
from prefer.classifier.features import PromptVote, combine_bilateral_scores
from prefer.core.results import Status
from prefer.core.task import Prompt
from prefer.models.types import Failure, ModelSpec

PROMPT = Prompt("Which?", ("a", "b", "c"), "{row}\n{instruction}\n{options}")
BILATERAL_VOTE = PromptVote(ModelSpec("fake"), PROMPT, build_backward_prompt(PROMPT), 0.8)


def test_combine_bilateral_scores_matches_equation_3():
    # exp(0.5 - 0.9), exp(0.4 - 0.1) and exp(0.1 - 0.6) are 0.67032, 1.34986 and 0.60653, of 2.62671
    scores = combine_bilateral_scores(np.array([0.5, 0.4, 0.1]), np.array([0.9, 0.1, 0.6]))
    assert scores == pytest.approx([0.255194, 0.513897, 0.230909], abs=1e-6)


def test_prompt_vote_asks_backward_only_below_the_threshold():
    def score_request(request):
        if request.backward:
            return [0.9, 0.1, 0.6]
        return [0.85, 0.1, 0.05] if get_cell(request) == "certain" else [0.5, 0.4, 0.1]

    features = BILATERAL_VOTE.extract_features(
        ("text",), [("certain",), ("uncertain",)], open_fake_models(score_request)
    )
    assert features.values.tolist() == [[1, 0, 0], [0, 1, 0]]
    assert [get_cell(request) for request, _ in features.calls if request.backward] == ["uncertain"]


def test_prompt_vote_casts_no_vote_if_the_backward_call_fails():
    models = open_fake_models(
        lambda request: Failure(Status.REFUSED) if request.backward else [0.5, 0.4, 0.1]
    )
    features = BILATERAL_VOTE.extract_features(("text",), [("x",)], models)
    assert (features.statuses, features.values.sum()) == ([Status.REFUSED], 0)


def test_prompt_vote_takes_the_majority_of_seeded_responses():
    models = open_fake_models(
        lambda request: favor_answer(request, *((0, 0.99) if request.seed == 0 else (2, 0.4)))
    )
    vote = PromptVote(ModelSpec("fake", scoring="stated"), PROMPT, sample_count=3)
    assert vote.extract_features(("text",), [("x",)], models).values.tolist() == [[0, 0, 1]]
    assert [request.seed for request in models.backend_factory.score_requests] == [0, 1, 2]
