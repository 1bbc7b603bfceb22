import json
from collections import namedtuple
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from prefer.core.errors import InputError
from prefer.core.task import Task
from prefer.tables import write_table
from prefer.tables.synthetic import build_synthetic_records, get_synthetic_columns, read_synthetic_examples

Example = namedtuple("Example", "row class_indices reason round_index")
TASK = Task("Which team?", ("Message",), ("billing", "bug_report"), ("", ""))
MULTI_LABEL_TASK = replace(TASK, is_multi_label=True)
TEXTS = ["I paid twice, why?", 'The "Save" button fails', "Refund me"]
LABELS = ["billing", "bug_report", "billing"]
CSV = """\
"text","label"
"I paid twice, why?","billing"
"The ""Save"" button fails","bug report"
Refund me,Billing
"""
TSV = "Text\tLabel\n" + "".join(f"{text}\t{label}\n" for text, label in zip(TEXTS, LABELS, strict=True))
MARKDOWN = "| # | **Ticket** | **Label** |\n|---|:--|---|\n" + "".join(
    f"| {index} | {text} | `{label}` |\n"
    for index, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
)
OBJECTS = [{"label": label, "text": text} for text, label in zip(TEXTS, LABELS, strict=True)]
TABLES = {
    "csv": CSV,
    "headerless": CSV.partition("\n")[2],
    "tsv": TSV,
    "markdown": MARKDOWN,
    "json": json.dumps(OBJECTS, indent=2),
    "json_wrapper": json.dumps({"examples": OBJECTS}),
    "json_lines": "\n".join(map(json.dumps, OBJECTS)),
}


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, task=TASK, name="response.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_synthetic_examples(tmp_path / name, task, answers=["billing", "bug report"])

    return write_and_read


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    "template",
    [
        "{}",
        "```csv\n{}\n```",
        "Sure, here are the examples:\n\n```\n{}\n```\n\nLet me know, and I can write more!\n",
        "Sure, here they are:\n{}\n\nNeed more, or shorter ones?",
    ],
)
def test_read_synthetic_examples_finds_table_in_response(read_text, table, template):
    examples = read_text(template.replace("{}", TABLES[table]))
    assert (examples.rows, examples.labels) == ([(text,) for text in TEXTS], LABELS)
    assert "unusable" not in " ".join(examples.notes)


def test_read_synthetic_examples_joins_tables_and_counts_prose(read_text):
    examples = read_text(
        f"Part one:\n```\n{CSV}```\nMore:\n```\nStill broken,bug report\n```\nAnd:\n\n{MARKDOWN}"
    )
    assert examples.labels == [*LABELS, "bug_report", *LABELS]
    assert examples.notes == ["Skipped 3 lines of response.txt outside its tables (line 1, 8, 12)."]


@pytest.mark.parametrize(
    "text",
    [
        f'```csv\n{CSV}"The invoice is wr',
        f'{CSV}"The invoice is wrong","bil',
        f"{CSV}The invoice is wrong,bil",
        f'{CSV}"The invoice is wr\n\n',
        f"{MARKDOWN}| 4 | The invoice is wr",
        json.dumps(OBJECTS, indent=1)[:-2] + ',\n {"label": "billing", "text": "The inv',
        json.dumps({"examples": [*OBJECTS, OBJECTS[0]]})[:-9],
    ],
)
def test_read_synthetic_examples_reports_truncated_row(read_text, text):
    examples = read_text(text)
    assert examples.labels == LABELS
    assert "Left out 1 unusable row" in " ".join(examples.notes)


def test_read_synthetic_examples_continues_after_unclosed_quote(read_text):
    examples = read_text(f'{CSV}"The invoice is wr\n"Two\nlines","billing"\n')
    assert examples.rows[3:] == [("Two\nlines",)]


def test_read_synthetic_examples_locates_each_unusable_row(read_text):
    notes = " ".join(read_text(f"{CSV}Hello,sales\n,billing\nNo label,\n", name="examples.csv").notes)
    assert "the label is not a class (row 5: 'sales')" in notes
    assert "the text is empty (row 6)" in notes
    assert "exactly one label (row 7)" in notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No synthetic example"),
        ("I cannot help with that.\nSorry, really.", "No synthetic example"),
        ("text,label\nHello there,sales\nGoodbye now,legal\n", "not classes: 'sales', 'legal'"),
    ],
)
def test_read_synthetic_examples_rejects_file_without_examples(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


def test_read_synthetic_examples_matches_several_fields_by_name_or_position(read_text):
    task = replace(TASK, fields=("subject", "body"))
    for text in ("body,label,subject\nb,billing,s\n", "id,title,text,team\n1,s,b,billing\n"):
        assert read_text(text, task).rows == [("s", "b")]


@pytest.mark.parametrize(
    "text",
    [
        'Here:\n```\ntext,label\nBoth,"billing; bug report"\nThanks,none\nRefund me,billing\n```',
        "text,billing,bug_report\nBoth of them,1,1\nThanks a lot,0,0\nRefund me,1,0\n",
    ],
)
def test_read_synthetic_examples_reads_label_sets(read_text, text):
    assert read_text(text, MULTI_LABEL_TASK).labels == [("billing", "bug_report"), (), ("billing",)]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "jsonl", "parquet"])
@pytest.mark.parametrize(
    "task",
    [
        TASK,
        MULTI_LABEL_TASK,
        replace(TASK, fields=("reason",), labels=(0, 1)),
        replace(TASK, fields=("label",)),
    ],
)
def test_saved_examples_round_trip(tmp_path, suffix, task):
    rows = [("=SUM(A1) fails",), ('Zoë said "no",\ntwice',), ("@shop refund",)]
    examples = [Example(row, (k % 2,), f"Reason {k}.", k) for k, row in enumerate(rows)]
    path = tmp_path / f"examples.{suffix}"
    write_table(path, get_synthetic_columns(task), build_synthetic_records(task, examples))
    result = read_synthetic_examples(path, task)
    labels = [task.labels[k % 2] for k in range(3)]
    assert result.labels == ([(label,) for label in labels] if task.is_multi_label else labels)
    assert (result.rows, result.round_indices) == (rows, [0, 1, 2])
    assert result.reasons == ["Reason 0.", "Reason 1.", "Reason 2."]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(sorted(TABLES)), st.integers(0, 250))
def test_read_synthetic_examples_never_returns_truncated_text(read_text, table, length):
    try:
        examples = read_text(f"Here you go:\n```\n{TABLES[table][:length]}")
    except InputError:
        return
    assert examples.rows == [(text,) for text in TEXTS[: len(examples.rows)]]


def test_read_synthetic_examples_rejects_labels_that_are_objects(read_text):
    with pytest.raises(InputError, match="labels that are not classes"):
        read_text('{"text": "Refund me", "label": {"billing": 1}}\n', name="examples.jsonl")
