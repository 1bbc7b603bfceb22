"""The ``prefer review`` command."""

import os
import shlex
import subprocess
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from prefer import tables
from prefer.classifier.predictor import Predictor
from prefer.classifier.serialization import load_classifier
from prefer.cli import options
from prefer.cli.console import open_runtime, print_json, print_line, print_lines, print_notes
from prefer.core.atomic_write import check_output_path
from prefer.core.formatting import format_count
from prefer.models.config import RuntimeConfig
from prefer.review.selection import DEFAULT_LIMIT, DEFAULT_ROW_COUNT, review_rows
from prefer.review.sheets import LABEL_COLUMN, write_review_sheet
from prefer.tables.writer import get_output_format

_PER_RUN_FIELDS = ("max_cost", "max_calls")


@click.command()
@options.classifier_argument
@click.argument("unlabeled", type=options.PATH)
@options.sheet_options(DEFAULT_ROW_COUNT)
@options.count_option("--limit", default=DEFAULT_LIMIT, help="Score at most N random rows.")
@options.read_options
@options.json_option
@options.connection_options
def command(
    classifier_path: Path,
    unlabeled: Path,
    output: Path,
    overwrite: bool,
    row_count: int,
    seed: int,
    limit: int,
    as_json: bool,
    connection: RuntimeConfig,
    **read_flags: Any,
) -> None:
    """Write a sheet of the rows most worth labelling next.

    Fill in its label column: a suggestion never counts as a label.

    \b
    Examples:
      prefer review tickets.prefer new.csv -o sheet.xlsx
      prefer fit train.csv sheet.xlsx --from tickets.prefer -o tickets.refit.prefer
    """
    get_output_format(output)
    target = check_output_path(output, [classifier_path, unlabeled], kind="review", overwrite=overwrite)
    classifier = load_classifier(classifier_path)
    source = tables.read_rows(unlabeled, fields=classifier.task.fields, **read_flags)
    print_notes(*source.notes)
    with open_runtime(connection) as models:
        result = review_rows(Predictor(classifier, models), source.rows, row_count, limit=limit, seed=seed)
        with target.select_destination(is_complete=not result.sample.is_budget_exhausted) as path:
            write_review_sheet(path, classifier.task, result.candidates, source.row_numbers)
        is_student = classifier.record.method == "student"
        refit_command = _format_refit_command(path, classifier_path, is_student, connection)
        row_count, scored_count = len(result.candidates), len(result.sample.rows)
        if as_json:
            counts = {
                "rows": row_count,
                "scored": scored_count,
                "failed": sum(result.sample.failures.values()),
            }
            print_json(
                counts, notes=result.notes, output=str(path), refit_command=refit_command, usage=models.usage
            )
            return
        print_lines(*result.notes)
        written_rows = format_count(row_count, "row")
        print_line(f"Wrote {written_rows} to {path}, selected from {scored_count:,}.", bold=True)
        if classifier.task.is_multi_label:
            print_line("Separate several labels with '; ', and type 'none' where no label applies.")
        placeholders = "your training files as TRAIN"
        if is_student:
            placeholders += " and the student's teacher as TEACHER"
        print_line(
            f"Fill in its '{LABEL_COLUMN}' column, then run this with {placeholders}:\n  {refit_command}"
        )


def _format_refit_command(
    sheet_path: Path, classifier_path: Path, is_student: bool, connection: RuntimeConfig
) -> str:
    """Repeat the connection flags, which no file sets. A student names no model, so it needs its teacher."""
    source = "TEACHER" if is_student else _format_path(classifier_path)
    arguments = ["prefer", "fit", "TRAIN", _format_path(sheet_path), "--from", source]
    for name, value in asdict(connection).items():
        if name not in _PER_RUN_FIELDS and value != getattr(RuntimeConfig, name):
            text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            arguments += ["--no-cache"] if name == "cache" else [f"--{name.replace('_', '-')}", text]
    arguments += ["-o", _format_path(classifier_path.with_stem(f"{classifier_path.stem}.refit"))]
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


def _format_path(path: Path) -> str:
    """Keep a name that starts with a hyphen from being parsed as an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)
