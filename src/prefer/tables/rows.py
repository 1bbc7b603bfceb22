"""The input text of each row of a file, as a stream or as a list."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prefer.core.errors import InputError
from prefer.core.formatting import format_count, format_list, quote_value
from prefer.core.labels import normalize_text
from prefer.core.task import Row, is_empty
from prefer.tables.column_selection import ColumnSelector
from prefer.tables.reader import open_table
from prefer.tables.table import MAX_CELL_LENGTH, Column, Record, Table, format_cell


@dataclass(frozen=True)
class UnlabeledRows:
    """The non-empty rows of a file. ``row_numbers`` are those that a spreadsheet displays."""

    fields: tuple[str, ...]
    rows: list[Row]
    notes: list[str]
    row_numbers: list[int]


class TextTable:
    """A table with one input column for each of ``fields``, which default to the names of ``columns``."""

    def __init__(self, table: Table, columns: list[Column], fields: Sequence[str] | None) -> None:
        self.table, self.columns = table, columns
        column_names = [column.name for column in columns]
        self.fields = tuple(fields or column_names)
        self.description = f"text from {' and '.join(map(quote_value, column_names))}"
        if list(map(normalize_text, column_names)) != list(map(normalize_text, self.fields)):
            self.description += f" (in place of {' and '.join(map(quote_value, self.fields))})"
        self.notes = [*table.notes, f"{table.name}: {self.description}."]

    def extract_rows(self, records: Sequence[Record]) -> list[Row]:
        """Return the text of each record, which is empty for an unreadable one."""
        text_columns = []
        for column in self.columns:
            values = ["" if error else column.read(cells) for _, cells, error in records]
            texts = [value if type(value) is str else format_cell(value) for value in values]
            if len(longest := max(texts, key=len, default="")) > MAX_CELL_LENGTH:
                location = self.table.format_row_location(records[texts.index(longest)][0])
                raise InputError(f"{location} has a cell of over {MAX_CELL_LENGTH:,} characters. Shorten it.")
            text_columns.append(texts)
        return list(zip(*text_columns, strict=True))


@contextmanager
def open_rows(
    path: Path | str,
    *,
    text: Sequence[str] = (),
    sheet: str | None = None,
    fields: Sequence[str] | None = None,
    encoding: str | None = None,
) -> Generator[TextTable]:
    """Open a file as a stream of records, with its input columns selected as in ``read_examples``."""
    with open_table(Path(path), sheet, [*text, *(fields or ())], encoding) as table:
        yield TextTable(table, ColumnSelector(table).select_text_columns(text, fields or ()), fields)


def read_rows(
    path: Path | str,
    *,
    text: Sequence[str] = (),
    sheet: str | None = None,
    fields: Sequence[str] | None = None,
    encoding: str | None = None,
    optional_selectors: bool = False,
) -> UnlabeledRows:
    """Read every row that has text, with notes that count the empty and unreadable ones.

    ``text``, ``sheet``, ``fields`` and ``encoding`` are as in ``read_examples``. With ``optional_selectors``,
    ``text`` and ``sheet`` describe a training file, and apply only where this file has them.
    """
    fields = fields or ()
    with open_table(Path(path), sheet, [*text, *fields], encoding, optional_selectors) as table:
        selector = ColumnSelector(table)
        text = selector.filter_text_selectors(text, fields) if optional_selectors else text
        source = TextTable(table, selector.select_text_columns(text, fields), fields)
        records = list(table.records)
    numbered_rows = zip(records, source.extract_rows(records), strict=True)
    rows, notes = {record[0]: row for record, row in numbered_rows if not is_empty(row)}, source.notes
    if not rows:
        raise InputError(f"{table.name} has no rows with {source.description}. Check the file and --text.")
    if unreadable := [number for number, _, error in records if error]:
        row_count = format_count(len(unreadable), "unreadable row")
        notes.append(f"Left out {row_count} ({table.unit} {format_list(unreadable)}).")
    if empty_count := len(records) - len(rows) - len(unreadable):
        notes.append(f"Left out {format_count(empty_count, 'row')} with no text.")
    return UnlabeledRows(source.fields, list(rows.values()), notes, list(rows))
