import math
from dataclasses import replace

import numpy as np
import pytest
from support.cli import MOCK_MODEL
from support.fake_backend import open_fake_models
from support.mock_server import MockResponse, build_error_response
from support.remote import build_requests, is_marked_row

from prefer.classifier import serialization
from prefer.core.results import Status, Usage
from prefer.models import Models
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.types import Failure, ModelSpec

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


@pytest.mark.parametrize("scoring", ["logprobs", "stated"])
@pytest.mark.parametrize(
    "response",
    [
        MockResponse("banana"),
        MockResponse(finish_reason="length"),
        MockResponse(finish_reason="content_filter"),
    ],
)
def test_score_retries_a_permanent_failure_only_in_the_next_run(server, scoring, response):
    server.override = lambda request: response if is_marked_row(request) else None
    for expected in (5, 6):
        with Models(RuntimeConfig(base_url=server.url)) as models:
            scorer = models.get_scorer(models.resolve_model_spec(ModelConfig("openai:mock", scoring)))
            scorer.score_requests(build_requests(5)), scorer.score_requests(build_requests(5))
        assert len(server.requests) == expected


@pytest.mark.parametrize(
    "response",
    [
        build_error_response(500, "Down"),
        MockResponse(""),
        MockResponse("No tags here."),
        MockResponse("<START>Half a", finish_reason="length"),
    ],
    ids=["500", "empty", "untagged", "cut off"],
)
def test_generate_failures_are_reported_and_retried_in_the_next_run(workflow, response):
    workflow.server.override = lambda request: response if request.is_generation else None
    result = workflow.run_command("fit", "--rounds", 2, "--json")
    assert (result.exit_code, result.json["ending"]) == (3, "writer")
    assert "gave no usable response" in result.output
    workflow.server.override = lambda request: None
    assert workflow.run_command("fit", "--rounds", 2, "--json").json["ending"] == "done"


SPEC = ModelSpec("fake")


def open_cached_models(score_function=lambda request: [0.5, 0.3, 0.2], **settings):
    return open_fake_models(
        score_function, hidden_state_function=lambda request: [1, 2, 3], config=RuntimeConfig(**settings)
    )


def test_score_serves_any_projection_from_a_full_hidden_state():
    requests = [replace(request, return_hidden_state=True) for request in build_requests(2)]
    with open_cached_models() as models:
        scorer = models.get_scorer(SPEC)
        assert list(scorer.score_requests(requests)[0].hidden_state) == [1, 2, 3]
        assert scorer.score_requests(requests, np.ones((3, 1)))[0].hidden_state == [6]
        assert scorer.score_requests(build_requests(2))[0].hidden_state is None
        assert models.usage.calls == 2


def test_score_keeps_different_projections_apart():
    requests = [replace(build_requests(1)[0], return_hidden_state=True)]
    with open_cached_models() as models:
        results = [
            models.get_scorer(SPEC).score_requests(requests, np.full((3, 1), scale))[0] for scale in (1, 2, 1)
        ]
    assert ([result.hidden_state[0] for result in results], models.usage.calls) == ([6, 12, 6], 2)


def test_score_sends_duplicates_once_and_keeps_the_order():
    with open_fake_models(lambda request: [0.1 + int(request.message.cells[0][7]) / 10, 0.1, 0.1]) as models:
        results = models.get_scorer(SPEC).score_requests(build_requests(3) * 2)
    assert [np.exp(result.logprobs[0]) for result in results] == pytest.approx([0.1, 0.2, 0.3] * 2)
    assert len(models.backend_factory.score_requests) == 3


def test_score_applies_max_calls_to_a_local_backend():
    with open_cached_models(max_calls=3) as models:
        results = models.get_scorer(SPEC).score_requests(build_requests(5))
    assert [result.status for result in results if isinstance(result, Failure)] == [Status.BUDGET] * 2
    assert (models.usage.calls, models.calls_left, models.budget_ended) == (3, 0, True)


def test_score_caches_results_that_precede_an_interrupt():
    def score_or_interrupt(request):
        if "ticket 99," in request.message.text:
            raise KeyboardInterrupt
        return [0.5, 0.3, 0.2]

    with open_cached_models(score_or_interrupt) as first_run, pytest.raises(KeyboardInterrupt):
        first_run.get_scorer(SPEC).score_requests(build_requests(100))
    with open_cached_models() as second_run:
        second_run.get_scorer(SPEC).score_requests(build_requests(99))
    assert second_run.usage.cache_hits == first_run.usage.calls > 0


def test_score_rejects_non_finite_logprobs_from_any_backend():
    with open_cached_models(lambda request: [math.nan, 0.5, 0.5]) as models:
        (result,) = models.get_scorer(SPEC).score_requests(build_requests(1))
        assert (result.status, models.cache.count_entries()) == (Status.INVALID, 0)


def test_embed_bypasses_the_cache_and_the_budget_for_a_local_backend():
    with open_cached_models(max_calls=0) as models:
        first, second, third = models.get_embedder(SPEC).embed_texts(["red", "blue", "red"])
        assert models.cache.count_entries() == 0
    assert list(first.vector) == list(third.vector) != list(second.vector)
    assert (models.backend_factory.embedded_texts, models.usage) == (["red", "blue"], Usage())


def test_local_embedder_reuses_only_its_latest_vectors(monkeypatch):
    monkeypatch.setattr("prefer.models.client.MAX_RECENT_EMBEDDINGS", 2)
    with open_cached_models() as models:
        embedder = models.get_embedder(SPEC)
        first = embedder.embed_texts(["red", "green", "blue"])
        second = embedder.embed_texts(["blue", "red"])
        embedder.embed_texts(["red"], "another instruction")
    assert [list(entry.vector) for entry in second] == [list(first[2].vector), list(first[0].vector)]
    assert models.backend_factory.embedded_texts == ["red", "green", "blue", "red", "red"]


@pytest.mark.parametrize(
    "response",
    [
        build_error_response(400, "Region is blocked"),
        MockResponse("", message={"refusal": "Region is blocked"}),
    ],
)
def test_get_last_failure_detail_returns_the_server_message(server, response):
    server.override = lambda request: response
    with Models(RuntimeConfig(base_url=server.url)) as models:
        assert models.get_last_failure_detail() == ""
        models.get_scorer(ModelSpec(MOCK_MODEL)).score_requests(build_requests(3))
    assert "Region is blocked" in models.get_last_failure_detail()


def test_commands_print_the_server_message_when_all_of_a_few_rows_fail(workflow, command):
    flags = workflow.prepare_command(command, "--scoring", "logprobs")
    workflow.server.override = lambda request: build_error_response(400, "Region is blocked")
    result = workflow.run_command(command, *flags)
    assert result.exit_code != 0 and "Region is blocked" in result.output


def test_fit_keeps_round_0_if_the_writer_stays_rate_limited(workflow):
    workflow.server.override = lambda request: (
        build_error_response(429, "Slow down") if request.is_generation else None
    )
    result = workflow.run_command("fit", "--rounds", 1, "--timeout", 1)
    assert result.exit_code == 3 and "Slow down" in result.output
    assert serialization.load_classifier(workflow.classifier_path).stages
