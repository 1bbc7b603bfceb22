"""JSON and JSON Lines."""

import json

import pytest
from support.table_files import OBJECTS, ROWS, format_json_lines, read_cells, read_pairs, write_file

from prefer.tables import read_examples, read_rows

LAYOUTS = {
    "array.json": json.dumps(OBJECTS, indent=1),
    "wrapped.json": json.dumps({"version": 1, "rows": OBJECTS}),
    "nested.json": json.dumps({"ok": True, "result": {"page": 1, "items": OBJECTS}}),
    "split.json": json.dumps({"columns": ["text", "label"], "data": ROWS}),
    "by-column.json": json.dumps({key: dict(enumerate(item[key] for item in OBJECTS)) for key in OBJECTS[0]}),
    "nan.json": json.dumps([{**item, "weight": float("nan")} for item in OBJECTS]),
    "lines.json": format_json_lines(OBJECTS),
    "LINES.JSONL": "\n" + format_json_lines(OBJECTS),
    "doccano.jsonl": format_json_lines(
        {"id": index, "text": text, "label": [label], "Comments": []}
        for index, (text, label) in enumerate(ROWS)
    ),
    "old-doccano.jsonl": format_json_lines(
        {"id": index, "data": text, "label": [label]} for index, (text, label) in enumerate(ROWS)
    ),
    "prodigy.jsonl": format_json_lines(
        {"text": text, "accept": [label], "answer": "accept"} for text, label in ROWS
    ),
    "spacy.jsonl": format_json_lines(
        {"text": text, "cats": {label: 1.0, "other": 0.0}} for text, label in ROWS
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_read_json_table_finds_the_rows(tmp_path, name):
    assert read_pairs(write_file(tmp_path / name, LAYOUTS[name])) == ROWS


def test_read_json_table_reads_an_array_across_blocks(tmp_path):
    items = [{"text": f"row {index} " + "x" * 20_000} for index in range(300)]
    assert read_cells(write_file(tmp_path / "a.json", json.dumps(items))) == [
        (item["text"],) for item in items
    ]


def test_read_json_table_replaces_a_lone_surrogate(tmp_path):
    path = write_file(tmp_path / "a.jsonl", '{"text": "cut \\ud83d"}\n{"text": "\\ud83d\\ude00"}\n')
    assert read_rows(path).rows == [("cut ?",), ("😀",)]


def test_read_examples_reads_label_studio_choices_and_dotted_paths(tmp_path):
    comment = {"type": "textarea", "value": {"text": ["I am sure"]}}
    tasks = [
        {
            "id": index,
            "annotations": [
                {"was_cancelled": True, "result": []},
                {"result": [comment, {"type": "choices", "value": {"choices": [label]}}]},
            ],
            "file_upload": "the first file of tickets.csv",
            "data": {"text": text},
        }
        for index, (text, label) in enumerate(ROWS)
    ]
    unlabelled_task = {"annotations": [], "data": {"text": "not done yet"}}
    path = write_file(tmp_path / "export.json", json.dumps([*tasks, unlabelled_task]))
    assert read_pairs(path) == ROWS
    assert read_pairs(path, text=["data.text"], label="annotations[1].result.1.value.choices.0") == ROWS


def test_read_examples_reads_prodigy_answers_as_binary_labels(tmp_path):
    answers = ["accept", "reject", "ignore"] * 2
    tasks = [
        {"text": text, "label": "BILLING", "answer": answer}
        for (text, _), answer in zip(ROWS, answers, strict=True)
    ]
    path = write_file(tmp_path / "a.jsonl", format_json_lines(tasks))
    assert read_examples([path]).labels == ["accept", "reject"] * 2
