"""``prefer predict``: what it writes, prints and refuses."""

import json
import os
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from support import classifiers
from support.mock_server import MockResponse, build_error_response
from support.predict import save_remote_classifier, save_student, small_chunks, write_input  # noqa: F401

from prefer.classifier.serialization import save_classifier
from prefer.cli.predict import TerminalStream
from prefer.tables import open_table, table

pytestmark = pytest.mark.usefixtures("small_chunks")
USAGE_KEYS = ["calls", "input_tokens", "output_tokens", "cost", "cache_hits"]


def predict_remotely(cli, input_path, *flags, exit_code=0):
    arguments = ["predict", save_remote_classifier(cli), input_path, "-o", "out.csv", *flags]
    return cli.run_with_server(*arguments, exit_code=exit_code)


def predict_with_student(cli, input_path, output="out.csv", *flags, exit_code=0):
    return cli.run("predict", save_student(cli), input_path, "-o", output, *flags, exit_code=exit_code)


def test_predict_keeps_rows_columns_and_separator(cli, server):
    input_path = cli.write_text(
        "in.csv", 'id;text;;id\n007;"about\ndelivery";;NA\n\n-3;billing, again;x;=A1\n'
    )
    server.score_function = lambda request: {"billing": 0.8, "delivery": 0.2}
    result = predict_remotely(cli, input_path, "--proba")
    assert (cli.directory / "out.csv").read_text().splitlines() == [
        "id;text;;id;prediction;confidence;prediction_status;probability_billing;probability_delivery",
        '007;"about',
        'delivery";;NA;billing;0.8;ok;0.8;0.2',
        "-3;billing, again;x;'=A1;billing;0.8;ok;0.8;0.2",
    ]
    assert result.stderr.splitlines()[-1].startswith("Used 2 calls")
    assert not cli.list_temporary_files()


def test_predict_json_has_stable_keys(cli):
    report = predict_remotely(cli, write_input(cli, 3), "--json").json
    usage = report.pop("usage")
    assert (list(usage), usage["calls"]) == (USAGE_KEYS, 3)
    assert report == {
        "rows": 3,
        "failed": 0,
        "statuses": {"ok": 3},
        "label_counts": {"billing": 2, "delivery": 1},
        "resumed": 0,
        "budget_ended": False,
        "output": "out.csv",
    }


def test_predict_dry_run_json_has_stable_keys(cli):
    report = predict_remotely(cli, write_input(cli, 3), "--json", "--dry-run").json
    assert list(report) == ["rows", "distinct_rows", "failed", "dry_run", "usage", "range", "hosts"]
    assert list(report["usage"]) == USAGE_KEYS[:4]
    assert list(report["range"]) == [*USAGE_KEYS[:4], "seconds"]


def test_predict_keeps_failed_rows_without_label(cli, server):
    input_path = cli.write_text("in.csv", "id,text\n1,billing\n2,\n3,late, again\n4,rude\n5,delivery\n")
    server.override = lambda request: MockResponse("", "content_filter") if "rude" in request.text else None
    result = predict_remotely(cli, input_path, exit_code=3)
    assert cli.read_column("out.csv", "prediction_status") == ["ok", "empty", "unreadable", "filtered", "ok"]
    assert cli.read_column("out.csv", "prediction") == ["billing", "", "", "", "delivery"]
    assert cli.read_column("out.csv", "confidence")[1:4] == ["", "", ""]
    assert cli.read_column("out.csv", "text")[2] == "late, again"
    assert "first at row 4: it has 3 cells" in result.stdout


def test_predict_shows_server_message_when_all_rows_fail(cli, server):
    server.override = lambda request: build_error_response(400, "This deployment takes only images")
    result = cli.run_with_server("predict", save_remote_classifier(cli), write_input(cli, 3), "-o", "out.csv")
    assert result.exit_code in (1, 3)
    assert "This deployment takes only images" in result.output


def test_predict_marks_low_confidence_rows_unsure(cli):
    predict_remotely(
        cli, cli.write_text("in.csv", "text\nabout billing\nhard to say\n"), "--min-confidence", 0.9
    )
    confident_row, unsure_row = cli.read_csv("out.csv")
    assert confident_row["prediction"] == "billing"
    assert (unsure_row["prediction"], unsure_row["prediction_status"]) == ("", "unsure")
    assert 0.5 <= float(unsure_row["confidence"]) < 0.9


def test_predict_overwrites_no_column(cli):
    predict_with_student(cli, cli.write_text("in.csv", "text,Confidence\nsome words,mine\n"))
    (row,) = cli.read_csv("out.csv")
    assert list(row)[1:] == ["Confidence", "prediction_2", "confidence_2", "prediction_status_2"]
    assert row["Confidence"] == "mine"


@pytest.mark.parametrize("suffix", ["tsv", "xlsx", "json", "jsonl", "parquet"])
def test_predict_writes_same_predictions_in_every_format(cli, suffix):
    input_path, output_path = write_input(cli, 45), cli.directory / f"out.{suffix}"
    predict_with_student(cli, input_path)
    predict_with_student(cli, input_path, output_path)
    with open_table(output_path) as output:
        rows = [
            {column.name: str(column.read(cells)) for column in output.columns}
            for _, cells, _ in output.records
        ]
    assert rows == cli.read_csv("out.csv")
    predict_with_student(cli, output_path, "again.csv")
    assert cli.read_column("again.csv", "prediction_2") == cli.read_column("out.csv", "prediction")


def test_predict_keeps_json_objects_and_late_keys(cli, monkeypatch):
    monkeypatch.setattr(table, "SAMPLE_ROW_COUNT", 1)
    objects = [
        {"data": {"text": "one text"}, "n": 1},
        {"data": {"text": "another text"}, "late": [1.5, None]},
    ]
    input_path = cli.write_text("in.jsonl", "".join(json.dumps(item) + "\n" for item in objects) + "{oops\n")
    predict_with_student(cli, input_path, "out.jsonl", exit_code=3)
    rows = map(json.loads, (cli.directory / "out.jsonl").read_text().splitlines())
    assert [dict(list(row.items())[:-3]) for row in rows] == [*objects, {"unreadable": "{oops"}]
    predict_with_student(cli, input_path, exit_code=3)
    assert cli.read_column("out.csv", "late") == ["", "[1.5, null]", ""]


def test_predict_keeps_outer_json_keys_and_exact_numbers(cli):
    content = '{"page": 3, "items": [{"text": "one text", "amount": 0.12345678901234567890}], "next": null}'
    predict_with_student(cli, cli.write_text("in.json", content), "out.json")
    document = json.loads((cli.directory / "out.json").read_text(), parse_float=str)
    assert (list(document), document["page"]) == (["page", "items", "next"], 3)
    assert document["items"][0]["amount"] == "0.12345678901234567890"
    assert document["items"][0]["prediction_status"] == "ok"


def test_predict_keeps_parquet_types_and_metadata(cli):
    columns = {
        "text": ["one text"],
        "price": [Decimal("1.10")],
        "at": [datetime(2026, 3, 1, 9)],
        "tags": [["a"]],
        "nanos": pyarrow.array([1_700_000_000_000_000_001], pyarrow.timestamp("ns", "UTC")),
        "kind": pyarrow.array(["a"]).dictionary_encode(),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata={"owner": "support"}), "in.parquet")
    for name in ("out.parquet", "out.json", "out.xlsx", "out.csv"):
        predict_with_student(cli, "in.parquet", name)
    output = pyarrow.parquet.read_table("out.parquet")
    assert output.select(list(columns)) == pyarrow.table(columns)
    assert output.schema.metadata[b"owner"] == b"support"


def test_predict_keeps_workbook(cli):
    workbook = openpyxl.Workbook()
    for row in (["text", "day", "n", "code"], ["one text", date(2026, 3, 1), 12, "007"]):
        workbook.active.append(row)
    workbook.create_sheet("Totals")["A1"] = "=SUM(Sheet!C:C)"
    workbook.save("in.xlsx")
    for _ in range(2):
        predict_with_student(cli, "in.xlsx", "out.xlsx", "--sheet", "Sheet")
    output = openpyxl.load_workbook("out.xlsx")
    row = next(output.active.iter_rows(min_row=2, values_only=True))
    assert (row[:4], row[-1]) == (("one text", datetime(2026, 3, 1), 12, "007"), "ok")
    assert output["Totals"]["A1"].value == "=SUM(Sheet!C:C)"


def test_predict_decodes_input_with_encoding_option(cli):
    (cli.directory / "in.csv").write_bytes("text\nсчёт\n".encode("koi8-r"))
    predict_with_student(cli, "in.csv", "out.csv", "--encoding", "koi8-r")
    assert cli.read_column("out.csv", "text") == ["счёт"]


def test_predict_writes_only_rows_to_pipe(cli):
    input_path = write_input(cli, 45)
    predict_with_student(cli, input_path)
    result = cli.run("predict", "model.prefer", "-", "-o", "-", stdin=input_path.read_bytes())
    assert result.stdout == (cli.directory / "out.csv").read_text()
    result = cli.run("predict", "model.prefer", "-", "-o", "-", stdin='{"text": "one"}\n{"text": "two"}\n')
    assert [json.loads(line)["text"] for line in result.stdout.splitlines()] == ["one", "two"]


def test_predict_prints_non_latin_text_to_legacy_code_page(cli):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = cli.run_process(
        "predict", save_student(cli), write_input(cli, 2), "-o", "账单.csv", env=environment
    )
    assert result.exit_code == 0, result.stderr
    assert "Wrote 2 rows to \\u8d26\\u5355.csv" in result.stdout


def test_terminal_stream_escapes_control_characters(capsys):
    TerminalStream().write("é\x1b]0;title\x07\n".encode())
    assert capsys.readouterr().out == "é\\x1b]0;title\\x07\n"


def test_predict_writes_header_for_input_without_rows(cli):
    predict_with_student(cli, cli.write_text("in.csv", "id,text\n"))
    assert (cli.directory / "out.csv").read_text() == "id,text,prediction,confidence,prediction_status\n"


def test_predict_deduplicates_rows_across_chunks(cli, server):
    predict_remotely(cli, cli.write_text("in.csv", "text\n" + "about billing\nabout delivery\n" * 50))
    assert len(server.requests) == 2
    assert cli.read_column("out.csv", "prediction") == ["billing", "delivery"] * 50


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "-o is required"),
        (["-o", "in.csv", "--overwrite"], "also an input"),
        (["-o", "model.prefer"], "also an input"),
        (["-o", "labels.csv"], "--overwrite"),
        (["-o", "out.pdf"], ".parquet"),
        (["-o", "nowhere/out.csv"], "does not exist"),
        (["-o", "-", "--json"], "both write to standard output"),
        (["-o", "out.xlsx"], "32,767 characters"),
        (["-o", "out.csv", "--text", "body"], "'body'"),
    ],
)
def test_predict_refuses_before_any_call(cli, server, flags, message):
    cli.write_text("labels.csv", "text,label\ntyped by hand,billing\n")
    input_path = cli.write_text("in.csv", "text\n" + "some words\n" * 50 + "x" * 40_000 + "\n")
    result = cli.run_with_server("predict", save_remote_classifier(cli), input_path, *flags, exit_code=2)
    assert (server.requests, cli.list_temporary_files()) == ([], [])
    assert message in result.stderr


def test_predict_replaces_own_output_until_it_is_edited(cli):
    for row_count in (3, 4):
        predict_with_student(cli, write_input(cli, row_count))
    output_path = cli.directory / "out.csv"
    corrected_content = output_path.read_text().replace(",ok", ",checked", 1)
    output_path.write_text(corrected_content)
    assert "--overwrite" in predict_with_student(cli, "in.csv", exit_code=2).stderr
    assert output_path.read_text() == corrected_content
    predict_with_student(cli, "in.csv", "out.csv", "--overwrite")
    assert cli.read_column("out.csv", "prediction_status") == ["ok"] * 4


def test_predict_keeps_output_edited_during_run(cli, server):
    server.override = lambda request: cli.write_text("out.csv", "typed meanwhile") and None
    result = predict_remotely(cli, write_input(cli, 2))
    assert (cli.directory / "out.csv").read_text() == "typed meanwhile"
    assert cli.read_column("out.new.csv", "prediction") == ["billing", "delivery"]
    assert "Wrote 2 rows to out.new.csv" in result.stdout


def test_predict_over_budget_keeps_complete_output(cli):
    predict_remotely(cli, write_input(cli, 6), "--no-cache")
    result = predict_remotely(cli, "in.csv", "--no-cache", "--max-calls", 2, "--overwrite", exit_code=3)
    assert cli.read_column("out.csv", "prediction_status") == ["ok"] * 6
    assert cli.read_column("out.incomplete.csv", "prediction_status").count("budget") == 4
    assert "out.csv was not replaced" in result.stdout


def test_predict_builds_output_in_output_directory(cli, server):
    """On Windows, a file keeps the permissions of the directory that it was created in."""
    draft_directories = []
    server.override = lambda request: draft_directories.extend(
        path.parent for path in cli.directory.rglob("*.tmp")
    )
    predict_remotely(cli, write_input(cli, 1))
    assert draft_directories == [cli.directory]


@pytest.mark.real
def test_predict_labels_file_with_real_model(cli):
    positive = ["I loved it.", "A wonderful day.", "Great work!", "This is superb."]
    negative = ["I hated it.", "An awful day.", "Terrible work!", "This is dreadful."]
    pairs = zip(positive, negative, strict=True)
    cli.write_text(
        "train.txt", "".join(f"{first}\tpositive\n{second}\tnegative\n" for first, second in pairs)
    )
    flags = ["--task", "What is the sentiment?", "--model", "google/flan-t5-small", "--rounds", 0]
    cli.run("fit", "train.txt", *flags, "-o", "model.prefer", exit_code=0)
    cli.write_text("new.txt", "A horrible, boring film.\nA lovely film.\n")
    cli.run("predict", "model.prefer", "new.txt", "-o", "out.csv", exit_code=0)
    assert cli.read_column("out.csv", "prediction") == ["negative", "positive"]


def test_predict_replaces_own_output_after_cache_clear(cli):
    predict_remotely(cli, write_input(cli, 2))
    cli.run("cache", "--clear", exit_code=0)
    assert predict_remotely(cli, write_input(cli, 3), "--json").json["usage"]["calls"] == 3


def test_predict_writes_multi_label_predictions_in_every_format(cli):
    save_classifier(classifiers.build_multi_label_classifier(), cli.directory / "model.prefer")
    cli.write_csv("in.csv", ["id", "text"], [(1, "account billing"), (2, "hello"), (3, " ")])
    for suffix in ("csv", "xlsx", "json", "parquet"):
        output = cli.run(
            "predict", "model.prefer", "in.csv", "-o", f"out.{suffix}", "--proba", exit_code=3
        ).output
        assert "Labels: billing 1, account 1. No label applies to 1 row." in output
    expected = [["billing", "account"], [], None]
    assert [row["prediction"] for row in json.loads((cli.directory / "out.json").read_text())] == expected
    assert pyarrow.parquet.read_table(cli.directory / "out.parquet")["prediction"].to_pylist() == expected
    assert openpyxl.load_workbook(cli.directory / "out.xlsx").active["C2"].value == "billing; account"
    assert cli.read_column("out.csv", "prediction") == ["billing; account", "", ""]
    first_row = cli.read_csv("out.csv")[0]
    assert [round(float(first_row[f"probability_{label}"])) for label in classifiers.LABELS] == [1, 0, 1]
    cli.run("predict", "model.prefer", "in.csv", "-o", "out.csv", "--min-confidence", 0.99, exit_code=3)
    assert cli.read_column("out.csv", "prediction_status") == ["unsure", "unsure", "empty"]
    assert not any(cli.read_column("out.csv", "prediction"))


def test_predict_resumes_a_multi_label_run(cli):
    classifier = classifiers.build_prompt_classifier(
        classifiers.script_server(cli.server), is_multi_label=True
    )
    stage = replace(classifier.stages[0], bias=classifier.stages[0].bias + 0.5)
    save_classifier(replace(classifier, stages=(stage,)), cli.directory / "model.prefer")
    cli.write_csv(
        "in.csv", ["text"], [(f"account 0.{5 + index % 2 * 4} row {index}",) for index in range(30)]
    )
    arguments = ("predict", "model.prefer", "in.csv", "-o", "out.csv", "--no-cache")
    cli.run_json(*arguments, "--max-calls", 25, exit_code=3)
    assert cli.run_json(*arguments)["usage"]["calls"] == 5
    assert cli.read_column("out.csv", "prediction") == ["billing; shipping; account", "account"] * 15


@pytest.mark.parametrize(("keyword", "unfamiliar_count"), [("ticket 7 ", 1), ("delivery", 30)])
def test_predict_labels_unfamiliar_rows_and_warns_only_of_many(cli, monkeypatch, keyword, unfamiliar_count):
    classifiers.mark_unfamiliar_rows(monkeypatch, keyword)
    classifier = classifiers.build_student_classifier()
    classifier = replace(classifier, record=replace(classifier.record, unfamiliar_rate=0.03))
    save_classifier(classifier, cli.directory / "model.prefer")
    output = cli.run("predict", "model.prefer", write_input(cli, 60), "-o", "out.csv", exit_code=0).output
    assert all(cli.read_column("out.csv", "prediction"))
    assert f"Marked 'unfamiliar', with a label: {unfamiliar_count} row" in output
    assert ("50%" in output) == (unfamiliar_count == 30)


@pytest.mark.parametrize(
    ("classes", "scale"), [(("low", "mid", "high"), (1, 2, 3)), (("0", "5", "10"), (0, 5, 10))]
)
def test_predict_adds_the_expected_score_of_an_ordinal_task(cli, classes, scale):
    cli.write_text("scale.txt", "\n".join(classes))
    cli.write_csv(
        "train.csv",
        ["text", "label"],
        [[f"{word} is {label}", label] for word in ("one", "it") for label in classes],
    )
    cli.fit_classifier("train.csv", "--labels", "scale.txt", "--ordinal")
    cli.run_with_server("predict", "model.prefer", "train.csv", "--proba", "-o", "out.csv")
    for row in cli.read_csv("out.csv"):
        expected = sum(
            value * float(row[f"probability_{label}"]) for label, value in zip(classes, scale, strict=True)
        )
        assert float(row["expected_score"]) == pytest.approx(expected, abs=0.002)


def test_predict_dry_run_counts_each_chunk_of_a_long_row(cli):
    cli.write_tickets("train.csv", 12, "old")
    cli.fit_classifier("train.csv", "--max-input-tokens", 200)
    cli.write_csv("new.csv", ["text"], [["billing"], [" ".join(f"word{index}" for index in range(400))]])
    forecast = cli.run_json("predict", "model.prefer", "new.csv", "--dry-run")
    usage = cli.run_json("predict", "model.prefer", "new.csv", "-o", "out.csv")["usage"]
    assert forecast["usage"]["calls"] == usage["calls"] > 5
