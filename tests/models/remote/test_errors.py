import time
from email.utils import formatdate

import pytest
from support.mock_server import MockResponse, MockServer, build_error_response
from support.remote import build_requests, score_requests

from prefer.core.errors import ModelError
from prefer.models.remote.errors import parse_retry_after

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


def test_build_fatal_error_names_the_writer_flag(workflow):
    with MockServer(lambda request: build_error_response(401, "No key")) as writer:
        result = workflow.run_command(
            "fit", "--rounds", 1, "--writer", "openai:big", "--writer-base-url", writer.url
        )
    assert result.exit_code != 0 and "--writer-api-key-env" in result.output


def test_parse_retry_after_reads_every_format():
    assert parse_retry_after({"retry-after": "3"}) == 3
    assert parse_retry_after({"retry-after": "3", "retry-after-ms": "2500"}) == 2.5
    assert parse_retry_after({"retry-after": formatdate(time.time() + 100, usegmt=True)}) == pytest.approx(
        100, abs=9
    )
    assert [parse_retry_after({"retry-after": text}) for text in ("soon", "nan")] == [None, None]


@pytest.mark.parametrize(
    ("model", "status", "error"),
    [
        (
            "anthropic:m",
            400,
            {"type": "invalid_request_error", "message": "You have reached your specified API usage limits."},
        ),
        ("anthropic:m", 400, {"message": "You have reached your specified workspace API usage limits."}),
        (
            "anthropic:m",
            429,
            {"message": "Monthly threshold.", "details": {"error_code": "enforced_spend_limit_reached"}},
        ),
        ("openai:m", 429, {"message": "Approved limit.", "code": "organization_usage_limit_exceeded"}),
    ],
)
def test_spend_limit_stops_the_run_with_the_reason(server, model, status, error):
    server.override = lambda request: MockResponse(status=status, body={"error": error})
    with pytest.raises(ModelError, match=f"spend limit.*{error['message']}"):
        score_requests(server, build_requests(5), model, "stated")
    assert len(server.requests) == 1
