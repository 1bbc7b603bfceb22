import pytest
from support.classifiers import LABELS, add_example_rounds, build_prompt_classifier, script_server

from prefer.classifier.serialization import save_classifier

PAIRS = [(f"{label} 0.9{index}", label) for label in LABELS for index in range(4)]
ARGUMENTS = ("report", "model.prefer", "test.csv", "-o")


@pytest.fixture(autouse=True)
def write_inputs(cli):
    save_classifier(build_prompt_classifier(script_server(cli.server)), cli.directory / "model.prefer")
    cli.write_csv("test.csv", ("text", "label"), PAIRS)


def read_page(cli, name="report.html"):
    return (cli.directory / name).read_text(encoding="utf-8")


def test_report_json_has_the_keys_of_evaluate_and_the_output(cli):
    assert cli.run_json("report", "model.prefer", "-o", "report.html").keys() == {"rows", "output", "usage"}
    assert not cli.server.requests
    evaluation = cli.run_json("evaluate", "model.prefer", "test.csv")
    assert cli.run_json(*ARGUMENTS, "report.html").keys() == {*evaluation, "output"}


def test_report_prices_new_rows_even_with_a_full_cache(cli, server):
    cli.run_with_server(*ARGUMENTS, "report.html", exit_code=0)
    assert "<strong>Unknown</strong>" in read_page(cli)
    expected_cost = (100 * server.input_tokens + 200 * server.output_tokens) / 1e6 / len(PAIRS) * 1000
    cli.run_with_server(*ARGUMENTS, "report.html", "--price", "100,200", exit_code=0)
    assert f"<strong>${expected_cost:,.2f}</strong>" in read_page(cli)
    assert len(server.requests) == len(PAIRS)


@pytest.mark.parametrize("output", ["test.csv", "model.prefer", "missing/report.html"])
def test_report_rejects_an_invalid_output_before_any_call(cli, output):
    cli.run_with_server(*ARGUMENTS, output, "--overwrite", exit_code=2)
    assert not cli.server.requests


def test_report_replaces_another_file_only_with_overwrite(cli):
    cli.write_text("report.html", "<p>My notes</p>")
    assert "--overwrite" in cli.run_with_server(*ARGUMENTS, "report.html", exit_code=2).stderr
    assert read_page(cli) == "<p>My notes</p>" and not cli.server.requests
    cli.run_with_server(*ARGUMENTS, "report.html", "--overwrite", exit_code=0)
    assert "100 rows in 100" in read_page(cli)


def test_report_keeps_a_complete_page_when_the_budget_ends(cli):
    cli.run_with_server(*ARGUMENTS, "report.html", exit_code=0)
    complete_page = read_page(cli)
    result = cli.run_json(*ARGUMENTS, "report.html", "--no-cache", "--max-calls", 2, exit_code=3)
    assert read_page(cli) == complete_page and "budget ended" in read_page(cli, result["output"])


def test_report_quotes_synthetic_examples_and_never_replaces_their_file(cli):
    save_classifier(add_example_rounds(build_prompt_classifier()), cli.directory / "model.prefer")
    cli.write_csv("examples.csv", ("text", "label", "round", "reason"), [("Refund me", "billing", 1, "Rare")])
    arguments = ("report", "model.prefer", "--synthetic", "examples.csv", "--overwrite", "-o")
    cli.run(*arguments, "examples.csv", exit_code=2)
    cli.run(*arguments, "report.html", exit_code=0)
    assert "Refund me" in read_page(cli)
