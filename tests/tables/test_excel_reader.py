"""Workbook input."""

import re
from datetime import date
from zipfile import ZipFile

import openpyxl
import pytest
from support.table_files import ROWS, read_cells, read_pairs, write_sheets

from prefer.core.errors import InputError
from prefer.tables import excel_reader, read_examples, read_rows, xlsx_package
from prefer.tables.reader import open_table


def test_read_workbook_table_finds_the_data_sheet_and_its_header(tmp_path):
    rows = [[None, 100 + index, date(2026, 3, 1), *row] for index, row in enumerate(ROWS)]
    header = [None, "Ticket ID", "Opened", "What the customer wrote", "Team"]
    path = write_sheets(
        tmp_path / "book.xlsx",
        About=[["Ask the support team about this file."]],
        Tickets=[[], [None, "March"], [], header, *rows],
    )
    examples = read_examples([path])
    assert read_pairs(path) == read_pairs(path, sheet="tickets") == read_pairs(path, sheet="2") == ROWS
    assert examples.row_locations[0] == "book.xlsx row 5"
    assert "'Tickets'" in examples.notes[0]


def test_read_workbook_table_reads_whole_numbers_without_a_decimal_point(tmp_path):
    rows = [["text", "label"], ["one text", 1], ["another", 0], ["007", "007"]]
    path = write_sheets(tmp_path / "a.xlsx", Sheet=rows)
    assert read_pairs(path) == [("one text", "1"), ("another", "0"), ("007", "007")]


def test_read_workbook_table_explains_one_sheet_per_class(tmp_path):
    sheets = {
        name: [["sentence"], *([text] for text, label in ROWS if label == name)]
        for name in ("billing", "delivery")
    }
    path = write_sheets(tmp_path / "a.xlsx", **sheets)
    with pytest.raises(InputError, match=r"'billing' \(3 rows\).*If each sheet is one class"):
        read_examples([path])
    with pytest.raises(InputError, match=r"no sheet 'other'\. Its sheets are 'billing', 'delivery'"):
        read_rows(path, sheet="other")


@pytest.mark.parametrize("reference", ["H20", "Z1048576", "XFD1048576"])
@pytest.mark.parametrize("has_dimension", [True, False])
def test_read_workbook_table_ignores_a_stray_cell(tmp_path, reference, has_dimension):
    workbook = openpyxl.load_workbook(write_sheets(tmp_path / "a.xlsx", Sheet=[("text", "label"), *ROWS]))
    workbook.active[reference] = "x"
    workbook.save(tmp_path / "a.xlsx")
    with ZipFile(tmp_path / "a.xlsx") as package, (tmp_path / "b.xlsx").open("wb") as stream:
        part = "xl/worksheets/sheet1.xml"
        parts = {} if has_dimension else {part: re.sub(rb"<dimension[^>]*>", b"", package.read(part))}
        xlsx_package.copy_package(package, stream, parts)
    with (tmp_path / "b.xlsx").open("rb") as stream:  # first, since a failure would exhaust memory below
        assert reference == "H20" or len(excel_reader._compact_sparse_sheets(stream)[1]["Sheet"]) == 9
    assert read_cells(tmp_path / "b.xlsx") == ROWS


def test_read_workbook_table_keeps_the_number_of_a_distant_row(tmp_path):
    workbook = openpyxl.load_workbook(write_sheets(tmp_path / "a.xlsx", Sheet=[("text", "label"), *ROWS]))
    workbook.active["A900000"] = "A late ticket"
    workbook.save(tmp_path / "a.xlsx")
    with open_table(tmp_path / "a.xlsx") as table:
        assert list(table.records)[len(ROWS) + 1 :] == [(900_000, ["A late ticket", ""], "")]


def test_read_workbook_table_keeps_a_row_with_only_its_last_column(tmp_path):
    rows = [("id", "team", "owner", "text"), (1,), (2,), (3,), (None, None, None, "Only a text")]
    assert read_cells(write_sheets(tmp_path / "a.xlsx", Sheet=rows))[-1] == ("", "", "", "Only a text")
