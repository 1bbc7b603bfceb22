"""Distillation of a classifier into a fast linear student, alone or in front of its teacher."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from prefer.classifier.ensemble import Classifier
from prefer.classifier.features import HashedNgrams
from prefer.classifier.predictor import Predictor
from prefer.classifier.record import FitRecord
from prefer.classifier.sampling import ScoredSample, sample_rows, score_rows
from prefer.core.duplicates import group_near_duplicates
from prefer.core.errors import InputError, ModelError, PreferWarning
from prefer.core.fingerprint import compute_fingerprint
from prefer.core.formatting import quote_values
from prefer.core.labels import LabelEncoder
from prefer.core.results import Floats, Interval
from prefer.core.task import Row, Task, is_empty
from prefer.distill.agreement import (
    Agreement,
    compute_agreement,
    compute_fraction_interval,
    describe_agreement,
    describe_cascade,
    find_exit_margin,
)
from prefer.distill.embedding import embed_rows, select_embedding_stage
from prefer.distill.student import Student, train_student
from prefer.tables import dataframes
from prefer.tables.synthetic import get_synthetic_columns

if TYPE_CHECKING:
    from prefer.estimator import PreferClassifier

DEFAULT_LIMIT = 5000
MIN_ROW_COUNT = 10  # Two near-duplicate groups for each fold.

type LabeledRows = tuple[Sequence[Row], Sequence[Any]]
type _EncodedRows = dict[str, tuple[Row, Floats]]  # Each row and its class indicators, by fingerprint.


@dataclass(frozen=True, eq=False)
class DistillationResult:
    """A student and its measurements.

    Attributes
    ----------
    classifier : Classifier
    agreement : Agreement
    calls_saved : Interval or None
        For a cascade, the fraction of the teacher's calls on held-out rows that the student replaces.
    true_label_count, synthetic_count : int
    embedder : str or None
        The student's sentence-embedding model.
    failures : dict
        The number of rows that the teacher did not label, by status.
    """

    classifier: Classifier
    agreement: Agreement
    calls_saved: Interval | None
    true_label_count: int
    synthetic_count: int
    embedder: str | None
    failures: dict[str, int]


def distill(
    teacher: "PreferClassifier",  # noqa: UP037 (inspect.signature would evaluate a bare name)
    unlabeled: Any,
    X: Any = None,
    y: Any = None,
    *,
    synthetic: tuple[Any, Any] | None = None,
    embedder: str = "auto",
    cascade: bool = False,
    limit: int = DEFAULT_LIMIT,
    random_state: int = 0,
) -> "PreferClassifier":  # noqa: UP037
    """Train a fast linear student on a fitted classifier's predictions.

    Parameters
    ----------
    teacher : PreferClassifier
        The fitted classifier to imitate.
    unlabeled : array-like or data frame
        Rows for the teacher to label.
    X, y : array-like, optional
        Rows with true labels, which take precedence over the teacher's.
    synthetic : tuple of (X, y), optional
        Model-written examples. The default is ``teacher.synthetic_examples_``, which ``load`` leaves empty.
    embedder : str, default="auto"
        A sentence-embedding model, or "none" for n-grams alone, which need no torch. "auto" is the teacher's
        embedder if that runs in this process and is not its only model, and otherwise "none".
    cascade : bool, default=False
        Whether to keep the teacher for the rows on which the student has a low margin.
    limit : int, default=5000
        The maximum number of unlabelled rows to label, drawn at random.
    random_state : int, default=0
        The seed of that draw.

    Returns
    -------
    PreferClassifier
        The student. Its ``distilled_`` is a `DistillationResult`, which ``record_.notes`` describes.
    """
    rows = teacher.rows_of(unlabeled)
    training = ((), ()) if X is None and y is None else _convert_labeled_rows(teacher, X, y)
    examples = _convert_synthetic_examples(teacher, synthetic)
    with teacher.open_predictor() as predictor:
        result = distill_classifier(
            predictor,
            rows,
            training,
            examples,
            embedder=embedder,
            cascade=cascade,
            limit=limit,
            seed=random_state,
        )
    student = teacher.from_classifier(result.classifier, **teacher.get_params() | {"early_exit": True})
    student.usage_, student.distilled_ = result.classifier.record.usage, result
    if result.failures or result.agreement.verdict == "not_learned":
        warnings.warn(" ".join(student.record_.notes), PreferWarning, stacklevel=2)
    return student


def distill_classifier(
    predictor: Predictor,
    unlabeled_rows: Sequence[Row],
    training: LabeledRows = ((), ()),
    synthetic: LabeledRows = ((), ()),
    *,
    embedder: str = "auto",
    cascade: bool = False,
    limit: int = DEFAULT_LIMIT,
    seed: int = 0,
) -> DistillationResult:
    """Train a student on the labelled rows and on ``predictor``'s output for a sample of the other rows."""
    teacher, models = _remove_student_stages(predictor.classifier), predictor.models
    task, rule, initial_usage = teacher.task, teacher.decision_rule, models.usage
    true_labels = _encode_labels(task, *training, "training")
    examples = _encode_labels(task, *synthetic, "synthetic")
    examples = {key: example for key, example in examples.items() if key not in true_labels}
    stage = select_embedding_stage(teacher, embedder, models)
    sample = _label_sample(Predictor(teacher, models), unlabeled_rows, true_labels, limit, seed)

    labeled_rows, count = [*true_labels.values(), *examples.values()], len(sample.rows)
    rows = [*sample.rows, *(row for row, _ in labeled_rows)]
    targets = np.vstack([sample.probabilities, *(indicators for _, indicators in labeled_rows)])
    groups = group_near_duplicates(rows[: count + len(true_labels)])
    embedding = embed_rows(stage, task.fields, rows, models) if stage else None
    student = train_student(rows, groups, targets, rule, models.progress, embedding)
    student, groups = replace(student, logits=student.logits[:count]), groups[:count]
    agreement = compute_agreement(
        student.logits, student.is_readable[:count], sample.probabilities, groups, rule
    )

    notes = (*sample.notes, *describe_agreement(agreement, len(task.fields)))
    record = _build_record(teacher.record, true_labels, sample)
    record = replace(record, seed=int(seed), usage=models.usage - initial_usage, notes=notes)
    if student.stages[-1].novelty_detector:
        record = replace(record, unfamiliar_rate=teacher.record.unfamiliar_rate)
    classifier, calls_saved = replace(teacher, stages=student.stages, record=record), None
    embedder_name = next((spec.name for spec in classifier.model_specs), None)
    if cascade:
        classifier, calls_saved = _build_cascade(student, teacher, record, sample, groups)
    return DistillationResult(
        classifier, agreement, calls_saved, len(true_labels), len(examples), embedder_name, sample.failures
    )


def _convert_labeled_rows(teacher: PreferClassifier, X: Any, y: Any) -> LabeledRows:
    rows, task = [] if X is None else teacher.rows_of(X), teacher.classifier_.task
    if task.is_multi_label:
        return rows, dataframes.convert_label_sets(y, len(rows), task.labels)[0]
    return rows, dataframes.convert_labels(y, len(rows))


def _convert_synthetic_examples(teacher: PreferClassifier, synthetic: object) -> LabeledRows:
    if synthetic is None:
        task, records = teacher.classifier_.task, teacher.synthetic_examples_
        columns = get_synthetic_columns(task)[: len(task.fields)]
        rows = [tuple(record[column] for column in columns) for record in records]
        return rows, [record["label"] for record in records]
    if not isinstance(synthetic, tuple) or len(synthetic) != 2:
        raise InputError(f"synthetic must be a tuple (X, y), got a {type(synthetic).__name__}.")
    return _convert_labeled_rows(teacher, *synthetic)


def _remove_student_stages(teacher: Classifier) -> Classifier:
    """Reduce a cascade to its teacher, which starts at the stage that discards the student's logits."""
    if not isinstance(teacher.stages[0].extractor, HashedNgrams):
        return teacher
    stages = tuple(dropwhile(lambda stage: stage.previous_logit_weight, teacher.stages[1:]))
    if not stages:
        raise InputError("This classifier is already a student. Pass the one that it was distilled from.")
    return replace(teacher, stages=stages, record=replace(teacher.record, calls_per_row=None))


def _encode_labels(task: Task, rows: Sequence[Row], labels: Sequence[Any], source: str) -> _EncodedRows:
    """Index the non-empty rows by fingerprint. Of two labels for one row, the later one is used."""
    encoder = LabelEncoder(task.labels)
    encoded_rows: _EncodedRows = {}
    for row, row_labels in zip(rows, labels, strict=True):
        indicators = np.zeros(len(task.labels))
        for label in row_labels if task.is_multi_label else [row_labels]:
            if (class_index := encoder.find_index(label)) is None:
                raise InputError(
                    f"The {source} label {label!r} is not one of the classifier's "
                    f"({quote_values(task.labels, 20)}). Correct it, or refit with that class."
                )
            indicators[class_index] = 1
        if not is_empty(row):
            encoded_rows[compute_fingerprint(row)] = row, indicators
    return encoded_rows


def _label_sample(
    predictor: Predictor, rows: Sequence[Row], true_labels: _EncodedRows, limit: int, seed: int
) -> ScoredSample:
    indices, notes = sample_rows(rows, true_labels, limit, seed)
    group_count = len(np.unique(group_near_duplicates([rows[index] for index in indices])))
    if group_count < MIN_ROW_COUNT:
        problem = (
            f"A student needs at least {MIN_ROW_COUNT} distinct unlabelled rows, got {group_count} "
            "(near-duplicates count once)."
        )
        raise InputError(" ".join([problem, *notes, "Provide more rows, ideally a few thousand."]))
    sample = score_rows(predictor, rows, indices)
    if len(sample.rows) < MIN_ROW_COUNT:
        raise ModelError(
            f"The teacher labelled {len(sample.rows)} of {len(indices):,} rows, and a student needs at least "
            f"{MIN_ROW_COUNT}. {' '.join(sample.notes)}"
        )
    return replace(sample, notes=[*notes, *sample.notes])


def _build_record(teacher_record: FitRecord, true_labels: _EncodedRows, sample: ScoredSample) -> FitRecord:
    """Keep the teacher's training rows and settings, but none of its scores, which are not the student's."""
    teacher_fingerprints = set(teacher_record.fingerprints)
    new_indicators = [
        true_labels[fingerprint][1] for fingerprint in true_labels.keys() - teacher_fingerprints
    ]
    label_counts = np.vstack([teacher_record.label_counts, *new_indicators]).sum(axis=0)
    return FitRecord(
        method="student",
        label_counts=tuple(label_counts.astype(int).tolist()),
        stop_reason=f"Distilled from {len(sample.rows):,} rows that the teacher labelled.",
        termination_status="budget" if sample.is_budget_exhausted else "done",
        fingerprints=tuple(sorted(teacher_fingerprints | true_labels.keys())),
        calls_per_row=0.0,
        label_column=teacher_record.label_column,
        settings=teacher_record.settings,
    )


def _build_cascade(
    student: Student, teacher: Classifier, record: FitRecord, sample: ScoredSample, groups: np.ndarray
) -> tuple[Classifier, Interval]:
    """Put the student first. The next stage discards its logits, so other rows get the teacher's answer."""
    rule, stages = teacher.decision_rule, [*student.stages, *teacher.stages]
    exit_index = len(student.stages) - 1
    exit_margin = find_exit_margin(student.logits, sample.probabilities, rule)
    if exit_margin is not None and not exit_index:  # A row with no features must reach the teacher.
        exit_margin = max(exit_margin, float(rule.compute_margins(stages[0].bias[None])[0]))
    extractor = replace(cast("HashedNgrams", stages[0].extractor), is_standalone=False)
    stages[0] = replace(stages[0], extractor=extractor)
    stages[exit_index] = replace(stages[exit_index], exit_margin=exit_margin)
    stages[exit_index + 1] = replace(stages[exit_index + 1], previous_logit_weight=0.0)

    # A row that the teacher's own early exit answers before any prompt has no call to save.
    has_call = np.cumsum([bool(stage.extractor.prompt) for stage in teacher.stages])[sample.depths - 1] > 0
    has_call |= not has_call.any()
    does_exit = rule.compute_margins(student.logits) > (np.inf if exit_margin is None else exit_margin)
    calls_saved = compute_fraction_interval(does_exit[has_call], groups[has_call])
    teacher_calls = teacher.record.calls_per_row
    record = replace(
        record,
        method="cascade",
        rounds=teacher.record.rounds,
        writer=teacher.record.writer,
        usage=record.usage if record.usage.calls else teacher.record.usage,  # A report prices calls from it.
        calls_per_row=None if teacher_calls is None else teacher_calls * (1 - calls_saved.value),
        notes=(*record.notes, describe_cascade(calls_saved, len(groups))),
    )
    return replace(teacher, stages=tuple(stages), record=record), calls_saved
