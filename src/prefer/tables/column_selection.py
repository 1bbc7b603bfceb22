"""Selection of the text and label columns: as the caller specifies, or else where the choice is safe."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property

from prefer.core.errors import InputError
from prefer.core.formatting import format_count, quote_value, quote_values
from prefer.core.labels import normalize_label, normalize_text
from prefer.tables import names
from prefer.tables.annotations import find_questions, find_text_prefix
from prefer.tables.column_guessing import Candidate, guess_label_column, guess_text_columns
from prefer.tables.json_reader import build_path_column
from prefer.tables.label_cells import list_single_labels
from prefer.tables.table import Column, Table, format_cell

_MAX_LISTED_COLUMNS = 30
_LISTED_SAMPLE_ROW_COUNT = 50
_MIN_PHRASE_WORD_COUNT = 3


class ColumnSelector:
    """Select columns of one table. Each error lists the columns with sample values."""

    def __init__(self, table: Table, multi_label: bool = False) -> None:
        self.table, self.multi_label = table, multi_label

    def find_named_column(self, name: str) -> Column | None:
        """Find a column by its exact name, its normalized name or its survey question."""
        columns, key = self.table.columns, normalize_text(name)
        exact_matches = [column for column in columns if column.name == name]
        if matches := exact_matches or [column for column in columns if normalize_text(column.name) == key]:
            return matches[0]
        matches = [column for column in columns if key and normalize_text(column.question) == key]
        if len(matches) > 1:
            message = f"Several columns have the question {quote_value(name)}. Use a name or a position."
            raise self._build_error(message)
        return matches[0] if matches else None

    def find_column(self, selector: str) -> Column | None:
        """Find a column by name, else by its position from 1, else by a dotted path."""
        columns = self.table.columns
        if column := self.find_named_column(selector):
            return column
        if selector.isdecimal() and 1 <= int(selector) <= len(columns):
            return columns[int(selector) - 1]
        column = build_path_column(tuple(re.findall(r"[^.\[\]]+", selector)))
        has_values = column.name and any(value is not None for value in column.get_values(self.table.sample))
        return column if has_values else None

    def get_column(self, selector: str) -> Column:
        """Return the column that ``find_column`` finds, or raise ``InputError``."""
        if column := self.find_column(selector):
            return column
        raise self._build_error(f"{self.table.name} has no column {quote_value(selector)}.")

    def find_field_columns(self, fields: Sequence[str]) -> list[Column]:
        """Return the columns named like a classifier's ``fields``, or none. ``column_2`` alone is no name."""
        columns = [column for field in fields if (column := self.find_named_column(field))]
        is_positional = len(fields) == 1 and names.is_positional_name(fields[0])
        return columns if len(columns) == len(fields) and not is_positional else []

    def filter_text_selectors(self, selectors: Sequence[str], fields: Sequence[str]) -> Sequence[str]:
        """Adapt another file's text ``selectors``, which selected ``fields`` there, to this table."""
        if "label" in map(normalize_text, fields) and (sheet_columns := self._find_sheet_text_columns()):
            return [column.name for column in sheet_columns]  # a sheet's own ``label`` is never text
        if selectors and self.find_field_columns(fields):
            return fields
        for column in map(self.find_column, selectors):
            if column is None or Candidate(column, self.table.sample).is_identifier:
                return ()
        return selectors

    def filter_label_selectors(self, column_names: Sequence[str]) -> list[str]:
        """Adapt another file's label columns to this table. A labelling sheet has its own."""
        if self.table.is_labeling_sheet and self.find_named_column("label"):
            return ["label"]
        questions = find_questions(self.table, self.table.sample) or {}
        return [
            name
            for name in column_names
            if name in questions or (not names.is_positional_name(name) and self.find_column(name))
        ]

    def select_text_columns(
        self, selectors: Sequence[str], fields: Sequence[str], label_columns: Sequence[Column] = ()
    ) -> list[Column]:
        """Select the input columns, in the order of a classifier's ``fields`` if there are any."""
        columns = [self.get_column(selector) for selector in selectors]
        selected_keys = sorted(normalize_text(column.name) for column in columns)
        if not columns or selected_keys == sorted(map(normalize_text, fields)):
            columns = self.find_field_columns(fields) or columns
        if not selectors and len(columns) == 1 and len(self.table.columns) - len(label_columns) > 1:
            self._validate_field_column(columns[0], label_columns)
        columns = columns or self._find_sheet_text_columns()
        if not columns and len(fields) <= 1:
            label = Candidate(label_columns[0], self.table.sample) if label_columns else None
            guesses = guess_text_columns(self._exclude_columns(label_columns), label)
            if not (columns := [guess.column for guess in guesses]):
                raise self._build_error(
                    f"It is not clear which column of {self.table.name} is the text. Name it with --text."
                )
        if shared_names := {column.name for column in columns} & {column.name for column in label_columns}:
            raise self._build_error(f"{quote_values(shared_names)} cannot be both the text and the label.")
        if fields and len(columns) != len(fields):
            raise self._build_error(
                f"The classifier reads {format_count(len(fields), 'column')}: {quote_values(fields)}. "
                f"Select them from {self.table.name} with one --text for each, in that order."
            )
        return columns

    def guess_label_columns(self, class_keys: set[str], text_columns: Sequence[Column]) -> list[Column]:
        """Infer the label column, or in a multi-label table a 0/1 column for each label."""
        name, known_keys = self.table.name, class_keys or self.find_predicted_keys()
        candidates = [
            self._profile_labels(candidate.column, known_keys) if self.multi_label else candidate
            for candidate in self._exclude_columns(text_columns)
            if not names.is_metadata_name(candidate.name)
        ]
        is_two_column_table = len(candidates) + len(text_columns) == 2
        if column := guess_label_column(candidates, known_keys, is_two_column_table):
            return [column]
        indicators = [candidate.column for candidate in candidates if candidate.is_binary]
        if len(self.table.columns) == 1:
            message = f"{name} has only one column. Add a column named 'label' that holds each row's class."
        elif len(indicators) < 2:
            message = f"It is not clear which column of {name} holds the labels. Name it with --label."
        elif self.multi_label:
            known = [column for column in indicators if normalize_label(column.name) in class_keys]
            return known or indicators
        else:
            listing = quote_values(column.name for column in indicators)
            message = (
                f"{name} looks multi-label, with the 0/1 columns {listing}. "
                "Pass --multi-label to learn them all, or name one with --label for a yes/no classifier."
            )
        raise self._build_error(message)

    def find_predicted_keys(self) -> set[str]:
        """Return the normalized classes in the columns that ``predict`` or ``review`` wrote."""
        columns = filter(None, map(self.find_named_column, ("prediction", "suggestion")))
        return {normalize_label(value) for column in columns for value in self._profile_labels(column).values}

    def _profile_labels(self, column: Column, class_keys: Collection[str] = ()) -> Candidate:
        """In a multi-label table, count single labels: their combinations may all be distinct."""
        sample = self.table.sample
        labels = list_single_labels(column.get_values(sample), class_keys) if self.multi_label else None
        return Candidate(column, sample, labels)

    def _build_error(self, message: str) -> InputError:
        columns, records = self.table.columns, self.table.sample[:_LISTED_SAMPLE_ROW_COUNT]
        lines = [message, "Its columns:"]
        for position, column in enumerate(columns[:_MAX_LISTED_COLUMNS], 1):
            values = list(dict.fromkeys(filter(str.strip, map(format_cell, column.get_values(records)))))
            sample = ", ".join(quote_value(value, 30) for value in values[:2]) or "(empty)"
            question = "" if column.question in ("", column.name) else f" ({quote_value(column.question)})"
            lines.append(f"  {position}. {quote_value(column.name)}{question}: {sample}")
        if len(columns) > _MAX_LISTED_COLUMNS:
            lines.append(f"  and {len(columns) - _MAX_LISTED_COLUMNS:,} more")
        return InputError("\n".join(lines))

    def _find_sheet_text_columns(self) -> list[Column]:
        """Return a labelling sheet's input columns, which precede ``label``, without any added notes."""
        label_column = self.find_named_column("label")
        if label_column is None or not self.table.is_labeling_sheet:
            return []
        preceding = self.table.columns[: self.table.columns.index(label_column)]
        inputs = [candidate for candidate in self._candidates if candidate.column in preceding]
        texts = [candidate for candidate in inputs if not candidate.has_word(names.RATIONALE_WORDS)]
        return [candidate.column for candidate in texts or inputs]

    def _validate_field_column(self, column: Column, label_columns: Sequence[Column]) -> None:
        """Reject a column that shares the field's name but holds ids or categories, beside other columns."""
        profile = Candidate(column, self.table.sample)
        holds_categories = profile.is_categorical and profile.median_word_count < _MIN_PHRASE_WORD_COUNT
        if not profile.is_identifier and not holds_categories:
            return
        others = self._exclude_columns([column, *label_columns])
        phrases = [other for other in others if other.median_word_count >= _MIN_PHRASE_WORD_COUNT]
        if any(not other.is_categorical for other in phrases) or (profile.is_identifier and others):
            raise self._build_error(
                f"The classifier reads a column named {quote_value(column.name)}, but in {self.table.name} "
                f"that column holds {'ids or numbers' if profile.is_identifier else 'categories'}. "
                "Name the text column with --text."
            )

    def _exclude_columns(self, excluded: Sequence[Column]) -> list[Candidate]:
        excluded_names = {column.name for column in excluded}
        return [candidate for candidate in self._candidates if candidate.name not in excluded_names]

    @cached_property
    def _candidates(self) -> list[Candidate]:
        """The columns that may be inferred: not model output, nor a labelling tool's metadata."""
        prefix = find_text_prefix(self.table)
        return [
            Candidate(column, self.table.sample)
            for column in self.table.columns
            if column.name.startswith(prefix)
            and not names.is_model_output(column.name)
            and ".responses" not in column.name
        ]
