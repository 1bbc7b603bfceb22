"""Algorithm 1 of the paper: evaluate, reflect on the errors, refine, and repeat."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from prefer.boosting.context import (
    BudgetExhaustedError,
    Candidate,
    MisclassifiedExample,
    TrainingResult,
)
from prefer.boosting.reflection import Reflection, Reflector
from prefer.classifier.record import Round
from prefer.core.errors import ModelError
from prefer.core.formatting import format_count
from prefer.core.task import Prompt

MAX_ROUNDS_WITHOUT_IMPROVEMENT = 2


class Method(Protocol):
    """The steps in which the paper's method and the calibrated method differ."""

    current_prompt: Prompt

    def fit_initial_prompt(self) -> list[Round]:
        """Score the training rows with the user's instruction, and initialize the row weights."""
        ...

    def sample_errors(self) -> list[MisclassifiedExample] | None:
        """Draw misclassified rows by weight. Return None if nothing is left to improve."""
        ...

    def refine_candidates(self, reflector: Reflector, reflection: Reflection) -> Iterable[Candidate]:
        """Have the writer answer ``reflection`` with new prompts or examples."""
        ...

    def evaluate_candidates(self, round_index: int, candidates: Iterable[Candidate]) -> Iterable[Round]:
        """Add the candidates that help to the ensemble, and update the row weights."""
        ...

    def build_result(self) -> TrainingResult:
        """Return the stages and their out-of-fold predictions."""
        ...


@dataclass(frozen=True)
class History:
    """The rounds of a fit and why they ended. See `FitRecord`."""

    rounds: list[Round]
    stop_reason: str
    termination_status: str = "done"


def run_boosting(method: Method, reflector: Reflector, max_rounds: int) -> History:
    """Run round 0 and up to ``max_rounds`` rounds of reflection. A failed round keeps the earlier ones."""
    rounds = method.fit_initial_prompt()
    for round_index in range(1, max_rounds + 1):
        errors = method.sample_errors()
        if errors is None:
            return History(rounds, "No training row was left wrong.")
        try:
            reflection = reflector.reflect_on_errors(round_index, method.current_prompt, errors)
            candidates = method.refine_candidates(reflector, reflection)
            rounds += method.evaluate_candidates(round_index, candidates)
        except BudgetExhaustedError:
            return History(
                rounds, f"The budget ended the fit after {_format_rounds(round_index - 1)}.", "budget"
            )
        except ModelError as error:
            reason = f"A model kept failing, which ended the fit after {_format_rounds(round_index - 1)}"
            return History(rounds, f"{reason}: {error}", "writer")
        last_improvement = max((round_.round_index for round_ in rounds if round_.is_accepted), default=0)
        if round_index - last_improvement >= MAX_ROUNDS_WITHOUT_IMPROVEMENT and round_index < max_rounds:
            return History(
                rounds, f"The last {_format_rounds(MAX_ROUNDS_WITHOUT_IMPROVEMENT)} added nothing."
            )
    if not max_rounds:
        return History(rounds, "No rounds of reflection were requested.")
    return History(rounds, f"It reached the limit of {_format_rounds(max_rounds)}.")


def _format_rounds(round_count: int) -> str:
    return f"{format_count(round_count, 'round')} of reflection"
