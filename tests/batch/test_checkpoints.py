"""A stopped run resumes, and its result equals that of an uninterrupted one. The response cache is off."""

import threading
from pathlib import Path

import pytest
from support.mock_server import MockResponse, build_error_response
from support.predict import (
    SMALL_CHUNKS_CODE,
    build_prompt_stage,
    save_remote_classifier,
    save_stages,
    save_student,
    small_chunks,  # noqa: F401
    write_input,
)

pytestmark = pytest.mark.usefixtures("small_chunks")
OUTPUT_PATH = Path("out.csv")


@pytest.fixture
def arguments(cli, server):
    flags = ["-o", OUTPUT_PATH, "--base-url", server.url, "--no-cache", "--json"]
    return ["predict", save_remote_classifier(cli), write_input(cli, 70), *flags]


def assert_equals_uninterrupted_run(cli, arguments):
    cli.run(*arguments, "-o", "expected.csv", exit_code=0)
    assert OUTPUT_PATH.read_bytes() == Path("expected.csv").read_bytes()


def interrupt_in_third_chunk(cli, arguments):
    expired = build_error_response(401, "The key has expired")
    cli.server.override = lambda request: expired if request.index >= 40 else None
    cli.run(*arguments, exit_code=1)
    cli.server.override = lambda request: None


def resume_run(cli, arguments):
    """Return the number of resumed rows and of calls."""
    report = cli.run(*arguments, exit_code=0).json
    assert not cli.list_temporary_files()
    return report["resumed"], report["usage"]["calls"]


def test_run_resumes_after_sigkill(cli, server, arguments):
    is_blocked, is_killed = threading.Event(), threading.Event()

    def block_third_chunk(request):
        if request.index >= 40:
            is_blocked.set()
            is_killed.wait(120)

    server.override = block_third_chunk
    with cli.start_process(*arguments, setup_code=SMALL_CHUNKS_CODE) as process:
        try:
            assert is_blocked.wait(120)
            assert "Another run is writing" in cli.run(*arguments, exit_code=2).stderr
        finally:
            process.kill()
    is_killed.set()
    assert not OUTPUT_PATH.exists()
    assert resume_run(cli, arguments) == (40, 30)
    assert_equals_uninterrupted_run(cli, arguments)


@pytest.mark.parametrize(("row_count", "padding"), [(3000, 0), (400, 400)], ids=["checkpoints", "rows"])
def test_run_resumes_after_full_disk(cli, row_count, padding):
    cli.write_csv(
        "in.csv", ["text", "other"], [(f"ticket {index}", "x" * padding) for index in range(row_count)]
    )
    arguments = ["predict", save_student(cli), "in.csv", "-o", OUTPUT_PATH, "--json", "--overwrite"]
    OUTPUT_PATH.write_text("an earlier result")
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))"
    result = cli.run_process(*arguments, setup_code=f"{SMALL_CHUNKS_CODE}\n{limit_file_size}")
    assert result.exit_code == 1
    assert "run the same command again" in result.stderr and "Traceback" not in result.stderr
    assert OUTPUT_PATH.read_text() == "an earlier result"
    assert resume_run(cli, arguments)[0] > 0
    assert_equals_uninterrupted_run(cli, arguments)


def test_run_resumes_after_expired_key(cli, arguments):
    interrupt_in_third_chunk(cli, arguments)
    assert not OUTPUT_PATH.exists()
    assert b"ticket" not in Path("out.csv.partial/progress").read_bytes()
    assert resume_run(cli, arguments) == (40, 30)
    assert_equals_uninterrupted_run(cli, arguments)


def test_run_resumes_after_budget_limit(cli, server, arguments):
    for remaining_count in (45, 20):
        result = cli.run(*arguments, "--max-calls", 25, exit_code=3)
        assert len(server.requests) == 70 - remaining_count
        assert "The budget ended the run" in result.stderr
        assert cli.read_column(OUTPUT_PATH, "prediction_status").count("budget") == remaining_count
        assert cli.read_column(OUTPUT_PATH, "prediction").count("") == remaining_count
    assert resume_run(cli, arguments) == (50, 20)
    assert_equals_uninterrupted_run(cli, arguments)


def test_run_retries_invalid_rows(cli, server, arguments):
    server.override = lambda request: MockResponse("no idea") if "ticket 3 " in request.text else None
    statuses = cli.run(*arguments, "--max-calls", 30, exit_code=3).json["statuses"]
    assert statuses["invalid"] == 1
    server.override = lambda request: None
    assert resume_run(cli, arguments) == (statuses["ok"], 70 - statuses["ok"])
    assert_equals_uninterrupted_run(cli, arguments)


def test_run_finishes_when_retried_rows_stay_invalid(cli, server, arguments):
    server.override = lambda request: MockResponse("no idea") if "about delivery" in request.text else None
    for resumed_count in (0, 35):
        report = cli.run(*arguments, exit_code=3).json
        assert (report["statuses"], report["resumed"]) == ({"ok": 35, "invalid": 35}, resumed_count)


def test_run_predicts_changed_chunk_again(cli, arguments):
    interrupt_in_third_chunk(cli, arguments)
    content = Path("in.csv").read_text()
    cli.write_text("in.csv", content.replace("ticket 0 is about billing", "ticket 0 is about delivery"))
    assert resume_run(cli, arguments) == (20, 50)
    assert cli.read_column(OUTPUT_PATH, "prediction")[0] == "delivery"
    assert_equals_uninterrupted_run(cli, arguments)


def test_run_restarts_with_changed_classifier(cli, arguments):
    interrupt_in_third_chunk(cli, arguments)
    save_stages(cli, build_prompt_stage("Another question?"))
    assert resume_run(cli, arguments) == (0, 70)


def test_run_applies_changed_output_flags_to_every_row(cli, arguments):
    interrupt_in_third_chunk(cli, arguments)
    arguments += ["--proba", "--min-confidence", "0.98"]
    assert resume_run(cli, arguments) == (40, 30)
    assert_equals_uninterrupted_run(cli, arguments)


def test_trial_keeps_checkpoints_and_full_result(cli, arguments):
    interrupt_in_third_chunk(cli, arguments)
    for limit in (9, 3):
        cli.run(*arguments, "--limit", limit, exit_code=0)
        assert len(cli.read_csv(OUTPUT_PATH)) == limit
    assert resume_run(cli, arguments) == (40, 30)
    cli.run(*arguments, "--limit", 70, exit_code=0)
    assert "result of a full run" in cli.run(*arguments, "--limit", 3, exit_code=2).stderr
    assert len(cli.read_csv(OUTPUT_PATH)) == 70


def test_run_refuses_damaged_checkpoints(cli, arguments):
    interrupt_in_third_chunk(cli, arguments)
    Path("out.csv.partial/progress").write_bytes(b"garbage" * 1000)
    assert "is damaged. Delete it" in cli.run(*arguments, exit_code=2).stderr
