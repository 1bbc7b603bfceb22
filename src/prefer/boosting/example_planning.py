"""Deciding which synthetic examples to request: for sparse classes, and in pairs for confused classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prefer.boosting.context import MisclassifiedExample
from prefer.boosting.training_set import TrainingSet
from prefer.core.task import Row

_EXAMPLES_PER_ROUND = 32  # about a hundred over the default rounds
_SEED_ROW_COUNT = 3  # more make a small writer's prompt cost more than its output
_MIN_TARGET_COUNT, _MAX_TARGET_COUNT = 4, 16
_MIN_EXAMPLES_PER_TARGET = 4
_SPARSE_CLASS_SIZE = 3  # in real rows
_EXAMPLE_VALUE = 0.3  # in real rows


@dataclass(frozen=True)
class ExampleTarget:
    """A request for ``example_count`` examples of a class, seeded with real rows at ``seed_indices``.

    ``contrast_index`` is the class that it was confused with. A class with no row gets other rows, labelled
    or not, as ``style_rows``.
    """

    class_index: int
    seed_indices: tuple[int, ...]
    example_count: int
    contrast_index: int | None = None
    style_rows: tuple[Row, ...] = ()


def plan_examples(
    training_set: TrainingSet, errors: Sequence[MisclassifiedExample], rng: np.random.Generator
) -> list[ExampleTarget]:
    """Plan one round: sparse classes first, then both classes of each error, then the smallest classes."""
    # Three rounds reach every one of up to 48 classes.
    target_count = int(np.clip(training_set.class_count // 3 + 3, _MIN_TARGET_COUNT, _MAX_TARGET_COUNT))
    example_count = max(_EXAMPLES_PER_ROUND // target_count, _MIN_EXAMPLES_PER_TARGET)
    sizes = compute_class_sizes(training_set) + rng.random(training_set.class_count) * 1e-6
    sparse_count = min(np.sum(sizes < _SPARSE_CLASS_SIZE), target_count - 2 * bool(errors))
    sparse_indices = np.argsort(sizes)[:sparse_count].tolist()
    plans: list[tuple[int, int | None, int | None]] = [(index, None, None) for index in sparse_indices]
    for error in errors[: (target_count - len(plans)) // 2]:
        plans.append((error.class_index, error.predicted_class_index, error.group))
        plans.append((error.predicted_class_index, error.class_index, None))
    example_counts = training_set.synthetic_targets.sum(axis=0)
    while len(plans) < target_count:
        planned_counts = np.bincount([plan[0] for plan in plans], minlength=len(sizes)) * example_count
        plans.append((int(np.lexsort((sizes, example_counts + planned_counts))[0]), None, None))
    targets, all_rows = [], [*training_set.rows, *training_set.unlabeled_rows]
    for index, contrast_index, group in plans:
        seed_indices = _draw_seeds(training_set, index, group, rng)
        style_indices = [] if seed_indices else rng.permutation(len(all_rows))[:_SEED_ROW_COUNT].tolist()
        style_rows = tuple(all_rows[row_index] for row_index in style_indices)
        targets.append(ExampleTarget(index, seed_indices, example_count, contrast_index, style_rows))
    return targets


def compute_class_sizes(training_set: TrainingSet) -> np.ndarray:
    """Return the evidence for each class, in real rows."""
    example_counts = training_set.synthetic_targets.sum(axis=0)
    return training_set.row_weights @ training_set.targets + _EXAMPLE_VALUE * example_counts


def has_sparse_class(training_set: TrainingSet) -> bool:
    """Return whether any class needs examples even though no row is misclassified."""
    return not training_set.rows or bool((compute_class_sizes(training_set) < _SPARSE_CLASS_SIZE).any())


def _draw_seeds(
    training_set: TrainingSet, class_index: int, required_group: int | None, rng: np.random.Generator
) -> tuple[int, ...]:
    """Draw rows of distinct groups. That of ``required_group`` comes last, where it influences the most."""
    indices = rng.permutation(np.flatnonzero(training_set.targets[:, class_index]))
    index_by_group = dict(zip(training_set.groups[indices].tolist(), indices.tolist(), strict=True))
    groups = sorted(index_by_group, key=lambda group: group == required_group)
    return tuple(index_by_group[group] for group in groups[-_SEED_ROW_COUNT:])
