"""Inference of the text and label columns from names and values. An ambiguous table yields no column."""

from collections.abc import Collection, Iterable

from prefer.core.labels import normalize_label, normalize_text
from prefer.tables import names
from prefer.tables.column_profile import ColumnProfile
from prefer.tables.table import Column, Record

_COMMON_CLASS_NAMES = frozenset(("positive", "negative", "neutral", "mixed", "pos", "neg", "spam", "ham"))
_MAX_LABEL_WORD_COUNT = 2
_MIN_LEAKING_FRACTION = 0.9  # Of rows whose cell contains the label.
_MIN_LENGTH_RATIO = 3  # By which the text must be longer than the next column.
_MAX_BOILERPLATE_SINGLETON_FRACTION = 0.1


class Candidate(ColumnProfile):
    """A column with its profile. ``leaf_name`` is the normalized last segment of a dotted name."""

    def __init__(self, column: Column, records: list[Record], labels: Iterable[str] | None = None) -> None:
        super().__init__(column.get_values(records), labels)
        self.column, self.name = column, column.name
        self.leaf_name = normalize_text(self.name.rpartition(".")[2])
        self.has_body_name = self.has_word(names.BODY_WORDS) and not self.has_word(names.LABEL_HINTS)

    def has_word(self, vocabulary: frozenset[str]) -> bool:
        """Return whether any word of the column's name is in ``vocabulary``."""
        return names.contains_word(self.name, vocabulary)


def guess_label_column(
    columns: list[Candidate], class_keys: Collection[str], is_two_column_table: bool
) -> Column | None:
    """Select by the strongest evidence. Of equivalent columns, prefer class names to numeric codes."""
    known = [column for column in columns if _holds_known_classes(column, class_keys)]
    named = [column for column in columns if column.leaf_name in names.LABEL_NAMES]
    categorical = [column for column in columns if column.is_categorical and len(column.counts) > 1]
    hinted = [column for column in categorical if _has_hint(column, names.LABEL_HINTS)]
    by_values = [column for column in categorical if column.is_numeric or not column.has_body_name]
    if is_two_column_table and not by_values:
        short = [column for column in columns if 0 < column.median_word_count <= _MAX_LABEL_WORD_COUNT]
        by_values = [column for column in short if not column.has_body_name]
        by_values = by_values if len(by_values) == 1 else []
    best = (
        [column for column in known if column in named]
        or known
        or [column for column in named if column.leaf_name in ("label", "labels")]
        or [column for column in named if column.values]
        or [column for column in columns if column.column.class_names]
        or [column for column in categorical if any(map(column.is_equivalent, hinted))]
        or (by_values if any(_resembles_labels(column, is_two_column_table) for column in by_values) else [])
    )
    if not best or not all(map(best[0].is_equivalent, best)):
        return None
    return max(best, key=lambda column: (not column.is_numeric, column.median_length)).column


def _holds_known_classes(column: Candidate, class_keys: Collection[str]) -> bool:
    return sum(normalize_label(value) in class_keys for value in column.values) > len(column.values) / 2


def _has_hint(column: Candidate, hints: frozenset[str]) -> bool:
    is_attribute = column.has_word(names.ENTITY_WORDS) and not column.has_word(names.LABEL_HINTS - {"type"})
    return column.has_word(hints) and not is_attribute


def _resembles_labels(column: Candidate, is_two_column_table: bool) -> bool:
    """Distinguish a label column from an attribute such as ``Site``, which also has few values."""
    return (
        names.is_placeholder_name(column.name)
        or _has_hint(column, names.LABEL_HINTS | names.WEAK_LABEL_HINTS)
        or column.counts.keys() <= _COMMON_CLASS_NAMES
        or (is_two_column_table and column.is_binary and not column.has_word(names.ENTITY_WORDS))
    )


def guess_text_columns(all_columns: list[Candidate], label: Candidate | None) -> list[Candidate]:
    """Select the input columns by name, or else by length."""
    if len(all_columns) == 1 and not (label and all_columns[0].is_numeric):
        return all_columns
    columns = list(filter(_may_be_text, all_columns))
    columns = [column for column in columns if not column.is_sparse] or columns
    if label:
        columns = _drop_leaking_columns(columns, label)
    for pair_names in names.FIELD_PAIRS:
        if len(pair := [column for column in columns if column.leaf_name in pair_names]) == 2:
            return pair
    bodies = [column for column in columns if column.has_body_name]
    if len(bodies) == 2 and names.are_numbered_names(bodies[0].name, bodies[1].name):
        return bodies
    columns = [column for column in columns if not _is_boilerplate(column, all_columns)]
    return _select_by_name(columns) or _select_by_length(columns)


def _may_be_text(column: Candidate) -> bool:
    describes_label = column.has_word(names.RATIONALE_WORDS | names.LABEL_NAMES)
    is_metadata = column.is_identifier or names.is_metadata_name(column.name)
    return bool(column.values) and not is_metadata and not describes_label


def _is_boilerplate(column: Candidate, all_columns: list[Candidate]) -> bool:
    """Detect a column of a few recurring texts, such as survey questions, beside one of varied phrases."""
    singleton_fraction = list(column.counts.values()).count(1) / len(column.values)
    if column.leaf_name == "text" or singleton_fraction > _MAX_BOILERPLATE_SINGLETON_FRACTION:
        return False
    return any(
        other.median_word_count > _MAX_LABEL_WORD_COUNT or other.has_word(names.COMMENT_WORDS)
        for other in all_columns
        if len(other.counts) >= 2 * len(column.counts) and not names.is_metadata_name(other.name)
    )


def _drop_leaking_columns(columns: list[Candidate], label: Candidate) -> list[Candidate]:
    """Drop columns that leak the label, but keep the only text: some texts do name their class."""
    safe = [column for column in columns if not _leaks_label(column, label)]
    if any(column.median_word_count > 1 for column in safe):
        return safe + [column for column in columns if column.leaf_name == "text" and column not in safe]
    if len(columns) == 1 and not columns[0].is_categorical:
        return columns
    return [column for column in columns if column.has_body_name] or safe


def _leaks_label(column: Candidate, label: Candidate) -> bool:
    """Return whether a column's values determine the label, or nearly always contain it."""
    pairs = [pair for pair in zip(column.cells, label.cells, strict=True) if all(pair)]
    determines_label = column.is_categorical and len(set(pairs)) == len(dict(pairs))
    containing_count = sum(len(class_name) > 2 and class_name in cell for cell, class_name in pairs)
    contains_label = containing_count > _MIN_LEAKING_FRACTION * len(pairs)
    return len(label.counts) > 1 and (determines_label or contains_label)


def _select_by_name(columns: list[Candidate]) -> list[Candidate]:
    """Select the one body column, with a title column if there is one."""
    varied = [column for column in columns if column.median_word_count > 1 or not column.is_categorical]
    bodies = (
        [column for column in columns if column.leaf_name == "text"]
        or [column for column in varied if column.has_body_name]
        or [column for column in varied if column.has_word(names.COMMENT_WORDS)]
    )
    titles = [title for title in columns if title.leaf_name in names.TITLE_WORDS and not title.is_categorical]
    return [column for column in columns if column in bodies + titles[:1]] if len(bodies) == 1 else []


def _select_by_length(columns: list[Candidate]) -> list[Candidate]:
    """Select the only column of phrases, or the one that is much longer than any other."""
    varied = [column for column in columns if not column.is_categorical] or columns
    phrases = [column for column in varied if column.median_word_count > 1] or varied
    if len(phrases) < 2:
        return phrases
    first, second, *_ = sorted(phrases, key=lambda column: -column.median_length)
    is_only_phrase = first.median_word_count > _MAX_LABEL_WORD_COUNT >= second.median_word_count
    is_much_longer = first.median_length >= _MIN_LENGTH_RATIO * second.median_length
    return [first] if is_only_phrase or is_much_longer else []
