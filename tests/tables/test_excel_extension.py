"""Columns added to an existing workbook."""

from zipfile import ZipFile

import openpyxl
import pytest
import xlsxwriter
from support.table_files import ROWS, extend_file, read_cells, write_sheets

from prefer.tables import xlsx_package
from prefer.tables.reader import open_table
from prefer.tables.writer import describe_output_losses


@pytest.fixture
def workbook_path(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Exported for the audit.")
        sheet = workbook.add_worksheet("Tickets")
        sheet.write(0, 0, "March")
        sheet.add_table(2, 0, 8, 2, {"columns": [{"header": name} for name in ("zip", "text", "double")]})
        for row_index, (text, _) in enumerate(ROWS, 3):
            sheet.write_number(row_index, 0, 501, workbook.add_format({"num_format": "00000"}))
            sheet.write_url(row_index, 1, "https://example.com/", string=text)
            sheet.write_formula(row_index, 2, f"=A{row_index + 1}*2", None, 1002)
            sheet.write_blank(row_index, 3, None, workbook.add_format({"border": 1}))
        sheet.write_comment("B4", "Checked")
        sheet.write("H5", "side note")
    return tmp_path / "a.xlsx"


def test_write_extended_workbook_keeps_everything_else(workbook_path, tmp_path):
    output = extend_file(workbook_path, tmp_path / "b.xlsx")
    with ZipFile(workbook_path) as before, ZipFile(output) as after:
        assert before.namelist() == after.namelist()
        changed_parts = {name for name in before.namelist() if before.read(name) != after.read(name)}
    assert changed_parts == {"xl/worksheets/sheet2.xml", "xl/tables/table1.xml"}
    sheet = openpyxl.load_workbook(output)["Tickets"]
    assert [cell.value for cell in sheet[3][:5]] == ["zip", "text", "double", "prediction", "number"]
    assert [cell.value for cell in sheet[5]] == [
        501,
        ROWS[1][0],
        "=A5*2",
        "billing",
        5,
        None,
        None,
        "side note",
    ]
    assert (sheet["A1"].value, sheet["A4"].number_format, sheet["B4"].comment.text) == (
        "March",
        "00000",
        "Checked",
    )
    assert sheet["B4"].hyperlink.target == "https://example.com/"
    assert read_cells(output)[0][2] == 1002  # the formula's cached value


def test_write_extended_workbook_widens_the_excel_table(workbook_path, tmp_path):
    table = openpyxl.load_workbook(extend_file(workbook_path, tmp_path / "b.xlsx"))["Tickets"].tables[
        "Table1"
    ]
    assert table.ref == table.autoFilter.ref == "A3:E9"
    assert table.column_names == ["zip", "text", "double", "prediction", "number"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("=1+1", "=1+1"), (" <a> & '_x0041_'\x01", " <a> & '_x0041_'\x01"), (["a", "b"], "a; b"), (True, True)],
)
def test_write_extended_workbook_stores_values_literally(workbook_path, tmp_path, value, expected):
    output = extend_file(workbook_path, tmp_path / "b.xlsx", value)
    assert read_cells(output)[0][3] == expected
    assert openpyxl.load_workbook(output)["Tickets"]["D4"].data_type != "f"


def test_write_extended_workbook_does_not_overwrite_an_unnamed_column(tmp_path):
    rows = [("text", "label"), (*ROWS[0], None, "keep"), *ROWS[1:]]
    output = extend_file(write_sheets(tmp_path / "a.xlsx", Sheet=rows), tmp_path / "b.xlsx")
    assert read_cells(output)[0] == (*ROWS[0], "", "keep", "billing", 2)


def test_describe_output_losses_names_what_a_macro_workbook_loses(workbook_path, tmp_path):
    with ZipFile(workbook_path) as package, (tmp_path / "a.xlsm").open("wb") as stream:
        content_types = package.read("[Content_Types].xml").replace(b"sheet.main", b"sheet.macroEnabled.main")
        xlsx_package.copy_package(package, stream, {"[Content_Types].xml": content_types})
    with open_table(workbook_path) as table:
        assert describe_output_losses(table, tmp_path / "b.xlsx") == []
    with open_table(tmp_path / "a.xlsm") as table:
        assert "other sheets, formulas, macros" in describe_output_losses(table, tmp_path / "b.xlsx")[0]
    assert read_cells(extend_file(tmp_path / "a.xlsm", tmp_path / "b.xlsx"))[0][-2:] == ("billing", 4)
