"""The data of a fit: a task, labelled rows, and optional unlabelled rows and synthetic examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from prefer.core.duplicates import group_near_duplicates
from prefer.core.errors import InputError
from prefer.core.labels import LabelEncoder
from prefer.core.results import Floats
from prefer.core.task import Row, Task, is_empty

MAX_ROW_COUNT = 100_000


@dataclass(frozen=True)
class SyntheticExample:
    """A model-written training example.

    ``source_groups`` are the near-duplicate groups of the real rows that it was written from. It is left out
    whenever one of those rows is predicted out of fold. ``round_index`` is 0 for an example from a file.
    """

    row: Row
    class_indices: tuple[int, ...]
    source_groups: tuple[int, ...] = ()
    reason: str = ""
    round_index: int = 0


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Validated training data.

    ``targets`` is a boolean matrix of shape (row_count, class_count). ``groups`` holds each row's group of
    near-duplicates, which no split separates. ``coder_fractions`` has the shape of ``targets``, and the
    fraction of each row's coders who chose each class.
    """

    task: Task
    rows: Sequence[Row]
    targets: np.ndarray
    groups: np.ndarray
    unlabeled_rows: Sequence[Row] = ()
    synthetic_examples: Sequence[SyntheticExample] = ()
    label_column: str = ""
    coder_fractions: Floats | None = None

    @property
    def class_count(self) -> int:
        """The number of classes, including those with no row."""
        return len(self.task.labels)

    @property
    def labels(self) -> np.ndarray:
        """Each row's class index, for a single-label task."""
        return self.targets.argmax(axis=1)

    @property
    def soft_targets(self) -> Floats:
        """The targets to fit: ``coder_fractions`` if there are several coders."""
        return self.targets.astype(float) if self.coder_fractions is None else self.coder_fractions

    @property
    def row_weights(self) -> Floats:
        """The reciprocal of each row's group size, so that a repeated row counts once."""
        return 1 / np.bincount(self.groups, minlength=1)[self.groups]

    @property
    def synthetic_targets(self) -> np.ndarray:
        """The indicator matrix of ``synthetic_examples``."""
        return build_indicators(
            [example.class_indices for example in self.synthetic_examples], self.class_count
        )

    def select_rows(self, indices: np.ndarray) -> Self:
        """Return a copy with only the labelled rows at ``indices``."""
        rows = [self.rows[index] for index in indices.tolist()]
        fractions = None if self.coder_fractions is None else self.coder_fractions[indices]
        return replace(
            self,
            rows=rows,
            targets=self.targets[indices],
            groups=self.groups[indices],
            coder_fractions=fractions,
        )

    def assign_folds(self, fold_count: int) -> np.ndarray:
        """Return each row's fold. Folds are stratified by class, and a group stays in one fold."""
        _, first_indices, inverse = np.unique(self.groups, return_index=True, return_inverse=True)
        return (np.argsort(np.argsort(self.labels[first_indices], kind="stable")) % fold_count)[inverse]


def build_indicators(index_lists: Sequence[Any], class_count: int) -> np.ndarray:
    """Return a boolean matrix in which each row is true at the class indices in ``index_lists``."""
    indicators = np.zeros((len(index_lists), class_count), dtype=bool)
    for row_index, class_indices in enumerate(index_lists):
        indicators[row_index, list(class_indices)] = True
    return indicators


def add_coder_labels(training_set: TrainingSet, coder_labels: Mapping[str, Sequence[Any]]) -> TrainingSet:
    """Train on each coder's label for each row, or None. A label that is not a class is not counted."""
    if not coder_labels:
        return training_set
    task, encoder = training_set.task, LabelEncoder(training_set.task.labels)
    counts, coder_counts = np.zeros(training_set.targets.shape), np.zeros((len(training_set.rows), 1))
    for labels in coder_labels.values():
        for row_index, label in enumerate(labels):
            indices = (
                []
                if label is None
                else list(map(encoder.find_index, label if task.is_multi_label else [label]))
            )
            if label is not None and None not in indices:
                counts[row_index, np.array(indices, dtype=int)] += 1
                coder_counts[row_index] += 1
    fractions = np.where(coder_counts > 0, counts / np.maximum(coder_counts, 1), training_set.targets)
    return replace(training_set, coder_fractions=fractions)


def build_training_set(
    instruction: str,
    fields: Sequence[str],
    rows: Sequence[Row],
    labels: Sequence[Any],
    descriptions: Mapping[Any, str] | None = None,
    unlabeled_rows: Sequence[Row] = (),
    *,
    label_column: str = "",
    is_ordinal: bool = False,
    is_multi_label: bool = False,
) -> TrainingSet:
    """Validate and encode the user's data.

    Parameters
    ----------
    instruction : str
    fields : sequence of str
        The name of each cell of a row.
    rows, labels : sequence
        Both may be empty if ``descriptions`` lists the classes.
    descriptions : mapping, optional
        Every class, with its description or "".
    unlabeled_rows : sequence, optional
    label_column : str, optional
        Recorded for a refit.
    is_ordinal : bool, default=False
        Keep the classes in the order of ``descriptions`` instead of sorting them.
    is_multi_label : bool, default=False
        Each element of ``labels`` is a collection of labels. Classes keep the order of ``descriptions``.

    Returns
    -------
    TrainingSet
    """
    if not isinstance(instruction, str) or not instruction.strip():
        raise InputError(
            f"task must be a non-empty string, got {instruction!r}. "
            'Pass one sentence, such as "Which team should handle this?"'
        )
    descriptions = descriptions or {}
    label_sets = labels if is_multi_label else [(label,) for label in labels]
    encoder = LabelEncoder.from_labels(
        [label for label_set in label_sets for label in label_set], descriptions
    )
    if is_ordinal and (is_multi_label or not descriptions):
        raise InputError(
            "An ordinal task has one label per row, and lists its classes in order with --labels."
        )
    if descriptions and (is_ordinal or is_multi_label):
        encoder = LabelEncoder(descriptions)
    if rows and all(map(is_empty, rows)):
        raise InputError("No training row has any text. Pass labelled rows, about fifty to start with.")
    if len(rows) > MAX_ROW_COUNT:
        raise InputError(
            f"There are {len(rows):,} training rows, and the limit is {MAX_ROW_COUNT:,}. Use a sample."
        )
    class_descriptions = tuple(descriptions.get(label) or "" for label in encoder.classes)
    task = Task(
        instruction.strip(), tuple(fields), encoder.classes, class_descriptions, is_ordinal, is_multi_label
    )
    targets = build_indicators(
        [encoder.encode_labels(label_set) for label_set in label_sets], len(encoder.classes)
    )
    return TrainingSet(task, rows, targets, group_near_duplicates(rows), unlabeled_rows, (), label_column)
