from collections import Counter

import numpy as np
import pytest
from support.cli import MOCK_MODEL, TEAMS
from support.mock_server import MockResponse, MockServer, build_error_response, embed_words, score_by_mention
from support.remote import (
    ROW_COUNT,
    build_requests,
    compute_billed_cost,
    get_top_indices,
    is_marked_row,
    score_requests,
)

from prefer.classifier import serialization
from prefer.core.errors import ModelError
from prefer.core.results import Status, Usage
from prefer.core.task import Message
from prefer.models import Models
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.remote.backend import split_embedding_batches
from prefer.models.types import GenerationRequest

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


@pytest.mark.parametrize("method", ["calibrated", "paper"])
@pytest.mark.parametrize(
    ("model", "scoring"),
    [("openai:m", "logprobs"), ("openai:m", "stated"), ("ollama:m:1b", "auto"), ("anthropic:m", "auto")],
)
def test_commands_support_every_provider_method_and_scoring_mode(workflow, method, model, scoring):
    workflow.model = model
    assert workflow.run_command("fit", "--rounds", 1, "--method", method, "--scoring", scoring).exit_code == 0
    expected = {"ollama:m:1b": "logprobs", "anthropic:m": "stated"}.get(model, scoring)
    assert {spec.scoring for spec in serialization.load_classifier(workflow.classifier_path).model_specs} == {
        expected
    }
    assert any(request.is_generation for request in workflow.server.requests)
    assert {request.body["model"] for request in workflow.server.requests} == {model.partition(":")[2]}
    assert workflow.run_command("evaluate", "--json").json["accuracy"] > 0.8


def test_paper_method_requests_stated_confidences_forward_and_backward(workflow):
    workflow.prepare_command("predict", "--method", "paper", "--scoring", "stated", "--gate", 1)
    assert workflow.run_command("predict").exit_code == 0
    assert Counter("ruled out" in request.text for request in workflow.server.requests) == {
        False: ROW_COUNT,
        True: ROW_COUNT,
    }
    assert all(request.is_stated for request in workflow.server.requests)


def test_probe_scoring_runs_once_and_never_in_predict(workflow):
    (
        workflow.run_command("fit"),
        workflow.run_command("fit", "--seed", 1),
        workflow.run_command("predict", "--no-cache"),
    )
    assert sum(request.is_probe for request in workflow.server.requests) == 1


@pytest.mark.parametrize("status", [400, 403])
def test_probe_scoring_selects_stated_if_logprobs_are_rejected(workflow, status):
    workflow.server.override = lambda request: (
        build_error_response(status, "logprobs is not supported") if "logprobs" in request.body else None
    )
    forced = workflow.run_command("fit", "--scoring", "logprobs")
    assert forced.exit_code == 1 and "--scoring stated" in forced.output
    assert workflow.run_command("fit").exit_code == 0
    assert serialization.load_classifier(workflow.classifier_path).model_specs[0].scoring == "stated"


def test_probe_scoring_selects_stated_if_logprobs_are_ignored():
    with MockServer(logprobs=False) as server:
        spec, results = score_requests(server, build_requests(3))
    assert (spec.scoring, get_top_indices(results)) == ("stated", [0, 1, 2])


def test_score_separates_multi_token_answers_with_a_shared_prefix(server):
    answers = ("card arrival", "card lost", "card", "refund")
    _, results = score_requests(server, build_requests(4, answers), scoring="logprobs")
    request = next(request for request in server.requests if "ticket 0," in request.text)
    assert np.exp(results[0].logprobs) == pytest.approx(list(score_by_mention(request).values()))


@pytest.mark.parametrize("filler", ["word ", "字"])
def test_predict_reads_a_long_row_whole_and_keeps_the_instruction(workflow, filler):
    workflow.prepare_command("predict")
    workflow.input_path.write_text(f"text\nbilling {filler * 20_000} the end\nshipping\n", encoding="utf-8")
    workflow.run_command("predict")
    assert [row["prediction_status"] for row in workflow.read_output()] == ["ok", "ok"]
    assert any("the end" in request.text for request in workflow.server.requests)
    longest = max((request.text for request in workflow.server.requests), key=len)
    assert 700 < longest.count(filler) < 2048
    assert "Which team?" in longest and longest.endswith('"}')


def test_fit_saves_and_applies_max_input_tokens(workflow):
    workflow.train_path.write_text(workflow.train_path.read_text() + f"billing {'word ' * 500},billing\n")
    result = workflow.run_command("fit", "--max-input-tokens", 200, "--method", "paper", "--json")
    assert result.json["shortened"] == 1
    assert serialization.load_classifier(workflow.classifier_path).model_specs[0].max_input_tokens == 200


def test_render_request_equals_the_sent_text(server):
    for scoring in ("logprobs", "stated"):
        with Models(RuntimeConfig(base_url=server.url)) as models:
            scorer = models.get_scorer(models.resolve_model_spec(ModelConfig("openai:mock", scoring)))
            scorer.score_requests(build_requests(1))
            assert scorer.render_request(build_requests(1)[0]) == server.requests[-1].text


@pytest.mark.parametrize(
    ("scoring", "content"),
    [
        ("logprobs", '{"answer": "Bug_Report"}'),
        ("logprobs", "BUG REPORT."),
        ("stated", '```json\n{"reason": "x", "confidences": {"Bug_Report": 0.9, "BILLING": 0.1}}\n```'),
    ],
)
def test_score_matches_a_variant_spelling(workflow, command, scoring, content):
    flags = workflow.prepare_command(command, "--scoring", scoring, "--method", "paper", "--bagging", "none")
    workflow.server.override = lambda request: MockResponse(content) if is_marked_row(request) else None
    assert workflow.count_failures(command, workflow.run_command(command, "--json", *flags)) == {}
    if command == "predict":
        assert workflow.read_output()[3]["prediction"] == "bug report"


def test_check_health_stops_the_run_if_the_server_fails_midway(workflow, command):
    workflow.prepare_command(command)
    workflow.cli.write_tickets(
        workflow.train_path if command == "fit" else workflow.input_path, 200, "one more"
    )
    workflow.server.override = lambda request: (
        build_error_response(500, "Out of memory") if request.index > 30 else None
    )
    result = workflow.run_command(command, "--max-concurrency", 4)
    assert result.exit_code == 1 and "keeps failing" in result.output and "Out of memory" in result.output
    assert len({request.text for request in workflow.server.requests}) < 150


def test_evaluate_counts_failures_by_class_and_as_errors(workflow):
    workflow.prepare_command("evaluate")
    clean = workflow.run_command("evaluate", "--json", "--no-cache").json
    wrong_rows = [f"ticket {i}," for i in range(6, ROW_COUNT, 7)]
    refusal = MockResponse("", message={"refusal": "No."})
    workflow.server.override = lambda request: (
        refusal if any(row in request.text for row in wrong_rows) else None
    )
    result = workflow.run_command("evaluate", "--json")
    failures = {score["label"]: score["failures"] for score in result.json["classes"] if score["failures"]}
    expected = Counter(TEAMS[i % 3] for i in range(6, ROW_COUNT, 7))
    assert result.exit_code == 3
    assert failures == {team: {"refused": rows} for team, rows in expected.items()}
    assert result.json["accuracy"] <= clean["accuracy"]
    assert result.json["macro_f1"] <= clean["macro_f1"]


def test_generate_returns_a_truncated_response_only_if_allowed(server):
    server.override = lambda request: MockResponse("Half a", "length")
    requests = [GenerationRequest(Message(("<START>",)), allow_truncation=value) for value in (True, False)]
    with Models(RuntimeConfig(base_url=server.url)) as models:
        allowed, forbidden = models.get_writer(MOCK_MODEL, ModelConfig(MOCK_MODEL)).generate_texts(requests)
    assert (allowed.text, forbidden.status) == ("Half a", Status.CUT_OFF)


TEXTS = [f"ticket {index} about {'very ' * (index % 5)}{TEAMS[index % 3]}" for index in range(250)]


def embed_texts(server, texts, name="openai:embedder", **settings):
    with Models(RuntimeConfig(embedder_base_url=server.url, **settings)) as models:
        return models.get_embedder(models.resolve_embedder_spec(name)).embed_texts(texts), models.usage


@pytest.mark.parametrize("name", ["openai:embedder", "ollama:embedder"])
def test_embed_batches_orders_normalizes_and_caches(server, name):
    results, usage = embed_texts(server, TEXTS, name, embedder_price=1000)
    expected = np.array([embed_words(text) for text in TEXTS])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose([result.vector for result in results], expected, atol=1e-6)
    assert sorted(len(request.body["input"]) for request in server.requests) == [50, 100, 100]
    assert usage == Usage(3, server.input_tokens, 0, pytest.approx(compute_billed_cost(server)))
    cached_results, usage = embed_texts(server, TEXTS, name)
    np.testing.assert_array_equal(
        [result.vector for result in cached_results], [result.vector for result in results]
    )
    assert usage == Usage(cache_hits=250)


def test_embed_fails_only_the_rejected_and_empty_texts(server):
    server.override = lambda request: (
        build_error_response(500, "input is too large to process") if "huge" in request.text else None
    )
    results, _ = embed_texts(server, ["huge", " ", "word " * 1000, *TEXTS[:7]])
    assert [result.status for result in results[:2]] == [Status.TOO_LONG, Status.EMPTY]
    assert [result.shortened for result in results[2:]] == [True] + [False] * 7


@pytest.mark.parametrize("limit", [{"max_calls": 1}, {"max_cost": 4, "embedder_price": 1000}])
def test_embed_respects_the_budget(server, limit):
    results, usage = embed_texts(server, TEXTS[:200], **limit)
    assert Counter(getattr(result, "status", Status.OK) for result in results) == {"ok": 100, "budget": 100}
    assert usage.calls == len(server.requests) == 1


def test_embed_stops_the_run_if_the_server_has_no_embeddings(server):
    server.override = lambda request: build_error_response(501, "This server does not support embeddings.")
    with pytest.raises(ModelError, match="--embedder-base-url"):
        embed_texts(server, TEXTS)


def test_split_embedding_batches_respects_the_token_limit():
    assert split_embedding_batches(dict(enumerate(["x" * 140_000] * 3))) == [[0, 1], [2]]


def test_fit_sends_rows_to_the_embedder_server_within_the_dry_run(workflow):
    with MockServer() as embedder:
        flags = (
            "--embedder",
            "openai:embedder",
            "--embedder-base-url",
            embedder.url,
            "--scoring",
            "logprobs",
            "--json",
        )
        forecast = workflow.run_command("fit", "--dry-run", *flags).json
        assert (set(forecast["hosts"]), embedder.requests) == ({embedder.host, workflow.server.host}, [])
        usage = workflow.run_command("fit", *flags).json["usage"]
    assert embedder.requests and all(request.is_embedding for request in embedder.requests)
    assert not any(request.is_embedding for request in workflow.server.requests)
    assert forecast["range"]["calls"][0] <= usage["calls"] <= forecast["range"]["calls"][1]
