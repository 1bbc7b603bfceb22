"""Readers and writers for tabular files, and the selection of their text and label columns."""

from prefer.tables.class_file import parse_class_line, read_classes
from prefer.tables.examples import Examples, read_examples
from prefer.tables.reader import STANDARD_STREAM, open_table
from prefer.tables.rows import TextTable, UnlabeledRows, open_rows, read_rows
from prefer.tables.table import Record, Table, format_cell
from prefer.tables.writer import write_table

__all__ = [
    "STANDARD_STREAM",
    "Examples",
    "Record",
    "Table",
    "TextTable",
    "UnlabeledRows",
    "format_cell",
    "open_rows",
    "open_table",
    "parse_class_line",
    "read_classes",
    "read_examples",
    "read_rows",
    "write_table",
]
