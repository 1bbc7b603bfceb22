"""The ``prefer sample`` command."""

from pathlib import Path
from typing import Any

import click

from prefer import tables
from prefer.cli import options
from prefer.cli.console import print_json, print_line, print_lines
from prefer.core.formatting import format_count
from prefer.review.sheets import DEFAULT_SAMPLE_SIZE, LABEL_COLUMN, write_sample_sheet


@click.command()
@options.input_argument
@options.sheet_options(DEFAULT_SAMPLE_SIZE)
@options.path_option("--labels", "labels_path", help="The classes, for an Excel drop-down list.")
@options.read_options
@options.json_option
def command(
    input_path: Path,
    output: Path,
    row_count: int,
    seed: int,
    labels_path: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Write a random sheet of rows to label.

    Use another --seed for a test sheet, or it repeats the training sheet's rows.

    \b
    Examples:
      prefer sample tickets.csv --labels teams.txt -o train.xlsx
      prefer sample tickets.csv --labels teams.txt -n 200 --seed 1 -o test.xlsx
    """
    if labels_path and labels_path.resolve() == output.resolve():
        raise click.BadParameter(f"{output} is also the --labels file. Choose another name.", param_hint="-o")
    labels = tables.read_classes(labels_path, flags["encoding"]) if labels_path else ()
    result = write_sample_sheet(input_path, output, row_count, labels=labels, random_state=seed, **flags)
    row_count, population_size, path = len(result.source_rows), result.population_size, str(result.path)
    if as_json:
        print_json(
            rows=row_count, population_size=population_size, seed=seed, notes=result.notes, output=path
        )
        return
    print_lines(*result.notes)
    written_rows = format_count(row_count, "row")
    print_line(f"Wrote {written_rows} to {path}, drawn at random from {population_size:,}.", bold=True)
    print_line(f"Fill in its '{LABEL_COLUMN}' column, then pass it to prefer fit or prefer evaluate.")
    print_line("For --multi-label, separate labels with '; ', and type 'none' where no label applies.")
    print_line(f"For another sample of this file, such as a test sheet, use --seed {seed + 1}.")
