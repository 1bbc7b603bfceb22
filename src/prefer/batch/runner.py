"""Running a job: validate it, then read, predict and write one chunk at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from prefer.batch.checkpoints import CheckpointStore, open_checkpoints
from prefer.batch.job import READ_SIZE, Chunk, Job, JobResult, read_chunks
from prefer.batch.output import OUTPUT_KIND, generate_output_rows, name_added_columns, open_output
from prefer.classifier.predictor import Predictions, Predictor
from prefer.core.atomic_write import OutputTarget, check_output_path, has_complete_content, mark_incomplete
from prefer.core.errors import InputError, ModelError, require_extra
from prefer.core.progress import Progress
from prefer.models import Models
from prefer.tables import STANDARD_STREAM, Table, format_cell
from prefer.tables.writer import (
    check_excel_limits,
    describe_output_losses,
    get_output_format,
    write_extended_table,
)


def check_job_output(job: Job, other_inputs: Iterable[Path], *, overwrite: bool) -> OutputTarget | None:
    """Raise ``InputError`` if the job must not write its output. Return None for standard output."""
    if job.output_path == STANDARD_STREAM:
        return None
    inputs = [job.input_path, *other_inputs]
    target = check_output_path(job.output_path, inputs, kind=OUTPUT_KIND, overwrite=overwrite)
    get_output_format(job.output_path)
    if job.limit and not overwrite and has_complete_content(job.output_path) and _is_truncated(job):
        raise InputError(
            f"{job.output_path} holds the result of a full run, and a trial with --limit {job.limit} would "
            "replace it. Choose another name, or pass --overwrite."
        )
    return target


def run_job(
    job: Job, target: OutputTarget | None, result: JobResult, progress: Progress, stdout: BinaryIO | None
) -> None:
    """Write the job's output to ``target``, or else to ``stdout``, and update ``result`` along the way."""
    if job.use_ray:
        require_extra("ray", "--ray", "ray")
        if job.input_path == STANDARD_STREAM or (job.input_path.exists() and not job.is_rereadable):
            raise InputError("--ray reads its input twice, so it cannot read a pipe. Pass a file.")
    with job.open_input() as source, Models(job.connection, progress) as models:
        table = source.table
        for note in (*source.notes, *describe_output_losses(table, job.output_path)):
            progress.print_note(note)
        header, row_count = _scan_input(job, table)
        added_columns = name_added_columns(job, header)
        if (first_column := added_columns[0]) != "prediction":
            progress.print_note(f"The input has prediction columns. The new ones start at {first_column!r}.")
        predictor = Predictor(job.classifier, models, requires_key=not job.use_ray)
        with open_checkpoints(job, result) as store, open_output(job, target, result, stdout) as stream:
            chunks = read_chunks(source, predictor.batch_size)
            if job.use_ray:
                from prefer.batch.ray_executor import predict_on_ray

                predict_on_ray(job, predictor, store, result)
                predicted_chunks = _load_chunks(job, chunks, store)
            else:
                predictor.start_progress("Labelling rows", row_count)
                predicted_chunks = _predict_chunks(predictor, chunks, store, result)
            rows = generate_output_rows(job, table, predicted_chunks, result)
            write_extended_table(stream, table, job.output_path, added_columns, rows, header)
    if target and job.limit == result.row_count and _is_truncated(job):
        mark_incomplete(result.output_path)


def _is_truncated(job: Job) -> bool:
    """Return whether ``limit`` excludes rows of the input. For a pipe, assume that it does."""
    if job.limit is None or not job.is_rereadable:
        return job.limit is not None
    with replace(job, limit=job.limit + 1).open_input() as source:
        return sum(1 for _ in source.table.records) > job.limit


def _scan_input(job: Job, table: Table) -> tuple[list[str], int | None]:
    """Read the input ahead, so that a file that cannot be finished is refused before any call.

    Return the header, with every key of a JSON file, and the row count. A student on a plain table skips the
    scan, which would only slow down a run that costs nothing.
    """
    is_json = table.format in ("json", "jsonl")
    writes_excel = get_output_format(job.output_path, table) == "xlsx"
    if not job.is_rereadable or not (job.classifier.model_specs or is_json or writes_excel):
        return table.header, None
    keys, row_count = dict.fromkeys(table.header), 0
    with job.open_input() as source:
        for chunk in read_chunks(source, READ_SIZE):
            row_count += len(chunk.rows)
            for _, cells, _ in chunk.records if is_json or writes_excel else ():
                if isinstance(cells, dict) and not cells.keys() <= keys.keys():
                    keys.update(dict.fromkeys(cells))
                if writes_excel:
                    values = cells.values() if isinstance(cells, dict) else cells
                    check_excel_limits(row_count, max(map(len, map(format_cell, values)), default=0))
    return list(keys) if is_json else table.header, row_count


def _predict_chunks(
    predictor: Predictor, chunks: Iterable[Chunk], store: CheckpointStore, result: JobResult
) -> Iterator[tuple[Chunk, Predictions]]:
    models = predictor.models
    for chunk in chunks:
        key = store.compute_key(chunk)
        pending_rows = store.select_pending_rows(key, chunk)
        resumed_count = len(chunk.rows) - len(pending_rows)
        result.resumed_count += resumed_count
        models.progress.start_batch(resumed_count)
        models.progress.end_batch()
        try:
            predictions = store.save_predictions(key, predictor.predict(pending_rows))
        except ModelError as error:
            predictions = store.recover_predictions(key, error)
            models.progress.end_batch()
        finally:
            result.usage, result.failure_detail = models.usage, models.get_last_failure_detail()
        yield chunk, predictions


def _load_chunks(
    job: Job, chunks: Iterable[Chunk], store: CheckpointStore
) -> Iterator[tuple[Chunk, Predictions]]:
    for chunk in chunks:
        if (predictions := store.load_predictions(store.compute_key(chunk))) is None:
            raise InputError(f"{job.input_path} changed during the run. Run the same command again.")
        yield chunk, predictions
