"""What the benchmarks of other commands share: a draw, its unlabelled pool and a one-prompt classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import click

from benchmarks.quality import protocol
from prefer.boosting import FitConfig, build_training_set, fit_classifier
from prefer.classifier.predictor import Predictions, Predictor
from prefer.core.task import Label, Row, Task
from prefer.evaluation.metrics import compute_macro_f1
from prefer.models import Models
from prefer.models.config import ModelConfig

EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
model_option = click.option("--model", default="google/flan-t5-base", show_default=True)
datasets_option = click.option("--datasets", default="trec,ethos,snli", show_default=True)


@dataclass(frozen=True)
class LabeledRows:
    """Rows and their true labels."""

    rows: list[Row]
    labels: list[Label]

    def compute_macro_f1(self, predicted_labels: Sequence[Label | None]) -> float:
        """Return the macro-F1 of one prediction per row. None marks a failed row."""
        classes = list(
            dict.fromkeys(label for label in (*self.labels, *predicted_labels) if label is not None)
        )
        predicted_indices = [-1 if label is None else classes.index(label) for label in predicted_labels]
        return compute_macro_f1(list(map(classes.index, self.labels)), predicted_indices, len(classes))


@dataclass(frozen=True)
class Workload:
    """A single-label draw of the quality benchmark. ``pool`` is the rows that no draw trains on."""

    task: Task
    training: LabeledRows
    pool: LabeledRows
    test: LabeledRows

    @classmethod
    def load(cls, directory: Path, draw: int = 0, test_row_count: int = protocol.TEST_ROW_COUNT) -> Self:
        """Read a draw from the dataset in ``directory``."""
        problem, test_rows, test_targets = protocol.load_draw(directory, draw, test_row_count=test_row_count)
        pool = protocol.read_examples(directory / "train.csv", problem.task)[protocol.RESERVED_ROW_COUNT :]
        parts = (
            (problem.rows, problem.targets),
            ([row for row, _ in pool], [target for _, target in pool]),
            (test_rows, test_targets),
        )
        labels = problem.task.labels
        return cls(
            problem.task,
            *(LabeledRows(rows, [labels[index] for index in targets]) for rows, targets in parts),
        )

    def fit_predictor(self, model: str, models: Models, pool_indices: Sequence[int] = ()) -> Predictor:
        """Fit the default method with no rounds, on the draw and the pool rows at ``pool_indices``."""
        rows = self.training.rows + [self.pool.rows[index] for index in pool_indices]
        labels = self.training.labels + [self.pool.labels[index] for index in pool_indices]
        classes = dict.fromkeys(self.task.labels, "")
        training_set = build_training_set(self.task.instruction, self.task.fields, rows, labels, classes)
        return Predictor(
            fit_classifier(training_set, FitConfig(ModelConfig(model), round_count=0), models).classifier,
            models,
        )


def mark_correct(predictions: Predictions, labels: Sequence[Label]) -> list[bool]:
    """Return whether each prediction equals its true label."""
    return [prediction == label for prediction, label in zip(predictions.labels, labels, strict=True)]
