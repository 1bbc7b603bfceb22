"""Delimiters, quoting, plain text and fastText."""

import csv

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.table_files import ROWS, format_csv, read_cells, read_pairs, write_file

from prefer.core.errors import InputError

DIALECTS = {
    "semicolons.csv": format_csv(delimiter=";"),
    "bars.csv": format_csv(delimiter="|"),
    "tabs.txt": format_csv(delimiter="\t"),
    "commas.txt": format_csv(),
    "single-quotes.csv": format_csv(quotechar="'", quoting=csv.QUOTE_ALL),
    "few-single-quotes.csv": format_csv(quotechar="'"),
    "crlf.csv": format_csv(lineterminator="\r\n"),
    "cr.csv": format_csv(lineterminator="\r"),
    "unicode-text.txt": format_csv(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "excel-hint.csv": "sep=;\n" + format_csv(delimiter=";"),
    "spaces.csv": "text, label\n" + "".join(f'"{text}", {label}\n' for text, label in ROWS),
    "fasttext.txt": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
    "fasttext-suffix.train": "".join(f"{text}\t__label__{label}\n" for text, label in ROWS),
}
CELL = st.text(st.sampled_from(list("ab é,;|\t\"'\n\r\\=\x85")), max_size=12).map("some words {} here".format)


@pytest.mark.parametrize("name", DIALECTS)
def test_read_delimited_table_detects_the_dialect(tmp_path, name):
    assert read_pairs(write_file(tmp_path / name, DIALECTS[name])) == ROWS


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_read_delimited_table_keeps_quoted_lines_that_resemble_rows(tmp_path, delimiter):
    rows = [(str(number), text.replace(",", "")) for number, (text, _) in enumerate(ROWS)]
    rows.insert(4, ("9", f"Steps that fail\n1{delimiter} sign in\n2{delimiter} press export"))
    assert (
        read_cells(write_file(tmp_path / "a.csv", format_csv(rows, ("id", "text"), delimiter=delimiter)))
        == rows
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], derandomize=True)
@given(
    st.lists(CELL, min_size=2, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_read_delimited_table_inverts_csv_writer(tmp_path, cells, delimiter, quoting):
    rows = [(cell, "yes" if index % 2 else "no") for index, cell in enumerate(cells)]
    content = format_csv(rows, delimiter=delimiter, quoting=quoting, lineterminator="\r\n")
    assert read_cells(write_file(tmp_path / "a.csv", content)) == rows


def test_read_delimited_table_accepts_a_sample_that_ends_inside_a_cell(tmp_path):
    rows = [(f"first line {index}\n\nthird, last", "ab"[index % 2]) for index in range(500)]
    assert read_cells(write_file(tmp_path / "a.csv", format_csv([("short\ntext", "a"), *rows])))[1:] == rows


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("row_count", [6, 1500])
@pytest.mark.parametrize("stray_count", [1, 4, 7])
def test_read_delimited_table_reads_stray_quotes_of_an_unquoted_file(
    tmp_path, delimiter, row_count, stray_count
):
    rows = [(f"an ordinary film number {index}", str(index % 2)) for index in range(row_count)]
    rows += [
        ('"It opens and never closes', "0"),
        ("in between\x85 the two", "1"),
        ('it closes"', "0"),
        ('a 12" record', "1"),
        ('"Quoted" at first', "0"),
        ('"And one at the end', "1"),
        ("last one", "0"),
    ][:stray_count]
    assert (
        read_cells(write_file(tmp_path / "a.csv", "".join(delimiter.join(row) + "\n" for row in rows)))
        == rows
    )


def test_read_delimited_table_reads_backslash_escapes(tmp_path):
    path = write_file(tmp_path / "a.csv", format_csv() + '"He said \\"no\\", twice",billing\n')
    assert read_cells(path) == [*ROWS, ('He said "no", twice', "billing")]


@pytest.mark.parametrize(
    "line", ['"He said "no" to me, twice",billing\n', '"Never closed,billing\nNext,billing\n']
)
def test_read_delimited_table_names_the_malformed_line_of_a_quoted_file(tmp_path, line):
    with pytest.raises(InputError, match=r"a\.csv line 8 cannot be read: a quoted cell is not closed"):
        read_cells(write_file(tmp_path / "a.csv", format_csv() + line))


def test_read_delimited_table_passes_cells_through_as_text(tmp_path):
    rows = [
        ("agent 007", "007"),
        ("007", "NA"),
        (" nothing at all ", "None"),
        ("null", "7"),
        ("a\n\nb", "NA"),
    ]
    assert read_pairs(write_file(tmp_path / "a.csv", format_csv(rows))) == rows


@pytest.mark.parametrize(
    "lines",
    [
        ["Thanks", "Hello, world", '"Quoted" start, here', "one; two, three", "a | b, c"],
        ["Late, again", "Broken, sadly", "Fine, thanks"],
    ],
)
def test_read_delimited_table_reads_prose_as_one_row_per_line(tmp_path, lines):
    expected = [(line,) for line in lines]
    assert read_cells(write_file(tmp_path / "a.txt", "\n".join(lines))) == expected
    assert read_cells(write_file(tmp_path / "a.csv", "\n".join(["text", *lines]))) == expected


def test_read_delimited_table_lists_several_fasttext_labels(tmp_path):
    path = write_file(tmp_path / "a.txt", "__label__a __label__b Two, here\n\n__label__a One\nNone\n")
    assert read_cells(path) == [(["a", "b"], "Two, here"), ("a", "One"), ("", "None")]
