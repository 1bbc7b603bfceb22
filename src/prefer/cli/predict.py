"""``prefer predict``"""

import gc
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import click

from prefer.cli import console, options
from prefer.cli.console import ConsoleProgress, print_json, print_line, print_lines, print_notes
from prefer.core.errors import InputError
from prefer.core.formatting import format_count, format_list

if TYPE_CHECKING:
    from prefer.batch import Job, JobResult

_MAX_LABELS_SHOWN = 10
_GC_THRESHOLD = 100_000  # a chunk is many small objects with no cycles, so frequent collections waste time


@click.command()
@options.classifier_argument
@options.input_argument
@options.output_options("OUTPUT", "The file to write, or - for a pipe.")
@options.read_options
@options.count_option("--limit", help="Try only the first N rows.")
@options.flag_option("--proba", "include_probabilities", help="Add each class's probability.")
@options.min_confidence_option
@options.flag_option("--all-prompts", help="Disable early exit.")
@options.flag_option("--ray", "use_ray", help="Run on Ray, locally or at RAY_ADDRESS.")
@options.dry_run_option
@options.json_option
@options.connection_options
def command(
    classifier_path: Path,
    output: Path | None,
    overwrite: bool,
    all_prompts: bool,
    dry_run: bool,
    as_json: bool,
    **job_options: Any,
) -> None:
    """Label every row of a file.

    The output, in its extension's format, is the input plus prediction, confidence and prediction_status.
    CSV and Excel join several labels with "; ". Repeat the command to resume.

    \b
    Examples:
      prefer predict tickets.prefer new.csv -o labelled.csv
      prefer predict tickets.prefer new.xlsx -o trial.xlsx --limit 20 --proba
      zcat new.csv.gz | prefer predict tickets.prefer - -o - > labelled.csv
    """
    from prefer.batch import Job, JobResult, check_job_output, run_job
    from prefer.classifier.serialization import load_classifier
    from prefer.tables import STANDARD_STREAM

    if not dry_run and output is None:
        raise InputError("-o is required. Pass -o labelled.csv, or -o - for standard output.")
    if not dry_run and as_json and output == STANDARD_STREAM:
        raise InputError("--json and -o - would both write to standard output. Give -o a file name.")
    classifier = load_classifier(classifier_path)
    if all_prompts:
        classifier = classifier.disable_early_exit()
    job = Job(classifier, output_path=output or STANDARD_STREAM, **job_options)
    target = check_job_output(job, [classifier_path], overwrite=overwrite)
    if dry_run:
        _print_estimate(job, as_json)
        return
    gc.set_threshold(_GC_THRESHOLD)
    progress, result = ConsoleProgress(), JobResult()
    with console.report_usage(progress, lambda: result.usage):
        run_job(
            job, target, result, progress, cast(BinaryIO, TerminalStream()) if sys.stdout.isatty() else None
        )
        if as_json:
            print_json(_build_result_json(result))
        print_lines(*_describe_result(job, result), as_notes=as_json or target is None)
    if result.failed_count:
        raise SystemExit(console.FAILED_ROWS_EXIT_CODE)


def _build_result_json(result: JobResult) -> dict[str, Any]:
    from prefer.core.results import Status

    return {
        "rows": result.row_count,
        "failed": result.failed_count,
        "statuses": dict(result.status_counts),
        "label_counts": {str(label): row_count for label, row_count in result.label_counts.most_common()},
        "resumed": result.resumed_count,
        "budget_ended": Status.BUDGET in result.status_counts,
        "output": str(result.output_path),
        "usage": result.usage,
    }


def _describe_result(job: Job, result: JobResult) -> Iterator[str]:
    from prefer.classifier.novelty import describe_drift
    from prefer.core.results import Status
    from prefer.tables import STANDARD_STREAM

    destination = "standard output" if job.output_path == STANDARD_STREAM else result.output_path
    trial_note = " This was a trial of the first rows (--limit)." if job.limit == result.row_count else ""
    yield f"Wrote {format_count(result.row_count, 'row')} to {destination}.{trial_note}"
    if result.output_path != job.output_path:
        reason = "this run is incomplete" if result.is_cut_short else "it was opened or modified meanwhile"
        yield f"{job.output_path} was not replaced, because {reason}."
    if result.resumed_count:
        yield f"{result.resumed_count:,} of them were finished by an earlier run."
    if result.label_counts:
        entries = [f"{label} {row_count:,}" for label, row_count in result.label_counts.most_common()]
        yield f"Labels: {format_list(entries, _MAX_LABELS_SHOWN)}."
    if result.empty_set_count:
        yield f"No label applies to {format_count(result.empty_set_count, 'row')}."
    counts = {status: format_count(row_count, "row") for status, row_count in result.status_counts.items()}
    if Status.SHORTENED in counts:
        yield f"Marked 'shortened': {counts[Status.SHORTENED]}, of which the model read only a part."
    if Status.UNFAMILIAR in counts:
        yield f"Marked 'unfamiliar', with a label: {counts[Status.UNFAMILIAR]} unlike the training rows."
    answered_count = result.row_count - result.failed_count
    if drift := describe_drift(job.classifier, result.unfamiliar_count, answered_count):
        yield drift
    if Status.UNSURE in counts:
        yield f"Marked 'unsure', with no label: {counts[Status.UNSURE]} below --min-confidence."
    for status, location in result.first_failures.items():
        yield f"Marked '{status}', with no label: {counts[status]}, first at {location}."
    if result.failure_detail:
        yield f"The model's last failure: {result.failure_detail}"
    if Status.BUDGET in counts:
        yield "The budget ended the run. Repeat the command to resume: the limit applies to each run."
    elif result.retryable_count:
        yield "Repeat the command to retry the failed rows."


def _print_estimate(job: Job, as_json: bool) -> None:
    from prefer.batch.job import sample_input
    from prefer.classifier.predictor import Predictor
    from prefer.cli.forecast import build_forecast_json, print_forecast
    from prefer.forecast.predict import estimate_predict_cost
    from prefer.models import Models

    with job.open_input() as source, Models(job.connection, ConsoleProgress()) as models:
        print_notes(*source.notes)
        predictor = Predictor(job.classifier, models, requires_key=False)
        sample = sample_input(source, predictor.batch_size)
        predicted_count = sample.distinct_count if job.connection.cache else sample.uncached_row_count
        bounds, expected = estimate_predict_cost(predictor, sample.rows, predicted_count)
    expected_usage = build_forecast_json(expected)["usage"]
    if as_json:
        counts = {"rows": sample.row_count, "distinct_rows": sample.distinct_count, "failed": 0}
        print_json(counts, build_forecast_json(bounds), usage=expected_usage)
        return
    print_line(f"Rows: {sample.row_count:,}, of which {sample.distinct_count:,} are distinct and have text")
    if bounds.calls.low != bounds.calls.high:
        print_line(f"With early exit, expect about {format_count(expected_usage['calls'], 'call')}.")
    print_forecast(bounds)


class TerminalStream(io.RawIOBase):
    """Binary standard output for a terminal, with the control characters in rows escaped."""

    def write(self, data: Any) -> int:
        click.echo(console.escape_control_characters(bytes(data).decode(errors="replace")), nl=False)
        return len(data)
