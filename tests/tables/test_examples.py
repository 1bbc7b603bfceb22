"""Tests of reading labelled rows from one or more files."""

import pytest
from support.tables import LABELS, OTHER_TEXTS, TEXTS, write_columns

from prefer.core.errors import InputError
from prefer.tables import read_examples


def write_sheet(path, labels, label_column="label"):
    row_count = len(labels)
    texts = ["=A1 is wrong", *OTHER_TEXTS][:row_count]
    metadata = {"suggestion": ["billing"] * row_count, "source_row": range(4, 4 + row_count)}
    return write_columns(path, Wish=texts, **{label_column: labels}, **metadata)


def test_read_examples_reports_excluded_rows_and_conflicts(tmp_path):
    texts, labels = [*TEXTS, "no label yet", "", TEXTS[0].upper()], [*LABELS, " ", "billing", "delivery"]
    examples = read_examples(write_columns(tmp_path / "rows.csv", text=texts, label=labels))
    notes = " ".join(examples.notes)
    assert len(examples.rows) == 9
    assert examples.row_locations[-1] == "rows.csv row 12"
    assert "1 row with no label (rows.csv row 10)" in notes
    assert "1 row with no text (rows.csv row 11)" in notes
    assert "rows.csv row 2 is 'billing' and rows.csv row 12 is 'delivery'" in notes


def test_read_examples_resolves_labels_to_known_classes(tmp_path):
    path = write_columns(tmp_path / "rows.csv", text=TEXTS[:3], label=["1.0", " 0", "2"])
    assert read_examples(path, classes=[0, 1]).labels == [1, 0, "2"]
    path = write_columns(tmp_path / "rows.jsonl", text=TEXTS[:2], label=[True, False])
    assert read_examples(path, classes=["TRUE", "FALSE"]).labels == ["TRUE", "FALSE"]


def test_read_examples_keeps_integer_labels_of_json(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text(
        '{"text": "one", "label": 1.0}\n{"text": "two", "label": 0}\n{"text": "six", "label": 1.00}\n'
    )
    assert list(map(repr, read_examples(path).labels)) == ["1", "0", "1"]


def test_read_examples_accepts_one_row_per_declared_class(tmp_path):
    labels = [f"intent {i}" for i in range(12)]
    path = write_columns(
        tmp_path / "rows.csv", text=[f"what about number {i}" for i in range(12)], label=labels
    )
    assert read_examples(path, classes=labels).labels == labels


def test_read_examples_uses_default_label_only_if_present(tmp_path):
    path = write_columns(tmp_path / "rows.csv", text=TEXTS, label=LABELS, checked=LABELS[::-1])
    assert read_examples(path, default_label="checked").labels == LABELS[::-1]
    assert read_examples(path, default_label="absent").labels == LABELS


@pytest.mark.parametrize("name", ["review.csv", "review.xlsx"])
@pytest.mark.parametrize("column", ["label", "Team"])
def test_read_examples_appends_review_sheet_without_suggestions(tmp_path, name, column):
    first = write_columns(tmp_path / "first.jsonl", Team=LABELS, Wish=TEXTS)
    examples = read_examples(
        [first, write_sheet(tmp_path / name, ["Delivery", "", ""], column)], sheet="Tickets"
    )
    assert examples.rows[8:] == [("=A1 is wrong",)]
    assert examples.labels == [*LABELS, "delivery"]
    assert read_examples([first, write_sheet(tmp_path / name, [""] * 3, column)]).labels == LABELS


@pytest.mark.parametrize("value", ["delivrey", "parcel delivery"])
def test_read_examples_rejects_unknown_sheet_label(tmp_path, value):
    first = write_columns(tmp_path / "first.csv", Wish=TEXTS, Team=LABELS)
    sheet = write_sheet(tmp_path / "sheet.csv", ["billing", value])
    for paths in ([first, sheet], [sheet, first]):
        with pytest.raises(
            InputError, match=f"sheet.csv row 3 .*'{value}'.*nearest class: 'delivery'.*--labels"
        ):
            read_examples(paths)
    assert read_examples([first, sheet], classes=["billing", "delivery", value]).labels[-1] == value


def test_read_examples_rejects_only_near_misses_in_a_lone_sheet(tmp_path):
    labels = ["relevant", "relevant", "irrelevant", "level 1", "level 1", "level 2"]
    assert read_examples(write_sheet(tmp_path / "sheet.csv", labels)).labels == labels
    for value, nearest in (("relevnat", "relevant"), ("biling", "billing")):
        with pytest.raises(InputError, match=f"row 8 .*'{value}'.*'{nearest}'"):
            read_examples(write_sheet(tmp_path / "sheet.csv", [*labels, value]))


def test_read_examples_takes_sheet_text_from_columns_before_label(tmp_path):
    columns = {
        "Wish": TEXTS,
        "my notes": OTHER_TEXTS,
        "label": LABELS,
        "body": OTHER_TEXTS,
        "source_row": range(8),
    }
    assert read_examples(write_columns(tmp_path / "sheet.csv", **columns)).fields == ("Wish",)


def test_read_examples_takes_majority_of_coders(tmp_path):
    coders = {"ann": ["a", "a", "", "b", ""], "bob": ["b", "b", "B", "b", ""], "cy": ["b", "", "", "b", ""]}
    first = write_columns(tmp_path / "rows.csv", text=TEXTS[:5], **coders)
    second = write_columns(tmp_path / "more.csv", text=TEXTS[5:7], label=["a", "b"])
    examples = read_examples([first, second], label=list(coders))
    assert examples.labels == ["b", "a", "b", "b", "a", "b"]
    assert examples.coder_labels["ann"] == ["a", "a", None, "b", None, None]
    assert examples.coder_labels["bob"] == ["b", "b", "b", "b", None, None]
    assert "disagree on 2 rows" in examples.notes[-1]
    assert "rows.csv row 3 (ann: 'a', bob: 'b')" in examples.notes[-1]
    assert read_examples(first, label="ann").coder_labels == {}
