import numpy as np
import pytest
from support.mock_server import build_error_response
from support.remote import build_requests, get_top_indices, score_requests

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("Invalid value for 'top_logprobs': must be less than or equal to 5.", 5),
        ("Requested sample logprobs of 20, which is greater than max allowed: 10", 10),
        ("top_logprobs is too high for gpt-6-luna", 5),
    ],
)
def test_adapt_to_error_lowers_top_logprobs_and_scores_all_classes(server, message, limit):
    server.override = lambda request: (
        build_error_response(400, message) if request.body["top_logprobs"] > limit else None
    )
    answers = [f"{letter}team" for letter in "abcdefghijklmnopqrstuvwxyz"]
    spec, results = score_requests(server, build_requests(26, answers))
    assert (spec.scoring, get_top_indices(results)) == ("logprobs", list(range(26)))
    assert all(np.isfinite(response.logprobs).all() for response in results)
    assert [request.body["top_logprobs"] for request in server.requests] == [20] + [limit] * 27


@pytest.mark.parametrize(
    "name",
    ["temperature", "seed", "reasoning_effort", "chat_template_kwargs", "response_format", "max_tokens"],
)
def test_adapt_to_error_drops_a_rejected_parameter_permanently(workflow, name):
    workflow.server.override = lambda request: (
        build_error_response(400, f"Unsupported parameter: '{name}'") if name in request.body else None
    )
    assert (
        workflow.count_failures("fit", workflow.run_command("fit", "--json", "--scoring", "logprobs")) == {}
    )
    assert workflow.count_failures("predict", workflow.run_command("predict", "--json")) == {}
    assert sum(name in request.body for request in workflow.server.requests) == 1
    assert {"max_tokens", "max_completion_tokens"} & set(workflow.server.requests[-1].body)


def test_drop_optional_parameters_handles_an_unspecific_error(server):
    server.override = lambda request: (
        build_error_response(422, "Unprocessable") if "chat_template_kwargs" in request.body else None
    )
    assert get_top_indices(score_requests(server, build_requests(3))[1]) == [0, 1, 2]
