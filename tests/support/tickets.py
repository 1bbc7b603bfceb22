"""Synthetic tickets that name their team, which is all that the mock model looks for."""

import csv
import random
from pathlib import Path

import openpyxl
import pytest

import prefer
from support.mock_server import MockResponse

TEAMS = ("account", "billing", "shipping")
_WORDS = ["please", "help", "today", "again", "order", "still", "week", "problem", "sorry", "about"]
_WORDS += ["yesterday", "urgent", "quick", "note"]


def generate_tickets(row_count, seed, ambiguous_fraction=0.0):
    """Return (text, team) pairs. ``ambiguous_fraction`` of the texts name no team."""
    generator, tickets = random.Random(seed), []
    for index in range(row_count):
        team = TEAMS[index % 3]
        words = generator.sample(_WORDS, 5) + ([] if generator.random() < ambiguous_fraction else [team])
        tickets.append((" ".join(generator.sample(words, len(words))), team))
    return tickets


def generate_texts(row_count, seed, ambiguous_fraction=0.0):
    return list(dict.fromkeys(text for text, _ in generate_tickets(row_count, seed, ambiguous_fraction)))


def write_unlabeled(cli, texts, name="unlabeled.csv"):
    cli.write_csv(name, ["ticket"], [[text] for text in texts])
    return name


def load_estimator(cli, name, **params):
    return prefer.PreferClassifier.load(name, base_url=cli.server.url, **params)


def fill_labels(name, labels):
    """Enter ``labels`` in the first rows of a CSV or Excel sheet."""
    if name.endswith(".xlsx"):
        workbook = openpyxl.load_workbook(name)
        column_number = [cell.value for cell in workbook.active[1]].index("label") + 1
        for row_number, label in enumerate(labels, 2):
            workbook.active.cell(row_number, column_number, label)
        workbook.save(name)
        return
    with Path(name).open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    for row, label in zip(rows, labels, strict=False):
        row[header.index("label")] = label
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def read_drop_down(name):
    """Return the cell range and the choices of a workbook's only drop-down list."""
    workbook = openpyxl.load_workbook(name)
    (validation,) = workbook.active.data_validations.dataValidation
    if validation.formula1.startswith('"'):
        return str(validation.sqref), validation.formula1.strip('"').split(",")
    sheet_name, cell_range = validation.formula1.split("!")
    cells = workbook[sheet_name.strip("'")][cell_range.replace("$", "")]
    return str(validation.sqref), [cell.value for (cell,) in cells]


@pytest.fixture
def fitted_teacher(cli):
    """Write train.csv and teacher.prefer. The server's content filter rejects rows that say "blocked"."""
    filtered_response = MockResponse(content="", finish_reason="content_filter")
    cli.server.override = lambda request: filtered_response if "blocked" in request.text else None
    cli.write_csv("train.csv", ["ticket", "team"], generate_tickets(18, seed=0))
    cli.fit_classifier("train.csv", output="teacher.prefer")
    cli.server.requests.clear()
