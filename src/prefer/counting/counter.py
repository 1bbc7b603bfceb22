"""Counting of a stream of rows, shared by the command and the Python function."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np

from prefer.classifier.novelty import describe_drift
from prefer.classifier.predictor import Predictor
from prefer.core.errors import InputError, ModelError
from prefer.core.fingerprint import compute_fingerprint
from prefer.core.formatting import format_count, format_counts, format_list, quote_values
from prefer.core.labels import LabelEncoder
from prefer.core.results import Status
from prefer.core.task import Label
from prefer.counting import intervals
from prefer.counting.checked import CheckedSample
from prefer.counting.results import ClassCount, Counts
from prefer.counting.tally import GroupTotals, InputRow, Observation, Tally

DEFAULT_MARGIN = 0.05
BLANK_GROUP = "(blank)"
_MIN_GROUP_SAMPLE_SIZE = 20  # below it, an interval can span 40 points or more
_NO_TEXT_STATUSES = (Status.EMPTY, Status.UNREADABLE)

type _Check = tuple[Observation, list[int]]  # an input row, and the indices of its true classes


def count_rows(
    predictor: Predictor,
    rows: Iterable[InputRow],
    checked: CheckedSample,
    *,
    margin: float = DEFAULT_MARGIN,
    min_confidence: float = 0.0,
) -> Counts:
    """Predict ``rows`` in batches and count each class, overall and for each non-empty ``group``."""
    task, fingerprints = predictor.classifier.task, predictor.classifier.record.fingerprints
    if checked.rows and {compute_fingerprint(entry.row) for entry in checked.rows} <= set(fingerprints):
        raise InputError(
            "Every checked row is a training row, so none can measure the classifier's errors. Draw a new "
            "sheet with prefer sample and another --seed."
        )
    tally = Tally(checked.rows, fingerprints, len(task.labels))
    predictor.start_progress("Counting rows", None)
    for batch in batched(rows, predictor.batch_size, strict=False):
        tally.add_batch(batch, predictor.predict([entry.row for entry in batch]), min_confidence)
    if not tally.total.sizes.any():
        raise InputError("The input has no rows with text. Check it and its text columns (--text).")
    if all(Status(status).failed for status in tally.statuses) and Status.BUDGET not in tally.statuses:
        detail = predictor.models.get_last_failure_detail()
        raise ModelError(f"No row got a prediction ({format_counts(tally.statuses)}). {detail}".strip())

    classes, checks = _match_checked_rows(tally, checked, task.labels)

    def count_group(totals: GroupTotals, group_checks: list[_Check]) -> Counts:
        return _build_counts(classes, totals, group_checks if checked.rows else None, task.is_multi_label)

    counts = count_group(tally.total, checks)
    groups = {
        name: count_group(tally.groups[name], [check for check in checks if check[0].group == name])
        for name in sorted(filter(None, tally.groups), key=_build_sort_key)
    }
    counts = replace(counts, statuses=dict(tally.statuses), groups=groups)
    notes = [*checked.caveats, *_describe_checks(counts, len(checked.rows), classes[len(task.labels) :])]
    notes += _describe_statuses(counts)
    if drift_note := describe_drift(predictor.classifier, tally.unfamiliar_count, counts.row_count):
        notes.append(drift_note)
    return replace(counts, notes=notes, required_checked_count=_compute_required_count(counts, margin))


def _match_checked_rows(
    tally: Tally, checked: CheckedSample, labels: Sequence[Label]
) -> tuple[list[Label], list[_Check]]:
    """Return the classes, including those that only the checked rows have, and the matched rows."""
    row_count = tally.total.sizes.sum()
    if checked.population_size not in (None, row_count):
        raise InputError(
            f"The checked rows were drawn from {checked.population_size:,} rows with text, but the input has "
            f"{row_count:,}. Count the file that they were drawn from, or run prefer sample on this one."
        )
    pairs = [(entry, tally.pop_match(entry)) for entry in checked.rows]
    if unmatched_locations := [
        entry.location
        for entry, match in pairs
        if match is None and compute_fingerprint(entry.row) not in tally.training_fingerprints
    ]:
        raise InputError(
            f"The input has no match for {format_count(len(unmatched_locations), 'checked row')}: "
            f"{format_list(unmatched_locations)}. Each must be a distinct input row, with its text unedited."
        )
    encoder = LabelEncoder(labels)
    for label in (label for entry, match in pairs if match for label in entry.labels):
        if encoder.find_index(label) is None:
            encoder = LabelEncoder([*encoder.classes, label])
    checks = [(match, encoder.encode_labels(entry.labels).tolist()) for entry, match in pairs if match]
    return list(encoder.classes), checks


def _build_counts(
    classes: list[Label], totals: GroupTotals, checks: list[_Check] | None, is_multi_label: bool
) -> Counts:
    row_count = int(totals.sizes.sum())
    raw_counts = np.pad(totals.raw_counts, (0, len(classes) - len(totals.raw_counts))).tolist()
    estimates: list[Any] = [[raw_count, None, None] for raw_count in raw_counts]
    if checks is not None:
        estimates = np.transpose(_correct_counts(len(classes), totals, checks, is_multi_label)).tolist()
    entries = []
    for label, raw_count, (value, low, high) in zip(classes, raw_counts, estimates, strict=True):
        share_low, share_high = (None, None) if checks is None else (low / row_count, high / row_count)
        shares = (value / row_count, share_low, share_high)
        entries.append(ClassCount(label, value, low, high, raw_count, *shares))
    checked_count = sum(not observation.is_training_row for observation, _ in checks or ())
    return Counts(entries, row_count, checked_count, totals.unlabeled_count)


def _correct_counts(
    class_count: int, totals: GroupTotals, checks: list[_Check], is_multi_label: bool
) -> intervals.CountEstimate:
    """Estimate from the checked rows that were not trained on, then let the others widen the intervals.

    The classifier's errors on its training rows are not typical, so those rows are left out. That biases the
    estimate if they are a large and unusual part of the input, as a much repeated text is. The intervals
    therefore also cover a stratified estimate, in which training rows stand only for training rows.
    """
    indicators, scores = np.zeros((2, len(checks), class_count))
    for index, (observation, class_indices) in enumerate(checks):
        indicators[index, class_indices] = 1
        scores[index, : len(observation.scores)] = observation.scores
    is_training = np.array([observation.is_training_row for observation, _ in checks], dtype=bool)
    score_sums = np.pad(totals.score_sums, ((0, 0), (0, class_count - len(totals.raw_counts))))
    row_count, sample = int(totals.sizes.sum()), (indicators[~is_training], scores[~is_training])
    estimate = intervals.estimate_counts(*sample, score_sums.sum(axis=0), row_count)
    if is_training.any():
        held_out = intervals.estimate_counts(*sample, score_sums[0], totals.sizes[0])
        training_sample = (indicators[is_training], np.zeros_like(scores[is_training]))
        training = intervals.estimate_counts(*training_sample, np.zeros(class_count), totals.sizes[1])
        estimate = intervals.cover_strata(estimate, held_out, training)
    return intervals.round_estimate(estimate, None if is_multi_label else row_count, indicators.sum(axis=0))


def _compute_required_count(counts: Counts, margin: float) -> int:
    """Extrapolate from the widest interval, or assume the maximum variance if there is none."""
    max_count = intervals.compute_sample_size(margin, counts.row_count)
    if not 0 < counts.checked_count < counts.row_count:
        return max_count
    half_width = max((entry.share_high or 0) - (entry.share_low or 0) for entry in counts.classes) / 2
    variance = intervals.estimate_variance(half_width, counts.checked_count, counts.row_count)
    return min(max_count, intervals.compute_sample_size(margin, counts.row_count, variance))


def _describe_checks(counts: Counts, labelled_count: int, new_classes: list[Label]) -> Iterator[str]:
    if training_count := labelled_count - counts.checked_count:
        fraction = f"{training_count:,} of {labelled_count:,}"
        yield f"Checked rows that were also training rows: {fraction}. They narrow no interval."
    if new_classes:
        yield f"Classes that the checked rows have and the classifier lacks: {quote_values(new_classes)}."
    names = [
        name
        for name, group in counts.groups.items()
        if group.checked_count < min(_MIN_GROUP_SAMPLE_SIZE, group.row_count)
    ]
    if names and counts.is_corrected:
        yield f"Rough counts, from fewer than {_MIN_GROUP_SAMPLE_SIZE} checked rows: {quote_values(names)}."


def _describe_statuses(counts: Counts) -> Iterator[str]:
    no_label = {status: count for status, count in counts.statuses.items() if not Status(status).has_label}
    if no_text := {status: no_label.pop(status) for status in _NO_TEXT_STATUSES if status in no_label}:
        yield f"Rows with no text are in no count or share: {format_counts(no_text)}."
    if no_label:
        outcome = (
            "The corrected counts include them" if counts.is_corrected else "They are in no class's count"
        )
        yield f"Rows with no prediction: {format_counts(no_label)}. {outcome}."
    if Status.BUDGET in no_label:
        yield "The budget ended the run. Repeat it to continue: cached responses are free."


def _build_sort_key(name: str) -> tuple[bool, str]:
    """Sort "week 2" before "week 10", and the blank group last."""
    return name == BLANK_GROUP, re.sub(r"\d+", lambda match: match[0].zfill(20), name.casefold())
