"""Excel and OpenDocument workbooks, read with calamine."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import count, islice
from statistics import median_high
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError
from zipfile import ZipFile, is_zipfile

from prefer.core.errors import InputError
from prefer.core.formatting import format_count, format_list, quote_value, quote_values
from prefer.core.labels import normalize_text
from prefer.tables import xlsx_package
from prefer.tables.header_detection import NumberedRow, build_grid_table
from prefer.tables.names import LABEL_HINTS, contains_word, is_familiar_header
from prefer.tables.table import SAMPLE_ROW_COUNT, Table, is_blank

MAX_EXACT_INTEGER = 10**15  # Excel keeps 15 significant digits

_MAX_EMPTY_ROW_RUN = 1000  # a longer run of empty rows is a gap before a stray cell, not part of the table
_MIN_SPARSE_CELL_COUNT = 100_000  # calamine allocates 32 bytes for each cell of a sheet's bounding box
_MIN_DATA_SHEET_ROW_COUNT = 10
_MAX_LISTED_SHEET_COUNT = 20
_MIN_CELL_BYTE_COUNT = 4  # a sheet with less XML per cell of its bounding box is mostly empty
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_CELL_REFERENCE = re.compile(rb' r="([A-Z]+)(\d+)"')


def read_workbook_table(
    name: str, stream: BinaryIO, sheet: str | None, expected_columns: Sequence[str], is_sheet_optional: bool
) -> Table:
    """Read the sheet named by ``sheet``, or else the only visible sheet that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        compact_stream, row_numbers = _compact_sparse_sheets(stream)
        compact_stream.seek(0)
        workbook = CalamineWorkbook.from_filelike(compact_stream)
        sheets = [entry for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
        titles = [entry.name for entry in sheets if entry.visible == SheetVisibleEnum.Visible]
        if sheet is not None:
            all_titles = [entry.name for entry in sheets]
            titles = _match_sheet_name(name, sheet, all_titles, is_sheet_optional) or titles
        contents = {title: workbook.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
    except (CalamineError, ParseError, KeyError) as error:
        raise InputError(
            f"{name} cannot be opened as a workbook ({error}). If it is password-protected or corrupt, "
            "open it in Excel and save an unprotected copy."
        ) from None
    tables = {
        title: _read_sheet(name, content, row_numbers.get(title), expected_columns)
        for title, content in contents.items()
        if content.start and not all(map(is_blank, content.iter_rows()))
    }
    title = _select_data_sheet(name, tables, expected_columns)
    table = tables[title]
    if len(titles) > 1:
        table.notes.insert(0, f"Read the sheet {quote_value(title)} of {name}. --sheet selects another.")
    table.source.needs_bom, table.source.workbook_stream, table.source.sheet_name = True, stream, title
    return table


def _compact_sparse_sheets(stream: BinaryIO) -> tuple[BinaryIO, dict[str, list[int]]]:
    """Return a workbook without large empty areas, and the original row numbers of each changed sheet."""
    if not is_zipfile(stream) or xlsx_package.WORKBOOK_PART not in (package := ZipFile(stream)).namelist():
        return stream, {}
    replaced_parts, row_numbers = {}, {}
    for title, part in xlsx_package.find_sheet_parts(package).items():
        max_cell_count = max(_MIN_SPARSE_CELL_COUNT, package.getinfo(part).file_size // _MIN_CELL_BYTE_COUNT)
        if _count_bounding_cells(package, part) > max_cell_count:
            replaced_parts[part], row_numbers[title] = _compact_sheet(package.read(part))
    if not replaced_parts:
        return stream, {}
    compact_stream = io.BytesIO()
    xlsx_package.copy_package(package, compact_stream, replaced_parts)
    return compact_stream, row_numbers


def _count_bounding_cells(package: ZipFile, part: str) -> int:
    """Return the area of a sheet's declared range, or of its cells if it declares no range."""
    with package.open(part) as stream:
        head = stream.read(4096)
        references = _DIMENSION.findall(head) or _CELL_REFERENCE.findall(head + stream.read())
    if not references:
        return 0
    last_index = max(map(xlsx_package.parse_column_letters, {letters for letters, _ in references}))
    return (last_index + 1) * int(references[-1][1])


def _compact_sheet(xml: bytes) -> tuple[bytes, list[int]]:
    """Renumber the cells so that each long run of empty rows or columns is shortened."""
    references = [match.group(2, 3) for match in xlsx_package.FILLED_CELL.finditer(xml)]
    row_numbers = _shorten_gaps({int(number) for _, number in references}, 1, _MAX_EMPTY_ROW_RUN)
    column_indices = _shorten_gaps({xlsx_package.parse_column_letters(name) for name, _ in references}, 0, 26)
    new_row_numbers = {number: new_number for new_number, number in enumerate(row_numbers, 1)}
    new_letters = {index: xlsx_package.format_column_letters(new) for new, index in enumerate(column_indices)}

    def renumber_cell(match: re.Match[bytes]) -> bytes:
        letters = new_letters[xlsx_package.parse_column_letters(match[2])]
        return b"%s%s%d" % (match[1], letters, new_row_numbers[int(match[3])])

    return xlsx_package.FILLED_CELL.sub(renumber_cell, xml), row_numbers


def _shorten_gaps(used_indices: set[int], start: int, max_gap: int) -> list[int]:
    """List the indices from ``start`` to the last used one. A gap above ``max_gap`` keeps one index."""
    indices: list[int] = []
    for index in sorted(used_indices):
        indices += range(start if index - start <= max_gap else index - 1, index + 1)
        start = index + 1
    return indices


def _match_sheet_name(name: str, sheet: str, titles: list[str], is_optional: bool) -> list[str]:
    matches = [title for title in titles if normalize_text(title) == normalize_text(sheet)]
    if sheet.isdecimal() and 1 <= int(sheet) <= len(titles):
        matches.append(titles[int(sheet) - 1])
    if not matches and not is_optional:
        listing = quote_values(titles, _MAX_LISTED_SHEET_COUNT)
        raise InputError(f"{name} has no sheet {quote_value(sheet)}. Its sheets are {listing}.")
    return matches[:1]


def _read_sheet(
    name: str, content: Any, row_numbers: list[int] | None, expected_columns: Sequence[str]
) -> Table:
    """Build a sheet's table, without the rows whose cells all lie to the right of it."""

    def iterate_rows() -> Iterator[NumberedRow]:
        return zip(row_numbers or count(1), content.iter_rows(preserve_errors=True), strict=False)

    filled_rows = (cells for _, cells in iterate_rows() if cells.count("") < len(cells))
    width = median_high(map(_measure_row, islice(filled_rows, SAMPLE_ROW_COUNT)))
    extents = {
        number: (next(index for index, cell in enumerate(cells) if cell != ""), _measure_row(cells))
        for number, cells in (iterate_rows() if width < content.width else ())
        if any(cell != "" for cell in cells[width:])
    }
    for start, end in sorted(extents.values()):
        if start <= width:
            width = max(width, end)
    stray_row_numbers = {number for number, (start, _) in extents.items() if start > width}
    rows = (
        (number, [""] * width if number in stray_row_numbers else list(map(_convert_cell, cells[:width])))
        for number, cells in iterate_rows()
    )
    table = build_grid_table(name, "xlsx", rows, expected_columns)
    if stray_row_numbers:
        listing = format_list(sorted(stray_row_numbers))
        table.notes.append(f"Ignored cells to the right of the table in {name} (row {listing}).")
    return table


def _measure_row(cells: list[Any]) -> int:
    """Return the 1-based index of the last non-empty cell."""
    return next(index for index in range(len(cells), 0, -1) if cells[index - 1] != "")


def _convert_cell(cell: Any) -> Any:
    """Convert a whole number to ``int``, and a ``CellError`` to its text, such as ``#N/A``."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < MAX_EXACT_INTEGER:
        return int(cell)
    return getattr(cell, "value", cell)


def _select_data_sheet(name: str, tables: dict[str, Table], expected_columns: Sequence[str]) -> str:
    """Return the title of the one sheet that holds the data. Raise if that is ambiguous."""
    if not tables:
        raise InputError(f"{name} has no rows in the sheets that were read. Select one with --sheet.")
    expected_names = set(map(normalize_text, expected_columns))
    headers = {title: table.header for title, table in tables.items() if table.has_header}
    large_titles = [title for title in headers if len(tables[title].sample) >= _MIN_DATA_SHEET_ROW_COUNT]
    for titles in (
        list(tables),
        [title for title, header in headers.items() if expected_names & set(map(normalize_text, header))],
        [title for title, header in headers.items() if any(map(is_familiar_header, header))],
        [title for title in large_titles if len(headers[title]) > 1],
    ):
        if len(titles) == 1:
            return titles[0]
    row_counts = {title: sum(1 for _ in table.records) for title, table in tables.items()}
    sizes = [f"{quote_value(title)} ({format_count(row_counts[title], 'row')})" for title in tables]
    listing = format_list(sizes, _MAX_LISTED_SHEET_COUNT)
    message = f"{name} has {len(tables)} sheets with data: {listing}. Select one with --sheet."
    if not any(contains_word(column, LABEL_HINTS) for header in headers.values() for column in header):
        message += (
            " None has a label column. If each sheet is one class, copy the rows onto one sheet, "
            "with a column named 'label' that holds each row's class."
        )
    raise InputError(message)
