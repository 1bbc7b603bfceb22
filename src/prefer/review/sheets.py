"""Sheets for a person to label: the text columns, an empty ``label`` column, then context columns."""

import heapq
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefer import tables
from prefer.core.atomic_write import check_output_path
from prefer.core.errors import InputError, validate_integer
from prefer.core.formatting import format_count
from prefer.core.labels import normalize_text
from prefer.core.task import Label, Task, is_empty
from prefer.review.selection import ReviewCandidate
from prefer.tables.names import make_unique_names
from prefer.tables.writer import get_output_format

DEFAULT_SAMPLE_SIZE = 50
LABEL_COLUMN = "label"
SOURCE_ROW_COLUMN = "source_row"
POPULATION_SIZE_COLUMN = "population_size"  # Only a random sample has it.
_RESERVED_COLUMNS = (LABEL_COLUMN, SOURCE_ROW_COLUMN, POPULATION_SIZE_COLUMN)


@dataclass(frozen=True)
class SampleResult:
    """A random sample that was written to a sheet.

    Attributes
    ----------
    path : Path
        The sheet.
    source_rows : list of int
        Each sampled row's number in the input, as a spreadsheet shows it.
    population_size : int
        The number of input rows with text, each of which was equally likely to be drawn.
    notes : list of str
        Which columns were read, and which rows were excluded.
    """

    path: Path
    source_rows: list[int]
    population_size: int
    notes: list[str]


def write_sample_sheet(
    input_path: Path | str,
    output_path: Path | str,
    n: int = DEFAULT_SAMPLE_SIZE,
    *,
    labels: Iterable[Label] = (),
    text: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    random_state: int = 0,
    overwrite: bool = False,
) -> SampleResult:
    """Write a uniform random sample of a file's rows as a sheet to label.

    The file is streamed, and duplicates are kept. The rows are in random order, so the first rows of the
    sheet are also a random sample, and a larger ``n`` with the same ``random_state`` only appends rows.

    Parameters
    ----------
    input_path, output_path : path-like
        The formats follow the extensions.
    n : int, default=50
        The number of rows.
    labels : iterable, optional
        The classes, which an Excel sheet offers as a drop-down list.
    text : sequence of str, optional
        The text columns. By default they are detected.
    sheet, encoding : str, optional
        The worksheet and the text encoding of the input.
    random_state : int, default=0
    overwrite : bool, default=False
        Whether to replace a file that is not an unedited sample sheet.

    Returns
    -------
    SampleResult
    """
    validate_integer("n", n, 1)
    validate_integer("random_state", random_state, 0)
    get_output_format(Path(output_path))
    target = check_output_path(Path(output_path), [Path(input_path)], kind="sample", overwrite=overwrite)
    with tables.open_rows(input_path, text=text, sheet=sheet, encoding=encoding) as source:
        records, population_size, excluded_count = _sample_records(source, n, int(random_state))
    if not records:
        raise InputError(f"{source.table.name} has no rows with text. Check the file and --text.")
    notes = list(source.notes)
    if excluded_count:
        notes.append(f"Excluded {format_count(excluded_count, 'row')} with no readable text.")
    if len(records) < n:
        notes.append(f"There were only {len(records):,} to sample from, not the {n:,} requested.")

    text_names = {column.name for column in source.columns}
    context_columns = [column for column in source.table.columns if column.name not in text_names]
    context_names = [_rename_reserved(column.name, "suggestion") for column in context_columns]
    rows = [
        [*row, None, *(column.read(cells) for column in context_columns), row_number, population_size]
        for row, (row_number, cells, _) in zip(source.extract_rows(records), records, strict=True)
    ]
    with target.select_destination() as destination:
        added_names = [*context_names, SOURCE_ROW_COLUMN, POPULATION_SIZE_COLUMN]
        _write_sheet(destination, source.fields, added_names, rows, labels, kind="sample")
    return SampleResult(destination, [row_number for row_number, _, _ in records], population_size, notes)


def write_review_sheet(
    path: Path, task: Task, candidates: Sequence[ReviewCandidate], row_numbers: Sequence[int]
) -> None:
    """Write ``candidates`` with their suggestions. ``row_numbers`` maps their positions to the input file."""
    rows = [
        [*item.row, None, item.suggestion, round(item.confidence, 4), row_numbers[item.position]]
        for item in candidates
    ]
    choices = () if task.is_multi_label else task.labels  # A drop-down list allows only one class.
    added_names = ["suggestion", "confidence", SOURCE_ROW_COLUMN]
    _write_sheet(path, task.fields, added_names, rows, choices, kind="review")


def is_random_sample(header: Iterable[str]) -> bool:
    """Return whether ``header`` belongs to a sheet from `write_sample_sheet`, and not from ``review``."""
    return set(map(normalize_text, header)).issuperset(_RESERVED_COLUMNS)


def _sample_records(
    source: tables.TextTable, sample_size: int, seed: int
) -> tuple[list[tables.Record], int, int]:
    """Return the sampled records, and the numbers of rows with and without text.

    This is reservoir sampling by random keys: a heap keeps the records with the smallest keys.
    """
    generator, population_size, excluded_count = random.Random(seed), 0, 0

    def generate_keyed_records() -> Iterator[tuple[float, int, tables.Record]]:
        nonlocal population_size, excluded_count
        for record in source.table.records:
            if is_empty(source.extract_rows([record])[0]):
                excluded_count += 1
            else:
                population_size += 1
                yield generator.random(), population_size, record

    records = [record for _, _, record in heapq.nsmallest(sample_size, generate_keyed_records())]
    return records, population_size, excluded_count


def _write_sheet(
    path: Path,
    fields: Sequence[str],
    added_names: list[str],
    rows: list[Any],
    labels: Iterable[Label],
    kind: str,
) -> None:
    header = make_unique_names([*map(_rename_reserved, fields), LABEL_COLUMN, *added_names])
    choices = list(map(str, labels))
    tables.write_table(path, header, rows, kind=kind, choices={LABEL_COLUMN: choices} if choices else None)


def _rename_reserved(name: str, *other_reserved_names: str) -> str:
    """Prefix an input column that would be mistaken for one of the sheet's own."""
    return f"input_{name}" if normalize_text(name) in (*_RESERVED_COLUMNS, *other_reserved_names) else name
