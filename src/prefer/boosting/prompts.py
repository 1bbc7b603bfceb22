"""Scoring prompts, built from the task and the text files in ``templates``."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import compress

import numpy as np

from prefer.boosting.context import interleave_classes
from prefer.boosting.training_set import TrainingSet
from prefer.core.errors import validate_integer
from prefer.core.task import Prompt, Row, Task, format_row, is_empty
from prefer.models.tokens import estimate_max_tokens

_CHARACTERS_PER_TOKEN = 3
_MAX_FIXED_FRACTION = 0.7  # of the input, by an estimate that can be a quarter too low
_MAX_CODE_LETTERS = 3  # an upper-case label this short, such as "SE", is an abbreviation
_MAX_ANSWER_WORDS = 4  # a longer description is a definition, not a name


@cache
def load_template(name: str) -> str:
    """Return the text of ``templates/{name}.txt``."""
    return (
        files("prefer.boosting").joinpath("templates", f"{name}.txt").read_text(encoding="utf-8").rstrip("\n")
    )


def build_answers(task: Task) -> tuple[str, ...]:
    """Return the name of each class for a model: its label, or a short description if the label is a code."""
    names = [str(label) for label in task.labels]
    answers = [
        description
        if _is_code(name) and 0 < len(description.split()) <= _MAX_ANSWER_WORDS
        else name.replace("_", " ").strip()
        for name, description in zip(names, task.descriptions, strict=True)
    ]
    are_distinct = all(answers) and len({answer.casefold() for answer in answers}) == len(names)
    return tuple(answers if are_distinct else names)


def build_glossary(task: Task) -> list[str]:
    """Return each class's answer, followed by its description where that differs."""
    return [
        f"{answer}: {description}" if description and description != answer else answer
        for answer, description in zip(build_answers(task), task.descriptions, strict=True)
    ]


def load_background_rows() -> list[Row]:
    """Return sentences on unrelated topics. Their mean embedding is the part that all texts share."""
    return [(line,) for line in load_template("background").splitlines()]


def build_initial_prompt(
    training_set: TrainingSet, demonstration_count: int, max_input_tokens: int, is_remote: bool
) -> tuple[Prompt, np.ndarray]:
    """Build the prompt of the user's instruction.

    Parameters
    ----------
    training_set : TrainingSet
    demonstration_count : int
        The number of short rows to show, taking the classes in turn.
    max_input_tokens : int
        The scorer's input limit. Class definitions are omitted if they would leave too little of it for a
        row.
    is_remote : bool
        For a local scorer, the list of options is omitted if it would take over half of the input. The
        answers are scored either way.

    Returns
    -------
    prompt : Prompt
    training_indices : ndarray
        The rows that remain for training: neither demonstrations nor their near-duplicates.
    """
    task, answers = training_set.task, build_answers(training_set.task)
    shown_indices = _select_demonstrations(training_set, demonstration_count)
    definitions = [
        entry for entry, answer in zip(build_glossary(task), answers, strict=True) if entry != answer
    ]
    option_tokens = sum(len(f"- {answer}\n") for answer in answers) / _CHARACTERS_PER_TOKEN
    omit_options = not is_remote and option_tokens > max_input_tokens / 2
    fixed_tokens = estimate_max_tokens("\n".join(definitions)) + option_tokens * (not omit_options)
    blocks = (
        ["\n".join(definitions)]
        if definitions and fixed_tokens <= _MAX_FIXED_FRACTION * max_input_tokens
        else []
    )
    blocks += [
        f"{format_row(task.fields, training_set.rows[index])}\nAnswer: {format_answer(training_set, index)}"
        for index in shown_indices
    ]
    template = load_template("forward_open" if omit_options else "forward")
    prompt = Prompt(task.instruction, answers, template, "".join(f"{block}\n\n" for block in blocks))
    return prompt, np.flatnonzero(~np.isin(training_set.groups, training_set.groups[list(shown_indices)]))


def format_answer(training_set: TrainingSet, row_index: int) -> str:
    """Return the labels of a training row as a model sees them."""
    return "; ".join(compress(build_answers(training_set.task), training_set.targets[row_index])) or "none"


def build_backward_prompt(prompt: Prompt) -> Prompt:
    """Return the form of ``prompt`` that asks which answer can be ruled out."""
    name = "backward" if "{options}" in prompt.template else "backward_open"
    return replace(prompt, template=load_template(name), backward=True)


def _select_demonstrations(training_set: TrainingSet, count: int) -> Sequence[int]:
    rows, groups = training_set.rows, training_set.groups.tolist()
    validate_integer("n_demonstrations (--demonstrations)", count, 0, len(set(groups)) // 2)
    if not count:
        return []
    shortest_by_group: dict[int, int] = {}
    for index in sorted(range(len(rows)), key=lambda index: sum(map(len, rows[index]))):
        if not is_empty(rows[index]):
            shortest_by_group.setdefault(groups[index], index)
    return interleave_classes(list(shortest_by_group.values()), training_set.labels)[:count]


def _is_code(name: str) -> bool:
    letter_count = sum(character.isalpha() for character in name)
    return letter_count == 0 or (
        name.isupper() and letter_count <= _MAX_CODE_LETTERS and name not in ("YES", "NO")
    )
