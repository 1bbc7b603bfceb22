"""Tests of the conversion of Python containers."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pytest
from scipy import sparse

from prefer.core.errors import InputError
from prefer.tables.dataframes import convert_label_sets, convert_labels, convert_rows, is_multi_label

FRAME_TYPES = [pd.DataFrame, pl.DataFrame, pyarrow.table]


@pytest.mark.parametrize("build_frame", [*FRAME_TYPES, pl.LazyFrame])
def test_convert_rows_orders_frame_columns_by_field(build_frame):
    frame = build_frame({"body": ["one", None], "title": ["a", "b"]})
    assert convert_rows(frame) == (("body", "title"), [("one", "a"), ("", "b")])
    assert convert_rows(frame, ("title", "body"))[1] == [("a", "one"), ("b", "")]
    with pytest.raises(InputError, match="reads the columns 'premise', 'title'"):
        convert_rows(frame, ("premise", "title"))


@pytest.mark.parametrize("build_series", [list, iter, np.array, pd.Series, pl.Series, pd.DataFrame])
def test_convert_rows_accepts_one_field(build_series):
    assert convert_rows(build_series(["one", None]), ("body",)) == (("body",), [("one",), ("",)])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("text", "X is a str"),
        ([b"text"], "holds a bytes"),
        ([("a", "b"), ("c",)], "Row 1 of X has 1 fields"),
        (sparse.csr_array([[1]]), "sparse"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "same name"),
    ],
)
def test_convert_rows_rejects_invalid_input(X, message):
    with pytest.raises(InputError, match=message):
        convert_rows(X)


@pytest.mark.parametrize("y", [[1, 0], np.array([[1], [0]]), pd.Series([1, 0]), pl.DataFrame({"y": [1, 0]})])
def test_convert_labels_returns_python_values(y):
    assert list(map(repr, convert_labels(y, 2))) == ["1", "0"]
    assert not is_multi_label(y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y"),
        (["a"], "y has 1"),
        (["a", None], "Row 1 has no label"),
        ([["a", "b"], ["a"]], "2 labels"),
    ],
)
def test_convert_labels_rejects_invalid_input(y, message):
    with pytest.raises(InputError, match=message):
        convert_labels(y, 2)


@pytest.mark.parametrize("build_series", [list, pd.Series, pl.Series])
def test_convert_label_sets_accepts_label_lists(build_series):
    y = build_series([["a", "b", "a"], []])
    assert is_multi_label(y)
    assert convert_label_sets(y, 2) == ([("a", "b"), ()], None)


@pytest.mark.parametrize("build_matrix", [list, np.array, sparse.csr_array])
def test_convert_label_sets_accepts_indicator_matrix(build_matrix):
    y = build_matrix([[1, 0, 1], [0, 0, 0]])
    assert is_multi_label(y)
    assert convert_label_sets(y, 2) == ([(0, 2), ()], (0, 1, 2))
    assert convert_label_sets(y, 2, list("zyx")) == ([("z", "x"), ()], ("z", "y", "x"))
    with pytest.raises(InputError, match="3 columns"):
        convert_label_sets(y, 2, list("zy"))


@pytest.mark.parametrize("build_frame", FRAME_TYPES)
def test_convert_label_sets_matches_frame_columns_by_name(build_frame):
    y = build_frame({"b": [1, 0], "a": [1, 1]})
    assert convert_label_sets(y, 2, ["a", "b"]) == ([("b", "a"), ("a",)], ("b", "a"))


def test_convert_label_sets_rejects_multi_output_matrix():
    with pytest.raises(InputError, match="other than 0 and 1"):
        convert_label_sets(np.array([[2, 0], [1, 1]]), 2)
