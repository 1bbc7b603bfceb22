"""Tests of the selection of text and label columns."""

import pytest
from support.tables import LABELS, OTHER_TEXTS, TEXTS, write_columns

from prefer.core.errors import InputError
from prefer.tables import read_examples, read_rows

SITES = ["North", "North", "South", "Harbour"] * 2
QUESTIONS = ["What was the main reason for your contact with our support team today?"] * 3
QUESTIONS = [*QUESTIONS, *["Is there anything at all that we could have done better for you today?"] * 5]
TAGGED_TITLES = [f"[{label}] {text}" for label, text in zip(LABELS, OTHER_TEXTS, strict=True)]


@pytest.mark.parametrize(
    ("columns", "fields", "label"),
    [
        ({"title": OTHER_TEXTS, "body": TEXTS, "label": LABELS}, ("title", "body"), "label"),
        ({"premise": QUESTIONS, "hypothesis": TEXTS, "label": LABELS}, ("premise", "hypothesis"), "label"),
        ({"sentence1": OTHER_TEXTS, "sentence2": TEXTS, "y": LABELS}, ("sentence1", "sentence2"), "y"),
        (
            {"content": TEXTS, "age": list("aabbaabb"), "type": [0, 1] * 4, "typeName": LABELS},
            ("content",),
            "typeName",
        ),
        (
            {"ProjectID": [1, 1, 2, 2] * 2, "Wish": TEXTS, "class": LABELS, "is_billing": [1, 0] * 4},
            ("Wish",),
            "class",
        ),
        ({"Wish": TEXTS, "notes": OTHER_TEXTS, "Team": LABELS}, ("Wish",), "Team"),
        ({"body": TEXTS, "title": TAGGED_TITLES, "label": LABELS}, ("body",), "label"),
        (
            {"Wish": TEXTS, "description": ["About money", "About the post"] * 4, "label": LABELS},
            ("Wish",),
            "label",
        ),
        (
            {
                "text": TEXTS,
                "prediction": LABELS[::-1],
                "prediction_status": ["ok", "unsure"] * 4,
                "mine": LABELS,
            },
            ("text",),
            "mine",
        ),
        ({"v1": LABELS, "v2": TEXTS}, ("v2",), "v1"),
        ({"text": TEXTS, "Outcome": LABELS}, ("text",), "Outcome"),
        ({"Poll question": QUESTIONS, "Poll answer": TEXTS, "label": LABELS}, ("Poll answer",), "label"),
        ({"Question": QUESTIONS, "Response": list("abcdefgh"), "label": LABELS}, ("Response",), "label"),
        ({"Question": QUESTIONS, "What they said": TEXTS, "label": LABELS}, ("What they said",), "label"),
    ],
)
def test_read_examples_infers_unambiguous_columns(tmp_path, columns, fields, label):
    examples = read_examples(write_columns(tmp_path / "rows.csv", **columns))
    assert (examples.fields, examples.label_columns, examples.labels) == (fields, (label,), LABELS)
    assert all(repr(name) in examples.notes[-1] for name in (*fields, label))


@pytest.mark.parametrize("labels", [["positive", "negative"] * 4, ["1", "0"] * 4])
def test_read_examples_infers_label_column_from_typical_values(tmp_path, labels):
    assert read_examples(write_columns(tmp_path / "rows.csv", Review=TEXTS, Liked=labels)).labels == labels


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": TEXTS, "b": OTHER_TEXTS, "label": LABELS}, "Name it with --text"),
        ({"text": TEXTS, "colour": list("aabbaabb"), "size": LABELS}, "Name it with --label"),
        ({"text": TEXTS, "prediction": LABELS, "suggestion": LABELS}, "Name it with --label"),
        ({"Ward": SITES, "Comment": TEXTS}, "Name it with --label"),
        ({"Customer type": SITES, "Comment": TEXTS}, "Name it with --label"),
        ({"Year": [2025, 2026] * 4, "Comment": TEXTS}, "Name it with --label"),
        ({"text": TEXTS, "Money": [1, 1, 0, 0] * 2, "Post": [1, 0] * 4}, "--multi-label"),
        ({"text": TEXTS}, "only one column"),
    ],
)
def test_read_examples_lists_columns_if_ambiguous(tmp_path, columns, message):
    with pytest.raises(InputError, match=message) as error:
        read_examples(write_columns(tmp_path / "rows.csv", **columns))
    assert "Please look into my card" in str(error.value)


def test_read_examples_resolves_names_before_positions(tmp_path):
    path = write_columns(tmp_path / "rows.csv", **{"3": TEXTS, "text": OTHER_TEXTS, "label": LABELS})
    assert read_examples(path, text=["3", "2"], label="LABEL").rows[0] == (TEXTS[0], OTHER_TEXTS[0])
    with pytest.raises(InputError, match="no column 'txet'"):
        read_examples(path, text=["txet"])
    with pytest.raises(InputError, match="both the text and the label"):
        read_examples(path, text=["label"], label="label")


def test_read_examples_resolves_survey_questions(tmp_path):
    import_ids = ['{"ImportId":"QID4_TEXT"}', '{"ImportId":"QID7"}']
    path = write_columns(
        tmp_path / "rows.csv", Q4=["Why?", import_ids[0], *TEXTS], Q7=["Which team?", import_ids[1], *LABELS]
    )
    examples = read_examples(path, text=["why?"], label="Which team?")
    assert (examples.rows[0], examples.labels) == ((TEXTS[0],), LABELS)


def test_read_rows_follows_classifier_fields(tmp_path):
    path = write_columns(tmp_path / "rows.csv", Body=TEXTS, title=OTHER_TEXTS)
    assert read_rows(path, fields=("title", "body")).rows[0] == (OTHER_TEXTS[0], TEXTS[0])
    assert read_rows(path, fields=("title", "body"), text=["body", "title"]).rows[0] == (
        OTHER_TEXTS[0],
        TEXTS[0],
    )
    with pytest.raises(InputError, match="reads 2 columns: 'premise', 'hypothesis'"):
        read_rows(path, fields=("premise", "hypothesis"))
    result = read_rows(write_columns(tmp_path / "other.csv", id=range(8), message=TEXTS), fields=("text",))
    assert result.fields == ("text",)
    assert "text from 'message' (in place of 'text')" in result.notes[-1]


@pytest.mark.parametrize(
    "values", [[str(700 + i) for i in range(8)], [f"INC-0{i}4f2" for i in range(8)], ["open", "closed"] * 4]
)
def test_read_rows_rejects_field_column_that_holds_no_text(tmp_path, values):
    path = write_columns(tmp_path / "rows.csv", Case=values, Message=TEXTS)
    with pytest.raises(InputError, match="Name the text column with --text"):
        read_rows(path, fields=["case"])
    assert read_rows(path, fields=["case"], text=["Case"]).rows[0] == (values[0],)


@pytest.mark.parametrize(("name", "format_labels"), [("rows.csv", "; ".join), ("rows.jsonl", list)])
@pytest.mark.parametrize(("column", "classes"), [("Tags", None), ("Marked", list("abcd"))])
def test_read_examples_counts_single_labels_to_infer_multi_label_column(
    tmp_path, name, format_labels, column, classes
):
    label_sets = [tuple(labels) for labels in ("a", "ab", "bc", "cd", "ad", "abc", "bd", "acd")]
    path = write_columns(tmp_path / name, site=SITES, text=TEXTS, **{column: map(format_labels, label_sets)})
    examples = read_examples(path, classes=classes, multi_label=True)
    assert (examples.label_columns, examples.labels) == ((column,), label_sets)
