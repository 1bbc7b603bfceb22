"""The ``prefer distill`` command."""

from pathlib import Path
from typing import Any

import click

from prefer import tables
from prefer.boosting.prompts import build_answers
from prefer.classifier.predictor import Predictor
from prefer.classifier.serialization import load_classifier, save_classifier
from prefer.cli import options
from prefer.cli.console import open_runtime, print_json, print_line
from prefer.core.atomic_write import check_output_path
from prefer.core.formatting import format_count
from prefer.distill.distillation import DEFAULT_LIMIT, MIN_ROW_COUNT, DistillationResult, distill_classifier
from prefer.models.config import RuntimeConfig
from prefer.tables.synthetic import SyntheticExamples, read_synthetic_examples


@click.command()
@options.classifier_argument
@click.argument("unlabeled", type=options.PATH)
@options.output_options("STUDENT", required=True)
@options.path_option("--train", multiple=True, help="Rows with true labels. Repeatable.")
@options.path_option("--synthetic", help="Examples from fit --save-synthetic.")
@click.option(
    "--embedder",
    default="auto",
    metavar="NAME",
    help="A sentence-embedding model, or none for speed and no torch. auto is the teacher's local one.",
)
@options.flag_option("--cascade", help="Keep the teacher for rows on which the student has a low margin.")
@options.read_options
@click.option("--label", metavar="COLUMN", multiple=True, help="The column of labels in the --train files.")
@click.option("--train-sheet", metavar="NAME", help="The sheet of the --train workbooks.")
@options.count_option(
    "--limit", type=click.IntRange(min=MIN_ROW_COUNT), default=DEFAULT_LIMIT, help="Label N random rows."
)
@options.seed_option
@options.json_option
@options.connection_options
def command(
    classifier_path: Path,
    unlabeled: Path,
    output: Path,
    train: tuple[Path, ...],
    synthetic: Path | None,
    embedder: str,
    cascade: bool,
    text: tuple[str, ...],
    sheet: str | None,
    encoding: str | None,
    label: tuple[str, ...],
    train_sheet: str | None,
    limit: int,
    seed: int,
    overwrite: bool,
    as_json: bool,
    connection: RuntimeConfig,
) -> None:
    """Train a small, fast student on the labels that a classifier gives to your rows.

    Every command accepts the student. --text and --sheet are for UNLABELED.

    \b
    Examples:
      prefer distill tickets.prefer new.csv --train train.csv --synthetic examples.csv -o student.prefer
      prefer distill tickets.prefer new.csv --cascade --limit 20000 -o cascade.prefer
    """
    input_paths = [classifier_path, unlabeled, *train, *filter(None, [synthetic])]
    target = check_output_path(output, input_paths, kind="classifier", overwrite=overwrite)
    teacher = load_classifier(classifier_path)
    task = teacher.task
    source = tables.read_rows(unlabeled, text=text, sheet=sheet, fields=task.fields, encoding=encoding)
    examples = None
    if train:
        examples = tables.read_examples(
            train,
            label=label,
            sheet=train_sheet,
            fields=task.fields,
            classes=task.labels,
            encoding=encoding,
            multi_label=task.is_multi_label,
        )
    rows, labels, notes = (examples.rows, examples.labels, examples.notes) if examples else ([], [], [])
    written = SyntheticExamples()
    if synthetic:
        written = read_synthetic_examples(synthetic, task, answers=build_answers(task), label_columns=label)
    with open_runtime(connection) as models:
        for note in (*source.notes, *notes, *written.notes):
            models.progress.print_note(note)
        result = distill_classifier(
            Predictor(teacher, models),
            source.rows,
            (rows, labels),
            (written.rows, written.labels),
            embedder=embedder,
            cascade=cascade,
            limit=limit,
            seed=seed,
        )
        is_complete = result.classifier.record.termination_status == "done"
        with target.select_destination(is_complete=is_complete) as destination:
            save_classifier(result.classifier, destination)
        models.progress.start_activity("")
        if as_json:
            print_json(_build_result_json(result) | {"output": str(destination), "usage": models.usage})
        else:
            _print_result(result, destination)


def _build_result_json(result: DistillationResult) -> dict[str, Any]:
    agreement, calls_saved, record = result.agreement, result.calls_saved, result.classifier.record
    return {
        "rows": agreement.row_count,
        "true_labels": result.true_label_count,
        "synthetic_examples": result.synthetic_count,
        "embedder": result.embedder,
        "failed": sum(result.failures.values()),
        "failures": result.failures,
        "budget_ended": record.termination_status == "budget",
        "agreement": agreement.accuracy.value,
        "agreement_interval": [agreement.accuracy.low, agreement.accuracy.high],
        "agreement_macro_f1": agreement.macro_f1,
        "baseline": agreement.baseline,
        "verdict": agreement.verdict,
        "calls_saved": calls_saved and calls_saved.value,
        "calls_saved_interval": calls_saved and [calls_saved.low, calls_saved.high],
        "notes": record.notes,
    }


def _print_result(result: DistillationResult, path: Path) -> None:
    record = result.classifier.record
    teacher_rows = format_count(result.agreement.row_count, "row")
    true_labels = format_count(result.true_label_count, "true label")
    hint = "" if result.true_label_count else " (add yours with --train)"
    examples = format_count(result.synthetic_count, "synthetic example")
    print_line(
        f"Trained on {teacher_rows} that the teacher labelled, {examples} and {true_labels}{hint}.", bold=True
    )
    if result.embedder:
        print_line(f"The student runs {result.embedder}. --embedder none is much faster, and less accurate.")
    for note in record.notes:
        print_line(note)
    print_line(f"\nSaved the {record.method} as {path} ({path.stat().st_size / 1e6:.2f} MB).")
    print_line("To measure its accuracy, run prefer evaluate on it with labelled rows.")
