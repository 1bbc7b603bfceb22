from dataclasses import replace

import numpy as np
import pytest

from benchmarks.quality.baselines import apo, prompting, verbalizers
from benchmarks.quality.interface import MethodContext
from benchmarks.quality.protocol import load_draw
from prefer.models.config import ModelConfig


@pytest.fixture
def context(models):
    return MethodContext(models, ModelConfig("scorer"), "writer")


@pytest.fixture
def problem(dataset_directory):
    return load_draw(dataset_directory, 0)[0]


def test_single_prompt_predicts_no_class_for_a_failed_call(problem, context):
    predictions, confidences = prompting.fit_single_prompt(problem, context).predict(
        [("purrs",), ("refused",)]
    )
    assert predictions == [0, -1]
    assert confidences == pytest.approx([0.8, np.nan], nan_ok=True)


def test_chain_of_thought_scores_rows_with_their_reasoning(problem, context):
    predictions, _ = prompting.fit_chain_of_thought(problem, context).predict([("purrs loudly",), ("purrs",)])
    assert (predictions, context.models.full_usage.calls) == ([1, 0], 4)


@pytest.mark.parametrize("max_calls", [290, 580])
def test_fit_apo_finds_the_best_instruction_within_max_calls(dataset_directory, context, max_calls):
    problem, rows, targets = load_draw(dataset_directory, 0)
    fitted = apo.fit_apo(problem, context, max_calls)
    assert context.models.full_usage.calls <= max_calls
    assert fitted.predict(rows)[0] == targets


def test_fit_apo_keeps_an_instruction_without_errors(problem, context):
    fitted = apo.fit_apo(replace(problem, task=replace(problem.task, instruction="Listen.")), context, 580)
    assert (fitted.details["prompts"], context.models.full_usage.calls) == (["Listen."], 50)


@pytest.mark.parametrize(
    "response",
    [
        "<START>Ask this.<END> More",
        'Sure: <START> "Ask\nthis."',
        "Ask this.\n\nIt is better.",
        "Ask this.</END>",
    ],
)
def test_parse_instruction_accepts_missing_tags(response):
    assert apo.parse_instruction(response) == "Ask this."


@pytest.mark.parametrize("class_count", [2, 3, 6])
def test_select_tokens_finds_the_informative_tokens(class_count):
    rng, labels = np.random.default_rng(0), np.arange(210) % class_count
    probabilities = rng.random((2, len(labels), 80))[1]
    probabilities[np.arange(len(labels)), 10 + labels] += 2
    tokens, is_error = verbalizers.select_tokens(probabilities, labels, np.ones(210) / 210, class_count, rng)
    assert is_error.mean() < 0.1
    assert np.mean(tokens == 10 + np.arange(class_count)) >= 0.5


def test_fit_verbalizers_combines_templates():
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (3, 160))
    labels = (signs.sum(axis=0) > 0).astype(int)
    probabilities = np.stack([0.5 - signs / 4, 0.5 + signs / 4], axis=2)
    votes = sum(
        learner.compute_votes(probabilities[learner.template_index][80:, learner.tokens])
        for learner in verbalizers.fit_verbalizers(probabilities[:, :80], labels[:80], 2, seed=0)
    )
    assert votes.argmax(axis=1).tolist() == labels[80:].tolist()


def test_run_samme_omits_learners_at_chance():
    assert verbalizers.run_samme(np.ones((1, 8, 4)), np.arange(8) % 2, 2, 5, np.random.default_rng(0)) == []
