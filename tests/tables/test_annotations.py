"""Tests of the exports of labelling tools."""

import pytest
from support.tables import LABELS, OTHER_TEXTS, TEXTS, write_columns, write_json_lines

from prefer.core.errors import InputError
from prefer.tables import read_examples


def build_annotation(user, **answers):
    results = [{"from_name": question, "value": value} for question, value in answers.items()]
    return {"completed_by": user, "result": results}


def write_label_studio(path, annotations):
    tasks = [
        {"data": {"text": text}, "annotations": items}
        for text, items in zip(TEXTS, annotations, strict=False)
    ]
    return write_json_lines(path, tasks)


def write_argilla(path, responses):
    suggestions = {"area": {"value": "billing", "score": 0.9}}
    records = [
        {"fields": {"post": text}, "suggestions": suggestions, "responses": items}
        for text, items in zip(TEXTS, responses, strict=False)
    ]
    return write_json_lines(path, records)


def test_read_examples_reads_label_studio_annotations_as_coders(tmp_path):
    first, second = (
        build_annotation(1, area={"choices": ["a"]}),
        build_annotation({"id": 2}, area={"choices": ["b"]}),
    )
    skipped = {**second, "was_cancelled": True}
    examples = read_examples(
        write_label_studio(tmp_path / "a.jsonl", [[first, second], [second], [skipped], [first, first]])
    )
    assert examples.labels == ["a", "b", "a"]
    assert examples.coder_labels == {
        "annotator 1": ["a", None, "a"],
        "annotator 2": ["b", "b", None],
        "annotator 1 (2)": [None, None, "a"],
    }


def test_read_examples_groups_label_studio_csv_rows_by_task(tmp_path):
    columns = {"id": [7, 7, 8], "annotator": [1, 2, 1], "annotation_id": [1, 2, 3], "label": ["a", "b", "b"]}
    examples = read_examples(write_columns(tmp_path / "a.csv", **columns, text=[TEXTS[0], *TEXTS[:2]]))
    assert examples.coder_labels == {"1": ["a", "b"], "2": ["b", None]}


def test_read_examples_names_taxonomy_paths_by_unambiguous_leaf(tmp_path):
    paths = [[["Post"], ["Post", "Late"]], [["Post", "Other"]], [["Money", "Other"]]]
    path = write_label_studio(
        tmp_path / "a.jsonl", [[build_annotation(1, area={"taxonomy": x})] for x in paths]
    )
    assert read_examples(path).labels == ["Late", "Post > Other", "Money > Other"]


def test_read_examples_requires_label_for_several_questions(tmp_path):
    annotations = [[build_annotation(1, area={"choices": [x]}, tone={"choices": ["calm"]})] for x in LABELS]
    path = write_label_studio(tmp_path / "a.jsonl", annotations)
    assert read_examples([path, path], label="area").labels == LABELS * 2
    with pytest.raises(InputError, match="several questions: 'area', 'tone'"):
        read_examples(path)


def test_read_examples_takes_majority_of_each_label_in_multi_label_export(tmp_path):
    annotations = [build_annotation(i, area={"choices": list(x)}) for i, x in enumerate(["ab", "bc", "bc"])]
    path = write_label_studio(tmp_path / "a.jsonl", [annotations, [], annotations[:2]])
    assert read_examples(path, multi_label=True).labels == [("b", "c"), ("a", "b")]


def test_read_examples_reads_submitted_argilla_responses(tmp_path):
    responses = [
        {"area": [{"value": "delivery", "user_id": "u1"}, {"value": "billing", "user_id": "u2"}]},
        {
            "area": [{"value": "billing", "user_id": "u2"}],
            "why": [{"value": OTHER_TEXTS[0], "user_id": "u2"}],
        },
        {"area": [{"value": "billing", "user_id": "u1", "status": "discarded"}]},
        {},
    ]
    examples = read_examples(write_argilla(tmp_path / "a.jsonl", responses))
    assert (examples.fields, examples.labels) == (("fields.post",), ["delivery", "billing"])
    assert examples.coder_labels == {"u1": ["delivery", None], "u2": ["billing", "billing"]}


def test_read_examples_rejects_argilla_suggestions(tmp_path):
    with pytest.raises(InputError, match=r"No row of a\.jsonl has a submitted response"):
        read_examples(write_argilla(tmp_path / "a.jsonl", [{}] * 8))


@pytest.mark.parametrize(("name", "format_list"), [("a.parquet", list), ("a.csv", repr)])
def test_read_examples_reads_flattened_argilla_export(tmp_path, name, format_list):
    lists = {
        "": (["a", "b"], ["b"]),
        ".users": (["u1", "u2"], ["u2"]),
        ".status": (["submitted", "draft"], ["submitted"]),
    }
    columns = {f"area.responses{suffix}": list(map(format_list, values)) for suffix, values in lists.items()}
    examples = read_examples(
        write_columns(tmp_path / name, text=TEXTS[:2], **columns, **{"area.suggestion": ["b", "a"]})
    )
    assert (examples.labels, examples.coder_labels) == (["a", "b"], {})


def test_read_examples_reads_prodigy_options_as_label_sets(tmp_path):
    answers = [("accept", ["a", "b"]), ("ignore", ["a"]), ("accept", [])]
    tasks = [{"text": text, "answer": x, "accept": y} for text, (x, y) in zip(TEXTS, answers, strict=False)]
    assert read_examples(write_json_lines(tmp_path / "a.jsonl", tasks), multi_label=True).labels == [
        ("a", "b"),
        (),
    ]
