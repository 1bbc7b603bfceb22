import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
from support.tickets import (
    TEAMS,
    fill_labels,
    fitted_teacher,  # noqa: F401
    generate_texts,
    generate_tickets,
    load_estimator,
    read_drop_down,
    write_unlabeled,
)

from prefer import InputError, PreferWarning, tables
from prefer.classifier.serialization import load_classifier
from prefer.core.fingerprint import compute_fingerprint
from prefer.review import is_random_sample, review

pytestmark = pytest.mark.usefixtures("fitted_teacher")
REVIEW = ("review", "teacher.prefer", "unlabeled.csv", "-o")


def test_review_selects_new_distinct_and_uncertain_rows(cli):
    ambiguous_texts = generate_texts(8, seed=2, ambiguous_fraction=1.0)
    training_texts = [text.upper() for text, _ in generate_tickets(18, seed=0)]
    texts = [*training_texts, *generate_texts(40, seed=1), " ", *ambiguous_texts, *ambiguous_texts, "blocked"]
    cli.write_csv("unlabeled.csv", ["id", "ticket"], enumerate(texts))
    result = cli.run_json(*REVIEW, "sheet.csv", "-n", 6)
    assert set(result) == {"rows", "scored", "failed", "notes", "output", "refit_command", "usage"}
    assert (result["rows"], result["scored"], result["failed"], result["usage"]["calls"]) == (6, 48, 1, 49)
    assert "18 already labelled, 8 repeated" in result["notes"][0]
    rows = cli.read_csv("sheet.csv")
    assert list(rows[0]) == ["ticket", "label", "suggestion", "confidence", "source_row"]
    assert not is_random_sample(rows[0])
    assert len({row["ticket"] for row in rows} & set(ambiguous_texts)) == 6
    for row in rows:
        assert row["label"] == "" and row["suggestion"] in TEAMS and float(row["confidence"]) < 0.9
        assert texts[int(row["source_row"]) - 2] == row["ticket"]


def test_review_prints_a_command_that_refits_with_the_same_settings(cli):
    tickets = generate_tickets(18, seed=0)
    training_rows = [
        (f"A longer remark about case {index} that is not the input", *ticket)
        for index, ticket in enumerate(tickets)
    ]
    cli.write_csv("my train.csv", ["text", "subject", "team"], training_rows)
    cli.write_text("teams.txt", "account: sign-in\nbilling: money\nshipping: parcels\nlegal: contracts\n")
    flags = [
        "--text",
        "subject",
        "--labels",
        "teams.txt",
        "--model",
        "openai:other",
        "--rounds",
        1,
        "--seed",
        7,
    ]
    cli.fit_classifier("my train.csv", *flags, output="Ann's $old.prefer")
    cli.write_csv("unlabeled.csv", ["subject"], [[text] for text in generate_texts(6, seed=1)])
    arguments = (
        "review",
        "Ann's $old.prefer",
        "unlabeled.csv",
        "-o",
        "./-my sheet.csv",
        "--price",
        "0.1,0.4",
    )
    command = cli.run_with_server(*arguments, "--max-calls", 6, exit_code=0).stdout.splitlines()[-1]
    fill_labels("-my sheet.csv", ["billing", "legal"])
    assert "--price 0.1,0.4" in command

    cli.run(*shlex.split(command.replace("TRAIN", "'my train.csv'"))[1:], exit_code=0)
    old, new = (load_classifier(Path(name)) for name in ("Ann's $old.prefer", "Ann's $old.refit.prefer"))
    assert new.task == old.task and new.task.fields == ("subject",) and all(new.task.descriptions)
    assert new.model_specs == old.model_specs
    assert (new.record.seed, new.record.settings) == (7, old.record.settings)
    assert max(round_.round_index for round_ in new.record.rounds) == 1
    assert new.record.label_counts == (6, 7, 1, 6)


@pytest.mark.parametrize("flags", [[], ["--from", "teacher.prefer"]])
def test_review_sheet_with_a_mistyped_label_is_rejected_by_fit(cli, flags):
    write_unlabeled(cli, generate_texts(5, seed=1))
    cli.run_json(*REVIEW, "sheet.csv")
    fill_labels("sheet.csv", ["billing", "biling"])
    arguments = ("fit", "train.csv", "sheet.csv", "--task", "Which team?", "--model", "openai:mock", *flags)
    assert "'biling'" in cli.run_with_server(*arguments, "-o", "new.prefer", exit_code=2).stderr
    assert not Path("new.prefer").exists()


def test_review_workbook_has_a_drop_down_of_the_classes(cli):
    write_unlabeled(cli, generate_texts(5, seed=1))
    cli.run_json(*REVIEW, "sheet.xlsx")
    assert read_drop_down("sheet.xlsx") == ("B2:B6", list(TEAMS))


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx"])
def test_review_sheet_goes_into_fit_without_its_suggestions(cli, name):
    texts = ["=SUM(A1:A2)", "007", 'two\nlines, "quoted" é', *generate_texts(5, seed=1)]
    write_unlabeled(cli, texts)
    assert "only 8 to select from" in cli.run_with_server(*REVIEW, name, exit_code=0).stdout
    assert cli.fit_classifier("train.csv", name)["rows"] == 18
    fill_labels(name, ["billing", " Billing ", "shipping"])
    assert cli.fit_classifier("train.csv", name)["label_counts"] == {
        "account": 6,
        "billing": 8,
        "shipping": 7,
    }
    assert cli.run_json("review", "model.prefer", "unlabeled.csv", "-o", "second.csv")["rows"] == 5
    fill_labels(name, ["account"] * 8)
    cli.fit_classifier("train.csv", name)
    fingerprints = load_classifier(Path("model.prefer")).record.fingerprints
    assert {compute_fingerprint((text,)) for text in texts} < set(fingerprints)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx"])
def test_review_unedited_sheet_is_replaceable_and_adds_no_label(cli, suffix):
    write_unlabeled(cli, generate_texts(6, seed=1))
    for _ in range(2):
        cli.run_json(*REVIEW, f"sheet{suffix}")
    assert len(tables.read_examples(["train.csv", f"sheet{suffix}"]).rows) == 18


@pytest.mark.parametrize("training_file", ["headerless.csv", "numbered.jsonl", "pairs.csv", "studio.json"])
def test_review_sheet_follows_any_training_file(cli, training_file):
    tickets, label = generate_tickets(18, seed=0), "1" if training_file == "numbered.jsonl" else "billing"
    cli.write_csv("headerless.csv", tickets[0], tickets[1:])
    cli.write_csv(
        "pairs.csv",
        ["title", "body", "team"],
        [(f"Case {index} is open", *ticket) for index, ticket in enumerate(tickets)],
    )
    tables.write_table(
        "numbered.jsonl", ["text", "label"], [(text, TEAMS.index(team)) for text, team in tickets]
    )
    annotation = {"type": "choices", "from_name": "team", "to_name": "text"}
    tasks = [
        {
            "id": index,
            "data": {"text": text},
            "annotations": [{"result": [annotation | {"value": {"choices": [team]}}]}],
        }
        for index, (text, team) in enumerate(tickets)
    ]
    cli.write_text("studio.json", json.dumps(tasks))
    flags = ["--text", "title", "--text", "body"] if training_file == "pairs.csv" else []
    label_counts = cli.fit_classifier(training_file, *flags, output="teacher.prefer")["label_counts"]
    if training_file == "pairs.csv":
        cli.write_csv(
            "unlabeled.csv", ["title", "body"], [("A new case", text) for text in generate_texts(6, seed=1)]
        )
    else:
        write_unlabeled(cli, generate_texts(6, seed=1))
    cli.run_json(*REVIEW, "sheet.csv")
    fill_labels("sheet.csv", [label, label])
    assert cli.fit_classifier(training_file, "sheet.csv", *flags)["label_counts"] == label_counts | {label: 8}


@pytest.mark.parametrize("field", ["suggestion", "label"])
def test_review_keeps_a_text_column_named_like_a_sheet_column(cli, field):
    cli.write_csv("survey.csv", [field, "team"], generate_tickets(18, seed=0))
    cli.fit_classifier("survey.csv", "--text", field, "--label", "team", output="teacher.prefer")
    texts = generate_texts(4, seed=1)
    write_unlabeled(cli, texts)
    cli.run_json(*REVIEW, "sheet.csv")
    fill_labels("sheet.csv", ["billing"] * 4)
    examples = tables.read_examples(["survey.csv", "sheet.csv"], text=[field], label="team")
    assert {text for (text,) in examples.rows[18:]} == set(texts)
    assert examples.labels[18:] == ["billing"] * 4


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx"])
def test_review_replaces_a_filled_sheet_only_with_overwrite(cli, name):
    write_unlabeled(cli, generate_texts(5, seed=1))
    cli.run_json(*REVIEW, name)
    fill_labels(name, ["billing"])
    content = Path(name).read_bytes()
    assert "--overwrite" in cli.run_with_server(*REVIEW, name, "--no-cache", exit_code=2).stderr
    assert Path(name).read_bytes() == content and len(cli.server.requests) == 5
    cli.run_json(*REVIEW, name, "--overwrite")
    assert Path(name).read_bytes() != content


def test_review_scores_at_most_the_limit(cli):
    write_unlabeled(cli, (f"ticket number {index}" for index in range(20_000)))
    assert "random 30 of the 20,000 rows" in cli.run_with_server(*REVIEW, "a.csv", "--limit", 30).stdout
    cli.run_json(*REVIEW, "b.csv", "--limit", 30)
    assert len(cli.server.requests) == 30 and cli.read_csv("a.csv") == cli.read_csv("b.csv")
    assert max(map(int, cli.read_column("a.csv", "source_row"))) > 10_000


def test_review_under_a_budget_does_not_replace_a_complete_sheet(cli):
    write_unlabeled(cli, generate_texts(30, seed=1))
    cli.run_json(*REVIEW, "sheet.csv")
    result = cli.run_json(*REVIEW, "sheet.csv", "--no-cache", "--max-calls", 12)
    assert (result["rows"], result["output"]) == (12, "sheet.incomplete.csv")
    assert any("budget ended" in note for note in result["notes"])
    assert (len(cli.read_csv("sheet.csv")), len(cli.read_csv("sheet.incomplete.csv"))) == (25, 12)
    assert (
        "nothing to select"
        in cli.run_with_server(*REVIEW, "b.csv", "--no-cache", "--max-calls", 0, exit_code=1).stderr
    )


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("unlabeled.csv", "sheet.doc", "format"),
        ("unlabeled.csv", "unlabeled.csv", "also an input"),
        ("train.csv", "sheet.csv", "No row is left"),
    ],
)
def test_review_rejects_invalid_input_before_any_call(cli, source, output, message):
    write_unlabeled(cli, generate_texts(5, seed=1))
    assert (
        message in cli.run_with_server("review", "teacher.prefer", source, "-o", output, exit_code=2).stderr
    )
    assert not cli.server.requests


def test_review_function_selects_the_same_rows_as_the_command(cli):
    texts, teacher = generate_texts(30, seed=1, ambiguous_fraction=0.5), load_estimator(cli, "teacher.prefer")
    write_unlabeled(cli, texts)
    cli.run_json(*REVIEW, "sheet.csv", "-n", 4)
    candidates = review(teacher, pd.DataFrame({"ticket": texts}), 4)
    assert [texts[candidate.position] for candidate in candidates] == cli.read_column("sheet.csv", "ticket")
    with pytest.warns(PreferWarning, match="1 filtered"):
        review(teacher, [*texts, "blocked"])
    with pytest.raises(InputError, match="n must be an integer of at least 1, got 0"):
        review(teacher, texts, 0)
