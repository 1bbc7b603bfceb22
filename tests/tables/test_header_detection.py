"""Titles, missing headers and displaced headers."""

import pytest
from support.table_files import ROWS, format_csv, read_cells, read_pairs, write_file

TEXTS = [(text,) for text, _ in ROWS]
LAYOUTS = {
    "no-header.csv": format_csv(header=None),
    "no-header.txt": format_csv(header=None, delimiter="\t"),
    "label-first.csv": format_csv([row[::-1] for row in ROWS], header=None),
    "title.csv": "Tickets, March\n\n" + format_csv(),
    "adjacent-title.csv": "Tickets\n" + format_csv(header=("v2", "v1")),
    "padded-title.csv": "Tickets;\n;\n" + format_csv(delimiter=";"),
    "export-details.csv": "Exported by,Support team\nDate,2026-03-01\n\n" + format_csv(),
    "comments.txt": "# Source: Shop\n" + format_csv(header=None, delimiter="\t"),
    "totals.csv": format_csv([*ROWS, ("Total", "6")]),
    "concatenated.csv": format_csv(ROWS[:3]) + format_csv(ROWS[3:]),
    "displaced-header.csv": format_csv(ROWS[:3], header=None) + format_csv(ROWS[3:], ("tweet", "polarity")),
    "last-row-header.csv": format_csv([*ROWS, ("text", "label")], header=None),
    "failed-lookup.csv": format_csv([*ROWS, ("Not in the list of teams", "#N/A")]),
    "empty-rows.csv": "\n" + format_csv([*ROWS[:2], (), ("", ""), *ROWS[2:], ("", "")]) + "  \n",
    "index.csv": format_csv(
        [(index, "Shop", *row) for index, row in enumerate(ROWS)], ("", "Unnamed: 0", "Message", "Target")
    ),
    "unnamed-columns.csv": format_csv([(label, text, "", "") for text, label in ROWS], ("v1", "v2", "", "")),
    "spellings.csv": format_csv(
        [*ROWS[:4], (ROWS[4][0], " Billing"), (ROWS[5][0], "DELIVERY ")], (" Text ", "LABEL")
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_build_grid_table_finds_the_data_rows(tmp_path, name):
    assert read_pairs(write_file(tmp_path / name, LAYOUTS[name])) == ROWS


@pytest.mark.parametrize("text", ["Wrong size", "Help", "refund", "Billing question", "Cannot log in"])
def test_build_grid_table_keeps_a_short_first_text(tmp_path, text):
    assert read_cells(write_file(tmp_path / "a.csv", format_csv(TEXTS, (text,)))) == [(text,), *TEXTS]


@pytest.mark.parametrize("name", ["text", "Ticket", "Customer feedback", "Q7", "ticket_body", "Anliegen"])
def test_build_grid_table_recognizes_the_name_of_a_single_column(tmp_path, name):
    path = write_file(tmp_path / "a.csv", format_csv(TEXTS, (name,)))
    assert read_cells(path, expected_columns=["anliegen"]) == TEXTS


def test_build_grid_table_keeps_a_first_row_with_an_identifier(tmp_path):
    rows = [(f"T-{index}", text) for index, (text,) in enumerate([("Wrong size",), *TEXTS], 98)]
    assert read_cells(write_file(tmp_path / "a.csv", format_csv(rows, header=None))) == rows


def test_build_grid_table_skips_a_title_above_a_single_column(tmp_path):
    assert (
        read_cells(write_file(tmp_path / "a.csv", "March export\n\n" + format_csv(TEXTS, ("ticket",))))
        == TEXTS
    )


def test_build_grid_table_keeps_a_short_first_text_beside_an_empty_column(tmp_path):
    rows = [(text, "") for (text,) in [("Wrong size",), *TEXTS]]
    assert read_cells(write_file(tmp_path / "a.csv", format_csv(rows, header=None))) == rows
