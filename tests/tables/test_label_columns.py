"""Tests of multi-label cells, indicator columns and class indices."""

import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.tables import TEXTS, write_columns

from prefer.core.errors import InputError
from prefer.tables import read_examples
from prefer.tables.label_cells import parse_label_cell

LABEL_SETS = [("billing",), ("billing", "late delivery"), ("late delivery",), ()]


def write_labels(directory, labels, name="rows.csv"):
    return write_columns(directory / name, text=TEXTS[: len(labels)], label=labels)


@pytest.mark.parametrize(
    "format_labels",
    [
        *(delimiter.join for delimiter in ("|", "; ", "#", ",", ", ", "\n")),
        json.dumps,
        repr,
        lambda labels: repr(list(labels)),
        lambda labels: f"[{' '.join(map(repr, labels))}]",
        lambda labels: f"[{', '.join(labels)}]" if labels else "",
        lambda labels: json.dumps({"choices": labels}) if len(labels) > 1 else "".join(labels),
    ],
)
def test_read_examples_reads_joined_labels_only_with_multi_label(tmp_path, format_labels):
    path = write_labels(tmp_path, list(map(format_labels, LABEL_SETS)))
    assert read_examples(path, multi_label=True).labels == LABEL_SETS
    with pytest.raises(InputError, match=r"row 3\. Pass --multi-label"):
        read_examples(path)


def test_read_examples_rejects_json_label_lists_without_multi_label(tmp_path):
    path = write_labels(tmp_path, [["a"], ["a", "b, c"]], "rows.jsonl")
    assert read_examples(path, multi_label=True).labels == [("a",), ("a", "b, c")]
    with pytest.raises(InputError, match=r"multi-label.*line 2"):
        read_examples(path)


@pytest.mark.parametrize(
    "labels",
    [
        ["C#", "C", "F#", "C#/.NET"],
        ["Yes, fully", "Yes, partly", "No, partly", "No, fully"],
        ["Yes", "Yes, but", "Billing, refunds and charges"],
        ["FOOD#PRICE", "FOOD#QUALITY", "DRINKS#PRICE", "DRINKS#QUALITY"],
        ["[Bug]", "(none)", "[0, 10)", "issue #1", "issue"],
    ],
)
def test_read_examples_keeps_class_names_with_delimiters(tmp_path, labels):
    assert read_examples(write_labels(tmp_path, labels)).labels == labels


def test_read_examples_never_splits_declared_classes(tmp_path):
    classes = ["a", "b", "a, b"]
    assert read_examples(write_labels(tmp_path, classes), classes=classes).labels == classes
    path = write_labels(tmp_path, ["Yes, but, C#", "C#"])
    assert read_examples(path, classes=["C#", "Yes, but"], multi_label=True).labels == [
        ("Yes, but", "C#"),
        ("C#",),
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a; b", "b, A", "a;a", "c, d; a"], [("a", "b"), ("b", "a"), ("a",), ("c, d", "a")]),
        (["X#1,Y#2", "Y#2", "X#1"], [("X#1", "Y#2"), ("Y#2",), ("X#1",)]),
        (["C##Java", "C#", "Java"], [("C#", "Java"), ("C#",), ("Java",)]),
    ],
)
def test_read_examples_infers_the_delimiter(tmp_path, cells, expected):
    assert read_examples(write_labels(tmp_path, cells), multi_label=True).labels == expected


@pytest.mark.parametrize("cells", [["[1, 0, 1]", "[0, 0, 0]"], ["[1. 0. 1.]", "[0. 0. 0.]"]])
def test_read_examples_decodes_indicator_vectors(tmp_path, cells):
    path = write_labels(tmp_path, cells)
    assert read_examples(path, multi_label=True).labels == [(0, 2), ()]
    assert read_examples(path, multi_label=True, classes=list("zyx")).labels == [("z", "x"), ()]
    with pytest.raises(InputError, match="length 3, but there are 2 classes"):
        read_examples(path, multi_label=True, classes=list("zy"))
    with pytest.raises(InputError, match="--multi-label"):
        read_examples(path)


@pytest.mark.parametrize(("on", "off"), [("1", "0"), ("1", ""), ("x", ""), ("TRUE", "FALSE")])
def test_read_examples_reads_one_column_per_label(tmp_path, on, off):
    columns = {"billing": [on, on, off, off], "late delivery": [off, on, on, off]}
    path = write_columns(tmp_path / "rows.csv", text=TEXTS[:4], **columns)
    for label in (None, list(columns)):
        assert read_examples(path, label=label, multi_label=True).labels == LABEL_SETS
        with pytest.raises(InputError, match="--multi-label"):
            read_examples(path, label=label)


def test_read_examples_rejects_invalid_indicator_value(tmp_path):
    path = write_columns(tmp_path / "rows.csv", text=TEXTS, a=[1, 0] * 4, b=[0, 1, 11, 1, 0, 1, 0, 0])
    with pytest.raises(InputError, match="row 4 has '11' in the 0/1 column 'b'"):
        read_examples(path, label=["a", "b"], multi_label=True)


def test_read_examples_unites_columns_of_label_names(tmp_path):
    columns = {"first": ["billing", "billing", "", ""], "second": ["", "late delivery", "late delivery", ""]}
    path = write_columns(tmp_path / "rows.csv", text=TEXTS[:4], **columns)
    assert read_examples(path, label=list(columns), multi_label=True).labels == LABEL_SETS


def test_read_examples_accepts_binary_coders(tmp_path):
    path = write_columns(tmp_path / "rows.csv", text=TEXTS[:4], ann=[1, 1, 1, 0], bob=[1, 1, 0, 0])
    assert read_examples(path, label=["ann", "bob"]).coder_labels == {
        "ann": list("1110"),
        "bob": list("1100"),
    }


def test_read_examples_reads_blank_as_negative_except_in_sheets(tmp_path):
    path = write_labels(tmp_path, ["1", "", "1", ""])
    assert read_examples(path).labels == list("1010")
    explicit = write_labels(tmp_path, ["1", "0", ""], "explicit.csv")
    assert read_examples([explicit, path]).labels == list("1011")
    sheet = write_columns(tmp_path / "sheet.csv", text=TEXTS[:2], label=["1", ""], source_row=[2, 3])
    assert read_examples([path, sheet]).labels == list("10101")


def test_read_examples_distinguishes_none_from_unlabelled_in_sheets(tmp_path):
    path = write_columns(
        tmp_path / "sheet.csv", text=TEXTS[:3], label=["a; b", "", "None"], source_row=[2, 3, 4]
    )
    examples = read_examples(path, multi_label=True)
    assert (examples.rows, examples.labels) == ([(TEXTS[0],), (TEXTS[2],)], [("a", "b"), ()])


def test_read_examples_reads_class_label_names_unless_classes_are_indices(tmp_path):
    features = {"area": {"_type": "ClassLabel", "names": ["late", "lost"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"text": TEXTS[:4], "area": [1, -1, 0, 1]}, metadata=metadata)
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    assert read_examples(tmp_path / "rows.parquet").labels == ["lost", "late", "lost"]
    assert read_examples(tmp_path / "rows.parquet", classes=[0, 1]).labels == [1, 0, 1]


@settings(derandomize=True, max_examples=50)
@given(
    st.lists(st.text("ab #,|é", min_size=1).filter(str.strip), max_size=4),
    st.sampled_from([json.dumps, repr]),
)
def test_parse_label_cell_inverts_printed_lists(labels, format_labels):
    assert parse_label_cell(format_labels(labels), set()) == labels
