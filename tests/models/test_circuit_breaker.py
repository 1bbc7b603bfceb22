import pytest
from support.fake_backend import open_fake_models
from support.mock_server import MockResponse, build_error_response
from support.remote import build_requests

from prefer.core.results import Status
from prefer.models.types import Failure, ModelSpec

pytestmark = pytest.mark.usefixtures("isolate_remote_state")

ROW_ERRORS = {
    "refusal": (MockResponse("", message={"refusal": "I cannot help with that."}), "refused"),
    "another label": (MockResponse('{"answer": "sales"}'), "invalid"),
    "rejected": (build_error_response(400, "Bad request"), "rejected"),
}


@pytest.mark.parametrize("case", ["refusal", "another label", "rejected"])
def test_circuit_breaker_stops_the_run_early(workflow, command, case):
    flags = workflow.prepare_command(command, "--scoring", "logprobs")
    workflow.cli.write_tickets(
        workflow.train_path if command == "fit" else workflow.input_path, 300, "one more"
    )
    workflow.server.override = lambda request: None if request.index % 25 == 0 else ROW_ERRORS[case][0]
    result = workflow.run_command(command, "--max-concurrency", 1, *flags)
    assert result.exit_code == 1
    assert f"'{ROW_ERRORS[case][1]}'" in result.output and "Used " in result.output
    assert len(workflow.server.requests) < 80


def test_circuit_breaker_tolerates_a_file_sorted_by_failure(workflow):
    workflow.prepare_command("predict")
    rows = [f"nasty {i}" for i in range(30)] + [f"billing {i}" for i in range(30)]
    workflow.input_path.write_text("\n".join(["text", *rows]))
    workflow.server.override = lambda request: (
        build_error_response(400, "Filtered", "content_filter") if "nasty" in request.text else None
    )
    assert workflow.run_command("predict", "--json").json["statuses"] == {"filtered": 30, "ok": 30}


def test_circuit_breaker_ignores_unreadable_rows():
    with open_fake_models(lambda request: Failure(Status.UNREADABLE, "unknown script")) as models:
        results = models.get_scorer(ModelSpec("fake")).score_requests(build_requests(40))
    assert [result.status for result in results] == [Status.UNREADABLE] * 40
