"""Tests of the class file."""

import pytest
from support.tables import write_columns

from prefer.core.errors import InputError
from prefer.tables import read_classes

DEFINITION = "Anything that concerns money which we charge or owe.\nIncludes: refunds, fees"
CODEBOOK = {"billing": DEFINITION.replace("\n", " "), "feedback": "Praise, ideas and complaints", "other": ""}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a: first one\n\nb\n", {"a": "first one", "b": ""}),
        ("\ufeff0\tno: never\r\n1\tyes\r\n", {"0": "no: never", "1": "yes"}),
        ("# Teams\n- a - first\n- b:the second\n", {"a": "first", "b": "the second"}),
        ("LOC:city: a town\nHUM:ind\n-1\n", {"LOC:city": "a town", "HUM:ind": "", "-1": ""}),
        ("a: one - two\nb - c: three\n", {"a": "one - two", "b - c": "three"}),
        ("a: one, two\nb: three, four\n", {"a": "one, two", "b": "three, four"}),
        ("a: one\n  Includes: two\nb:\nThe rest.\n", {"a": "one Includes: two", "b": "The rest."}),
        ("a\nThe first.\nSee: b\n\nb\nThe rest.\n", {"a": "The first. See: b", "b": "The rest."}),
        ("# Codes\n## a\n\none\n## b\ntwo\n", {"a": "one", "b": "two"}),
        ("It was late.\nIt was lost.\n", {"It was late.": "", "It was lost.": ""}),
        ('Code;Definition\na;"one;\ntwo"\nb;three\n', {"a": "one; two", "b": "three"}),
    ],
)
@pytest.mark.parametrize("name", ["labels.txt", "labels.csv"])
def test_read_classes_parses_text(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    assert read_classes(tmp_path / name) == expected


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl"])
def test_read_classes_parses_codebook_table(tmp_path, suffix):
    definitions = [DEFINITION, CODEBOOK["feedback"], ""]
    path = write_columns(tmp_path / f"a.{suffix}", No=[1, 2, 3], Definition=definitions, Code=list(CODEBOOK))
    assert read_classes(path) == CODEBOOK


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_read_classes_keeps_first_row_without_header(tmp_path, suffix):
    columns = {"feedback": ["billing", "other"], CODEBOOK["feedback"]: [DEFINITION, ""]}
    assert read_classes(write_columns(tmp_path / f"a.{suffix}", **columns)) == CODEBOOK


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_read_classes_skips_header_of_single_column(tmp_path, suffix):
    assert read_classes(write_columns(tmp_path / f"a.{suffix}", Label=["a", "b"])) == {"a": "", "b": ""}


def test_read_classes_appends_other_columns_to_description(tmp_path):
    path = write_columns(
        tmp_path / "a.csv", Theme=["a", "b"], Example=["one", ""], Description=["First.", "Second."]
    )
    assert read_classes(path) == {"a": "First. Example: one", "b": "Second."}


@pytest.mark.parametrize(("content", "message"), [("a\nA\n", "twice"), ("a, b, c\n", "fewer than two")])
def test_read_classes_rejects_invalid_list(tmp_path, content, message):
    (tmp_path / "labels.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        read_classes(tmp_path / "labels.txt")
