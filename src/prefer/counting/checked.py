"""The checked rows: a random sample of the input that a person has labelled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefer import tables
from prefer.core.errors import InputError
from prefer.core.formatting import format_count, format_list
from prefer.core.labels import normalize_label, normalize_text
from prefer.core.task import Row, Task
from prefer.tables.column_selection import ColumnSelector

_RANDOM_SAMPLE_NOTE = "The intervals hold only if the checked rows were drawn at random from the input."
# Skipped rows may be the hard ones. This fraction bounds the resulting bias of a proportion.
_MAX_SKIPPED_FRACTION = 0.05


@dataclass(frozen=True)
class CheckedRow:
    """A labelled row, with its ``location`` for messages and its ``source_row`` in the input, if known."""

    row: Row
    labels: Sequence[Any]
    location: str
    source_row: int | None = None


@dataclass(frozen=True)
class CheckedSample:
    """The checked rows, and the number of rows that they were drawn from, if their sheet records it.

    ``notes`` say how the file was read, and ``caveats`` what the intervals assume about it.
    """

    rows: list[CheckedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    population_size: int | None = None


def read_checked_sample(
    path: Path, task: Task, text: Sequence[str] = (), label: Sequence[str] = ()
) -> CheckedSample:
    """Read a sheet from ``prefer sample`` or another labelled file, and reject a review sheet."""
    with tables.open_table(path, None, [*task.fields, *text, *label]) as table:
        records = {table.format_row_location(record[0]): record[1] for record in table.records}
    columns = {normalize_text(column.name): column for column in table.columns}

    def read_integer(name: str, location: str) -> int | None:
        text = normalize_label(columns[name].read(records[location])) if name in columns else ""
        return int(text) if text.isdecimal() else None

    is_sample_sheet = {"source_row", "population_size"} <= columns.keys()
    if not is_sample_sheet and {"source_row", "suggestion"} <= columns.keys():
        raise InputError(
            f"{table.name} is a review sheet. Its rows were chosen for their difficulty, not at random, so "
            "they cannot correct a count. Draw a sheet with prefer sample."
        )
    examples = tables.read_examples(
        path,
        label=label,
        fields=task.fields,
        classes=task.labels,
        text=() if is_sample_sheet else ColumnSelector(table).filter_text_selectors(text, task.fields),
        multi_label=task.is_multi_label,
    )
    label_sets = examples.labels if task.is_multi_label else [[label] for label in examples.labels]
    rows = [
        CheckedRow(row, labels, location, read_integer("source_row", location))
        for row, labels, location in zip(examples.rows, label_sets, examples.row_locations, strict=True)
    ]
    if not is_sample_sheet:
        caveat = f"{table.name} is not from prefer sample. {_RANDOM_SAMPLE_NOTE}"
        return CheckedSample(rows, examples.notes, [caveat])
    sizes = {location: size for location in records if (size := read_integer("population_size", location))}
    if added_locations := [row.location for row in rows if row.location not in sizes]:
        raise InputError(
            f"Rows with no population_size were not drawn by prefer sample: {format_list(added_locations)}. "
            "Delete them, because only random rows can correct a count."
        )
    caveats = _validate_blank_labels(list(sizes), {row.location for row in rows})
    return CheckedSample(rows, examples.notes, caveats, min(sizes.values()))


def _validate_blank_labels(locations: list[str], labelled_locations: set[str]) -> list[str]:
    """Accept a sheet that was filled in from the top, whose first rows are a random sample. Return notes."""
    end = max(index for index, location in enumerate(locations, 1) if location in labelled_locations)
    skipped_locations = [location for location in locations[:end] if location not in labelled_locations]
    notes = []
    if skipped_locations:
        message = (
            f"Skipping {format_count(len(skipped_locations), 'row')} of the sheet can bias the counts "
            f"({format_list(skipped_locations)}). Label every row from the top, if need be as a new class."
        )
        if len(skipped_locations) > _MAX_SKIPPED_FRACTION * end:
            raise InputError(message)
        notes.append(message)
    if end < len(locations):
        notes.append(
            f"The sheet is filled in for its first {end:,} of {len(locations):,} rows. They are a random "
            "sample unless the sheet was sorted."
        )
    return notes
