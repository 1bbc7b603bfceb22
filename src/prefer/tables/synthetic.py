"""Files of synthetic examples: a chat assistant's response, or the table of ``fit --save-synthetic``."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from prefer.core.errors import InputError
from prefer.core.formatting import format_count, format_list, quote_value, quote_values
from prefer.core.labels import LabelEncoder, normalize_label
from prefer.core.task import Row, Task, is_empty
from prefer.tables import names
from prefer.tables.chat_response import extract_tables
from prefer.tables.column_selection import ColumnSelector
from prefer.tables.formulas import unescape_formula
from prefer.tables.label_cells import parse_label_cell
from prefer.tables.label_columns import LabelReader, LabelSource, is_class_name
from prefer.tables.reader import open_table, read_lines
from prefer.tables.rows import TextTable
from prefer.tables.table import Column, Record, Table, format_cell, is_blank

MODEL_WRITTEN = "model-written"
_ADDED_COLUMNS = ("label", "origin", "round", "reason")


@dataclass(frozen=True)
class SyntheticExamples:
    """Model-written examples, and notes on how they were read.

    Each of ``labels`` is a class, or a tuple of classes for a multi-label task. ``reasons`` are "" and
    ``round_indices`` 0 where the file has none.
    """

    rows: list[Row] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    round_indices: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def get_synthetic_columns(task: Task) -> list[str]:
    """Return the header of a file of synthetic examples."""
    fields = [f"input_{name}" if name.casefold() in _ADDED_COLUMNS else name for name in task.fields]
    return [*names.make_unique_names(fields), *_ADDED_COLUMNS]


def build_synthetic_records(task: Task, examples: Iterable[Any]) -> list[dict[str, Any]]:
    """Convert each ``boosting.SyntheticExample`` to a row with ``get_synthetic_columns`` as its keys."""
    columns, records = get_synthetic_columns(task), []
    for example in examples:
        labels = [task.labels[index] for index in example.class_indices]
        label = labels if task.is_multi_label else labels[0]
        values = (*example.row, label, MODEL_WRITTEN, example.round_index, example.reason)
        records.append(dict(zip(columns, values, strict=True)))
    return records


def reject_synthetic_rows(table: Table, records: list[Record]) -> None:
    """Raise ``InputError`` if any of ``records``, which are about to be read as real, is model-written."""
    if numbers := _find_model_written_numbers(table, records):
        raise InputError(
            f"{table.name} has {format_count(len(numbers), 'row')} whose origin is {MODEL_WRITTEN} "
            f"({table.unit} {format_list(numbers)}), and a synthetic row is never scored as a real one. "
            "Pass these rows to prefer fit with --synthetic FILE."
        )


def read_synthetic_examples(
    path: Path | str,
    task: Task,
    *,
    answers: Sequence[str] = (),
    label_columns: Sequence[str] = (),
    encoding: str | None = None,
) -> SyntheticExamples:
    """Read synthetic examples from a table in any format, or from the tables in a chat assistant's response.

    The fields and classes of ``task`` identify the columns, whatever their names are. ``answers``, the names
    that a model was shown for the classes, are also labels. ``label_columns`` are more names that the label
    column may have. The notes of the result count and locate the unusable rows.
    """
    path, readers, errors = Path(path), [], []
    label_headers = {*names.LABEL_HINTS, *map(normalize_label, label_columns)}
    for is_response in (False, True) if path.is_file() else (True,):  # a pipe can be read only once
        reader = _ExampleReader(task, answers, label_headers)
        try:
            (reader.read_response if is_response else reader.read_file)(path, encoding)
            readers.append(reader)
        except InputError as error:
            errors.append(error)
    readers = [reader for reader in readers if reader.examples.rows or reader.unknown_labels]
    if not readers:
        cause = f" {errors[-1]}" if errors else ""
        raise InputError(
            f"No synthetic example was found in {path}. Expected a CSV, Markdown, JSON or Excel table with "
            f"the columns {quote_values([*task.fields, 'label'], 20)}.{cause}"
        )
    return max(readers, key=_ExampleReader.compute_rank).build_result(path.name)


class _ExampleReader:
    """Collects the usable rows of one interpretation of a file, and the numbers of the others."""

    def __init__(self, task: Task, answers: Sequence[str], label_headers: set[str]) -> None:
        self.examples, self.unknown_labels = SyntheticExamples(), list[str]()
        self._task, self._label_headers = task, label_headers
        self._encoders = (LabelEncoder(task.labels), LabelEncoder(answers))
        self._class_keys = set(map(normalize_label, (*task.labels, *answers)))
        self._unusable_locations: dict[str, list[str]] = defaultdict(list)

    def read_file(self, path: Path, encoding: str | None) -> None:
        with open_table(path, None, [*self._task.fields, "label"], encoding) as table:
            self._read_table(table)
            self.examples.notes.extend(table.notes)

    def read_response(self, path: Path, encoding: str | None) -> None:
        text = "".join(read_lines(path, encoding))
        tables, line_numbers = extract_tables(path.name, text, self._label_headers, self._is_label)
        for table in tables:
            self._read_table(table)
        if line_numbers:
            self.examples.notes.append(
                f"Skipped {format_count(len(line_numbers), 'line')} of {path.name} outside its tables "
                f"(line {format_list(line_numbers)})."
            )

    def compute_rank(self) -> tuple[int, int, int]:
        """Rank by labelled rows, since a line of prose would pass for a multi-label row with no label."""
        unusable_count = sum(map(len, self._unusable_locations.values()))
        empty_count = self.examples.labels.count(())
        return len(self.examples.labels) - empty_count, -unusable_count, -empty_count

    def build_result(self, name: str) -> SyntheticExamples:
        if len(self.unknown_labels) > len(self.examples.rows):
            raise InputError(
                f"Most rows of {name} have labels that are not classes: "
                f"{quote_values(dict.fromkeys(self.unknown_labels))}. Correct them to "
                f"{quote_values(self._task.labels, 20)}, or add the classes with --labels."
            )
        notes = [
            f"Left out {format_count(len(locations), 'unusable row')} of {name}: the {reason} "
            f"({format_list(locations)})."
            for reason, locations in self._unusable_locations.items()
        ]
        return replace(self.examples, notes=[*self.examples.notes, *notes])

    def _read_table(self, table: Table) -> None:
        all_records = list(table.records)
        if locations := [f"{table.unit} {number}" for number, _, error in all_records if error]:
            self._unusable_locations["row is malformed or truncated"] += locations
        records = [record for record in all_records if not record[2] and not is_blank(record[1])]
        if not records:
            return
        selector = ColumnSelector(replace(table, sample=records))
        label_columns, text_columns = self._select_columns(selector, records)
        rows = TextTable(table, text_columns, self._task.fields).extract_rows(records)
        label_sets = self._read_label_sets(table, label_columns, records)
        optional_columns = [selector.find_named_column(name) for name in ("reason", "round")]
        for (number, cells, _), row, labels in zip(records, rows, label_sets, strict=True):
            reason, round_text = (
                format_cell(column.read(cells)) if column and column not in text_columns else ""
                for column in optional_columns
            )
            self._add_example(f"{table.unit} {number}", row, labels, reason, round_text)

    def _add_example(self, location: str, row: Row, labels: list[Any], reason: str, round_text: str) -> None:
        classes = list(map(self._find_class, labels))
        if is_empty(row):
            self._unusable_locations["text is empty"].append(location)
        elif None in classes:
            self.unknown_labels.append(label := format_cell(labels[classes.index(None)]))
            self._unusable_locations["label is not a class"].append(f"{location}: {quote_value(label)}")
        elif len(classes) != 1 and not self._task.is_multi_label:
            self._unusable_locations["row does not have exactly one label"].append(location)
        else:
            self.examples.rows.append(tuple(unescape_formula(cell.strip()) for cell in row))
            self.examples.labels.append(
                tuple(dict.fromkeys(classes)) if self._task.is_multi_label else classes[0]
            )
            self.examples.reasons.append(unescape_formula(reason))
            self.examples.round_indices.append(int(round_text) if round_text.isdecimal() else 0)

    def _select_columns(
        self, selector: ColumnSelector, records: list[Record]
    ) -> tuple[list[Column], list[Column]]:
        """Return the label columns, by their values, and the text columns, by name or else by position."""
        fields, columns = self._task.fields, selector.table.columns
        if _find_model_written_numbers(selector.table, records):
            columns = [column for column in columns if column.name not in _ADDED_COLUMNS[1:]]

        def rank_label_column(column: Column) -> tuple[bool, bool, int]:
            count = sum(self._is_label(format_cell(value)) for value in column.get_values(records))
            return count > 0, normalize_label(column.name) in self._label_headers, count

        label_columns = [column for column in columns if normalize_label(column.name) in self._class_keys]
        if len(label_columns) < 2 or not self._task.is_multi_label:
            label_columns = [max(columns, key=rank_label_column)]
        columns = [column for column in columns if column not in label_columns]
        text_columns = [column for column in selector.find_field_columns(fields) if column in columns]
        if len(text_columns) < len(fields):
            columns = [column for column in columns if column.name not in _ADDED_COLUMNS[1:]]
            text_columns = [column for column in columns if not _is_numbering(column, records)]
        if len(text_columns) != len(fields):
            text_columns = selector.select_text_columns((), fields, label_columns)
        return label_columns, text_columns

    def _read_label_sets(self, table: Table, columns: list[Column], records: list[Record]) -> list[list[Any]]:
        if not self._task.is_multi_label:
            return [parse_label_cell(value, self._class_keys) for value in columns[0].get_values(records)]
        source = LabelSource(tuple(column.name for column in columns), columns, records)
        (label_sets,) = LabelReader(table, source, self._task.labels).read_label_sets().values()
        if all(map(is_class_name, self._class_keys)):
            return [list(filter(is_class_name, labels or ())) for labels in label_sets]
        return [list(labels or ()) for labels in label_sets]

    def _find_class(self, label: Any) -> Any:
        text = unescape_formula(format_cell(label).strip())
        for spelling in (text, text.strip("*`\"'“” ")):
            for encoder in self._encoders:
                if (index := encoder.find_index(spelling)) is not None:
                    return self._task.labels[index]
        return None

    def _is_label(self, cell: str) -> bool:
        if self._find_class(cell) is not None:
            return True
        return self._task.is_multi_label and all(
            self._find_class(part.strip("[] ")) is not None or not is_class_name(part)
            for part in re.split("[;|,]", cell)
        )


def _is_numbering(column: Column, records: list[Record]) -> bool:
    return all(format_cell(value).strip(". ").isdecimal() for value in column.get_values(records))


def _find_model_written_numbers(table: Table, records: list[Record]) -> list[int]:
    column = next((column for column in table.columns if column.name.casefold() == "origin"), None)
    return [number for number, cells, _ in records if column and column.read(cells) == MODEL_WRITTEN]
