"""The arguments of ``fit``, converted to a training set."""

from collections.abc import Mapping
from typing import Any

from prefer.boosting import TrainingSet, build_training_set
from prefer.boosting.example_selection import add_provided_examples
from prefer.core.errors import InputError
from prefer.core.formatting import format_count
from prefer.core.task import Label, Row
from prefer.estimator.diagnostics import emit_warning
from prefer.estimator.targets import Targets, convert_targets, convert_task_labels
from prefer.tables.dataframes import convert_label, convert_rows, is_multi_label


def convert_training_data(
    estimator: Any, X: Any, y: Any, unlabeled: Any = None, synthetic: Any = None
) -> tuple[TrainingSet, Targets]:
    """Return the training set for the task of ``estimator``, and the form that ``y`` had."""
    descriptions = _convert_classes(estimator.labels, estimator.ordinal)
    if synthetic is not None and not (isinstance(synthetic, tuple) and len(synthetic) == 2):
        raise InputError(f"synthetic must be a tuple (X, y), got a {type(synthetic).__name__}.")
    if X is None and y is None:
        if not descriptions:
            raise InputError("X, y and labels are all None. Pass labelled rows, or the classes as labels.")
        field_source = unlabeled if unlabeled is not None else synthetic[0] if synthetic else []
        fields, rows, y = convert_rows(field_source)[0], list[Row](), []
    else:
        fields, rows = convert_rows(X)
        if not rows:
            raise InputError("X has no rows. Pass labelled rows, or omit X and y to fit from labels.")
    has_label_sets = estimator.multi_label or is_multi_label(y if rows or not synthetic else synthetic[1])
    targets = convert_targets(y, len(rows), descriptions, has_label_sets)
    training_set = build_training_set(
        estimator.task,
        fields,
        rows,
        targets.labels,
        targets.descriptions,
        [] if unlabeled is None else convert_rows(unlabeled, fields)[1],
        is_ordinal=estimator.ordinal,
        is_multi_label=has_label_sets,
    )
    return _add_synthetic_examples(training_set, *synthetic) if synthetic else training_set, targets


def _convert_classes(labels: Any, is_ordinal: bool) -> dict[Label, str]:
    if isinstance(labels, str) or (is_ordinal and labels is None):
        raise InputError(
            f"labels must be a list or dict of classes (in order if ordinal=True), got {labels!r}."
        )
    if not isinstance(labels, Mapping):
        labels = dict.fromkeys(() if labels is None else labels, "")
    return {convert_label(label): description for label, description in labels.items()}


def _add_synthetic_examples(training_set: TrainingSet, X: Any, y: Any) -> TrainingSet:
    try:
        _, rows = convert_rows(X, training_set.task.fields)
        labels = convert_task_labels(y, len(rows), training_set.task)
    except InputError as error:
        raise InputError(f"In synthetic=(X, y): {error}") from None
    training_set = add_provided_examples(training_set, rows, labels)
    if excluded_count := len(rows) - len(training_set.synthetic_examples):
        emit_warning(
            f"Left out {format_count(excluded_count, 'row')} of synthetic: each is empty, or copies a "
            "training row or an earlier example."
        )
    return training_set
