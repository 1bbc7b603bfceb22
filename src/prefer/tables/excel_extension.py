"""Insertion of columns into an existing .xlsx workbook.

Only the XML of one sheet and of its Excel table is edited, and every other part is copied. Spreadsheet
libraries rebuild the workbook instead, which loses cached formula values, charts and pivot tables.
"""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO
from zipfile import ZipFile, is_zipfile

from prefer.core.errors import InputError
from prefer.tables import xlsx_package
from prefer.tables.excel_writer import check_excel_limits, is_excel_number
from prefer.tables.header_detection import MAX_COLUMN_COUNT
from prefer.tables.table import Table, format_cell
from prefer.tables.xlsx_package import format_column_letters, parse_column_letters

_XLSX_CONTENT_TYPE = b"spreadsheetml.sheet.main+xml"
_ROW = re.compile(rb"<(\w+:|)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_CELL = re.compile(rb"<(\w+:|)c\b([^>]*?)(?:/>|>.*?</\1c>)", re.DOTALL)
_REFERENCE = re.compile(rb"""\sr=["']([A-Z]*)(\d+)""")
_STYLE = re.compile(rb'\ss="\d+"')
_SPANS = re.compile(rb'\sspans="[^"]*"')
_RANGE_END = re.compile(rb'(<(?:\w+:)?(dimension|autoFilter|table)\b[^>]*?\sref="[A-Z]+(\d+):)([A-Z]+)')
_XML_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def can_extend_workbook(table: Table) -> bool:
    """Return whether ``table`` comes from an .xlsx package, and not from .xls, .xlsb, .xlsm or .ods."""
    stream = table.source.workbook_stream
    if stream is None or not is_zipfile(stream):
        return False
    package = ZipFile(stream)
    is_office_package = {xlsx_package.WORKBOOK_PART, "[Content_Types].xml"} <= set(package.namelist())
    return is_office_package and _XLSX_CONTENT_TYPE in package.read("[Content_Types].xml")


def write_extended_workbook(
    stream: BinaryIO, table: Table, added_columns: Sequence[str], added_rows: Mapping[int, Sequence[Any]]
) -> None:
    """Copy the workbook of ``table``, adding the values that ``added_rows`` holds for each row number."""
    source = table.source
    assert source.workbook_stream is not None and source.sheet_name is not None
    package = ZipFile(source.workbook_stream)
    sheet_part = xlsx_package.find_sheet_parts(package)[source.sheet_name]
    xml, header_number = package.read(sheet_part), source.header_row_number
    first_index = _find_free_columns(table, xml, added_rows, len(added_columns))
    if header_number is not None:
        added_rows = {**added_rows, header_number: added_columns}
    related_parts = xlsx_package.read_relationships(package, sheet_part).values()
    parts = {part: package.read(part) for part in related_parts if part.startswith("xl/tables/")}
    parts[sheet_part] = _insert_cells(xml, first_index, added_rows, header_number)
    for part, content in parts.items():
        parts[part] = _extend_ranges(content, first_index, added_columns, header_number)
    xlsx_package.copy_package(package, stream, parts)


def _find_free_columns(table: Table, xml: bytes, added_rows: Mapping[int, Any], column_count: int) -> int:
    """Return the index of the first run of ``column_count`` unused columns to the right of the table."""
    anchor_number = table.source.header_row_number or min(added_rows, default=1)
    letters, last_index = set(), -1
    for match in xlsx_package.FILLED_CELL.finditer(xml):
        letters.add(match[2])
        if int(match[3]) == anchor_number:
            last_index = max(last_index, parse_column_letters(match[2]))
    used_indices = set(map(parse_column_letters, letters))
    if not used_indices:  # cell references are optional
        last_index = len(table.header) - 1
    first_index = last_index + 1
    while not used_indices.isdisjoint(range(first_index, first_index + column_count)):
        first_index += 1
    if first_index + column_count > MAX_COLUMN_COUNT:
        raise InputError(f"{table.name} has no room for {column_count} more columns. Write .csv or .parquet.")
    return first_index


def _insert_cells(
    xml: bytes, first_index: int, added_rows: Mapping[int, Sequence[Any]], header_number: int | None
) -> bytes:
    """Add cells to the existing rows of a sheet. A row that the sheet omits is empty, and stays so."""
    row_number = 0

    def extend_row(match: re.Match[bytes]) -> bytes:
        nonlocal row_number
        prefix, attributes, content = match.groups(b"")
        reference = _REFERENCE.search(attributes)
        row_number = int(reference[2]) if reference else row_number + 1
        if row_number not in added_rows:
            return match[0]
        cells = _split_cells(content)
        style = b""
        if row_number == header_number:
            style = b"".join(_STYLE.findall(cells.get(first_index - 1, b"").partition(b">")[0]))
        for index, value in enumerate(added_rows[row_number], first_index):
            cell_attributes = b' r="%s%d"%s' % (format_column_letters(index), row_number, style)
            cells[index] = _format_cell_xml(prefix.decode(), cell_attributes.decode(), value).encode()
        content = b"".join(cells[index] for index in sorted(cells))
        return b"<%srow%s>%s</%srow>" % (prefix, _SPANS.sub(b"", attributes), content, prefix)

    return _ROW.sub(extend_row, xml)


def _split_cells(row_xml: bytes) -> dict[int, bytes]:
    """Map each column index of a row to its cell's XML."""
    cells, index = {}, -1
    for match in _CELL.finditer(row_xml):
        reference = _REFERENCE.search(match[2])
        index = parse_column_letters(reference[1]) if reference else index + 1
        cells[index] = match[0]
    return cells


def _format_cell_xml(prefix: str, attributes: str, value: Any) -> str:
    """Serialize a cell. Text is an inline string, which Excel never evaluates."""
    if isinstance(value, bool):
        cell_type, content = "b", f"<{prefix}v>{value:d}</{prefix}v>"
    elif is_excel_number(value):
        cell_type, content = "n", f"<{prefix}v>{value}</{prefix}v>"
    elif text := format_cell(value):
        check_excel_limits(0, len(text))
        text_element = f'<{prefix}t xml:space="preserve">{_escape_text(text)}</{prefix}t>'
        cell_type, content = "inlineStr", f"<{prefix}is>{text_element}</{prefix}is>"
    else:
        return ""
    return f'<{prefix}c{attributes} t="{cell_type}">{content}</{prefix}c>'


def _escape_text(text: str) -> str:
    return html.escape(_XML_ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", text))


def _extend_ranges(xml: bytes, first_index: int, names: Sequence[str], header_number: int | None) -> bytes:
    """Widen the used range, the filter and the Excel table, so that sorting moves the added cells too."""
    extended_tags: set[bytes] = set()

    def extend_range(match: re.Match[bytes]) -> bytes:
        end_index = parse_column_letters(match[4])
        is_adjacent = end_index == first_index - 1 and int(match[3]) == header_number
        if not is_adjacent and match[2] != b"dimension":
            return match[0]
        extended_tags.add(match[2])
        return match[1] + format_column_letters(max(end_index, first_index + len(names) - 1))

    xml = _RANGE_END.sub(extend_range, xml)
    if b"table" not in extended_tags:
        return xml
    column_ids = list(map(int, re.findall(rb'tableColumn\b[^>]*?\sid="(\d+)"', xml)))
    xml = re.sub(rb'(?<=tableColumns count=")\d+', b"%d" % (len(column_ids) + len(names)), xml)

    def append_columns(match: re.Match[bytes]) -> bytes:
        elements = (
            b'<%stableColumn id="%d" name="%s"/>' % (match[1], column_id, _escape_text(name).encode())
            for column_id, name in enumerate(names, max(column_ids) + 1)
        )
        return b"".join(elements) + match[0]

    return re.sub(rb"</(\w+:|)tableColumns>", append_columns, xml)
