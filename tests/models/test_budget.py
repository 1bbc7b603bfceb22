import pytest
from support.mock_server import MockResponse, build_error_response
from support.remote import PRICE_FLAGS, build_requests, compute_billed_cost, is_marked_row

from prefer.classifier import serialization
from prefer.core.results import Usage
from prefer.models import Models
from prefer.models.config import ModelConfig, RuntimeConfig

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


def test_usage_equals_the_server_counts(workflow, command):
    workflow.prepare_command(command)
    server = workflow.server
    server.input_tokens = server.output_tokens = 0
    result = workflow.run_command(command, "--json", *PRICE_FLAGS)
    usage = Usage(**result.json["usage"])
    assert usage == Usage(
        len(server.requests),
        server.input_tokens,
        server.output_tokens,
        pytest.approx(compute_billed_cost(server)),
    )
    assert result.stderr.splitlines()[-1].startswith(f"Used {usage.calls} calls")


@pytest.mark.parametrize("limit", [0, 9])
def test_max_calls_counts_in_flight_calls_and_retries(workflow, command, limit):
    workflow.prepare_command(command)
    workflow.server.latency, workflow.server.override = (
        0.03,
        lambda request: build_error_response(500, "Oops") if request.index == 3 else None,
    )
    result = workflow.run_command(command, "--max-calls", limit)
    assert len(workflow.server.requests) == limit
    assert result.exit_code != 0 and "budget ended" in result.output


def test_max_cost_is_never_exceeded_and_results_are_kept(workflow):
    workflow.prepare_command("predict")
    workflow.cli.write_tickets(workflow.input_path, 120, "one more")
    server = workflow.server
    server.latency, server.input_tokens, server.output_tokens = 0.02, 0, 0
    first = workflow.run_command("predict", "--json", "--max-cost", 5, *PRICE_FLAGS)
    assert 4 < compute_billed_cost(server) <= 5
    assert first.json["statuses"] == {"ok": len(server.requests), "budget": 120 - len(server.requests)}
    assert workflow.run_command("predict").exit_code == 0
    assert len(server.requests) == 120


def test_max_cost_counts_a_lost_response(server):
    server.override = lambda request: MockResponse(drop_connection=True)
    with Models(RuntimeConfig(base_url=server.url, price=(1000, 1000), max_cost=2)) as models:
        models.get_scorer(models.resolve_model_spec(ModelConfig("openai:mock", "logprobs"))).score_requests(
            build_requests(5)
        )
        assert models.budget_ended and len(server.requests) == 2


@pytest.mark.parametrize("method", ["calibrated", "paper"])
@pytest.mark.parametrize(
    "limit", [("--max-calls", 22), ("--max-cost", 2.2, *PRICE_FLAGS)], ids=["calls", "cost"]
)
def test_fit_keeps_finished_rounds_at_the_limit(workflow, method, limit):
    result = workflow.run_command("fit", "--rounds", 3, "--method", method, *limit)
    assert (
        len(workflow.server.requests) <= 22
        if limit[0] == "--max-calls"
        else compute_billed_cost(workflow.server) <= 2.2
    )
    assert "The budget ended the fit after 0 rounds" in result.output
    assert serialization.load_classifier(workflow.classifier_path).record.termination_status == "budget"


def test_usage_includes_invalid_responses(workflow):
    workflow.prepare_command("predict")
    workflow.server.input_tokens = 0
    workflow.server.override = lambda request: MockResponse("banana") if is_marked_row(request) else None
    assert (
        workflow.run_command("predict", "--json").json["usage"]["input_tokens"]
        == workflow.server.input_tokens
    )


def test_full_usage_prices_cache_hits_at_the_current_price(server):
    for price in (None, (1000, 1000)):
        with Models(RuntimeConfig(base_url=server.url, price=price)) as models:
            models.get_scorer(
                models.resolve_model_spec(ModelConfig("openai:mock", "logprobs"))
            ).score_requests(build_requests(4))
    assert models.usage == Usage(cache_hits=4)
    assert (models.full_usage.calls, models.full_usage.cost) == (
        4,
        pytest.approx(compute_billed_cost(server)),
    )
