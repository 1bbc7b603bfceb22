"""New files, and input files written back with more columns."""

import csv
import json

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.table_files import OBJECTS, extend_file, read_cells, write_file

from prefer.core.errors import InputError
from prefer.tables.reader import open_table
from prefer.tables.writer import describe_output_losses, write_table

SUFFIXES = ["csv", "tsv", "xlsx", "json", "jsonl", "parquet"]
FORMULAS = ["=1+1", "+SUM(A1)", "-2+3+cmd|' /C calc'!A0", "@SUM(A1)", "\t=1", " =A1", "-A1"]
LITERALS = ["-3", "-1.5e-3", "-12%", "+1 (555) 010-0199", "+44 20 7946 0000", "-", "007", "a=b"]


def test_write_table_escapes_only_formulas_in_csv(tmp_path):
    write_table(tmp_path / "a.csv", ["=head"], [[cell] for cell in FORMULAS + LITERALS])
    with (tmp_path / "a.csv").open(newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'" + cell for cell in ["=head", *FORMULAS]] + LITERALS


def test_write_table_stores_text_as_strings_in_excel(tmp_path):
    texts = [*FORMULAS, *LITERALS, "{=A1}", "http://example.com", "#N/A"]
    write_table(tmp_path / "a.xlsx", ["text", "n"], [[text, -2.5] for text in texts])
    rows = openpyxl.load_workbook(tmp_path / "a.xlsx").active.iter_rows(min_row=2)
    assert [(row[0].value, row[0].data_type, row[1].value) for row in rows] == [
        (text, "s", -2.5) for text in texts
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture],
    max_examples=15,
    derandomize=True,
    deadline=None,
)
@given(
    st.lists(
        st.text(list('aé中,\t"\n\r\\<>&_'), max_size=8).map("some {} text".format), min_size=1, max_size=5
    )
)
def test_write_table_round_trips_text(tmp_path, suffix, texts):
    write_table(tmp_path / f"a.{suffix}", ["id", "text"], enumerate(texts))
    assert [text for _, text in read_cells(tmp_path / f"a.{suffix}")] == texts


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_table_joins_lists_only_in_flat_formats(tmp_path, suffix):
    write_table(tmp_path / f"a.{suffix}", ["text", "label"], [["one", ["a", "b"]], ["two", []]])
    expected = ["a; b", ""] if suffix in ("csv", "tsv", "xlsx") else [["a", "b"], []]
    assert [label for _, label in read_cells(tmp_path / f"a.{suffix}")] == expected


def test_write_table_adds_a_drop_down_of_many_long_choices(tmp_path):
    choices = [f"={index}, " + "x" * 190 for index in range(200)]
    rows = [("one text", ""), ("another text", "")]
    write_table(tmp_path / "a.xlsx", ["text", "label"], rows, choices={"label": choices})
    sheet, choice_sheet = openpyxl.load_workbook(tmp_path / "a.xlsx")
    (validation,) = sheet.data_validations.dataValidation
    assert (str(validation.sqref), validation.formula1) == ("B2:B3", f"{choice_sheet.title}!$A$1:$A$200")
    assert [(cell.value, cell.data_type) for cell in choice_sheet["A"]] == [(name, "s") for name in choices]
    assert read_cells(tmp_path / "a.xlsx") == rows


def test_write_table_writes_nan_as_json_null(tmp_path):
    write_table(tmp_path / "a.json", ["x"], [{"x": float("nan")}])
    assert json.loads((tmp_path / "a.json").read_text()) == [{"x": None}]


def test_write_table_keeps_the_old_file_after_a_refusal(tmp_path):
    path = write_file(tmp_path / "a.xlsx", "old")
    with pytest.raises(InputError, match="32,767 characters"):
        write_table(path, ["text"], [["x" * 40_000]])
    with pytest.raises(InputError, match="no known format"):
        write_table(tmp_path / "a.xls", ["text"], [])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir() if file.is_file()] == [
        ("a.xlsx", "old")
    ]


@pytest.mark.parametrize(
    ("input_name", "delimiter", "output_name", "expected_delimiter"),
    [
        ("a.csv", ";", "b.csv", ";"),
        ("a.csv", "\t", "b.csv", "\t"),
        ("a.txt", "|", "b.txt", "|"),
        ("a.csv", ";", "b.tsv", "\t"),
        ("a.tsv", "\t", "b.csv", ","),
    ],
)
def test_write_extended_table_keeps_the_delimiter(
    tmp_path, input_name, delimiter, output_name, expected_delimiter
):
    path = write_file(tmp_path / input_name, "id~text\r\n007~Too late\r\n".replace("~", delimiter))
    expected = "id~text~prediction~number\r\n007~Too late~billing~2\r\n".replace("~", expected_delimiter)
    assert extend_file(path, tmp_path / output_name).read_bytes() == expected.encode()


def test_write_extended_table_keeps_json_number_literals(tmp_path):
    members = '"a": 2.50, "b": [1e999, -0.0, 1E3], "c": 98765432109876543210.123, "d": 98765432109876543210'
    path = write_file(tmp_path / "a.jsonl", f"{{{members}}}\n")
    assert (
        extend_file(path, tmp_path / "b.jsonl").read_text()
        == f'{{{members}, "prediction": "billing", "number": 1}}\n'
    )
    assert read_cells(extend_file(path, tmp_path / "b.csv"))[0][:3] == (
        "2.50",
        "[1e999, -0.0, 1E3]",
        "98765432109876543210.123",
    )
    assert read_cells(extend_file(path, tmp_path / "b.xlsx"))[0][::2] == (
        2.5,
        "98765432109876543210.123",
        "billing",
    )


def test_write_extended_table_keeps_outer_json_keys(tmp_path):
    def build_document(items):
        return {"ok": True, "result": {"items": items, "cursor": "x"}, "took": 0.25}

    path = write_file(tmp_path / "a.json", json.dumps(build_document(OBJECTS)))
    items = [{**item, "prediction": "billing", "number": number} for number, item in enumerate(OBJECTS, 1)]
    assert json.loads(extend_file(path, tmp_path / "b.json").read_bytes()) == build_document(items)
    with open_table(path) as table:
        assert describe_output_losses(table, tmp_path / "b.json") == []
        assert "outer JSON keys" in describe_output_losses(table, tmp_path / "b.jsonl")[0]


def test_write_extended_table_refuses_to_replace_a_json_key(tmp_path):
    path = write_file(tmp_path / "a.jsonl", '{"text": "one"}\n{"text": "two", "number": 5}\n')
    with pytest.raises(InputError, match="line 2 already has the key 'number'"):
        extend_file(path, tmp_path / "b.jsonl")
