import logging

import pytest
from support.mock_server import MockResponse, MockServer, build_error_response
from support.remote import build_requests, is_marked_row

from prefer.core.task import Message
from prefer.models import Models
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.types import GenerationRequest

pytestmark = pytest.mark.usefixtures("isolate_remote_state")

KEYS = {
    "OPENAI_API_KEY": "sk-open-0123456789abcdef",
    "ANTHROPIC_API_KEY": "sk-anth-0123456789abcdef",
    "SCORER_KEY": "sc-fedcba9876543210",
    "WRITER_KEY": "wr-0f1e2d3c4b5a6978",
}


@pytest.fixture(autouse=True)
def set_keys(monkeypatch):
    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)


def find_sent_keys(server) -> set[str]:
    sent = " ".join(f"{request.headers} {request.body} {request.path}" for request in server.requests)
    assert sent
    return {name for name, key in KEYS.items() if key in sent}


@pytest.mark.parametrize("model", ["openai:m", "ollama:m", "anthropic:m"])
def test_provider_key_does_not_follow_base_url(workflow, monkeypatch, model):
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, f"X-Gateway: {KEYS['OPENAI_API_KEY']}")
    for variable in ("OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(variable, KEYS["ANTHROPIC_API_KEY"])
    workflow.model = model
    assert (workflow.run_command("fit").exit_code, find_sent_keys(workflow.server)) == (0, set())
    assert (
        workflow.run_command("predict", "--api-key-env", "SCORER_KEY").exit_code,
        find_sent_keys(workflow.server),
    ) == (0, {"SCORER_KEY"})


@pytest.mark.parametrize("provider", ["OPENAI", "ANTHROPIC"])
def test_provider_key_follows_the_provider_url_variable(workflow, monkeypatch, provider):
    monkeypatch.setenv(f"{provider}_BASE_URL", workflow.server.url)
    workflow.model, workflow.url_flags = f"{provider.lower()}:m", []
    assert (workflow.run_command("fit").exit_code, workflow.run_command("predict").exit_code) == (0, 0)
    assert find_sent_keys(workflow.server) == {f"{provider}_API_KEY"}


@pytest.mark.parametrize("writer_key", [("--writer-api-key-env", "WRITER_KEY"), ()])
@pytest.mark.parametrize("writer_name", ["openai:mock", "anthropic:big"])
def test_scorer_and_writer_use_separate_servers_and_keys(workflow, writer_name, writer_key):
    with MockServer() as writer:
        flags = ("--rounds", 1, "--writer", writer_name, "--writer-base-url", writer.url, *writer_key)
        dry_run_output = workflow.run_command("fit", "--dry-run", *flags).stdout
        assert workflow.run_command("fit", "--api-key-env", "SCORER_KEY", *flags).exit_code == 0
    assert writer.host in dry_run_output and workflow.server.host in dry_run_output
    assert (find_sent_keys(workflow.server), find_sent_keys(writer)) == ({"SCORER_KEY"}, set(writer_key[1:]))
    assert all(request.is_generation for request in writer.requests)
    assert not any(request.is_generation for request in workflow.server.requests)


def test_transport_does_not_follow_redirects(workflow, command):
    workflow.prepare_command(command)
    with MockServer() as redirect_target:
        moved = MockResponse(
            status=307, body={}, headers={"Location": f"{redirect_target.url}/chat/completions"}
        )
        workflow.server.override = lambda request: moved
        result = workflow.run_command(command, "--api-key-env", "SCORER_KEY")
    assert (result.exit_code, redirect_target.requests) == (1, []) and "redirect" in result.output


def test_transport_bypasses_the_proxy_for_loopback(workflow, monkeypatch):
    with MockServer() as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.host}")
        monkeypatch.setenv("no_proxy", "")
        assert (workflow.run_command("fit").exit_code, proxy.requests) == (0, [])


def test_key_appears_in_no_file_message_or_log(workflow, caplog):
    key = KEYS["SCORER_KEY"]
    caplog.set_level(logging.DEBUG)
    workflow.url_flags += ["--api-key-env", "SCORER_KEY"]
    echo = MockResponse(f"<START>Is the key {key} mentioned here?<END>")
    workflow.server.override = lambda request: (
        echo if request.is_generation else build_error_response(400, key) if is_marked_row(request) else None
    )
    output = workflow.run_command("fit", "--rounds", 1).output + workflow.run_command("predict").output
    workflow.server.override = lambda request: build_error_response(
        401, f"Incorrect API key {key}, shown as {key[:8]}***{key[-4:]}"
    )
    output += (
        workflow.run_command("evaluate", "--no-cache").output
        + workflow.cli.run("explain", workflow.classifier_path).output
        + caplog.text
    )
    stored_bytes = b"".join(file.read_bytes() for file in workflow.directory.rglob("*") if file.is_file())
    assert "Incorrect API key [key]" in output
    assert key[:8] not in output and key.encode() not in stored_bytes


def test_key_appears_in_no_repr(server):
    with Models(RuntimeConfig(server.url, "SCORER_KEY")) as models:
        scorer = models.get_scorer(models.resolve_model_spec(ModelConfig("openai:mock")))
        writer = models.get_writer("openai:mock", ModelConfig("openai:mock"))
        results = scorer.score_requests(build_requests(1)) + writer.generate_texts(
            [GenerationRequest(Message(("<START>",)))]
        )
        representation = repr(
            [vars(models), vars(scorer), vars(writer), results, models.get_endpoint("openai:mock")]
        )
    assert KEYS["SCORER_KEY"] not in representation
