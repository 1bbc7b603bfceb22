"""DSPy's GEPA (Agrawal et al. 2025), on the same scorer and writer as the product.

Small models cannot follow DSPy's chat and JSON formats, so plain-text adapters replace them. The search and
the text that requests a new instruction are DSPy's own.
"""

import itertools
from collections.abc import Callable
from typing import Any

import dspy
from dspy.teleprompt.gepa import InstructionProposer

from benchmarks.quality.baselines.prompting import InstructionScorer
from benchmarks.quality.interface import FittedMethod, MethodContext, select_classes
from benchmarks.quality.protocol import Problem
from prefer.core.errors import ModelError
from prefer.core.task import Message
from prefer.models.types import Failure, GenerationRequest

_LENGTH_CONSTRAINT = "Keep the new instruction to at most three sentences, with no examples."
_FENCE = "```"


class _FunctionAdapter(dspy.Adapter):
    """Calls ``function(signature, inputs)``, and records its exception, which DSPy would score as 0."""

    def __init__(self, function: Callable[[Any, dict[str, Any]], dict[str, str]]) -> None:
        super().__init__()
        self.function = function
        self.error: Exception | None = None

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> list[Any]:
        try:
            return [self.function(signature, inputs)]
        except Exception as error:
            self.error = error
            raise


def fit_gepa(problem: Problem, context: MethodContext, max_metric_calls: int) -> FittedMethod:
    """Optimize the instruction. The training rows also serve for validation."""
    scorer, writer = (
        InstructionScorer(problem.task, context),
        context.models.get_writer(context.writer, context.scorer),
    )
    answers, seeds, proposals = scorer.prompt.answers, itertools.count(context.seed * 10**6), []

    def classify_row(signature: Any, inputs: dict[str, Any]) -> dict[str, str]:
        row = tuple(inputs[name] for name in signature.input_fields)
        [index] = select_classes(scorer.compute_probabilities(signature.instructions, [row]))
        return {"label": (*answers, "")[index]}

    def propose_instruction(signature: Any, inputs: dict[str, Any]) -> dict[str, str]:
        [response] = writer.generate_texts(
            [_build_proposal_request(signature.instructions, inputs, next(seeds))]
        )
        text = "" if isinstance(response, Failure) else response.text
        proposals.append(text.split(_FENCE, 1)[-1].split(_FENCE)[0].strip())
        return {"new_instruction": proposals[-1] or inputs["current_instruction"]}

    scoring_adapter, writing_adapter = _FunctionAdapter(classify_row), _FunctionAdapter(propose_instruction)
    names = [name if name.isidentifier() else f"field_{i}" for i, name in enumerate(problem.task.fields)]
    program = dspy.Predict(dspy.Signature(f"{', '.join(names)} -> label", problem.task.instruction))
    examples = [
        dspy.Example(**dict(zip(names, row, strict=True)), label=answers[target]).with_inputs(*names)
        for row, target in zip(problem.rows, problem.targets, strict=True)
    ]
    optimizer = dspy.GEPA(
        _score_prediction,
        max_metric_calls=max_metric_calls,
        instruction_proposer=InstructionProposer(
            additional_instructions=_LENGTH_CONSTRAINT, adapter=writing_adapter
        ),
        num_threads=1,
        seed=context.seed,
        gepa_kwargs={"stop_callbacks": [lambda state: bool(scoring_adapter.error or writing_adapter.error)]},
    )
    with dspy.context(lm=dspy.BaseLM("prefer", cache=False), adapter=scoring_adapter):
        best_program = optimizer.compile(program, trainset=examples)
    if error := scoring_adapter.error or writing_adapter.error:
        raise error
    if proposals and not any(proposals):
        raise ModelError(f"{context.writer} returned no instruction in {len(proposals)} GEPA requests.")
    return scorer.bind_instruction(best_program.signature.instructions, candidates=proposals)


def _score_prediction(
    gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
) -> Any:
    is_correct = gold.label == pred.label
    feedback = "Right." if is_correct else f'Wrong. The right label is "{gold.label}".'
    return dspy.Prediction(score=float(is_correct), feedback=feedback)


def _build_proposal_request(preamble: str, inputs: dict[str, Any], seed: int) -> GenerationRequest:
    examples = "\n\n".join(map(_format_example, inputs["examples_with_feedback"]))
    text = (
        f"{preamble}\n\nThe instructions:\n{inputs['current_instruction']}\n\nThe examples:\n\n{examples}\n\n"
        f"{inputs['additional_instructions']} Write it between {_FENCE} marks."
    )
    prefill = f"The new instruction:\n{_FENCE}\n"
    return GenerationRequest(
        Message((text,)), seed, max_tokens=100, temperature=0.7, prefill=prefill, stop=(_FENCE,)
    )


def _format_example(example: dict[str, Any]) -> str:
    inputs = "\n".join(f"{name}: {value}" for name, value in example["Inputs"].items())
    return f"{inputs}\nResponse: {example['Generated Outputs']['label']}\nFeedback: {example['Feedback']}"
