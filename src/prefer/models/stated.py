"""Stated scoring, as in the paper: the model gives a reason, then a confidence for each answer."""

import json
import re

import numpy as np

from prefer.core.results import Status
from prefer.models.answers import AnswerMatcher, append_answer_format, build_object_schema, quote_response
from prefer.models.tokens import estimate_tokens
from prefer.models.types import Failure, Generation, GenerationRequest, ScoreRequest, Scores

STATED_FORMAT = (
    "\n\nReason in one short sentence and choose an option. Then say, for every option, how confident you "
    "are from 0 to 100 that it answers the question above. Reply only with JSON: "
    '{"reason": "...", "answer": "<option>", "confidences": {"<option>": <number>, ...}}'
)
_MIN_CONFIDENCE = 0.005  # half of the smallest percentage above 0, which keeps logarithms finite
_TIE_BREAK_FACTOR = 0.999
_MAX_REASON_CHARACTERS = 200
_MAX_REASON_TOKENS = 200
_JSON_TOKENS_PER_ANSWER = 12
_SAMPLING_TEMPERATURE = 0.7
_CONFIDENCE_LINE = re.compile(r"^[\s\-*]*(.+?)\s*[:=][\s*]*([0-9.]+\s*%?)[\s,*]*$", re.MULTILINE)


def build_stated_request(request: ScoreRequest, answer_format: str) -> GenerationRequest:
    """Build the generation request that asks for the confidences of ``request.answers``."""
    percentage = {"type": "integer", "minimum": 0, "maximum": 100}
    properties: dict[str, object] = {
        "reason": {"type": "string", "maxLength": _MAX_REASON_CHARACTERS},
        "answer": {"type": "string", "enum": list(request.answers)},
        "confidences": build_object_schema(dict.fromkeys(request.answers, percentage)),
    }
    answer_tokens = sum(2 * estimate_tokens(answer) + _JSON_TOKENS_PER_ANSWER for answer in request.answers)
    return GenerationRequest(
        append_answer_format(request.message, answer_format),
        seed=request.seed or 0,
        max_tokens=_MAX_REASON_TOKENS + answer_tokens,
        temperature=0.0 if request.seed is None else _SAMPLING_TEMPERATURE,
        prefill='{"reason": "',
        schema=json.dumps(build_object_schema(properties), ensure_ascii=False),
    )


def parse_stated_scores(result: Generation | Failure, request: ScoreRequest) -> Scores | Failure:
    """Parse the confidences. An omitted answer gets the minimum, and the selected answer wins a tie.

    The response is invalid if its top answer was not offered, or if it supports no answer.
    """
    if isinstance(result, Failure):
        return result
    matcher, fields = AnswerMatcher(request.answers), _parse_fields(result.text)
    selection, nested_fields = fields.pop("answer", None), fields.get("confidences")
    selected_index = None if selection is None else matcher.find_index(str(selection))
    stated = _parse_confidences(nested_fields if isinstance(nested_fields, dict) else fields)
    offered = {
        index: value for text, value in stated.items() if (index := matcher.find_index(text)) is not None
    }
    top_confidence = max(offered.values(), default=-1.0)
    if (
        top_confidence < max(stated.values(), default=0.0)
        or (selection is not None and selected_index is None)
        or (top_confidence == 0 and selected_index is None and not request.backward)
    ):
        detail = f"the response states no confidence in the offered answers: {quote_response(result.text)}"
        return Failure(Status.INVALID, detail, result.usage)
    confidences = np.maximum([offered.get(index, 0.0) for index in range(len(matcher))], _MIN_CONFIDENCE)
    if selected_index is not None:
        confidences[np.arange(len(confidences)) != selected_index] *= _TIE_BREAK_FACTOR
    return Scores(np.log(confidences), shortened=result.shortened, usage=result.usage)


def _parse_confidences(fields: dict[str, object]) -> dict[str, float]:
    """Convert percentages or fractions to the range 0 to 1. Return nothing if any value is invalid."""
    texts = {key: str(value) for key, value in fields.items()}
    if isinstance(fields.get("reason"), str):
        del texts["reason"]
    try:
        numbers = {key: float(text.rstrip("% ")) for key, text in texts.items()}
    except ValueError:
        return {}
    scale = 100 if any(numbers[key] > 1 or "%" in text for key, text in texts.items()) else 1
    if not all(0 <= number <= scale for number in numbers.values()):
        return {}
    return {key: number / scale for key, number in numbers.items()}


def _parse_fields(text: str) -> dict[str, object]:
    """Parse the first JSON object, or else lines such as "billing: 80%"."""
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))[0]
    except ValueError, RecursionError:
        return dict(_CONFIDENCE_LINE.findall(text))
