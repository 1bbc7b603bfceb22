import shlex
from dataclasses import replace

import pytest
from support.classifiers import MARKUP, build_prompt_classifier, build_student_classifier, script_server

from prefer.classifier.serialization import save_classifier

COUNT = ("count", "model.prefer", "input.csv")
CHECKED = ("--checked", "checked.csv")
TRUE_COUNTS = {"billing": 100, "shipping": 200, "account": 100}
KEYWORDS = ("billing", "billing", "shipping", "account")
TRUE_LABELS = ("billing", "shipping", "shipping", "account")


def write_sheet(cli, rows):
    cli.write_csv("checked.csv", list(rows[0]), [row.values() for row in rows])


@pytest.fixture
def sheet(cli):
    """Write a classifier, an input whose texts repeat across sites, and a labelled sample of it."""
    save_classifier(build_student_classifier(), cli.directory / "model.prefer")
    rows = [
        (
            f"=a {KEYWORDS[index % 4]} ticket {index % 200}",
            "north" if index < 200 else "south",
            TRUE_LABELS[index % 4],
        )
        for index in range(400)
    ]
    cli.write_csv("input.csv", ["text", "site", "truth"], [*rows, ("", "north", "")])
    cli.run("sample", "input.csv", "--text", "text", "-n", 100, "-o", "checked.csv", exit_code=0)
    sheet_rows = [row | {"label": row["truth"]} for row in cli.read_csv("checked.csv")]
    write_sheet(cli, sheet_rows)
    return sheet_rows


def test_count_corrects_the_counts_and_matches_rows_by_number(cli, sheet):
    result = cli.run_json(*COUNT, *CHECKED, "--by", "site", "-o", "counts.csv")
    assert (result["rows"], result["checked_rows"], result["statuses"]) == (400, 100, {"ok": 400, "empty": 1})
    assert all(
        entry["low"] <= TRUE_COUNTS[entry["label"]] <= entry["high"] < 250 for entry in result["classes"]
    )
    assert result["groups"][0]["checked_rows"] == sum(row["site"] == "north" for row in sheet)
    expected = [
        (group["group"], str(entry["low"])) for group in result["groups"] for entry in group["classes"]
    ]
    assert [(row["group"], row["low"]) for row in cli.read_csv("counts.csv")] == expected


def test_count_matches_by_text_after_the_input_is_sorted(cli, sheet):
    expected = cli.run_json(*COUNT, *CHECKED)["classes"]
    cli.write_csv("input.csv", ["text"], sorted([text] for text in cli.read_column("input.csv", "text")))
    assert cli.run_json(*COUNT, *CHECKED)["classes"] == expected


def test_count_without_checked_rows_prints_a_working_sample_command(cli, sheet):
    result = cli.run_json(*COUNT, "--margin", 0.1)
    assert [(x["count"], x["low"], x["high"]) for x in result["classes"]] == [
        (200, None, None),
        *[(100, None, None)] * 2,
    ]
    assert cli.run(*shlex.split(result["sample_command"])[1:], "--json").json["rows"] == 78
    output = cli.run(*COUNT, "--margin", 0.1).output
    assert "400 rows, uncorrected" in output
    assert result["sample_command"] in output


def test_count_accepts_a_sheet_filled_in_from_the_top(cli, sheet):
    write_sheet(cli, sheet[:60] + [row | {"label": ""} for row in sheet[60:]])
    output = cli.run(*COUNT, *CHECKED, "-o", "counts.xlsx", exit_code=0).output
    assert "400 rows, 60 checked" in output
    assert "first 60 of 100 rows" in output


@pytest.mark.parametrize(
    ("edit_row", "message"),
    [
        (lambda row: row | {"label": ""} if row["label"] == "billing" else row, "can bias the counts"),
        (lambda row: row | {"population_size": 300}, "drawn from 300 rows with text, but the input has 400"),
        (lambda row: row | {"population_size": ""}, "were not drawn by prefer sample"),
        (lambda row: row | {"text": row["text"] + " edited"}, "no match for 100 checked rows"),
        (
            lambda row: {"text": row["text"], "label": "billing", "suggestion": "", "source_row": 2},
            "review sheet",
        ),
    ],
)
def test_count_rejects_a_sheet_that_is_not_a_random_sample(cli, sheet, edit_row, message):
    write_sheet(cli, list(map(edit_row, sheet)))
    assert message in cli.run(*COUNT, *CHECKED, exit_code=2).output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--by", "month"), "no column 'month'"),
        (("-o", "a.pdf"), ".html"),
        (("-o", "checked.csv"), "also an input"),
    ],
)
def test_count_rejects_invalid_flags(cli, sheet, flags, message):
    assert message in cli.run(*COUNT, *CHECKED, *flags, exit_code=2).output


def test_count_reads_a_multi_label_sheet(cli, sheet):
    classifier = build_student_classifier()
    classifier = replace(classifier, task=replace(classifier.task, is_multi_label=True))
    save_classifier(classifier, cli.directory / "model.prefer")
    write_sheet(cli, [row | {"label": "billing; account"} for row in sheet])
    assert [entry["count"] for entry in cli.run_json(*COUNT, *CHECKED)["classes"]] == [400, 0, 400]


def test_count_includes_failed_and_unsure_rows_and_reuses_the_cache(cli):
    save_classifier(build_prompt_classifier(script_server(cli.server)), cli.directory / "model.prefer")
    rows = [("billing 0.9", "billing"), ("shipping 0.5", "shipping"), ("blocked", "account")]
    cli.write_csv("input.csv", ["text", "label"], rows * 20)
    cli.write_csv("checked.csv", ["text", "label"], rows * 5)
    raw = cli.run_json(*COUNT, "--min-confidence", 0.6, exit_code=3)
    assert ([entry["count"] for entry in raw["classes"]], raw["unlabeled_rows"]) == ([20, 0, 0], 40)
    corrected = cli.run_json(*COUNT, *CHECKED, "--min-confidence", 0.6, exit_code=3)
    assert [entry["count"] for entry in corrected["classes"]] == [20, 20, 20]
    assert corrected["usage"]["cache_hits"] == 2


def test_count_writes_a_page_that_escapes_text(cli):
    save_classifier(build_student_classifier(labels=(MARKUP, "b", "c")), cli.directory / "model.prefer")
    cli.write_csv("input.csv", ["text", "site"], [("billing", MARKUP), ("shipping", "south")])
    cli.run(*COUNT, "--by", "site", "-o", "counts.html", exit_code=0)
    html = (cli.directory / "counts.html").read_text(encoding="utf-8")
    assert html.count("<svg") == html.count("Uncorrected:") == 4
    assert "&lt;b id=planted&gt;" in html
    assert "<img" not in html
    assert "</script" not in html
