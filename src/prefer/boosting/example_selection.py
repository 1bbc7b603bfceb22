"""Admitting synthetic examples to a training set without letting them flatter the real rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prefer.boosting.prompts import build_answers
from prefer.boosting.training_set import SyntheticExample, TrainingSet
from prefer.classifier.ngrams import hash_ngrams
from prefer.core.duplicates import group_near_duplicates
from prefer.core.errors import InputError
from prefer.core.formatting import quote_value, quote_values
from prefer.core.labels import LabelEncoder
from prefer.core.task import Label, Row, is_empty

MAX_EXAMPLE_COUNT = 10_000
_BUCKET_COUNT = 1 << 20


def select_new_examples(
    training_set: TrainingSet, examples: Sequence[SyntheticExample]
) -> list[SyntheticExample]:
    """Drop the examples that nearly copy a real row, an earlier example or one another."""
    earlier_rows = [*training_set.rows, *(example.row for example in training_set.synthetic_examples)]
    groups = group_near_duplicates([*earlier_rows, *(example.row for example in examples)])
    first_indices = np.unique(groups, return_index=True)[1] - len(earlier_rows)
    return [examples[index] for index in np.sort(first_indices[first_indices >= 0]).tolist()]


def add_provided_examples(
    training_set: TrainingSet, rows: Sequence[Row], labels: Sequence[Any], reasons: Sequence[str] = ()
) -> TrainingSet:
    """Add the user's synthetic examples to ``training_set``.

    Their origin is unknown, so each counts as written from the real row of its class that it resembles most.

    Parameters
    ----------
    training_set : TrainingSet
    rows, labels : sequence
        Labels may be spelled as the classes are, or as their names for a model.
    reasons : sequence of str, optional

    Returns
    -------
    TrainingSet
    """
    if len(rows) > MAX_EXAMPLE_COUNT:
        raise InputError(
            f"synthetic has {len(rows):,} rows, and the limit is {MAX_EXAMPLE_COUNT:,}. Use a sample."
        )
    examples = [
        SyntheticExample(row, _encode_labels(training_set, label), reason=reason)
        for row, label, reason in zip(rows, labels, reasons or [""] * len(rows), strict=True)
        if not is_empty(row)
    ]
    examples = [
        replace(example, source_groups=groups)
        for example, groups in zip(examples, _find_nearest_groups(training_set, examples), strict=True)
    ]
    return replace(training_set, synthetic_examples=select_new_examples(training_set, examples))


def _encode_labels(training_set: TrainingSet, labels: Any) -> tuple[int, ...]:
    return tuple(
        _encode_label(training_set, label)
        for label in (labels if training_set.task.is_multi_label else [labels])
    )


def _encode_label(training_set: TrainingSet, label: Label) -> int:
    task = training_set.task
    for names in (task.labels, build_answers(task)):
        if (index := LabelEncoder(names).find_index(label)) is not None:
            return index
    raise InputError(
        f"The synthetic label {quote_value(label)} is not one of the classes "
        f"({quote_values(task.labels, 20)}). Correct the example, or add the class with --labels."
    )


def _find_nearest_groups(
    training_set: TrainingSet, examples: Sequence[SyntheticExample]
) -> list[tuple[int, ...]]:
    if not examples or not training_set.rows:
        return [()] * len(examples)
    real_ngrams = hash_ngrams(training_set.rows, _BUCKET_COUNT).T.tocsr()
    example_ngrams = hash_ngrams([example.row for example in examples], _BUCKET_COUNT)
    nearest_groups: list[tuple[int, ...]] = []
    for index, example in enumerate(examples):
        is_same_class = training_set.targets[:, list(example.class_indices)].any(axis=1)
        similarities = (example_ngrams[[index]] @ real_ngrams).toarray()[0] * is_same_class
        nearest_groups.append(
            (int(training_set.groups[similarities.argmax()]),) if similarities.any() else ()
        )
    return nearest_groups
