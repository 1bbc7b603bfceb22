import socket

import pytest
from support.cli import MOCK_MODEL
from support.mock_server import MockResponse, build_error_response
from support.remote import is_marked_row

from prefer.core.errors import ModelError
from prefer.core.task import Message
from prefer.models import Models
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.types import GenerationRequest

pytestmark = pytest.mark.usefixtures("isolate_remote_state")

TRANSIENT_ERRORS = {
    "429": build_error_response(429, "Rate limit reached", "rate_limit_exceeded"),
    "500": build_error_response(500, "Internal error"),
    "503": build_error_response(503, "Loading model"),
    "529": build_error_response(529, "Overloaded"),
    "timeout": MockResponse(delay=2.0),
    "dropped": MockResponse(drop_connection=True),
    "half a body": MockResponse(body=b'{"choices": [{"mess'),
    "a page": MockResponse(
        status=502, body=b"<html>Bad gateway</html>", headers={"Content-Type": "text/html"}
    ),
    "no choices": MockResponse(body={"choices": []}),
    "an error in a 200": MockResponse(body={"error": {"code": 502, "message": "Upstream failed"}}),
}


ROW_ERRORS = {
    "refusal": (MockResponse("", message={"refusal": "I cannot help with that."}), "refused"),
    "filtered prompt": (build_error_response(400, "The response was filtered", "content_filter"), "filtered"),
    "filtered response": (MockResponse(finish_reason="content_filter"), "filtered"),
    "moderation": (build_error_response(403, "Your input was flagged by moderation"), "filtered"),
    "context": (
        build_error_response(400, "Reduce the messages or max_tokens", "context_length_exceeded"),
        "too_long",
    ),
    "llama.cpp context": (
        build_error_response(400, "the request exceeds the available context size"),
        "too_long",
    ),
    "cut off": (MockResponse('{"answer": "bill', finish_reason="length"), "cut_off"),
    "another label": (MockResponse('{"answer": "sales"}'), "invalid"),
    "prose that holds a label": (MockResponse("I would not call this billing"), "invalid"),
    "empty": (MockResponse(""), "invalid"),
    "rejected": (build_error_response(400, "Bad request"), "rejected"),
}


FATAL_ERRORS = {
    "key": (build_error_response(401, "Incorrect API key provided", "invalid_api_key"), "--api-key-env"),
    "quota": (
        build_error_response(429, "You exceeded your current quota", "insufficient_quota"),
        "Add credit",
    ),
    "credit": (build_error_response(402, "Insufficient credits"), "Add credit"),
    "model": (
        build_error_response(404, "The model `mock` does not exist", "model_not_found"),
        "Check the model's name",
    ),
    "a day's wait": (
        build_error_response(429, "Daily limit", Retry_After="86400"),
        "Wait, or raise the limit",
    ),
}


@pytest.mark.parametrize("case", TRANSIENT_ERRORS)
def test_send_call_retries_a_transient_error(workflow, command, case):
    workflow.prepare_command(command)
    workflow.server.override = lambda request: (
        TRANSIENT_ERRORS[case] if is_marked_row(request) and count_attempts() < 3 else None
    )

    def count_attempts():
        return sum(map(is_marked_row, workflow.server.requests))

    assert workflow.count_failures(command, workflow.run_command(command, "--json", "--timeout", 0.7)) == {}
    assert count_attempts() >= 3


@pytest.mark.parametrize(
    ("case", "scoring"),
    [(case, "logprobs") for case in ROW_ERRORS]
    + [(case, "stated") for case in ("refusal", "cut off", "another label")],
)
def test_send_call_fails_one_row_without_a_retry(workflow, command, case, scoring):
    response, status = ROW_ERRORS[case]
    flags = workflow.prepare_command(command, "--scoring", scoring)
    workflow.server.override = lambda request: response if is_marked_row(request) else None
    assert workflow.count_failures(command, workflow.run_command(command, "--json", *flags)) == {
        "billing": {status: 1}
    }
    assert sum(map(is_marked_row, workflow.server.requests)) == 1


def test_send_call_stops_after_six_attempts_and_the_next_run_retries(workflow, command):
    workflow.prepare_command(command)
    workflow.server.override = lambda request: (
        build_error_response(500, "Internal error") if is_marked_row(request) else None
    )
    assert workflow.count_failures(command, workflow.run_command(command, "--json")) == {
        "billing": {"error": 1}
    }
    assert sum(map(is_marked_row, workflow.server.requests)) == 6
    workflow.server.override = lambda request: None
    rerun = workflow.run_command(command, "--json")
    assert workflow.count_failures(command, rerun) == {}
    assert rerun.json["usage"]["calls"] == 1


@pytest.mark.parametrize("case", FATAL_ERRORS)
def test_send_call_stops_the_run_at_a_fatal_error(workflow, command, case):
    response, remedy = FATAL_ERRORS[case]
    flags = workflow.prepare_command(command, "--scoring", "logprobs")
    workflow.server.override = lambda request: response
    result = workflow.run_command(command, *flags)
    assert (result.exit_code, len(workflow.server.requests)) == (1, 1)
    assert remedy in result.output
    assert not (workflow.classifier_path if command == "fit" else workflow.output_path).exists()


def test_send_call_stops_the_run_if_the_server_is_unreachable(workflow, command):
    workflow.prepare_command(command)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        workflow.url_flags = ["--base-url", f"http://127.0.0.1:{closed_socket.getsockname()[1]}/v1"]
        result = workflow.run_command(command)
    assert result.exit_code == 1
    assert "Cannot reach 127.0.0.1" in result.output and "server is running" in result.output


def test_send_call_stops_the_run_at_a_persistent_rate_limit(workflow, command):
    workflow.prepare_command(command)
    workflow.server.override = lambda request: build_error_response(429, "Slow down")
    result = workflow.run_command(command, "--timeout", 0.5)
    assert result.exit_code == 1 and "persists" in result.output


def test_generate_raises_model_error_at_a_persistent_rate_limit(server):
    server.override = lambda request: build_error_response(429, "Slow down")
    with (
        Models(RuntimeConfig(base_url=server.url, timeout=1)) as models,
        pytest.raises(ModelError, match="Slow down"),
    ):
        models.get_writer(MOCK_MODEL, ModelConfig(MOCK_MODEL)).generate_texts(
            [GenerationRequest(Message(("<START>",)))]
        )
