from dataclasses import replace

import pytest
from support.mock_server import MockServer

from prefer.core.errors import InputError
from prefer.models import Models
from prefer.models.config import RuntimeConfig
from prefer.models.remote.endpoint import resolve_endpoint
from prefer.models.types import ModelSpec

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


@pytest.mark.parametrize("host_format", ["{host}", "http://{host}/", "http://{host}/v1", ":{port}"])
def test_resolve_endpoint_reads_ollama_host(workflow, monkeypatch, host_format):
    host = workflow.server.host
    monkeypatch.setenv("OLLAMA_HOST", host_format.format(host=host, port=host.split(":")[1]))
    workflow.model, workflow.url_flags = "ollama:mock", []
    assert workflow.run_command("fit", "--json").json["usage"]["cost"] == 0
    assert {request.path for request in workflow.server.requests} == {"/v1/chat/completions"}
    assert all("max_tokens" in request.body for request in workflow.server.requests)


def test_resolve_endpoint_never_sends_the_writer_key_to_the_scorer(workflow):
    result = workflow.run_command(
        "fit", "--rounds", 1, "--writer", "openai:big", "--writer-api-key-env", "OPENAI_API_KEY"
    )
    assert (result.exit_code, workflow.server.requests) == (2, []) and "--writer-base-url" in result.output


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_resolve_endpoint_ignores_the_saved_address(workflow, command):
    workflow.prepare_command(command)
    workflow.url_flags = []
    result = workflow.run_command(command, "--max-calls", 0)
    assert (result.exit_code, workflow.server.requests) == (2, [])
    assert workflow.server.url in result.output and "--base-url" in result.output
    with MockServer() as own_server:
        assert workflow.run_command(command, "--base-url", own_server.url).exit_code == 0
    assert workflow.server.requests == []


def test_resolve_endpoint_rejects_another_providers_key():
    with pytest.raises(InputError, match="--base-url"):
        Models(RuntimeConfig(api_key_env="OPENAI_API_KEY")).validate_model("anthropic:m")


@pytest.mark.parametrize(
    "flags",
    [
        ("--base-url", "http://me:hunter2@{host}/v1"),
        ("--base-url", "http://{host}/v1?key=hunter2"),
        ("--base-url", "hunter2"),
        ("--base-url", "http://{host}:hunter2/v1"),
        ("--api-key-env", "sk-hunter2"),
        ("--api-key-env", "BROKEN_KEY"),
    ],
)
def test_resolve_endpoint_rejects_a_misplaced_secret_without_printing_it(workflow, monkeypatch, flags):
    monkeypatch.setenv("BROKEN_KEY", "hunter2\nhunter2")
    result = workflow.run_command("fit", flags[0], flags[1].format(host=workflow.server.host))
    assert (result.exit_code, workflow.server.requests) == (2, [])
    assert "hunter2" not in result.output


def test_validate_model_requires_a_key_except_in_a_dry_run():
    Models().validate_model("openai:m", requires_key=False)
    with pytest.raises(InputError, match="OPENAI_API_KEY"):
        Models().validate_model("openai:m")


SHARED_CONFIG = RuntimeConfig("http://mine.example/v1", "SCORER_KEY", price=(1, 2))


@pytest.mark.parametrize(
    ("role", "scorer_name", "name", "expected"),
    [
        ("writer", "openai:a", "openai:a", ("mine.example", "SCORER_KEY", (1, 2))),
        ("writer", "google/flan-t5-base", "openai:b", ("mine.example", "SCORER_KEY", (1, 2))),
        ("writer", "openai:a", "openai:b", ("mine.example", "SCORER_KEY", None)),
        ("writer", "openai:a", "anthropic:b", ("api.anthropic.com", "ANTHROPIC_API_KEY", None)),
        ("embedder", "openai:a", "openai:b", ("mine.example", "SCORER_KEY", None)),
    ],
)
def test_resolve_endpoint_shares_the_scorer_server_within_a_provider(role, scorer_name, name, expected):
    endpoint = resolve_endpoint(name, role, scorer_name, SHARED_CONFIG)
    assert (endpoint.host, endpoint.key_variable, endpoint.price) == expected


@pytest.mark.parametrize(
    ("model", "scorer_name", "config"),
    [
        ("openai:b", "anthropic:a", SHARED_CONFIG),
        ("openai:b", "openai:a", replace(SHARED_CONFIG, embedder_api_key_env="OPENAI_API_KEY")),
        (ModelSpec("openai:b"), "", SHARED_CONFIG),
        (ModelSpec("openai:b", base_url="http://other.example/v1"), "", SHARED_CONFIG),
        (ModelSpec("openai:b", base_url="http://other.example/v1"), "", RuntimeConfig()),
    ],
)
def test_resolve_endpoint_requires_the_embedder_address_when_it_is_ambiguous(model, scorer_name, config):
    with pytest.raises(InputError, match="--embedder-base-url"):
        resolve_endpoint(model, "embedder", scorer_name, config)
    explicit_config = replace(config, embedder_base_url="http://embedder.example/v1")
    endpoint = resolve_endpoint(model, "embedder", scorer_name, explicit_config)
    assert (endpoint.host, endpoint.key_variable) == ("embedder.example", config.embedder_api_key_env)
