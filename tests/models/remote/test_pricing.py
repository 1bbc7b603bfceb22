import pytest

from prefer.models.config import RuntimeConfig
from prefer.models.remote.endpoint import resolve_endpoint
from prefer.models.remote.pricing import TokenCounts, compute_cost, compute_max_cost

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


def test_compute_cost_depends_on_the_address():
    def get_price(name, **settings):
        return compute_cost(
            resolve_endpoint(name, "scorer", "", RuntimeConfig(**settings)), TokenCounts(1000, 1000)
        )

    assert get_price("anthropic:claude-haiku-4-5") > 0
    assert get_price("openai:gpt-4o-mini", price=(1.0, 2.0)) == pytest.approx(0.003)
    assert get_price("openai:no-such-model") is None
    assert get_price("openai:gpt-4o-mini", base_url="https://gateway.example/v1") is None
    assert get_price("ollama:llama3.2") == 0
    assert get_price("ollama:gpt-oss:120b-cloud") is None


def test_compute_max_cost_covers_prompt_cache_writes():
    endpoint = resolve_endpoint("anthropic:claude-haiku-4-5", "scorer", "", RuntimeConfig())
    assert compute_max_cost(endpoint, 2000, 10) > compute_cost(endpoint, TokenCounts(2000, 10))


def test_check_price_rejects_max_cost_without_a_price(workflow, command):
    workflow.prepare_command(command)
    result = workflow.run_command(command, "--max-cost", 1)
    assert (result.exit_code, workflow.server.requests) == (2, [])
    assert "--price" in result.output
