"""APO (Pryzant et al. 2023): beam search for one prompt, with critiques of its errors as gradients."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from benchmarks.quality.baselines.prompting import InstructionScorer
from benchmarks.quality.interface import FittedMethod, MethodContext, select_classes
from benchmarks.quality.protocol import Problem
from prefer.core.task import Message, format_row
from prefer.evaluation.metrics import compute_macro_f1
from prefer.models.types import Generation, GenerationRequest

# The settings of Table 3 of the PREFER paper.
_BEAM_WIDTH, _PULL_COUNT, _ROWS_PER_PULL, _STEP_COUNT = 4, 20, 16, 6
_CRITIQUE_COUNT, _ERRORS_PER_CRITIQUE, _EXPLORATION_WEIGHT = 4, 4, 2.0
_CALLS_PER_CANDIDATE = _ROWS_PER_PULL + 2  # one pull and two writer calls

_ERRORS_TEMPLATE = """I am writing a prompt that sorts texts into these labels: {labels}.
My current prompt is: "{instruction}"

It gets these examples wrong:

{errors}

"""
_CRITIQUE_TEMPLATE = "Give one reason, in one sentence, why the prompt could have got these examples wrong."
_REWRITE_TEMPLATE = """The trouble with the prompt is this: {critique}

Write a better prompt for the same task that mends it, as an instruction of one or two sentences."""
_PARAPHRASE_TEMPLATE = 'Write this instruction in other words, keeping its meaning: "{instruction}"'


def fit_apo(problem: Problem, context: MethodContext, max_calls: int) -> FittedMethod:
    """Search within ``max_calls``. Each step reserves the calls to score its best candidate on every row."""
    search, beam = _BeamSearch(problem, context, max_calls), [problem.task.instruction]
    best_instruction = search.find_best_instruction(beam)
    for _ in range(_STEP_COUNT):
        max_candidates = (search.remaining_calls - len(problem.rows)) // _CALLS_PER_CANDIDATE
        if max_candidates < 1:
            break
        beam = search.select_beam(beam + search.expand_beam(beam, max_candidates))
        best_instruction = search.find_best_instruction(beam)
    return search.scorer.bind_instruction(best_instruction, candidates=list(search.predictions))


def parse_instruction(response: str) -> str:
    """Return the first paragraph between the tags, even if the response lacks either tag."""
    body = re.split(r"</?END>|</START>", response.split("<START>", 1)[-1])[0].replace("<START>", "")
    return " ".join(body.strip().split("\n\n")[0].split()).strip('"')


class _BeamSearch:
    """``predictions`` maps each instruction to its predicted class by row index."""

    def __init__(self, problem: Problem, context: MethodContext, max_calls: int) -> None:
        self._problem, self._models = problem, context.models
        self._writer = context.models.get_writer(context.writer, context.scorer)
        self._rng = np.random.default_rng(context.seed)
        self.scorer = InstructionScorer(problem.task, context)
        self._call_limit = context.models.full_usage.calls + max_calls
        self.predictions: dict[str, dict[int, int]] = defaultdict(dict)

    @property
    def remaining_calls(self) -> int:
        return self._call_limit - self._models.full_usage.calls

    def expand_beam(self, beam: list[str], max_candidates: int) -> list[str]:
        """Return new instructions: a rewrite for each critique, and a paraphrase of each rewrite."""
        parents = [instruction for instruction in beam if self._find_errors(instruction)] * _CRITIQUE_COUNT
        reports = list(map(self._format_errors, parents[: (min(max_candidates, _PULL_COUNT) + 1) // 2]))
        critiques = self._generate_texts([report + _CRITIQUE_TEMPLATE for report in reports], "Reason")
        messages = [
            report + _REWRITE_TEMPLATE.format(critique=critique)
            for report, critique in zip(reports, critiques, strict=True)
            if critique
        ]
        rewrites = list(filter(None, self._generate_texts(messages, "Better prompt")))
        messages = [_PARAPHRASE_TEMPLATE.format(instruction=rewrite) for rewrite in rewrites]
        candidates = dict.fromkeys(rewrites + self._generate_texts(messages, "Instruction"))
        return [text for text in candidates if text and text not in self.predictions][:max_candidates]

    def select_beam(self, candidates: list[str]) -> list[str]:
        """Select by a UCB bandit. Each pull scores one candidate on more rows."""
        for pull_number in range(1, _PULL_COUNT + 1):
            incomplete = list(filter(self._find_unscored_rows, candidates))
            if not incomplete or self.remaining_calls < len(self._problem.rows):
                break
            instruction = max(incomplete, key=lambda text: self._compute_upper_bound(text, pull_number))
            indices = self._rng.permutation(self._find_unscored_rows(instruction))[:_ROWS_PER_PULL]
            self._score_rows(instruction, indices.tolist())
        scored = [instruction for instruction in candidates if self.predictions[instruction]]
        return sorted(scored, key=self._compute_f1, reverse=True)[:_BEAM_WIDTH]

    def find_best_instruction(self, beam: list[str]) -> str:
        """Score the beam on every row within the budget, and return the best fully scored instruction."""
        for instruction in beam:
            if len(indices := self._find_unscored_rows(instruction)) <= self.remaining_calls:
                self._score_rows(instruction, indices)
        complete = [text for text in self.predictions if not self._find_unscored_rows(text)]
        return max(complete, key=self._compute_f1, default=beam[0])

    def _score_rows(self, instruction: str, indices: list[int]) -> None:
        if indices:
            rows = [self._problem.rows[index] for index in indices]
            classes = select_classes(self.scorer.compute_probabilities(instruction, rows))
            self.predictions[instruction].update(zip(indices, classes, strict=True))

    def _find_unscored_rows(self, instruction: str) -> list[int]:
        return [
            index for index in range(len(self._problem.rows)) if index not in self.predictions[instruction]
        ]

    def _find_errors(self, instruction: str) -> list[int]:
        pairs = self.predictions[instruction].items()
        return [index for index, prediction in pairs if prediction not in (-1, self._problem.targets[index])]

    def _compute_f1(self, instruction: str) -> float:
        predictions = self.predictions[instruction]
        targets = [self._problem.targets[index] for index in predictions]
        return compute_macro_f1(targets, list(predictions.values()), self._problem.class_count)

    def _compute_upper_bound(self, instruction: str, pull_number: int) -> float:
        if not (row_count := len(self.predictions[instruction])):
            return np.inf
        return self._compute_f1(instruction) + _EXPLORATION_WEIGHT * np.sqrt(np.log(pull_number) / row_count)

    def _format_errors(self, instruction: str) -> str:
        problem, answers = self._problem, self.scorer.prompt.answers
        errors = "\n\n".join(
            f"{format_row(problem.task.fields, problem.rows[index])}\n"
            f"Right label: {answers[problem.targets[index]]}\n"
            f"Label given: {answers[self.predictions[instruction][index]]}"
            for index in self._rng.permutation(self._find_errors(instruction))[:_ERRORS_PER_CRITIQUE]
        )
        return _ERRORS_TEMPLATE.format(labels=", ".join(answers), instruction=instruction, errors=errors)

    def _generate_texts(self, messages: Sequence[str], heading: str) -> list[str]:
        """Return the writer's response to each message, or "" where the request failed."""
        requests = [
            GenerationRequest(
                Message((f"{message}\nWrap it with <START> and <END>.",)),
                seed=int(self._rng.integers(2**31)),
                max_tokens=80,
                temperature=0.7,
                prefill=f"{heading}: <START>",
                stop=("<END>",),
            )
            for message in messages
        ]
        results = self._writer.generate_texts(requests)
        return [
            parse_instruction(result.text) if isinstance(result, Generation) else "" for result in results
        ]
