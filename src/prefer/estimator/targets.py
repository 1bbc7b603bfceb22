"""The mapping between scikit-learn's ``y`` and class names.

``cross_val_predict`` and most meta-estimators replace each label with its index in the sorted labels before
they call ``fit``. A language model needs the names, so they are restored from the ``labels`` parameter.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prefer.core.formatting import quote_values
from prefer.core.task import Label, Task
from prefer.estimator.diagnostics import emit_warning
from prefer.tables.dataframes import convert_label, convert_label_sets, convert_labels


@dataclass(frozen=True)
class Targets:
    """The label (or tuple of labels) of each row, the declared classes, and the form that ``y`` had."""

    labels: list[Any]
    descriptions: dict[Label, str]
    is_encoded: bool = False
    is_matrix: bool = False


def convert_targets(
    y: Any, row_count: int, descriptions: Mapping[Label, str], is_multi_label: bool
) -> Targets:
    """Convert ``y`` to class names. An indicator matrix declares its columns as the classes, in order."""
    if not is_multi_label:
        labels = convert_labels(y, row_count)
        if classes := find_encoded_classes(labels, descriptions):
            return Targets([classes[int(index)] for index in labels], dict(descriptions), is_encoded=True)
        return Targets(labels, dict(descriptions))
    label_sets, columns = convert_label_sets(y, row_count, list(descriptions) or None)
    if columns is None:
        return Targets(label_sets, dict(descriptions))
    if not descriptions and columns == tuple(range(len(columns))):
        emit_warning(
            "y is an indicator matrix with unnamed columns and labels=None, so the model is offered digits "
            "as class names. Pass a name for each column, as in labels=list(binarizer.classes_)."
        )
    return Targets(label_sets, {name: descriptions.get(name, "") for name in columns}, is_matrix=True)


def convert_task_labels(y: Any, row_count: int, task: Task) -> list[Any]:
    """Convert ``y`` to one label for each row, or to a tuple of labels if ``task`` is multi-label."""
    if task.is_multi_label:
        return convert_label_sets(y, row_count, task.labels)[0]
    return convert_labels(y, row_count)


def argsort_classes(classes: Sequence[Label]) -> list[int]:
    """Return the indices that sort ``classes`` as scikit-learn does, with numbers before strings."""
    return sorted(range(len(classes)), key=lambda index: (isinstance(classes[index], str), classes[index]))


def build_class_array(classes: Sequence[Label]) -> np.ndarray:
    """Return ``classes`` with a numeric dtype if they share one, else with the object dtype."""
    is_numeric = len(set(map(type, classes))) == 1 and not isinstance(classes[0], str)
    return np.array(classes, dtype=None if is_numeric else object)


def convert_coder_labels(table: Any) -> dict[str, list[Label | None]]:
    """Convert a mapping or dataframe with one column per coder, with None for each missing label."""

    def convert_cell(value: Any) -> Label | None:
        label = convert_label(value)
        return label if isinstance(label, Label) and label == label else None  # NaN differs from itself

    return {str(coder): list(map(convert_cell, table[coder])) for coder in getattr(table, "columns", table)}


def find_encoded_classes(y: Sequence[Label], declared_classes: Collection[Label]) -> list[Label] | None:
    """Return the sorted classes if ``y`` holds indices into them, or None if it holds labels.

    Where ``y`` does not determine the answer, warn and name the interpretation that is used.
    """
    if not y or any(type(label) is not int for label in y):
        return None
    indices = sorted(set(map(int, y)))
    if not declared_classes:
        if indices[0] == 0:
            emit_warning(
                f"y holds the integers {indices[:5]} and labels=None, so the model is offered digits as "
                "class names. cross_val_predict and meta-estimators encode y this way. Pass the names, as in "
                "labels=['ham', 'spam'], or labels=[0, 1] if the digits are the names."
            )
        return None
    unsorted_classes = list(declared_classes)
    classes = [unsorted_classes[index] for index in argsort_classes(unsorted_classes)]
    if indices[0] < 0 or indices[-1] >= len(classes):
        return None
    if classes == list(range(len(classes))):  # both interpretations agree
        return classes
    if all(index in classes for index in indices):
        if any(classes[index] != index for index in indices):
            emit_warning(
                f"y holds only {indices}, which are read as labels but could be indices into labels="
                f"{classes}. Inside a meta-estimator, use folds that contain every class."
            )
        return None
    if indices[-1] < len(classes) - 1:
        emit_warning(
            f"y holds indices up to {indices[-1]}, which are read as "
            f"{quote_values(classes[: indices[-1] + 1])}, but labels has {len(classes)} classes. This is "
            "correct for a fold that lacks the last class. It is wrong if the encoded data lacked a class, "
            "or under one-vs-rest: list exactly the classes that the meta-estimator encodes."
        )
    return classes
