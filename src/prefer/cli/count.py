"""The ``prefer count`` command."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from prefer import tables
from prefer.classifier.predictor import Predictor
from prefer.classifier.serialization import load_classifier
from prefer.cli import console, options
from prefer.cli.console import open_runtime, print_json, print_line, print_lines, print_notes, print_table
from prefer.core.atomic_write import check_output_path, write_atomically
from prefer.core.errors import InputError
from prefer.core.formatting import format_count
from prefer.core.results import Status
from prefer.counting.checked import CheckedSample, read_checked_sample
from prefer.counting.counter import BLANK_GROUP, DEFAULT_MARGIN, count_rows
from prefer.counting.page import format_table, render_page
from prefer.counting.results import Counts
from prefer.counting.tally import InputRow
from prefer.models.config import RuntimeConfig
from prefer.tables.column_selection import ColumnSelector
from prefer.tables.writer import FORMATS_BY_SUFFIX

_PAGE_SUFFIXES = (".html", ".htm")
_MARGIN_HELP = "Report how many checked rows give every share within M."


@click.command()
@options.classifier_argument
@options.input_argument
@options.path_option("--checked", help="A labelled random sample of INPUT, from prefer sample.")
@click.option("--by", metavar="COLUMN", help="Also count for each value of COLUMN.")
@options.output_options("OUTPUT", "A table (.csv, .xlsx) or a chart (.html).")
@click.option("--margin", type=options.FRACTION, default=DEFAULT_MARGIN, metavar="M", help=_MARGIN_HELP)
@options.min_confidence_option
@options.label_option
@options.read_options
@options.json_option
@options.connection_options
def command(
    classifier_path: Path,
    input_path: Path,
    checked: Path | None,
    by: str | None,
    output: Path | None,
    overwrite: bool,
    margin: float,
    min_confidence: float,
    label: tuple[str, ...],
    as_json: bool,
    connection: RuntimeConfig,
    **read_flags: Any,
) -> None:
    """Count each class in a file, corrected for the classifier's errors.

    With --checked, each count has a 95% interval. Without it, counts are raw and can be far off.

    \b
    Examples:
      prefer sample new.csv -n 200 --seed 1 -o checked.xlsx
      prefer count tickets.prefer new.csv --checked checked.xlsx
      prefer count tickets.prefer new.csv --checked checked.xlsx --by month -o counts.html
    """
    if output and output.suffix.lower() not in (suffixes := (*_PAGE_SUFFIXES, *FORMATS_BY_SUFFIX)):
        raise InputError(f"The output {output} has no known format. End its name with {', '.join(suffixes)}.")
    if checked == tables.STANDARD_STREAM:
        raise InputError("--checked cannot read standard input. Pass a file name.")
    inputs = filter(None, (classifier_path, input_path, checked))
    target = check_output_path(output, inputs, kind="counts", overwrite=overwrite) if output else None
    classifier = load_classifier(classifier_path)
    task = classifier.task
    sample = read_checked_sample(checked, task, read_flags["text"], label) if checked else CheckedSample()
    with open_runtime(connection) as models:
        with tables.open_rows(input_path, fields=task.fields, **read_flags) as source:
            print_notes(*source.notes, *sample.notes)
            predictor, rows = Predictor(classifier, models), _stream_rows(source, by)
            counts = count_rows(predictor, rows, sample, margin=margin, min_confidence=min_confidence)
        if target:
            with target.select_destination(is_complete=Status.BUDGET not in counts.statuses) as output:
                if output.suffix.lower() in _PAGE_SUFFIXES:
                    with write_atomically(output, kind="counts") as path:
                        path.write_text(render_page(counts, task, source.table.name, by), encoding="utf-8")
                else:
                    records = counts.to_records()
                    tables.write_table(output, list(records[0]), records, kind="counts")
        sample_command = None if checked else _build_sample_command(counts, input_path, source, read_flags)
        if as_json:
            output_name = output and str(output)
            print_json(
                counts.to_json(), sample_command=sample_command, output=output_name, usage=models.usage
            )
        else:
            _print_counts(counts, by, margin, sample_command)
            if output:
                print_line(f"Wrote {output}.")
    if any(Status(status).failed and status != Status.EMPTY for status in counts.statuses):
        raise SystemExit(console.FAILED_ROWS_EXIT_CODE)


def _stream_rows(source: tables.TextTable, by: str | None) -> Iterator[InputRow]:
    column = None if by is None else ColumnSelector(source.table).get_column(by)
    for record in source.table.records:
        number, cells, error = record
        group = ""
        if column and not error:
            group = tables.format_cell(column.read(cells)).strip() or BLANK_GROUP
        yield InputRow(number, source.extract_rows([record])[0], group, bool(error))


def _build_sample_command(counts: Counts, path: Path, source: tables.TextTable, flags: dict[str, Any]) -> str:
    """Use seed 1, because the default seed would draw a training sheet's rows again."""
    words = ["prefer", "sample", str(path)]
    for column in source.columns:
        words += ["--text", column.name]
    for name in ("sheet", "encoding"):
        words += [f"--{name}", flags[name]] if flags[name] else []
    return shlex.join([*words, "-n", str(counts.required_checked_count), "--seed", "1", "-o", "checked.xlsx"])


def _print_counts(counts: Counts, by: str | None, margin: float, sample_command: str | None) -> None:
    groups = [(f"\n{by} {name}", group) for name, group in counts.groups.items()]
    for title, group in [("Counts", counts), *groups]:
        print_line(f"{title}: {group.describe_basis()}", bold=True)
        headers, rows = format_table(group)
        print_table(headers, rows, range(1, len(headers)))
    print_lines("", *counts.notes)
    required_count = counts.required_checked_count or 0
    required_rows, goal = format_count(required_count, "checked row"), f"A margin of ±{100 * margin:g} points"
    if sample_command:
        print_line("Uncorrected counts can be far from the truth. To correct them, run")
        print_line(f"  {sample_command}", bold=True)
        print_line("Fill in its label column, then repeat this command with --checked checked.xlsx.")
        print_line(f"{goal} (--margin) takes about {required_rows}, and fewer with an accurate classifier.")
    elif required_count > counts.checked_count:
        print_line(f"{goal} (--margin) on the overall shares takes about {required_rows} in all.")
