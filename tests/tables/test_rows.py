"""Tests of reading unlabelled rows."""

import openpyxl
import pytest
from support.tables import OTHER_TEXTS, TEXTS, write_columns

from prefer.core.errors import InputError
from prefer.tables import read_rows


def test_read_rows_counts_empty_rows_and_keeps_row_numbers(tmp_path):
    result = read_rows(write_columns(tmp_path / "rows.csv", id=[1, 2, 3], text=[TEXTS[0], " ", TEXTS[1]]))
    assert (result.rows, result.row_numbers) == ([(TEXTS[0],), (TEXTS[1],)], [2, 4])
    assert result.notes[-1] == "Left out 1 row with no text."


def test_read_rows_applies_optional_selectors_that_exist(tmp_path):
    workbook = openpyxl.Workbook()
    for title, texts in (("March", OTHER_TEXTS), ("April", TEXTS)):
        sheet = workbook.create_sheet(title)
        for row in [("body", "extra"), *zip(OTHER_TEXTS, texts, strict=True)]:
            sheet.append(row)
    workbook.save(tmp_path / "rows.xlsx")
    result = read_rows(
        tmp_path / "rows.xlsx", text=["2"], sheet="April", fields=["ticket"], optional_selectors=True
    )
    assert result.rows == [(text,) for text in TEXTS]


def test_read_rows_ignores_optional_selectors_that_are_missing(tmp_path):
    path = write_columns(tmp_path / "rows.xlsx", id=range(8), message=TEXTS)
    options = {"text": ["Q1"], "sheet": "April", "fields": ["Q1"]}
    assert read_rows(path, **options, optional_selectors=True).rows[0] == (TEXTS[0],)
    with pytest.raises(InputError, match="no sheet 'April'"):
        read_rows(path, **options)
