"""Labelled rows from one or more files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

from prefer.core.errors import InputError
from prefer.core.formatting import format_count, format_list, quote_values
from prefer.core.labels import is_numeric, normalize_text, validate_labels
from prefer.core.task import Label, Row
from prefer.tables import labels as label_utils
from prefer.tables.column_selection import ColumnSelector
from prefer.tables.formulas import unescape_formula
from prefer.tables.label_columns import CoderLabels, LabelReader, select_label_source
from prefer.tables.reader import open_table
from prefer.tables.rows import TextTable
from prefer.tables.synthetic import reject_synthetic_rows
from prefer.tables.table import Record, Table, is_blank

_TOTAL_ROW_TEXTS = ("total", "totals", "grand total", "sum")
_PROFILE_ROW_COUNT = 2000  # Taken at even intervals, because files are often sorted by label.


@dataclass(frozen=True)
class Examples:
    """Labelled rows.

    Attributes
    ----------
    fields, label_columns : tuple of str
        The names of the input columns, and of the first file's label columns.
    rows : list of tuple of str
        One text for each field.
    labels : list
        Each row's label: a string, or an integer or boolean from a typed file. With ``multi_label``, a
        tuple of labels. With several coders, their majority, where the first coder breaks ties.
    row_locations : list of str
        Each row's file and row number.
    notes : list of str
        How the files were read, and which rows were left out.
    coder_labels : dict of str to list
        Each coder's label for each row, or None. Empty unless some row has several coders.
    """

    fields: tuple[str, ...]
    rows: list[Row]
    labels: list[Any]
    row_locations: list[str]
    label_columns: tuple[str, ...]
    notes: list[str]
    coder_labels: dict[str, list[Any]] = field(default_factory=dict)


def read_examples(
    paths: Sequence[Path | str] | Path | str,
    *,
    text: Sequence[str] = (),
    label: str | Sequence[str] | None = None,
    sheet: str | None = None,
    fields: Sequence[str] | None = None,
    classes: Sequence[Label] | None = None,
    encoding: str | None = None,
    multi_label: bool = False,
    default_label: str | Sequence[str] | None = None,
) -> Examples:
    """Read the rows that have both a text and a label, from one or more files.

    Parameters
    ----------
    paths : path or sequence of paths
        Later files use the first file's columns and ``sheet`` where they have them.
    text, label : str or sequence of str, optional
        The input and label columns, each a name, a survey question, a position from 1 or a dotted path.
        Several label columns are coders, or with ``multi_label`` one per label. Inferred by default.
    sheet : str, optional
        The name or position of a workbook's sheet.
    fields, classes : sequence, optional
        The input fields of a fitted classifier, and the known classes, to which other spellings resolve.
    encoding : str, optional
        The encoding of text files. Detected by default.
    multi_label : bool, default=False
        Whether a row may have any number of labels.
    default_label : str or sequence of str, optional
        The label column to use if ``label`` is not set and the file has it.

    Returns
    -------
    Examples

    Raises
    ------
    InputError
        If a file is unreadable, its columns are ambiguous or its labels are not classes.
    """
    if not (paths := _convert_to_list(paths)):
        raise InputError("paths is empty. Pass at least one labelled file.")
    text, label, default_label, classes = map(_convert_to_list, (text, label, default_label, classes))
    expected_columns = [*text, *(fields or ()), *(label or default_label)]
    with open_table(Path(paths[0]), sheet, expected_columns, encoding) as table:
        label = label or ColumnSelector(table).filter_label_selectors(default_label)
        first = _LabeledFile(table, text, label, fields or (), classes, multi_label)
    files = [first]
    known_classes = classes or list(dict.fromkeys(value for _, value in first.iterate_labels()))
    text = () if any(map(str.isdecimal, text)) else text  # The column order may differ in later files.
    for path in paths[1:]:
        expected_columns = [*first.fields, *first.label_columns]
        with open_table(Path(path), sheet, expected_columns, encoding, is_sheet_optional=True) as table:
            selector = ColumnSelector(table)
            text_names = selector.filter_text_selectors(text, first.fields)
            label = selector.filter_label_selectors(first.label_columns)
            file = _LabeledFile(table, text_names, label, first.fields, known_classes, multi_label, first)
            files.append(file)
    _validate_sheets(files, classes, is_fitted=fields is not None)
    return _merge_files(files, classes, multi_label)


def _convert_to_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | Path) else list(value or ())


class _LabeledFile:
    """One file's labelled rows. An empty label cell may mean no only if it does in the ``first`` file."""

    has_implicit_negatives: bool

    def __init__(
        self,
        table: Table,
        text: Sequence[str],
        label: Sequence[str],
        fields: Sequence[str],
        classes: Sequence[Label],
        multi_label: bool,
        first: _LabeledFile | None = None,
    ) -> None:
        records = [record for record in table.load_records() if not is_blank(record[1])]
        if not records:
            raise InputError(f"{table.name} has a header but no rows. Check that the export finished.")
        reject_synthetic_rows(table, records)
        sample = records[:: max(len(records) // _PROFILE_ROW_COUNT, 1)]
        selector = ColumnSelector(replace(table, sample=sample), multi_label)
        known_text = list(map(selector.get_column, text)) or selector.find_field_columns(fields)
        source = select_label_source(selector, records, label, known_text, classes)
        label_columns = [*source.columns, *filter(None, map(selector.find_named_column, source.names))]
        text_table = TextTable(table, selector.select_text_columns(text, fields, label_columns), fields)
        rows = text_table.extract_rows(source.records)
        if table.is_labeling_sheet:
            rows = [tuple(map(unescape_formula, row)) for row in rows]
        reader = LabelReader(table, source, classes)
        if multi_label:
            coder_labels = reader.read_label_sets()
        else:
            coder_labels = reader.read_single_labels(first is None or first.has_implicit_negatives)
        self.fields, self.label_columns = text_table.fields, source.names
        self.is_sheet, self.has_implicit_negatives = table.is_labeling_sheet, reader.has_implicit_negatives
        self.suggested_classes = selector.find_predicted_keys() if self.is_sheet else set()
        reasons = list(_find_exclusion_reasons(rows, coder_labels, text_table, source.names))
        is_kept = [not reason for reason in reasons]
        self.rows = list(compress(rows, is_kept))
        self.coder_labels = {coder: list(compress(values, is_kept)) for coder, values in coder_labels.items()}
        self.row_locations = [table.format_row_location(row[0]) for row in compress(source.records, is_kept)]
        self.notes = [
            *table.notes,
            f"{table.name}: {format_count(len(self.rows), 'labelled row')}, with {text_table.description} "
            f"and labels from {quote_values(source.names)}.",
            *reader.notes,
            *_describe_exclusions(table, source.records, reasons),
            *_describe_unnamed_cells(table, records),
        ]

    def iterate_labels(self) -> Iterator[tuple[str, Any]]:
        """Yield each coder's labels with their row locations."""
        for label_sets in self.coder_labels.values():
            for location, label_set in zip(self.row_locations, label_sets, strict=True):
                yield from ((location, label) for label in label_set or ())


def _find_exclusion_reasons(
    rows: list[Row], coder_labels: CoderLabels, text_table: TextTable, label_columns: Sequence[str]
) -> Iterator[str]:
    """Yield why each row is not an example, or an empty string if it is one."""
    text_header = [normalize_text(column.name) for column in text_table.columns]
    label_header = set(map(normalize_text, label_columns))
    for row, *label_sets in zip(rows, *coder_labels.values(), strict=True):
        texts = list(map(normalize_text, row))
        labels = {normalize_text(str(label)) for label_set in label_sets for label in label_set or ()}
        if all(label_set is None for label_set in label_sets):
            yield "with no label"
        elif texts == text_header and labels <= label_header:
            yield "with the header again"
        elif "".join(texts).rstrip(":") in _TOTAL_ROW_TEXTS and all(map(is_numeric, labels)):
            yield "of totals"
        else:
            yield "" if any(texts) else "with no text"


def _describe_exclusions(table: Table, records: list[Record], reasons: list[str]) -> Iterator[str]:
    for reason in dict.fromkeys(filter(None, reasons)):
        numbers = [record[0] for record, other in zip(records, reasons, strict=True) if other == reason]
        location = f"{table.name} {table.unit} {format_list(numbers)}"
        yield f"Left out {format_count(len(numbers), 'row')} {reason} ({location})."


def _describe_unnamed_cells(table: Table, records: list[Record]) -> Iterator[str]:
    """Yield a note on cells past the last named column, which often continue a text that lost its quotes."""
    width = max((position for position, name in enumerate(table.header, 1) if name.strip()), default=0)
    numbers = [number for number, row, _ in records if isinstance(row, list) and not is_blank(row[width:])]
    if 0 < len(numbers) <= len(records) / 2:
        yield f"Cells past the last named column of {table.name} were not read (row {format_list(numbers)})."


def _validate_sheets(files: list[_LabeledFile], classes: Sequence[Label], is_fitted: bool) -> None:
    """Reject mistyped labels in labelling sheets. Test rows of a fitted classifier may hold new classes."""
    sheet_labels = [pair for file in files if file.is_sheet for pair in file.iterate_labels()]
    known = classes or [label for file in files if not file.is_sheet for _, label in file.iterate_labels()]
    suggested = [] if classes else sorted(key for file in files for key in file.suggested_classes)
    is_closed = bool(known) and not is_fitted
    if errors := label_utils.describe_mistyped_labels(sheet_labels, [*suggested, *known], is_closed):
        alternative = "" if is_fitted else ", or list it with --labels to make it a new class"
        listing = format_list(errors, separator="; ")
        raise InputError(f"Unknown class: {listing}. Correct the label{alternative}.")


def _merge_files(files: list[_LabeledFile], classes: Sequence[Label], multi_label: bool) -> Examples:
    first = files[0]
    rows = [row for file in files for row in file.rows]
    if not rows:
        raise InputError(
            f"No row has both a text and a label. Fill in {quote_values(first.label_columns)}, or name other "
            f"columns with --text and --label. {' '.join(first.notes)}"
        )
    locations = [location for file in files for location in file.row_locations]
    spellings = [label for file in files for _, label in file.iterate_labels()]
    canonical, spelling_notes = label_utils.merge_spellings(spellings, classes)
    coder_labels: dict[str, list[Any]] = {
        coder: [
            label_set and tuple(dict.fromkeys(canonical[str(label)] for label in label_set))
            for file in files
            for label_set in file.coder_labels.get(coder, [None] * len(file.rows))
        ]
        for coder in dict.fromkeys(coder for file in files for coder in file.coder_labels)
    }
    votes = [[vote for vote in row if vote is not None] for row in zip(*coder_labels.values(), strict=True)]
    label_sets = [label_utils.vote_labels(row_votes, multi_label) for row_votes in votes]
    all_labels = [label for label_set in label_sets for label in label_set]
    validate_labels(all_labels, classes)
    notes = [
        *(note for file in files for note in file.notes),
        *spelling_notes,
        *label_utils.describe_coder_disagreements(coder_labels, locations),
        *label_utils.describe_duplicate_conflicts(rows, label_sets, locations),
        *label_utils.describe_similar_labels(all_labels),
    ]
    if max(map(len, votes)) == 1:
        coder_labels.clear()
    if not multi_label:
        for coder, column in coder_labels.items():
            coder_labels[coder] = [label_set and label_set[0] for label_set in column]
    labels: list[Any] = label_sets if multi_label else all_labels
    return Examples(first.fields, rows, labels, locations, first.label_columns, notes, coder_labels)
