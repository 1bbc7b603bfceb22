"""Time and peak memory of prefer predict by file size: python -m benchmarks.scale STUDENT.prefer TEXTS.csv"""

import tempfile
from itertools import cycle, islice, product
from pathlib import Path

import click

from benchmarks.markdown import format_table
from benchmarks.processes import measure_module
from prefer.classifier.serialization import load_classifier
from prefer.tables import read_rows, write_table

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("classifier_path", type=_EXISTING_FILE)
@click.argument("texts_path", type=_EXISTING_FILE)
@click.option("--format", "formats", multiple=True, default=("csv", "jsonl", "parquet"))
@click.option("--rows", "row_counts", type=click.IntRange(1), multiple=True, default=(100_000, 1_000_000))
def main(
    classifier_path: Path, texts_path: Path, formats: tuple[str, ...], row_counts: tuple[int, ...]
) -> None:
    """Label files that repeat the rows of TEXTS_PATH, each made distinct by its index."""
    fields, table = load_classifier(classifier_path).task.fields, []
    rows = read_rows(texts_path, fields=fields).rows
    for suffix, row_count in product(formats, row_counts):
        with tempfile.TemporaryDirectory() as directory:
            input_path = Path(directory, f"input.{suffix}")
            indexed_rows = enumerate(islice(cycle(rows), row_count))
            records = ([index, f"{row[0]} #{index}", *row[1:]] for index, row in indexed_rows)
            write_table(input_path, ["id", *fields], records)
            output_path = input_path.with_stem("output")
            result = measure_module("prefer", "predict", classifier_path, input_path, "-o", output_path)
        figures = result.seconds, result.cpu_seconds, result.peak_megabytes
        table.append([suffix, f"{row_count:,}", *(f"{figure:.1f}" for figure in figures)])
    click.echo(format_table(["Format", "Rows", "Seconds", "CPU seconds", "Peak MB"], table))


if __name__ == "__main__":
    main()
