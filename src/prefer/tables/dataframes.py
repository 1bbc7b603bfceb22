"""Conversion of rows and labels from Python containers: lists, arrays, series and data frames."""

from collections.abc import Mapping, Sequence
from itertools import chain, compress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from prefer.core.errors import InputError
from prefer.core.formatting import quote_values
from prefer.core.task import Label, Row

_EXPECTED_X = "Pass a list or series of strings, or a data frame with one column for each input field."
_SEQUENCES = (list, tuple, np.ndarray)
_SETS = (set, frozenset)


def convert_rows(X: Any, fields: tuple[str, ...] | None = None) -> tuple[tuple[str, ...], list[Row]]:
    """Return the field names and the rows of ``X``. ``fields`` are those of a fitted classifier."""
    if hasattr(X, "toarray"):
        raise InputError(f"X is a sparse {type(X).__name__}, which is not supported. {_EXPECTED_X}")
    if (columns := _read_columns(X, "X")) is not None:
        names = _select_columns(list(columns), fields)
        items = list(zip(*(columns[name] for name in names), strict=True))
    else:
        items = [tuple(item) if isinstance(item, _SEQUENCES) else (item,) for item in _read_items(X, "X")]
        field_count = len(fields) if fields else len(items[0]) if items else 1
        names = ("text",) if field_count == 1 else tuple(f"text {i + 1}" for i in range(field_count))
    for index, item in enumerate(items):
        if len(item) != len(names):
            listing = ", ".join(fields or names)
            raise InputError(f"Row {index} of X has {len(item)} fields, expected {len(names)}: {listing}.")
    return fields or names, [tuple(map(_convert_cell, item)) for item in items]


def convert_labels(y: Any, row_count: int) -> list[Label]:
    """Return one Python label for each of ``row_count`` rows."""
    labels = []
    for index, values in enumerate(map(_list_values, _read_targets(y, row_count))):
        if len(values) != 1:
            raise InputError(f"Row {index} of y has {len(values)} labels, expected one label for each row.")
        labels.append(_validate_label(values[0], index))
    return labels


def is_multi_label(y: Any) -> bool:
    """Return whether ``y`` is an indicator matrix or holds label collections. A column vector is not."""
    if y is None or isinstance(y, str) or not (hasattr(y, "__len__") or hasattr(y, "shape")):
        return False
    if len(shape := list[int](getattr(y, "shape", ()))) == 2:
        return shape[1] > 1
    return any(isinstance(item, _SETS) or len(_list_values(item)) != 1 for item in _read_items(y, "y"))


def convert_label_sets(
    y: Any, row_count: int, classes: Sequence[Label] | None = None
) -> tuple[list[tuple[Label, ...]], tuple[Label, ...] | None]:
    """Return the labels of each row, and the label of each column if ``y`` is an indicator matrix.

    That is a dense or sparse array, a data frame or nested lists of 0 and 1. Its columns are named by a data
    frame's header unless that differs from ``classes``, else by ``classes`` in order, else by their indices.
    """
    items = _read_targets(y, row_count)
    widths = {len(item) if isinstance(item, _SEQUENCES) else 0 for item in items}
    if len(widths) == 1 and min(widths) > 1 and all(map(_is_indicator, chain.from_iterable(items))):
        matrix_classes = _name_matrix_columns(y, min(widths), classes)
        return [tuple(compress(matrix_classes, item)) for item in items], matrix_classes
    label_sets = [
        tuple(dict.fromkeys(_validate_label(value, index) for value in _list_values(item)))
        for index, item in enumerate(items)
    ]
    is_matrix = len(getattr(y, "shape", ())) == 2
    if is_matrix and not all(isinstance(label, str) for label in chain.from_iterable(label_sets)):
        raise InputError(
            "y is a matrix with values other than 0 and 1. Pass an indicator matrix or lists of labels."
        )
    return label_sets, None


def _name_matrix_columns(y: Any, width: int, classes: Sequence[Label] | None) -> tuple[Label, ...]:
    header = tuple(map(convert_label, getattr(y, "column_names", getattr(y, "columns", ()))))
    if header and (classes is None or set(header) == set(classes)):
        return header
    if classes and len(classes) != width:
        raise InputError(f"y has {width} columns, expected one for each of the {len(classes)} labels.")
    return tuple(classes or range(width))


def _list_values(item: Any) -> list[Any]:
    if isinstance(item, _SETS):
        return sorted(item, key=str)
    return list(item) if isinstance(item, _SEQUENCES) else [item]


def convert_label(label: Any) -> Any:
    """Convert a NumPy scalar to the equivalent Python value."""
    return label.item() if isinstance(label, np.generic) else label


def _read_columns(data: Any, parameter: str) -> dict[str, list[Any]] | None:
    """Return the columns of a data frame by name, or None if ``data`` is not a data frame."""
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise InputError(f"{parameter} has two columns with the same name. Rename one.") from None
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    columns = {str(series.name): series.to_list() for series in frame.iter_columns()}
    if not columns or len(columns) < len(frame.columns):
        raise InputError(
            f"{parameter} has no columns, or two with the same name. Pass uniquely named columns."
        )
    return columns


def _read_items(data: Any, parameter: str) -> list[Any]:
    series = nw.from_native(data, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return series.to_list()
    if not hasattr(data, "__iter__") and hasattr(data, "__array__"):
        data = np.asarray(data)
    if isinstance(data, str | bytes | Mapping) or not np.iterable(data):
        remedy = _EXPECTED_X if parameter == "X" else "Pass one label for each row of X."
        raise InputError(f"{parameter} is a {type(data).__name__}. {remedy}")
    return list(data)


def _read_targets(y: Any, row_count: int) -> list[Any]:
    if y is None:
        raise InputError(
            "This classifier requires y to be passed, but the target y is None. Pass a label for each row."
        )
    if columns := list((_read_columns(y, "y") or {}).values()):
        items = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    else:
        items = _read_items(y.toarray() if hasattr(y, "toarray") else y, "y")
    if len(items) != row_count:
        raise InputError(f"X has {row_count} rows and y has {len(items)}. Pass one label for each row.")
    return items


def _validate_label(value: Any, row_index: int) -> Label:
    label = convert_label(value)
    if _is_missing(label) or (isinstance(label, str) and not label.strip()):
        raise InputError(f"Row {row_index} has no label. Label it, or remove it from X and y.")
    if not isinstance(label, Label):
        raise InputError(f"The label of row {row_index} is a {type(label).__name__}. Use strings or numbers.")
    return label


def _is_indicator(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_) and value in (0, 1)


def _select_columns(names: list[str], fields: tuple[str, ...] | None) -> tuple[str, ...]:
    """Match by name, or by position for one field and for a classifier fitted on unnamed fields."""
    if fields is not None and set(fields) <= set(names):
        return fields
    if fields is None or (len(names) == len(fields) and (len(fields) == 1 or fields[0] == "text 1")):
        return tuple(names)
    raise InputError(
        f"The classifier reads the columns {quote_values(fields, 20)}, and X has {quote_values(names, 20)}. "
        "Select or rename them to match."
    )


def _convert_cell(cell: Any) -> str:
    if isinstance(cell, bytes | Mapping | list | tuple | set):
        raise InputError(f"X holds a {type(cell).__name__} where text was expected. {_EXPECTED_X}")
    return "" if _is_missing(cell) else str(cell)


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")
