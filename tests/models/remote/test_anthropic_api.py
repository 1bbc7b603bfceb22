import pytest
from support.mock_server import MockResponse, build_error_response
from support.remote import is_marked_row

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


def test_fit_rejects_forced_logprobs_before_any_call(workflow):
    workflow.model = "anthropic:mock"
    assert (workflow.run_command("fit", "--scoring", "logprobs").exit_code, workflow.server.requests) == (
        2,
        [],
    )


@pytest.mark.parametrize(
    ("response", "status"),
    [
        (MockResponse(finish_reason="refusal"), "refused"),
        (MockResponse(finish_reason="length"), "cut_off"),
        (MockResponse(finish_reason="schema_enforcement_failed"), "invalid"),
        (build_error_response(400, "prompt is too long: 250000 tokens > 200000 maximum"), "too_long"),
    ],
)
def test_send_body_maps_failures_to_row_statuses(workflow, command, response, status):
    workflow.model = "anthropic:mock"
    workflow.prepare_command(command)
    workflow.server.override = lambda request: (
        response
        if is_marked_row(request)
        else build_error_response(529, "Busy")
        if request.index == 5
        else None
    )
    assert workflow.count_failures(command, workflow.run_command(command, "--json")) == {
        "billing": {status: 1}
    }
    assert {request.path for request in workflow.server.requests} == {"/v1/messages"}
