"""Parsing of cells that may hold several labels: lists, printed lists, 0/1 vectors and joined names."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from prefer.core.labels import normalize_label
from prefer.tables.column_profile import PREFIX_LENGTH
from prefer.tables.table import format_cell

_BRACKETED = re.compile(r"(?:\[(.*)\]|\{(.*)\}|c?\((.*)\))", re.DOTALL)
_QUOTED_ITEM = re.compile(r"""(?:np\.str_\()?(?:'([^']*)'|"([^"]*)")\)?""")
_NUMBER_LIST = re.compile(r"[\d\s,.]*")
# In order of precedence. "#" must join two names, so that "C#" and "issue #1" stay whole.
_DELIMITERS = tuple(map(re.compile, (r"\|", r";|；", r"\r?\n", r"(?<=\S)#(?=\w)", r",|，|、")))
_COMMA = _DELIMITERS[-1]
_MAX_NAME_SEGMENTS = 8  # The most delimited segments that one class name is assumed to contain.


def parse_structured_cell(value: Any) -> Any:
    """Parse a list printed by JSON, Python, NumPy, R or Label Studio. Other values are returned as is."""
    if not isinstance(value, str) or not (match := _BRACKETED.fullmatch(value.strip())):
        return value
    try:
        return json.loads(value)
    except ValueError, RecursionError:
        content = next(group for group in match.groups() if group is not None)
    if _QUOTED_ITEM.search(content) and not _QUOTED_ITEM.sub("", content).strip(", \n"):
        return [single or double for single, double in _QUOTED_ITEM.findall(content)]
    items = content.replace(",", " ").split() if _NUMBER_LIST.fullmatch(content) else content.split(",")
    return value if len(items) == 1 else [item.strip() for item in items]


def parse_label_cell(value: Any, class_keys: Collection[str]) -> list[Any]:
    """Return a cell's labels, without splitting joined names. A known class is never parsed."""
    if isinstance(value, str) and normalize_label(value) not in class_keys:
        value = parse_structured_cell(value)
    items = value if isinstance(value, list) else [value]
    labels = [label for item in items for label in _unwrap_choices(item)]
    return [label for label in labels if format_cell(label).strip()]


def _unwrap_choices(item: Any) -> list[Any]:
    """Unwrap the ``choices`` and ``taxonomy`` objects in Label Studio's CSV and JSON-MIN exports."""
    if isinstance(item, dict) and isinstance(item.get("choices"), list):
        return item["choices"]
    if isinstance(item, dict) and isinstance(item.get("taxonomy"), list):
        paths = [tuple(map(str, path)) for path in item["taxonomy"] if isinstance(path, list) and path]
        ancestors = {path[:length] for path in paths for length in range(len(path))}
        return [TaxonomyPath(path) for path in paths if path not in ancestors]
    return [item]


class TaxonomyPath(tuple[str, ...]):
    """The path from a taxonomy's root to the selected node."""


def name_taxonomy_paths(labels: Iterable[Any]) -> dict[TaxonomyPath, str]:
    """Name each taxonomy path by its last node, or by the whole path if that node is ambiguous."""
    paths = {label for label in labels if isinstance(label, TaxonomyPath)}
    leaf_counts = Counter(path[-1] for path in paths)
    return {path: path[-1] if leaf_counts[path[-1]] == 1 else " > ".join(path) for path in paths}


def are_indicator_vectors(cells: Sequence[Sequence[Any]]) -> bool:
    """Return whether all non-empty cells are 0/1 vectors of one length."""
    lengths = {len(cell) for cell in cells if cell}
    values = {normalize_label(value).rstrip(".") for cell in cells for value in cell}
    return len(lengths) == 1 and min(lengths) > 1 and values <= {"0", "1", "true", "false"}


def find_joined_values(values: Collection[str], class_keys: Collection[str]) -> list[str]:
    """Return the distinct ``values`` that evidently join several labels with a delimiter."""
    return max((_find_joined_values(values, class_keys, pattern) for pattern in _DELIMITERS), key=len)


def _find_joined_values(
    values: Collection[str], class_keys: Collection[str], delimiter: re.Pattern[str]
) -> list[str]:
    """Find values whose segments are labels: they also occur alone, or both first and later in values.

    Hierarchical names such as ``FOOD#PRICE`` and scales such as ``Yes, fully`` do neither. Class names
    often contain commas, so with a comma every segment must also occur outside the value.
    """
    segments = {value: _split_segments(value, delimiter) for value in values}
    standalone = {*class_keys, *(keys[0] for keys in segments.values() if len(keys) == 1)}
    indices = defaultdict(list)
    for keys in segments.values():
        for index, key in enumerate(keys):
            indices[key].append(index)

    def is_joined(keys: list[str]) -> bool:
        has_label = any(key in standalone or min(indices[key]) == 0 < max(indices[key]) for key in keys)
        all_recur = all(key in standalone or len(indices[key]) > 1 for key in keys)
        return len(keys) > 1 and has_label and (all_recur or delimiter is not _COMMA)

    joined_values = [value for value, keys in segments.items() if is_joined(keys)]
    return [value for value in joined_values if normalize_label(value) not in class_keys]


def _split_segments(value: str, delimiter: re.Pattern[str]) -> list[str]:
    return [key for segment in delimiter.split(value) if (key := normalize_label(segment))]


def list_single_labels(values: Iterable[Any], class_keys: Collection[str]) -> list[str]:
    """Return every label in a column that may also be prose. Only evidently joined values are split."""
    labels = (label for value in values for label in parse_label_cell(value, class_keys))
    texts = [format_cell(label)[:PREFIX_LENGTH] for label in labels]
    parts = _split_joined_values(find_joined_values(set(texts), class_keys), class_keys)
    return [part for text in texts for part in parts.get(text, [text])]


def split_joined_cells(
    values: Sequence[Any], cells: list[list[Any]], class_keys: Collection[str]
) -> list[list[Any]]:
    """Split the ``cells`` that were parsed from plain strings in ``values``. List items stay whole."""
    texts = {
        index: cells[index][0]
        for index, value in enumerate(values)
        if isinstance(value, str) and len(cells[index]) == 1 and parse_structured_cell(value) is value
    }
    if len(texts) < sum(map(bool, cells)):  # Beside "[a, b]", "[a]" is a list too.
        texts = {index: re.sub(r"^\[(.*)\]$|^\{(.*)\}$", r"\1\2", text) for index, text in texts.items()}
    labels = _split_joined_values(set(texts.values()), class_keys)
    return [labels[texts[index]] if index in texts else cell for index, cell in enumerate(cells)]


def _split_joined_values(values: Collection[str], class_keys: Collection[str]) -> dict[str, list[str]]:
    """Split each value at the column's delimiter, and at another one where that gives known labels."""
    delimiter = max(_DELIMITERS, key=lambda pattern: _score_delimiter(values, class_keys, pattern))
    labels = {value: _split_value(value, delimiter, class_keys) for value in values}
    distinct_labels = {label for value_labels in labels.values() for label in value_labels}
    known_keys = {*class_keys, *map(normalize_label, distinct_labels)}
    replacements = {
        label: parts
        for label in distinct_labels
        for pattern in _DELIMITERS
        if len(parts := _split_value(label, pattern, class_keys)) > 1
        and known_keys.issuperset(map(normalize_label, parts))
    }
    return {
        value: [part for label in value_labels for part in replacements.get(label, [label])]
        for value, value_labels in labels.items()
    }


def _score_delimiter(
    values: Collection[str], class_keys: Collection[str], delimiter: re.Pattern[str]
) -> tuple[int, int]:
    """Rank by the number of joined values, then by the fewest labels. Without any, rank by occurrence."""
    if joined_count := len(_find_joined_values(values, class_keys, delimiter)):
        return joined_count, -len({key for value in values for key in _split_segments(value, delimiter)})
    return 0, any(delimiter.search(value) for value in values if normalize_label(value) not in class_keys)


def _split_value(value: str, delimiter: re.Pattern[str], class_keys: Collection[str]) -> list[str]:
    """Split ``value`` at ``delimiter``, except inside the name of a known class."""
    tokens = re.split(f"({delimiter.pattern})", value)  # Segments are at even indices.
    labels, start = [], 0
    while start < len(tokens):
        stops = range(min(len(tokens), start + 2 * _MAX_NAME_SEGMENTS - 1), start, -2)
        stop = next((i for i in stops if normalize_label("".join(tokens[start:i])) in class_keys), start + 1)
        labels.append("".join(tokens[start:stop]).strip())
        start = stop + 1
    return [label for label in labels if label]
