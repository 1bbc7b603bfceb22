"""Qualtrics and SurveyMonkey exports."""

import pytest
from support.table_files import (
    ROWS,
    extend_file,
    format_csv,
    read_cells,
    read_pairs,
    write_file,
    write_sheets,
)

from prefer.tables.reader import open_table

QUESTIONS = ("What happened?", "Which team?")
DATA_ROWS = [(f"R_{index}", *row) for index, row in enumerate(ROWS)]
IMPORT_IDS = tuple(f'{{"ImportId":"{name}"}}' for name in ("_recordId", "QID1_TEXT", "QID2"))
HEADERS = {
    "qualtrics": [("ResponseId", "Q1", "Q2"), ("Response ID", *QUESTIONS), IMPORT_IDS],
    "qualtrics-two-rows": [("ResponseId", "Q1", "Q2"), ("Response ID", *QUESTIONS)],
    "qualtrics-legacy": [("V1", "Q1", "Q2"), ("ResponseID", *QUESTIONS)],
    "surveymonkey": [("Respondent ID", *QUESTIONS), ("", "Open-Ended Response", "Response")],
}


@pytest.mark.parametrize("name", HEADERS)
def test_detect_survey_header_names_columns_by_question(tmp_path, name):
    rows = [*HEADERS[name], *DATA_ROWS]
    for path in (
        write_file(tmp_path / "a.csv", format_csv(rows, None)),
        write_sheets(tmp_path / "a.xlsx", A=rows),
    ):
        assert read_cells(path) == DATA_ROWS
        assert read_pairs(path, text=[QUESTIONS[0]], label=QUESTIONS[1]) == ROWS


@pytest.mark.parametrize("name", HEADERS)
def test_write_extended_table_returns_survey_rows_unlabelled(tmp_path, name):
    first_row, *other_rows = HEADERS[name]
    path = write_file(tmp_path / "a.csv", format_csv([*other_rows, *DATA_ROWS], first_row))
    labelled_rows = [(*row, "billing", number) for number, row in enumerate(DATA_ROWS, len(other_rows) + 2)]
    expected_rows = [*((*row, "", "") for row in other_rows), *labelled_rows]
    expected = format_csv(expected_rows, (*first_row, "prediction", "number"))
    assert extend_file(path, tmp_path / "b.csv").read_text("utf-8") == expected


def test_detect_survey_header_joins_a_grid_question_with_its_items(tmp_path):
    rows = [("Respondent ID", "Rate us", "", ""), ("", "Price", "Speed", "Range"), (1, 4, 5, 3), (2, 1, 2, 3)]
    with open_table(write_file(tmp_path / "a.csv", format_csv(rows, None))) as table:
        assert [column.question for column in table.columns[1:3]] == ["Rate us - Price", "Rate us - Speed"]
        assert len(list(table.records)) == 2


def test_detect_survey_header_keeps_a_class_named_response(tmp_path):
    rows = [("", "Response"), ("Can you help?", "Question"), ("Yes, we can.", "Response")]
    assert read_cells(write_file(tmp_path / "a.csv", format_csv(rows))) == rows
