"""The baselines that send one prompt and predict its most probable answer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.quality.interface import FittedMethod, MethodContext
from benchmarks.quality.protocol import Problem
from prefer.boosting import FitConfig, TrainingSet
from prefer.boosting.fit import prepare_prompt
from prefer.classifier.decision import compute_softmax
from prefer.classifier.features import PromptScores
from prefer.core.results import Floats
from prefer.core.task import Row, Task
from prefer.models.types import Generation, GenerationRequest

_REASONING_SUFFIX = "\nLet's think step by step."
_MAX_REASONING_TOKENS = 80


class InstructionScorer:
    """Scores rows with any instruction, in the template of the product's initial prompt."""

    def __init__(self, task: Task, context: MethodContext) -> None:
        self._fields, self._models = task.fields, context.models
        self._spec = context.models.resolve_model_spec(context.scorer)
        empty_set = TrainingSet(task, [], np.zeros((0, len(task.labels)), bool), np.zeros(0, int))
        self.prompt, _ = prepare_prompt(empty_set, FitConfig(context.scorer), context.models, self._spec)

    def compute_probabilities(
        self, instruction: str, rows: Sequence[Row], extra_fields: tuple[str, ...] = ()
    ) -> Floats:
        """Return each row's probabilities, or NaN where its call failed."""
        extractor = PromptScores(self._spec, replace(self.prompt, instruction=instruction))
        features = extractor.extract_features(self._fields + extra_fields, rows, self._models)
        return np.where(features.is_answered[:, None], compute_softmax(features.values), np.nan)

    def bind_instruction(self, instruction: str, **details: Any) -> FittedMethod:
        """Return the method that predicts with ``instruction``."""
        function = partial(self.compute_probabilities, instruction)
        return FittedMethod.from_probabilities(function, prompts=[instruction], **details)


def fit_single_prompt(problem: Problem, context: MethodContext) -> FittedMethod:
    """Use the task's instruction and no label."""
    return InstructionScorer(problem.task, context).bind_instruction(problem.task.instruction)


def fit_chain_of_thought(problem: Problem, context: MethodContext) -> FittedMethod:
    """Let the scorer generate its reasoning, then score the row with it (Kojima et al. 2022)."""
    task, scorer = problem.task, InstructionScorer(problem.task, context)
    prompt = replace(scorer.prompt, template=scorer.prompt.template + _REASONING_SUFFIX)

    def compute_probabilities(rows: Sequence[Row]) -> Floats:
        requests = [
            GenerationRequest(prompt.build_message(task.fields, row), max_tokens=_MAX_REASONING_TOKENS)
            for row in rows
        ]
        responses = context.models.get_writer(context.scorer.name, context.scorer).generate_texts(requests)
        extended_rows = [
            (*row, response.text.strip() if isinstance(response, Generation) else "")
            for row, response in zip(rows, responses, strict=True)
        ]
        return scorer.compute_probabilities(task.instruction, extended_rows, ("reasoning",))

    return FittedMethod.from_probabilities(compute_probabilities)
