"""Streaming output in the format that a path's suffix names."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path
from typing import Any, BinaryIO

from prefer.core.atomic_write import write_atomically
from prefer.core.errors import InputError
from prefer.core.formatting import quote_value
from prefer.tables.excel_extension import can_extend_workbook, write_extended_workbook
from prefer.tables.excel_writer import check_excel_limits as check_excel_limits
from prefer.tables.excel_writer import write_workbook
from prefer.tables.formulas import FORMULA_PREFIXES, escape_formula
from prefer.tables.names import make_unique_names
from prefer.tables.reader import STANDARD_STREAM
from prefer.tables.table import Record, Table, TableSource, encode_json, format_cell

FORMATS_BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "tsv",
    ".xlsx": "xlsx",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
_FLAT_FORMATS = ("csv", "tsv", "xlsx")
_BATCH_ROW_COUNT = 256

type OutputRow = Sequence[Any] | dict[str, Any]


def get_output_format(output: Path | str, table: Table | None = None) -> str:
    """Return the format that the suffix names. Standard output is CSV unless ``table`` is TSV or JSON."""
    if Path(output) == STANDARD_STREAM:
        return table.format if table and table.format in ("tsv", "json", "jsonl") else "csv"
    suffix = Path(output).suffix.lower()
    if suffix not in FORMATS_BY_SUFFIX:
        suffixes = ", ".join(FORMATS_BY_SUFFIX)
        raise InputError(f"The output {output} has no known format. End its name with {suffixes}.")
    return FORMATS_BY_SUFFIX[suffix]


def describe_output_losses(table: Table, output: Path) -> list[str]:
    """Return a note for each part of the input that ``write_extended_table`` cannot reproduce."""
    output_format, source = get_output_format(output, table), table.source
    losses = []
    if output_format == table.format == "xlsx":
        if not can_extend_workbook(table):
            losses.append(
                "other sheets, formulas, macros, links, comments or number formats. "
                "Save the input as .xlsx to keep all but the macros"
            )
        elif not table.has_header:
            losses.append("a header row, so the added columns have no names")
    if source.json_envelope and output_format != "json":
        losses.append("the outer JSON keys. Write .json to keep them")
    if source.is_reshaped and output_format == "json":
        losses.append("the input's JSON layout: it is an array with one object per row")
    if source.survey_rows and output_format not in _FLAT_FORMATS:
        losses.append("the survey's additional header rows. Write .csv or .xlsx to keep them")
    return [f"The output for {table.name} will not have {loss}." for loss in losses]


def write_table(
    path: Path | str,
    columns: Sequence[str],
    rows: Iterable[OutputRow],
    *,
    kind: str | None = None,
    choices: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Write a new file atomically, as an output of ``kind``, in the format that its suffix names.

    Each row has one value per column, in order or by name. A list is joined with "; " in CSV and Excel.
    ``choices`` maps a column's name to its drop-down list in a workbook.
    """
    output_format, header = get_output_format(path), list(columns)
    source = TableSource()
    if output_format in _FLAT_FORMATS:
        rows = list(map(_join_lists, _flatten_rows(header, rows)))
        source.needs_bom = not format_cell([header, rows]).isascii()
    with write_atomically(Path(path), kind=kind) as temporary_path, temporary_path.open("wb") as stream:
        _write_rows(stream, output_format, header, rows, source, choices or {})


def write_extended_table(
    stream: BinaryIO,
    table: Table,
    output: Path,
    added_columns: Sequence[str],
    rows: Iterable[tuple[Record, Sequence[Any]]],
    header: Sequence[str] | None = None,
) -> None:
    """Write an open ``table`` with more columns, preserving what the format of ``output`` can hold.

    ``rows`` yields the table's records in order, each with its added values, and may stop early.
    ``header`` replaces ``table.header``, which has only the keys of a JSON file's first rows.
    """
    output_format, source = get_output_format(output, table), table.source
    if output_format in _FLAT_FORMATS:
        rows = ((record, _join_lists(values)) for record, values in rows)
    if output_format == "xlsx" and can_extend_workbook(table):
        write_extended_workbook(stream, table, added_columns, {record[0]: values for record, values in rows})
    elif output_format == table.format == "parquet":
        from prefer.tables.parquet import write_parquet

        write_parquet(stream, list(added_columns), (values for _, values in rows), source.parquet_file)
    else:
        full_header = [*(table.header if header is None else header), *added_columns]
        full_rows: Iterable[OutputRow] = _append_values(table, added_columns, rows)
        if output_format in _FLAT_FORMATS:
            width = len(full_header)
            survey_rows = [(row[: len(table.header)] + [""] * width)[:width] for row in source.survey_rows]
            full_rows = chain(survey_rows, full_rows)
        _write_rows(stream, output_format, full_header, full_rows, _adapt_source(table, output), {})


def _adapt_source(table: Table, output: Path) -> TableSource:
    """Return the properties of the input that apply to ``output``."""
    source, suffix = table.source, output.suffix.lower()
    if output == STANDARD_STREAM:
        return replace(source, needs_bom=False)
    keeps_delimiter = suffix == source.suffix or (suffix, table.format) == (".csv", "csv")
    return source if keeps_delimiter else replace(source, delimiter=None)


def _append_values(
    table: Table, added_columns: Sequence[str], rows: Iterable[tuple[Record, Sequence[Any]]]
) -> Iterator[OutputRow]:
    for (row_number, cells, _), values in rows:
        if isinstance(cells, list):
            yield [*cells, *values]
        elif cells.keys().isdisjoint(added_columns):
            yield cells | dict(zip(added_columns, values, strict=True))
        else:
            key = quote_value(next(name for name in added_columns if name in cells))
            raise InputError(
                f"{table.format_row_location(row_number)} already has the key {key}. "
                "Pass a file instead of a pipe, so that the added keys are numbered."
            )


def _join_lists(values: Sequence[Any]) -> Sequence[Any]:
    if list not in map(type, values):
        return values
    return ["; ".join(map(format_cell, value)) if type(value) is list else value for value in values]


def _write_rows(
    stream: BinaryIO,
    output_format: str,
    header: list[str],
    rows: Iterable[OutputRow],
    source: TableSource,
    choices: Mapping[str, Sequence[str]],
) -> None:
    if output_format in ("json", "jsonl"):
        _write_json(stream, output_format, make_unique_names(header), rows, source)
    elif output_format == "parquet":
        from prefer.tables.parquet import write_parquet

        write_parquet(stream, make_unique_names(header), _flatten_rows(header, rows))
    elif output_format == "xlsx":
        write_workbook(stream, header, _flatten_rows(header, rows), choices)
    else:
        delimiter = source.delimiter or ("\t" if output_format == "tsv" else ",")
        _write_delimited(stream, chain([header], _flatten_rows(header, rows)), delimiter, source)


def _flatten_rows(header: list[str], rows: Iterable[OutputRow]) -> Iterator[Sequence[Any]]:
    known_names = set(header)
    for row in rows:
        if not isinstance(row, dict):
            yield row
        elif row.keys() <= known_names:
            yield [row.get(name) for name in header]
        else:
            key = quote_value(next(key for key in row if key not in known_names))
            raise InputError(f"The key {key} first appears after the header was written. Write .jsonl.")


def _write_delimited(
    stream: BinaryIO, rows: Iterable[Sequence[Any]], delimiter: str, source: TableSource
) -> None:
    stream.write(codecs.BOM_UTF8 if source.needs_bom else b"")
    for batch in batched(rows, _BATCH_ROW_COUNT, strict=False):
        buffer = io.StringIO(newline="")
        writer = csv.writer(buffer, delimiter=delimiter, lineterminator=source.line_terminator)
        writer.writerows(zip(*map(_format_column, zip(*batch, strict=True)), strict=True))
        stream.write(buffer.getvalue().encode(errors="replace"))


def _format_column(values: Sequence[Any]) -> Iterable[str]:
    """Convert values to escaped text. Most columns need neither step, which is cheap to test per column."""
    texts = values if set(map(type, values)) == {str} else list(map(format_cell, values))
    return texts if FORMULA_PREFIXES.isdisjoint([text[:1] for text in texts]) else map(escape_formula, texts)


def _write_json(
    stream: BinaryIO, output_format: str, names: list[str], rows: Iterable[OutputRow], source: TableSource
) -> None:
    objects = (row if isinstance(row, dict) else dict(zip(names, row, strict=True)) for row in rows)
    texts: Iterable[str] = map(encode_json, objects)
    if output_format == "jsonl":
        texts = (text + "\n" for text in texts)
    else:
        prefix, suffix = source.json_envelope or ("", "")
        items = ((",\n" if index else "\n") + text for index, text in enumerate(texts))
        texts = chain([prefix, "["], items, ["\n]", suffix, "\n"])
    stream.writelines(text.encode(errors="replace") for text in texts)
