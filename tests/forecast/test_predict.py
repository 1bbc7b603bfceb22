"""A dry run of ``prefer predict`` agrees with the real run."""

import pytest
from support.predict import (
    build_prompt_stage,
    build_student_stage,
    save_remote_classifier,
    save_stages,
    small_chunks,  # noqa: F401
    write_input,
)

pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.mark.parametrize(("flags", "call_count"), [([], 30), (["--all-prompts"], 40)])
def test_estimate_predict_cost_matches_real_run(cli, server, flags, call_count):
    stages = build_prompt_stage(exit_margin=2.0), build_prompt_stage("Who is it for?")
    texts = "".join(f"{index} is billing\n{index} is unclear\n" for index in range(10))
    arguments = ["predict", save_stages(cli, *stages, calls_per_row=1.5), "in.csv", "--price", "1,2", *flags]
    cli.write_text("in.csv", "text\n" + texts * 2)
    estimate = cli.run_json(*arguments, "--dry-run")
    assert not server.requests
    usage = cli.run_json(*arguments, "-o", "out.csv")["usage"]
    assert (estimate["rows"], estimate["distinct_rows"], estimate["hosts"]) == (40, 20, [server.host])
    assert estimate["usage"]["calls"] == usage["calls"] == call_count
    for name in ("calls", "input_tokens", "output_tokens", "cost"):
        assert estimate["range"][name][0] <= usage[name] <= estimate["range"][name][1]
    assert cli.run_json(*arguments, "--dry-run")["range"]["calls"][0] == 0


def test_estimate_predict_cost_counts_repeated_rows_without_cache(cli):
    cli.write_text("in.csv", "text\n" + "about billing\nabout delivery\n" * 50)
    arguments = ["predict", save_remote_classifier(cli), "in.csv", "-o", "out.csv", "--no-cache"]
    estimate = cli.run_json(*arguments, "--dry-run")
    assert estimate["usage"]["calls"] == cli.run_json(*arguments)["usage"]["calls"] == 10


def test_estimate_predict_cost_counts_only_rows_that_pass_student(cli, server):
    classifier_path = save_stages(cli, build_student_stage(exit_margin=1.0), build_prompt_stage())
    arguments = ["predict", classifier_path, write_input(cli, 60)]
    estimate = cli.run_with_server(*arguments, "--dry-run").stdout
    cli.run_with_server(*arguments, "-o", "out.csv")
    assert 0 < len(server.requests) < 60
    assert f"Calls: {len(server.requests)}\n" in estimate
