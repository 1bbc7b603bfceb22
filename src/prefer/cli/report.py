"""``prefer report``"""

from pathlib import Path
from typing import Any

import click

from prefer.cli import options
from prefer.cli.console import open_runtime, print_json, print_line, print_lines
from prefer.cli.evaluate import build_evaluation_json, evaluate_file, exit_if_rows_failed
from prefer.core.atomic_write import check_output_path, write_atomically
from prefer.models.config import RuntimeConfig


@click.command()
@options.classifier_argument
@click.argument("test", type=options.PATH, required=False)
@options.output_options("PAGE.html", required=True)
@options.label_option
@options.read_options
@click.option(
    "--target-accuracy",
    type=options.FRACTION,
    default=0.9,
    metavar="A",
    help="Sets the confidence threshold.",
)
@options.synthetic_option
@options.json_option
@options.connection_options
def command(
    classifier_path: Path,
    test: Path | None,
    output: Path,
    overwrite: bool,
    target_accuracy: float,
    synthetic_path: Path | None,
    as_json: bool,
    connection: RuntimeConfig,
    **read_flags: Any,
) -> None:
    """Write a self-contained HTML report on a classifier's quality.

    It quotes the misclassified rows of TEST. Without TEST, it shows the fit's estimate and calls no model.

    \b
    Examples:
      prefer report tickets.prefer test.csv -o report.html
      prefer report tickets.prefer -o report.html
    """
    from prefer.classifier.serialization import load_classifier
    from prefer.cli.explain import read_synthetic_option
    from prefer.report import render_report

    inputs = filter(None, (classifier_path, test, synthetic_path))
    target = check_output_path(output, inputs, kind="report", overwrite=overwrite)
    classifier = load_classifier(classifier_path)
    synthetic = read_synthetic_option(synthetic_path, classifier)
    with open_runtime(connection) as models:
        if test is None:
            evaluation, page = None, render_report(classifier, synthetic=synthetic)
        else:
            examples, evaluation = evaluate_file(classifier, test, read_flags, models)
            page = render_report(
                classifier,
                evaluation,
                examples.rows,
                row_locations=examples.row_locations,
                usage=models.full_usage,
                target_accuracy=target_accuracy,
                synthetic=synthetic,
            )
        with (
            target.select_destination(is_complete=evaluation is None or evaluation.is_complete) as path,
            write_atomically(path, kind="report") as temporary_path,
        ):
            temporary_path.write_text(page, encoding="utf-8")
        if as_json:
            scores = build_evaluation_json(evaluation, target_accuracy) if evaluation else {"rows": 0}
            print_json(scores, output=str(path), usage=models.usage)
        elif evaluation:
            print_lines(*evaluation.notes, f"Wrote {path}. It quotes the misclassified test rows.")
        else:
            print_line(f"Wrote {path}.")
    if evaluation:
        exit_if_rows_failed(evaluation)
