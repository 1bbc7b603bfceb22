"""Format detection, and refusals that apply to every format."""

import io
import json
import sys
import zipfile
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.table_files import (
    OBJECTS,
    ROWS,
    format_csv,
    format_json_lines,
    read_cells,
    read_pairs,
    write_file,
)

from prefer.core.errors import InputError
from prefer.tables import read_examples, read_rows, reader


def test_open_table_reads_the_only_file_of_a_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/all.jsonl", format_json_lines(OBJECTS))
        archive.writestr("__MACOSX/._all.jsonl", "resource fork")
    assert read_pairs(tmp_path / "export.zip") == ROWS


def test_open_table_lists_the_files_of_a_larger_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("admin.jsonl", format_json_lines(OBJECTS))
        archive.writestr("guest.jsonl", format_json_lines(OBJECTS))
    with pytest.raises(InputError, match=r"zip archive of 2 files \('admin.jsonl', 'guest.jsonl'\)"):
        read_cells(tmp_path / "export.zip")


def test_open_table_streams_standard_input(monkeypatch):
    content = format_csv([("word " * 2000, "billing")] * 2000).encode()
    stream = io.BytesIO(content)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=stream))
    with reader.open_table(reader.STANDARD_STREAM) as table:
        assert stream.tell() < 0.6 * len(content)
        assert sum(1 for _ in table.records) == 2000


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150, derandomize=True)
@given(
    st.text("at,;\t\"' \n\r{}[]:1\x00é", max_size=40),
    st.sampled_from(["a.csv", "a.json", "a.jsonl", "a.txt"]),
)
def test_read_examples_reads_or_refuses_any_content(tmp_path, content, name):
    try:
        examples = read_examples([write_file(tmp_path / name, content)])
    except InputError as error:
        assert str(error)
    else:
        assert len(examples.rows) == len(examples.labels) == len(examples.row_locations) > 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "a," * 20_000, "more than 16,384 columns"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a text file"),
        ("a.xlsx", b"PK\x03\x04 truncated", "cannot be opened as a workbook"),
        ("a.parquet", "text,label", "cannot be read as Parquet"),
        ("a.json", json.dumps(OBJECTS)[:-30], "not valid JSON at item 6"),
        ("a.jsonl", format_json_lines(OBJECTS) + "{oops\n", "line 7 cannot be read"),
        ("a.json", "[" * 100_000, "nested more than 32"),
        ("a.jsonl", '{"a":' * 40 + "1" + "}" * 40, "nested more than 32"),
        ("a.jsonl", '{"text": ' + "1" * 5000 + "}", "digits"),
        ("a.csv", format_csv() + "x" * 1_000_001 + ",billing\n", "over 1,000,000 characters"),
        ("a.csv", format_csv() + '"' + "x\n" * 600_000 + '",billing\n', "over 1,000,000 characters"),
        ("a.csv", format_csv() + "late, again,delivery\n", r"a\.csv row 8 cannot be read: it has 3 cells"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_read_examples_names_the_cause_of_a_refusal(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_examples([write_file(tmp_path / name, content)])


def test_read_rows_refuses_a_missing_file_or_a_directory(tmp_path):
    for path in (tmp_path / "missing.csv", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_rows(path)
