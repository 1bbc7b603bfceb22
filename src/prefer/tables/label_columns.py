"""Selection of a table's label columns, and extraction of each coder's labels from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, compress
from typing import Any

from prefer.core.errors import InputError
from prefer.core.formatting import format_count, quote_value, quote_values
from prefer.core.labels import LabelEncoder, normalize_label, normalize_text
from prefer.core.task import Label
from prefer.tables import label_cells, names
from prefer.tables.annotations import Questions, find_questions, group_annotation_rows
from prefer.tables.column_profile import FALSE_FLAGS, FLAGS, TRUE_FLAGS, ColumnProfile
from prefer.tables.column_selection import ColumnSelector
from prefer.tables.formulas import unescape_formula
from prefer.tables.table import Column, Record, Table, format_cell

type LabelSet = tuple[Any, ...]
type CoderLabels = dict[str, list[LabelSet | None]]  # Each coder's labels for each row, or None.

_EXCEL_ERRORS = frozenset(("#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!"))
_NEGATIVE_FLAGS = {"1": "0", "true": "false", "y": "n"}  # Every other positive flag pairs with "no".
_MIN_FLAG_FRACTION = 0.9  # Tolerates typing errors, so that they are reported and do not become classes.
_MIN_CODER_OVERLAP = 0.5  # Jaccard index of the positive rows, below which 0/1 columns are different labels.


@dataclass(frozen=True)
class LabelSource:
    """Where a table stores its labels. ``columns`` of an export are its coders, whatever their number."""

    names: tuple[str, ...]
    columns: list[Column]
    records: list[Record]
    is_export: bool = False


def select_label_source(
    selector: ColumnSelector,
    records: list[Record],
    label_selectors: Sequence[str],
    text_columns: Sequence[Column],
    classes: Sequence[Label],
) -> LabelSource:
    """Resolve ``label_selectors``, or infer the label columns if there are none."""
    table = selector.table
    questions = find_questions(table, records)
    if (
        questions is not None
        and (question := _select_question(table, questions, label_selectors)) is not None
    ):
        return LabelSource((question,), questions[question], records, is_export=True)
    columns = list({column.name: column for column in map(selector.get_column, label_selectors)}.values())
    columns = columns or selector.guess_label_columns(set(map(normalize_label, classes)), text_columns)
    column_names = tuple(column.name for column in columns)
    if len(columns) == 1 and (grouped := group_annotation_rows(table, records, columns[0])):
        return LabelSource(column_names, *grouped, is_export=True)
    return LabelSource(column_names, columns, records)


def _select_question(table: Table, questions: Questions, selectors: Sequence[str]) -> str | None:
    """Select an export's question. Return None if ``selectors`` name ordinary columns instead."""
    for name in questions:
        aliases = (name, f"responses.{name}", f"{name}.responses")
        if len(selectors) == 1 and normalize_text(selectors[0]) in map(normalize_text, aliases):
            return name
    if selectors and list(selectors) != ["annotations"]:
        return None
    if not questions:
        raise InputError(
            f"No row of {table.name} has a submitted response, and a model's suggestions or predictions "
            "are not labels. Label some rows and export again, or select a column with --label."
        )
    candidates = [name for name in questions if not _is_free_text(table, questions[name])] or list(questions)
    if len(candidates) > 1:
        listing = quote_values(candidates, 20)
        raise InputError(f"{table.name} has several questions: {listing}. Select one with --label.")
    return candidates[0]


def _is_free_text(table: Table, coder_columns: list[Column]) -> bool:
    answers = (answer for column in coder_columns for answer in column.get_values(table.sample))
    profile = ColumnProfile(answer for answer in answers if isinstance(answer, str))
    return profile.median_word_count > 2 and not profile.is_categorical


class LabelReader:
    """Extract labels from one table. ``notes`` collects what the user should know about the result."""

    def __init__(self, table: Table, source: LabelSource, classes: Sequence[Label]) -> None:
        self.table, self.source, self.classes = table, source, classes
        self.notes: list[str] = []
        self.has_implicit_negatives = False
        self._class_keys = set(map(normalize_label, classes))
        self._cells = {column.name: self._parse_column(column) for column in source.columns}
        path_names = label_cells.name_taxonomy_paths(self._list_labels())
        for cell in chain.from_iterable(self._cells.values()):
            cell[:] = [path_names.get(label, label) for label in cell]

    def read_single_labels(self, allow_implicit_negatives: bool) -> CoderLabels:
        """Read one label per row and coder, and reject a multi-label file."""
        self._reject_joined_labels()
        if not self.source.is_export and not self.table.is_labeling_sheet:
            self._reject_indicator_columns()
            if allow_implicit_negatives:
                self._fill_implicit_negatives()
        return {name: [tuple(cell) or None for cell in cells] for name, cells in self._cells.items()}

    def read_label_sets(self) -> CoderLabels:
        """Read any number of labels per row. Several columns that are not an export's coders are united."""
        if not self.source.is_export and self._are_indicator_columns():
            return {self.source.names[0]: self._read_indicator_columns()}
        label_sets = {column.name: self._read_label_set_column(column) for column in self.source.columns}
        if self.source.is_export:
            return label_sets
        rows = ([cell for cell in row if cell is not None] for row in zip(*label_sets.values(), strict=True))
        return {self.source.names[0]: [tuple(chain(*cells)) if cells else None for cells in rows]}

    def _list_labels(self) -> list[Any]:
        return [label for cells in self._cells.values() for cell in cells for label in cell]

    def _parse_column(self, column: Column) -> list[list[Any]]:
        """Parse each cell into a list. ``ClassLabel`` names become indices if the known classes are those."""
        indices = {name: index for index, name in enumerate(column.class_names)}
        knows_names = not self._class_keys.isdisjoint(map(normalize_label, indices))
        if knows_names or self._class_keys.isdisjoint(map(str, indices.values())):
            indices = {}
        cells = []
        for value in column.get_values(self.source.records):
            items = label_cells.parse_label_cell(value, self._class_keys)
            labels = [self._clean_label(item) for item in items if not _is_excel_error(item)]
            cells.append([indices.get(label, label) for label in labels])
        return cells

    def _clean_label(self, label: Any) -> Any:
        """Keep the type of a number, except in a workbook, whose labels are strings as a CSV file's are."""
        if isinstance(label, label_cells.TaxonomyPath):
            return label
        if isinstance(label, Decimal) and label == label.to_integral_value() and abs(label) < 2**53:
            label = int(label)
        is_typed = isinstance(label, int | float) and self.table.format != "xlsx"
        return label if is_typed else unescape_formula(format_cell(label))

    def _reject_joined_labels(self) -> None:
        texts = {label for label in self._list_labels() if isinstance(label, str)}
        joined = set(label_cells.find_joined_values(texts, self._class_keys))
        for column in self.source.columns:
            numbered_cells = enumerate(self._cells[column.name])
            indices = [index for index, cell in numbered_cells if len(cell) > 1 or joined.intersection(cell)]
            if indices:
                number, cells, _ = self.source.records[indices[0]]
                example = quote_value(format_cell(column.read(cells)), 60)
                raise InputError(
                    f"{self.table.name} looks multi-label: {quote_values(self.source.names)} holds several "
                    f"labels in {format_count(len(indices), 'row')}, such as {example} in {self.table.unit} "
                    f"{number}. Pass --multi-label, or keep one label per row. "
                    "If that value is one class, list it with --labels."
                )

    def _are_indicator_columns(self) -> bool:
        """Return whether there are several columns, and most of their values are flags such as 0 and 1."""
        is_flag = [normalize_label(label) in FLAGS for label in self._list_labels()]
        return len(self._cells) > 1 and sum(is_flag) > _MIN_FLAG_FRACTION * len(is_flag)

    def _reject_indicator_columns(self) -> None:
        """Reject 0/1 columns that mark different rows, unless their names say that they are coders."""
        are_coders = all(names.contains_word(name, names.CODER_WORDS) for name in self._cells)
        if are_coders or not self._are_indicator_columns():
            return
        first, *others = (
            {index for index, cell in enumerate(cells) if cell and normalize_label(cell[0]) in TRUE_FLAGS}
            for cells in self._cells.values()
        )
        if any(len(first & other) < _MIN_CODER_OVERLAP * len(first | other) for other in others):
            raise InputError(
                f"{self.table.name} looks multi-label: the 0/1 columns {quote_values(self._cells)} mark "
                "different rows. Pass --multi-label. If they are coders, put 'coder' in each column's name."
            )

    def _fill_implicit_negatives(self) -> None:
        """In columns that hold nothing but one positive flag, such as 1 or x, read an empty cell as no."""
        labels = self._list_labels()
        keys = set(map(normalize_label, labels))
        if len(keys) != 1 or not keys <= TRUE_FLAGS or all(map(all, self._cells.values())):
            return
        negative = _NEGATIVE_FLAGS.get(keys.pop(), "no") if isinstance(labels[0], str) else type(labels[0])(0)
        if self.classes and LabelEncoder(self.classes).find_index(negative) is None:
            return
        self._cells = {name: [cell or [negative] for cell in cells] for name, cells in self._cells.items()}
        self.has_implicit_negatives = True
        self.notes.append(
            f"{quote_values(self.source.names)} holds only {quote_value(labels[0])} and empty cells, "
            f"so an empty cell is read as {quote_value(negative)}."
        )

    def _read_indicator_columns(self) -> list[LabelSet | None]:
        label_sets: list[LabelSet | None] = []
        for index, (number, _, _) in enumerate(self.source.records):
            labels = []
            for name, cells in self._cells.items():
                key = normalize_label(", ".join(map(str, cells[index])))
                if key and key not in FLAGS and key != normalize_label(name):
                    raise InputError(
                        f"{self.table.format_row_location(number)} has {quote_value(key)} in the 0/1 column "
                        f"{quote_value(name)}. Enter 1, 0 or nothing."
                    )
                if key and key not in FALSE_FLAGS:
                    labels.append(name)
            label_sets.append(tuple(labels))
        return label_sets

    def _read_label_set_column(self, column: Column) -> list[LabelSet | None]:
        cells = self._cells[column.name]
        values = column.get_values(self.source.records)
        if not column.class_names and label_cells.are_indicator_vectors(cells):
            cells = self._decode_vectors(column, cells)
        else:
            cells = label_cells.split_joined_cells(values, cells, self._class_keys)
        if self.table.is_labeling_sheet:
            return [tuple(filter(is_class_name, cell)) if cell else None for cell in cells]
        marks_unlabelled = self.source.is_export or bool(column.class_names)
        return [
            None if (value is None and marks_unlabelled) or _is_excel_error(value) else tuple(cell)
            for value, cell in zip(values, cells, strict=True)
        ]

    def _decode_vectors(self, column: Column, cells: list[list[Any]]) -> list[list[Any]]:
        """Name the entries of 0/1 vectors by the known classes in order, or else by their indices."""
        length = max(map(len, cells))
        if self.classes and len(self.classes) != length:
            raise InputError(
                f"{quote_value(column.name)} in {self.table.name} holds 0/1 vectors of length {length}, "
                f"but there are {len(self.classes)} classes. List one per entry, in order, with --labels."
            )
        classes = self.classes or range(length)
        return [list(compress(classes, map(_is_true_entry, cell))) for cell in cells]


def is_class_name(label: Any) -> bool:
    """Return whether ``label`` is not ``none``, which a person or a model writes for an empty label set."""
    return normalize_label(label) != "none"


def _is_true_entry(entry: Any) -> bool:
    return normalize_label(entry).rstrip(".") in TRUE_FLAGS


def _is_excel_error(value: Any) -> bool:
    return isinstance(value, str) and value.strip().casefold() in _EXCEL_ERRORS
