import subprocess
import sys

import pytest
from support.fake_backend import open_fake_models
from support.remote import PRICE_FLAGS, ROW_COUNT, build_requests

from prefer.core.errors import InputError
from prefer.core.task import Message
from prefer.forecast.requests import forecast_embeddings, forecast_scores
from prefer.models import Models
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.types import ScoreRequest

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


def test_dry_run_makes_no_call_and_reports_host_and_unknown_price(workflow, command):
    workflow.prepare_command(command)
    result = workflow.run_command(command, "--dry-run")
    assert (result.exit_code, workflow.server.requests) == (0, [])
    assert workflow.server.host in result.stdout and "unknown" in result.stdout and "$0" not in result.stdout
    assert workflow.run_command(command, "--dry-run", "--json").json["usage"]["cost"] is None


@pytest.mark.parametrize("scoring", ["logprobs", "stated"])
def test_dry_run_is_within_20_percent_of_the_run(workflow, command, scoring):
    flags = (*workflow.prepare_command(command, "--scoring", scoring), "--json", *PRICE_FLAGS)
    expected = workflow.run_command(command, "--dry-run", *flags).json["usage"]
    usage = workflow.run_command(command, *flags).json["usage"]
    for name in ("calls", "input_tokens", "output_tokens", "cost"):
        assert expected[name] == pytest.approx(usage[name], rel=0.2), name
    assert workflow.run_command(command, "--dry-run", *flags).json["usage"]["calls"] == 0


@pytest.mark.parametrize("scoring", ["auto", "stated"])
@pytest.mark.parametrize("method", ["calibrated", "paper"])
def test_dry_run_range_covers_a_fit_that_may_stop_early(workflow, method, scoring):
    flags = ("--rounds", 2, "--method", method, "--scoring", scoring, "--json", *PRICE_FLAGS)
    ranges = workflow.run_command("fit", "--dry-run", *flags).json["range"]
    usage = workflow.run_command("fit", *flags).json["usage"]
    for name in ("calls", "input_tokens", "output_tokens", "cost"):
        assert ranges[name][0] <= usage[name] <= ranges[name][1], name


def test_forecast_scores_prices_a_provider_without_a_key():
    forecast = forecast_scores(Models(), ModelConfig("openai:gpt-4o-mini", "logprobs"), build_requests(100))
    assert forecast.hosts == ("api.openai.com",)
    assert 0 < forecast.cost.low < forecast.cost.high < 0.01


def test_forecast_imports_no_sdk():
    code = "import sys, prefer.forecast.requests; print({'openai', 'anthropic', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("is_remote", [False, True])
def test_forecast_scores_rejects_a_prompt_that_overflows_the_input(is_remote):
    models = Models() if is_remote else open_fake_models(None)
    config = ModelConfig("ollama:m" if is_remote else "fake", "logprobs", max_input_tokens=100)
    requests = [ScoreRequest(Message(("description " * 200, "row", "")), ("yes", "no"))]
    with pytest.raises(InputError, match="--max-input-tokens"):
        forecast_scores(models, config, requests)
    assert forecast_scores(models, config, requests, is_exact=False).calls.high == 1


def test_dry_run_counts_cached_requests_with_no_cache(workflow, command):
    flags = (*workflow.prepare_command(command, "--scoring", "logprobs"), "--json")
    workflow.run_command(command, *flags)
    forecast = workflow.run_command(command, "--no-cache", "--dry-run", *flags).json
    assert (
        forecast["usage"]["calls"]
        == workflow.run_command(command, "--no-cache", *flags).json["usage"]["calls"]
        == ROW_COUNT
    )


def test_forecast_embeddings_matches_the_run_and_skips_cached_texts(server):
    texts = [f"ticket {index} about billing" for index in range(150)] * 2
    with Models(RuntimeConfig(base_url=server.url, embedder_price=1)) as models:
        forecast = forecast_embeddings(models, "openai:embedder", texts)
        assert (server.requests, forecast.hosts) == ([], (server.host,))
        spec = models.resolve_embedder_spec("openai:embedder")
        models.get_embedder(spec).embed_texts(texts)
        assert forecast_embeddings(models, spec, texts).calls.high == 0
    assert forecast.calls.high == models.usage.calls == 2
    assert forecast.cost.midpoint == pytest.approx(models.usage.cost, rel=0.2)
