"""The columns that a job adds to its input, and the stream that they are written to."""

import sys
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, BinaryIO

import numpy as np

from prefer.batch.job import Chunk, Job, JobResult
from prefer.classifier.predictor import Predictions
from prefer.core.atomic_write import OutputTarget, create_temporary_file, write_atomically
from prefer.core.labels import normalize_label
from prefer.core.results import Status
from prefer.tables import Record, Table

OUTPUT_KIND = "predictions"
_DECIMAL_COUNT = 4


def name_added_columns(job: Job, header: Sequence[str]) -> list[str]:
    """Return the new column names. If ``header`` has any of them, all get the same numeric suffix."""
    names = ["prediction", "confidence", "prediction_status"]
    if job.classifier.task.is_ordinal:
        names.append("expected_score")
    if job.include_probabilities:
        names += [f"probability_{label}" for label in job.classifier.task.labels]
    existing_names = set(map(normalize_label, header))
    candidates = ([f"{name}_{number}" if number > 1 else name for name in names] for number in count(1))
    return next(columns for columns in candidates if existing_names.isdisjoint(map(normalize_label, columns)))


def generate_output_rows(
    job: Job, table: Table, predicted_chunks: Iterable[tuple[Chunk, Predictions]], result: JobResult
) -> Iterator[tuple[Record, Sequence[Any]]]:
    """Yield each record with the values of its added columns, and count it in ``result``."""
    for chunk, predictions in predicted_chunks:
        pairs = zip(chunk.records, predictions.statuses, strict=True)
        statuses = [Status.UNREADABLE if error else status for (_, _, error), status in pairs]
        predictions = replace(predictions, statuses=statuses)
        result.unfamiliar_count += statuses.count(Status.UNFAMILIAR)
        if job.min_confidence:
            predictions = predictions.apply_min_confidence(job.min_confidence)
        _count_predictions(result, table, chunk, predictions)
        columns: list[Iterable[Any]] = [
            predictions.labels,
            _round_values(predictions.confidences),
            map(str, predictions.statuses),
        ]
        if (scores := predictions.expected_scores) is not None:
            columns.append(_round_values(scores))
        if job.include_probabilities:
            columns += map(_round_values, predictions.probabilities.T)
        yield from zip(chunk.records, zip(*columns, strict=True), strict=True)


def _round_values(values: np.ndarray) -> list[float | None]:
    return np.where(np.isnan(values), np.array(None), values.round(_DECIMAL_COUNT)).tolist()


def _count_predictions(result: JobResult, table: Table, chunk: Chunk, predictions: Predictions) -> None:
    status_counts = Counter(predictions.statuses)
    for status in status_counts:
        if status.failed and status not in result.first_failures:
            number, _, error = chunk.records[predictions.statuses.index(status)]
            result.first_failures[status] = f"{table.unit} {number}" + (f": {error}" if error else "")
    result.status_counts += status_counts
    indicators = predictions.indicators
    if predictions.rule.is_multi_label:
        result.empty_set_count += int((predictions.has_label & ~indicators.any(axis=1)).sum())
    label_counts = indicators.sum(axis=0).tolist()
    result.label_counts += Counter(dict(zip(predictions.classes, label_counts, strict=True)))


@contextmanager
def open_output(
    job: Job, target: OutputTarget | None, result: JobResult, stdout: BinaryIO | None
) -> Generator[BinaryIO]:
    """Yield a stream that becomes the output if the block finishes. With no ``target``, it is ``stdout``."""
    if target is None:
        yield stdout or sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    draft_path = create_temporary_file(target.path, is_exclusive=job.limit is None)
    try:
        with draft_path.open("wb") as stream:
            yield stream
        with (
            target.select_destination(is_complete=not result.is_cut_short) as result.output_path,
            write_atomically(result.output_path, kind=OUTPUT_KIND) as temporary_path,
        ):
            draft_path.replace(temporary_path)
    finally:
        draft_path.unlink(missing_ok=True)
