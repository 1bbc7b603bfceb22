"""The state and result types that the loop and both methods share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prefer.boosting.config import FitConfig
from prefer.boosting.training_set import SyntheticExample, TrainingSet
from prefer.classifier.ensemble import Stage
from prefer.classifier.record import Round
from prefer.core.errors import InputError, ModelError
from prefer.core.formatting import format_counts
from prefer.core.results import Floats, Status
from prefer.core.task import Prompt, Row, is_empty
from prefer.models import Models
from prefer.models.types import ModelSpec

ESTIMATE_FOLD_COUNT = 10
ERRORS_PER_REFLECTION = 4  # as in the paper
MAX_UNREADABLE_FRACTION = 0.5  # beyond this, the model does not know the rows' script
MAX_FAILED_FRACTION = 0.8  # beyond this, too few rows remain to learn from
BUDGET_REMEDY = (
    "so no classifier was saved. Raise --max-calls or --max-cost and run the same command; cached responses "
    "are not paid for again."
)


class BudgetExhaustedError(Exception):
    """``max_calls`` or ``max_cost`` prevented a call."""


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """Everything that a method needs to train."""

    training_set: TrainingSet
    config: FitConfig
    models: Models
    scorer_spec: ModelSpec
    rng: np.random.Generator


@dataclass(frozen=True)
class MisclassifiedExample:
    """A training row with its near-duplicate group, its true class and the class predicted for it."""

    row: Row
    group: int
    class_index: int
    predicted_class_index: int


@dataclass(frozen=True)
class CandidatePrompt:
    """A prompt to evaluate, unless it has a ``rejection_reason``, and the reflection that led to it."""

    prompt: Prompt
    reflection: tuple[str, ...] = ()
    rejection_reason: str = ""

    def record_rejection(self, round_index: int, note: str = "", error: float | None = None) -> Round:
        """Return the record of this candidate's rejection."""
        note = self.rejection_reason or note
        return Round(round_index, self.prompt.title, False, error, 0.0, self.reflection, note)


@dataclass(frozen=True)
class ExampleBatch:
    """The synthetic examples of one round, and the errors and reasons that led to them."""

    examples: Sequence[SyntheticExample]
    errors: Sequence[MisclassifiedExample] = ()
    reasons: tuple[str, ...] = ()
    redacted_reasons: tuple[str, ...] = ()


type Candidate = CandidatePrompt | ExampleBatch


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """A method's output. ``prompt_weights`` has one entry per accepted prompt."""

    stages: tuple[Stage, ...]
    decision_bias: Floats | None
    prompt_weights: list[float]
    out_of_fold_probabilities: Floats
    statuses: list[Status]
    calls_per_row: float
    notes: tuple[str, ...] = ()
    batches: Sequence[ExampleBatch] = ()


def sample_misclassified(
    training_set: TrainingSet,
    labels: np.ndarray,
    predicted: np.ndarray,
    row_weights: Floats,
    rng: np.random.Generator,
) -> list[MisclassifiedExample]:
    """Draw misclassified rows by weight, one from each class before a second from any class."""
    indices = np.flatnonzero((predicted != labels) & (predicted >= 0) & (row_weights > 0))
    indices = indices[np.argsort(rng.exponential(size=indices.size) / row_weights[indices])]
    return [
        MisclassifiedExample(
            training_set.rows[index],
            int(training_set.groups[index]),
            int(labels[index]),
            int(predicted[index]),
        )
        for index in interleave_classes(indices.tolist(), labels)[:ERRORS_PER_REFLECTION]
    ]


def interleave_classes(indices: Sequence[int], labels: np.ndarray) -> list[int]:
    """Stably reorder row ``indices`` so that each class's n-th row precedes any class's (n+1)-th."""
    counts, ranks = Counter[int](), {}
    for index in indices:
        counts[labels[index]] += 1
        ranks[index] = counts[labels[index]]
    return sorted(indices, key=ranks.__getitem__)


def check_budget(statuses: Sequence[Status]) -> None:
    """Raise `BudgetExhaustedError` if a limit prevented any call."""
    if Status.BUDGET in statuses:
        raise BudgetExhaustedError


def check_initial_statuses(context: TrainingContext, model_name: str, statuses: Sequence[Status]) -> None:
    """Raise `PreferError` if the model answered too few of the training rows to learn from."""
    rows = context.training_set.rows
    counts = Counter(status for status, row in zip(statuses, rows, strict=True) if not is_empty(row))
    row_count = counts.total()
    if counts[Status.BUDGET]:
        raise ModelError(
            f"The budget ended the fit after 0 rounds: only {row_count - counts[Status.BUDGET]} of "
            f"{row_count} rows were scored, {BUDGET_REMEDY}"
        )
    if counts[Status.UNREADABLE] > MAX_UNREADABLE_FRACTION * row_count:
        raise InputError(
            f"{model_name} cannot read {counts[Status.UNREADABLE]} of the {row_count} training rows: their "
            "letters are not in its vocabulary. Fit with --model auto --embedder auto --multilingual, or "
            "with a served model."
        )
    failures = {status.value: count for status, count in counts.items() if status.failed}
    if sum(failures.values()) > MAX_FAILED_FRACTION * row_count:
        detail = context.models.get_last_failure_detail()
        raise ModelError(
            f"{model_name} failed on nearly all of the {row_count} training rows ({format_counts(failures)})"
            f"{f': {detail}' if detail else ''}. Try another --model or --scoring."
        )
