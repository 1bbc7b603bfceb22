"""Builders and readers of small table files."""

import csv
import io
import json

import openpyxl

from prefer.tables import read_examples
from prefer.tables.reader import open_table
from prefer.tables.writer import write_extended_table

ROWS = [
    ("The café charged me twice, again", "billing"),
    ("My parcel hasn't come yet", "delivery"),
    ("Where is the invoice for March?", "billing"),
    ("The courier left it in the rain; it is ruined", "delivery"),
    ("Please refund the £20 fee", "billing"),
    ("Tracking has not moved for days", "delivery"),
]
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]


def format_csv(rows=ROWS, header=("text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows([header, *rows] if header else rows)
    return buffer.getvalue()


def format_json_lines(objects):
    return "".join(json.dumps(item) + "\n" for item in objects)


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_sheets(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def read_pairs(path, **options):
    """Return each labelled row as a tuple of its texts and its label."""
    examples = read_examples([path], **options)
    return [(*row, label) for row, label in zip(examples.rows, examples.labels, strict=True)]


def read_cells(path, **options):
    """Return each record as a tuple with one value per column."""
    with open_table(path, **options) as table:
        return [tuple(column.read(cells) for column in table.columns) for _, cells, _ in table.records]


def extend_file(path, output, value="billing", **options):
    """Copy ``path`` to ``output`` with the columns ``prediction`` (``value``) and ``number``."""
    with open_table(path, **options) as table, output.open("wb") as stream:
        rows = ((record, [value, record[0]]) for record in table.records)
        write_extended_table(stream, table, output, ["prediction", "number"], rows)
    return output
