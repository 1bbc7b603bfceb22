"""New Excel workbooks, written with XlsxWriter."""

import math
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, BinaryIO

from prefer.core.errors import InputError
from prefer.tables.excel_reader import MAX_EXACT_INTEGER
from prefer.tables.formulas import FORMULA_PREFIXES
from prefer.tables.table import format_cell

MAX_EXCEL_ROW_COUNT = 1_048_575  # Excel's limit, less the header row
MAX_EXCEL_CELL_LENGTH = 32_767
_MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH = 12, 80
_NUMBER_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss", str: "@"}
_EPOCH_YEAR = 1900


def check_excel_limits(row_count: int, max_cell_length: int) -> None:
    """Raise ``InputError`` if a table does not fit in a worksheet."""
    if row_count > MAX_EXCEL_ROW_COUNT:
        limit = f"sheet holds at most {MAX_EXCEL_ROW_COUNT:,} rows, got {row_count:,} or more"
    elif max_cell_length > MAX_EXCEL_CELL_LENGTH:
        limit = f"cell holds at most {MAX_EXCEL_CELL_LENGTH:,} characters, got {max_cell_length:,}"
    else:
        return
    raise InputError(f"An Excel {limit}. Write .csv or .parquet.")


def is_excel_number(value: Any) -> bool:
    """Return whether ``value`` is a number that Excel stores without rounding."""
    if isinstance(value, Decimal):
        return Decimal(f"{float(value):.15g}") == value
    if isinstance(value, int):
        return abs(value) < MAX_EXACT_INTEGER
    return isinstance(value, float) and math.isfinite(value)


def write_workbook(
    stream: BinaryIO, header: list[str], rows: Iterable[Sequence[Any]], choices: Mapping[str, Sequence[str]]
) -> None:
    """Write a workbook with one table. ``choices`` maps a column's name to its drop-down list."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    with tempfile.TemporaryDirectory() as directory:
        options = {"constant_memory": True, "tmpdir": directory, "remove_timezone": True, "use_zip64": True}
        workbook = Workbook(stream, options)
        workbook.set_properties({"created": datetime(2000, 1, 1)})  # equal rows give identical files
        formats = {key: workbook.add_format({"num_format": code}) for key, code in _NUMBER_FORMATS.items()}
        header_format = workbook.add_format({"bold": True})
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        for column_index, name in enumerate(header):
            sheet.write_string(0, column_index, name, header_format)
        row_index = 0
        for row_index, cells in enumerate(rows, 1):
            check_excel_limits(row_index, 0)
            for column_index, cell in enumerate(cells):
                if row_index == 1:
                    name = header[column_index]
                    width = max(len(name) + 2, len(format_cell(cell)) + 2, _MIN_COLUMN_WIDTH)
                    column_format = formats[str] if name in choices else None
                    sheet.set_column(column_index, column_index, min(width, _MAX_COLUMN_WIDTH), column_format)
                _write_cell(sheet, row_index, column_index, cell, formats)
        for name, values in choices.items():
            _add_drop_down(workbook, sheet, header.index(name), row_index, values)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _add_drop_down(
    workbook: Any, sheet: Any, column_index: int, row_count: int, values: Sequence[str]
) -> None:
    """Store ``values`` on a hidden sheet, because an inline list is limited to 255 characters."""
    choice_sheet = workbook.add_worksheet(f"choices_{column_index + 1}")
    choice_sheet.hide()
    for row_index, value in enumerate(values):
        choice_sheet.write_string(row_index, 0, format_cell(value))
    source = f"={choice_sheet.name}!$A$1:$A${len(values)}"
    validation = {"validate": "list", "source": source, "error_type": "warning"}  # a new class may be typed
    sheet.data_validation(1, column_index, max(row_count, 1), column_index, validation)


def _write_cell(sheet: Any, row_index: int, column_index: int, cell: Any, formats: dict[Any, Any]) -> None:
    """Store text as a string, never as a formula. A number that Excel would round is stored as text."""
    if isinstance(cell, bool):
        sheet.write_boolean(row_index, column_index, cell)
    elif is_excel_number(cell):
        sheet.write_number(row_index, column_index, float(cell))
    elif type(cell) in (datetime, date, time) and getattr(cell, "year", _EPOCH_YEAR) >= _EPOCH_YEAR:
        sheet.write_datetime(row_index, column_index, cell, formats[type(cell)])
    elif text := format_cell(cell):
        check_excel_limits(row_index, len(text))
        text_format = formats[str] if text[0] in FORMULA_PREFIXES else None
        sheet.write_string(row_index, column_index, text, text_format)
