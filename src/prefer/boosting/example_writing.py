"""The requests that have the writer produce synthetic examples, and the parsing of its responses."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np

from prefer.boosting.context import interleave_classes
from prefer.boosting.example_planning import ExampleTarget
from prefer.boosting.prompts import build_answers, build_glossary, format_answer, load_template
from prefer.boosting.reflection import EXCERPT_LENGTH, Reflection, build_excerpt, format_labels
from prefer.boosting.training_set import SyntheticExample, TrainingSet
from prefer.core.labels import LabelEncoder
from prefer.core.task import Message, Row, Task, build_field_headings, fill_template, is_empty
from prefer.models.types import GenerationRequest

MAX_EXAMPLE_SURPLUS = 2  # times the requested count, which bounds the cost of reading a JSON response
_TEMPERATURE = 1.0
_LIST_ITEM_TOKENS, _TOKENS_PER_EXTRA_FIELD = 44, 16  # the start of a long text carries most of its label
_JSON_TOKENS_PER_EXAMPLE = 80
_DEFINITION_LENGTH = 600  # characters
_MIN_CELL_LENGTH = 4  # characters
_MULTI_LABEL_NOTE = '\nA text can have several labels, joined by "; ", or none.'
_FIELD_SEPARATOR = " | "
_EXPORT_ROW_COUNT, _EXPORT_EXAMPLE_COUNT, _EXPORT_CELL_LENGTH = 60, 100, 500

type _Plan = tuple[GenerationRequest, Callable[[str], list[SyntheticExample]]]


@dataclass(frozen=True)
class ExampleRequests:
    """Requests, and the function that parses the response to the request at an index."""

    requests: list[GenerationRequest]
    parse_response: Callable[[int, str], list[SyntheticExample]]


def build_example_requests(
    training_set: TrainingSet, targets: Sequence[ExampleTarget], reflection: Reflection, use_prefill: bool
) -> ExampleRequests:
    """Build a JSON request per pair of targets or, with ``use_prefill``, a list to continue per example."""
    plans: list[_Plan] = []
    if use_prefill:
        for target in targets:
            plans += [_plan_list_item(training_set, target, reflection)] * target.example_count
    else:  # one response for a whole round can outlast the timeout of a slow server
        plans += (
            _plan_json_examples(training_set, pair, reflection) for pair in batched(targets, 2, strict=False)
        )
    return ExampleRequests([request for request, _ in plans], lambda index, text: plans[index][1](text))


def build_export_message(training_set: TrainingSet) -> str:
    """Return a message for a chat assistant that requests examples as CSV. It holds training rows."""
    task = training_set.task
    first_indices = sorted(np.unique(training_set.groups, return_index=True)[1].tolist())
    indices = interleave_classes(first_indices, training_set.labels)[:_EXPORT_ROW_COUNT]
    rows = [_format_labelled_row(training_set, index, _EXPORT_CELL_LENGTH) for index in indices]
    rows = rows or [_format_list_item(task, row) for row in training_set.unlabeled_rows[:_EXPORT_ROW_COUNT]]
    values = {
        "instruction": task.instruction,
        "labels": "; ".join(build_glossary(task)) + (_MULTI_LABEL_NOTE if task.is_multi_label else ""),
        "rows": "\n".join(rows) or "(none)",
        "count": str(max(_EXPORT_EXAMPLE_COUNT, 3 * training_set.class_count)),
        "header": ",".join(f'"{name}"' for name in (*task.fields, "label")),
    }
    return fill_template(load_template("examples_export"), values) + "\n"


def _plan_list_item(training_set: TrainingSet, target: ExampleTarget, reflection: Reflection) -> _Plan:
    task, request = training_set.task, _build_list_request(training_set, target)
    groups = tuple(training_set.groups[list(target.seed_indices)].tolist())
    reason = _describe_target(task, target, reflection)

    def parse_response(text: str) -> list[SyntheticExample]:
        row = _parse_list_item(task, text.removeprefix(request.prefill))
        if row is None:
            return []
        return [SyntheticExample(row, (target.class_index,), groups, reason, reflection.round_index)]

    return request, parse_response


def _build_list_request(training_set: TrainingSet, target: ExampleTarget) -> GenerationRequest:
    """The real rows start the response, as a small model continues a list better than it obeys a style.

    The reasons are left out: with them, more of its examples were mislabelled.
    """
    task, answers = training_set.task, build_answers(training_set.task)
    label, contrast_index = answers[target.class_index], target.contrast_index
    style = "".join(f"- {_format_list_item(task, row)}\n" for row in target.style_rows)
    context = style and f"Other texts, to show the style:\n{style}\n"
    if description := build_excerpt(task.descriptions[target.class_index], _DEFINITION_LENGTH):
        context += f'The label "{label}" means: {description}\n\n'
    class_indices = {index for index in (target.class_index, contrast_index) if index is not None}
    values = {
        "instruction": task.instruction,
        "labels": format_labels(task, class_indices),
        "context": context,
        "label": label,
        "contrast": "" if contrast_index is None else f', not "{answers[contrast_index]}"',
    }
    items = [_format_list_item(task, training_set.rows[index]) for index in target.seed_indices]
    prefill = "".join(f"{number}. {item}\n" for number, item in enumerate(items, 1)) + f"{len(items) + 1}."
    if len(task.fields) > 1:
        prefill += " " + build_field_headings(task.fields)[0].rstrip()
    return GenerationRequest(
        Message((fill_template(load_template("examples_list"), values),)),
        max_tokens=_LIST_ITEM_TOKENS + _TOKENS_PER_EXTRA_FIELD * (len(task.fields) - 1),
        temperature=_TEMPERATURE,
        prefill=prefill,
        stop=("\n",),
        allow_truncation=True,
    )


def _format_list_item(task: Task, row: Row) -> str:
    if len(row) == 1:
        return build_excerpt(row[0])
    cells = zip(build_field_headings(task.fields), row, strict=True)
    return _FIELD_SEPARATOR.join(
        heading + build_excerpt(cell, EXCERPT_LENGTH // 2) for heading, cell in cells
    )


def _parse_list_item(task: Task, text: str) -> Row | None:
    later_headings = (re.escape(heading.strip()) for heading in build_field_headings(task.fields)[1:])
    match = re.match(
        r"\|?\s*".join(["(.*?)", *(f"{heading}(.*?)" for heading in later_headings)]) + "$", text.strip()
    )
    row = tuple(cell.strip().strip('"“”') for cell in match.groups()) if match else ()
    return row if row and min(map(len, row)) >= _MIN_CELL_LENGTH else None


def _plan_json_examples(
    training_set: TrainingSet, targets: Sequence[ExampleTarget], reflection: Reflection
) -> _Plan:
    task, answers = training_set.task, build_answers(training_set.task)
    seed_indices = list(dict.fromkeys(index for target in targets for index in target.seed_indices))
    example_count = sum(target.example_count for target in targets)
    class_indices = {target.class_index for target in targets}
    reasons = "".join(f"- {reason}\n" for reason in reflection.reasons)
    values = {
        "instruction": task.instruction,
        "labels": format_labels(task, class_indices),
        "reasons": reasons and f"The classifier makes mistakes for these reasons:\n{reasons}\n",
        "count": str(example_count),
        "requests": "\n".join(_format_json_target(answers, target) for target in targets),
        "form": json.dumps({"examples": [{"label": "...", **dict.fromkeys(_get_json_keys(task), "...")}]}),
    }
    prefix, suffix = (fill_template(part, values) for part in load_template("examples_json").split("{rows}"))
    style_rows = dict.fromkeys(row for target in targets for row in target.style_rows)
    lines = [_format_labelled_row(training_set, index) for index in seed_indices]
    lines += (_format_list_item(task, row) for row in style_rows)
    request = GenerationRequest(
        Message((prefix, "\n".join(lines) or "(none)", suffix)),
        max_tokens=_JSON_TOKENS_PER_EXAMPLE * example_count,
        temperature=_TEMPERATURE,
        schema=_build_json_schema(task, [answers[index] for index in sorted(class_indices)]),
        required_substring='"label"',
        allow_truncation=True,
    )
    groups, encoder = tuple(training_set.groups[seed_indices].tolist()), LabelEncoder(answers)
    reason_by_class = {
        target.class_index: _describe_target(task, target, reflection) for target in reversed(targets)
    }

    def parse_response(text: str) -> list[SyntheticExample]:
        examples = []
        for item in _find_json_objects(text):
            row = tuple(item.get(key, 0) for key in _get_json_keys(task))
            class_index = encoder.find_index(str(item["label"]))
            if class_index is not None and all(isinstance(cell, str) for cell in row) and not is_empty(row):
                reason = reason_by_class.get(class_index, "")
                examples.append(SyntheticExample(row, (class_index,), groups, reason, reflection.round_index))
        return examples[: MAX_EXAMPLE_SURPLUS * example_count]

    return request, parse_response


def _get_json_keys(task: Task) -> list[str]:
    return ["text"] if len(task.fields) == 1 else [f"text_{field}" for field in task.fields]


def _build_json_schema(task: Task, answers: list[str]) -> str:
    def describe_object(properties: dict[str, Any]) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }

    cells = {key: {"type": "string"} for key in _get_json_keys(task)}
    example = describe_object({"label": {"type": "string", "enum": answers}, **cells})
    return json.dumps(describe_object({"examples": {"type": "array", "items": example}}))


def _find_json_objects(text: str) -> list[dict[str, Any]]:
    """Return each complete object with a label, so that a fenced or truncated response is still usable."""
    objects, decoder = [], json.JSONDecoder(strict=False)
    for match in re.finditer(r'\{\s*"(?:label|text)', text):
        with suppress(ValueError, RecursionError):
            objects.append(decoder.raw_decode(text, match.start())[0])
    return [item for item in objects if "label" in item]


def _format_json_target(answers: Sequence[str], target: ExampleTarget) -> str:
    line = f'- {target.example_count} with the label "{answers[target.class_index]}"'
    if target.contrast_index is None:
        return line
    return f'{line} that could be mistaken for "{answers[target.contrast_index]}"'


def _format_labelled_row(training_set: TrainingSet, index: int, max_cell_length: int = EXCERPT_LENGTH) -> str:
    task, row = training_set.task, training_set.rows[index]
    cells = [build_excerpt(cell, max_cell_length) for cell in row]
    text = _FIELD_SEPARATOR.join(map(str.__add__, build_field_headings(task.fields), cells, strict=True))
    return f"{text}{_FIELD_SEPARATOR}Label: {format_answer(training_set, index)}"


def _describe_target(task: Task, target: ExampleTarget, reflection: Reflection) -> str:
    label = task.labels[target.class_index]
    if target.contrast_index is None:
        return f"More examples of {label} were needed."
    return " ".join([f"{label} was confused with {task.labels[target.contrast_index]}.", *reflection.reasons])
