from pathlib import Path

import pytest
from support.tickets import TEAMS, fill_labels, generate_tickets, read_drop_down

from prefer.classifier.serialization import load_classifier
from prefer.review import is_random_sample

TICKETS = generate_tickets(90, seed=1)
SAMPLE = ("sample", "input.csv", "--text", "subject", "-o")


@pytest.fixture(autouse=True)
def input_files(cli):
    rows = [
        (
            ("north", "south")[index % 2],
            text,
            f"A longer remark, number {index}, that is not the input",
            "old",
        )
        for index, (text, _) in enumerate(TICKETS)
    ]
    cli.write_csv("input.csv", ["site", "subject", "text", "Label"], rows)
    cli.write_text("teams.txt", "account: sign-in\nbilling: money\nshipping: parcels\n")


def test_sample_writes_the_text_an_empty_label_and_the_other_columns(cli):
    result = cli.run(*SAMPLE, "sheet.csv", "--json", exit_code=0).json
    assert result | {"notes": []} == {
        "rows": 50,
        "population_size": 90,
        "seed": 0,
        "notes": [],
        "output": "sheet.csv",
    }
    rows, input_rows = cli.read_csv("sheet.csv"), cli.read_csv("input.csv")
    assert list(rows[0]) == [
        "subject",
        "label",
        "site",
        "text",
        "input_Label",
        "source_row",
        "population_size",
    ]
    assert is_random_sample(rows[0])
    for row in rows:
        input_row = input_rows[int(row["source_row"]) - 2]
        assert (row["subject"], row["site"]) == (input_row["subject"], input_row["site"])
        assert (row["label"], row["input_Label"], row["population_size"]) == ("", "old", "90")


def test_sample_workbook_has_a_drop_down_of_the_classes(cli):
    cli.run(*SAMPLE, "sheet.xlsx", "--labels", "teams.txt", "-n", 5, exit_code=0)
    assert read_drop_down("sheet.xlsx") == ("B2:B6", list(TEAMS))


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_sample_sheet_goes_straight_into_fit_and_evaluate(cli, suffix):
    for name, seed in (("train", 0), ("test", 1)):
        for output in (f"{name}.csv", f"{name}{suffix}"):
            cli.run(*SAMPLE, output, "--labels", "teams.txt", "-n", 20, "--seed", seed, exit_code=0)
        labels = [TICKETS[int(number) - 2][1] for number in cli.read_column(f"{name}.csv", "source_row")]
        fill_labels(f"{name}{suffix}", labels[:18])
    assert cli.read_column("train.csv", "source_row") != cli.read_column("test.csv", "source_row")
    assert cli.fit_classifier(f"train{suffix}")["rows"] == 18
    task = load_classifier(Path("model.prefer")).task
    assert (task.fields, task.labels) == (("subject",), TEAMS)
    evaluation = cli.run_json("evaluate", "model.prefer", f"test{suffix}")
    assert (evaluation["rows"], evaluation["accuracy"]) == (18, 1)


def test_sample_replaces_a_filled_sheet_only_with_overwrite(cli):
    cli.run(*SAMPLE, "sheet.csv", exit_code=0)
    fill_labels("sheet.csv", ["billing"])
    assert "--overwrite" in cli.run(*SAMPLE, "sheet.csv", exit_code=2).stderr
    assert cli.read_column("sheet.csv", "label")[0] == "billing"
    assert "Wrote 50 rows to sheet.csv" in cli.run(*SAMPLE, "sheet.csv", "--overwrite", exit_code=0).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*SAMPLE, "sheet.doc"], "format"),
        ([*SAMPLE, "input.csv", "--overwrite"], "also an input"),
        ([*SAMPLE, "teams.txt", "--labels", "teams.txt", "--overwrite"], "also the --labels file"),
        (["sample", "empty.csv", "--text", "text", "-o", "sheet.csv"], "no rows with text"),
    ],
)
def test_sample_rejects_invalid_input(cli, arguments, message):
    cli.write_csv("empty.csv", ["id", "text"], [[1, ""], [2, " "]])
    assert message in cli.run(*arguments, exit_code=2).output
