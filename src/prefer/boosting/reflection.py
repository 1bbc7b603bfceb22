"""Feedback, reflect and refine: the requests to the writer for reasons and prompts, and their parsing."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from prefer.boosting.context import CandidatePrompt, MisclassifiedExample, TrainingContext, check_budget
from prefer.boosting.prompts import build_answers, build_glossary, load_template
from prefer.boosting.redaction import MASK, Redactor
from prefer.core.errors import ModelError
from prefer.core.task import Message, Prompt, Task, build_field_headings, fill_template
from prefer.models.types import Failure, GenerationRequest

START_TAG = "<START>"
MAX_ATTEMPTS = 3
_TEMPERATURE = 0.7
_SENTENCE_STOPS = ("<", ".", "?", "\n")
EXCERPT_LENGTH = 240  # characters of each cell that the writer sees
_MAX_REWRITE_LENGTH = 500  # characters; a longer response is not an instruction
_MIN_SPAN_LENGTH = 6  # characters; a shorter span is a stray word between two tags
_MAX_LISTED_LABELS = 20
_LABEL_LIST_LENGTH = 1600  # characters, which leaves a small writer room for the rows
_TAGGED_SPAN = re.compile(r"<START>(.*?)(?:</?END>|</START>|(?=<START>)|\Z)", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True)
class Reflection:
    """The writer's reasons for ``errors``. Only ``redacted_reasons`` may be saved."""

    round_index: int
    errors: Sequence[MisclassifiedExample] = ()
    reasons: tuple[str, ...] = ()
    redacted_reasons: tuple[str, ...] = ()


class Reflector:
    """Request reasons and prompts from the writer, and keep training text out of those that are saved."""

    def __init__(self, context: TrainingContext) -> None:
        self._context, self._task = context, context.training_set.task
        task = self._task
        self._redactor = Redactor(" ".join([task.instruction, *task.fields, *build_glossary(task)]))
        self._seen_instructions = {_normalize_instruction(task.instruction)}

    @property
    def supports_prefill(self) -> bool:
        """Whether the writer can continue a response that is started for it."""
        return self._context.models.get_capabilities(self._context.config.writer_name).supports_prefill

    def reflect_on_errors(
        self, round_index: int, prompt: Prompt, errors: Sequence[MisclassifiedExample]
    ) -> Reflection:
        """Request reasons for ``errors``. With ``feedback=False``, the errors are ignored."""
        config = self._context.config
        if not config.feedback or not errors:
            return Reflection(round_index)
        self._context.models.progress.start_activity(f"Round {round_index}: reflecting on the errors")
        self._redactor.register_cells(cell for error in errors for cell in error.row)
        requests = build_reflection_requests(
            self._task, prompt, errors, config.reason_count, self.supports_prefill
        )
        reasons = tuple(dict.fromkeys(self._generate_tagged_spans(requests)))[: config.reason_count]
        return Reflection(
            round_index, errors, reasons, tuple(dict.fromkeys(map(self._redactor.mask_text, reasons)))
        )

    def rewrite_prompt(self, prompt: Prompt, reflection: Reflection) -> CandidatePrompt:
        """Request a new instruction. It is appended to the user's, so that none of their rules is lost."""
        self._context.models.progress.start_activity(f"Round {reflection.round_index}: writing a prompt")
        request = build_rewrite_request(
            self._task, prompt, reflection.redacted_reasons, self.supports_prefill
        )
        rewrite, rejection_reason = self._generate_tagged_spans([request])[0], ""
        if self._redactor.is_quotation(rewrite) or MASK in rewrite:
            rewrite, rejection_reason = self._redactor.mask_text(rewrite), "quotes the training rows"
        elif len(rewrite) > _MAX_REWRITE_LENGTH + len(self._task.instruction):
            rewrite, rejection_reason = self._redactor.mask_text(rewrite[:_MAX_REWRITE_LENGTH]), "too long"
        instruction = rewrite if self._task.instruction in rewrite else f"{self._task.instruction} {rewrite}"
        keys = {_normalize_instruction(rewrite), _normalize_instruction(instruction)}
        if keys & self._seen_instructions:
            rejection_reason = rejection_reason or "repeats an earlier prompt"
        self._seen_instructions |= keys
        return CandidatePrompt(
            replace(prompt, instruction=instruction), reflection.redacted_reasons, rejection_reason
        )

    def generate_items[Item](
        self, requests: Sequence[GenerationRequest], parse_response: Callable[[int, str], list[Item]]
    ) -> list[Item]:
        """Send ``requests`` and return what ``parse_response(request_index, text)`` finds in the responses.

        If it finds nothing, retry with other seeds and twice the tokens, then raise `ModelError`.
        """
        context, cause = self._context, ""
        writer = context.models.get_writer(context.config.writer_name, context.config.model)
        for attempt in range(MAX_ATTEMPTS):
            seeds = context.rng.integers(2**31, size=len(requests)).tolist()
            results = writer.generate_texts(
                [
                    replace(request, seed=seed, max_tokens=request.max_tokens << attempt)
                    for request, seed in zip(requests, seeds, strict=True)
                ]
            )
            failures = [result for result in results if isinstance(result, Failure)]
            check_budget([failure.status for failure in failures])
            texts = {
                index: result.text for index, result in enumerate(results) if not isinstance(result, Failure)
            }
            if items := [item for index, text in texts.items() for item in parse_response(index, text)]:
                return items
            cause = f"{failures[0].status}: {failures[0].detail}" if failures else "wrong format"
        raise ModelError(
            f"The writer {context.config.writer_name} gave no usable response in {MAX_ATTEMPTS} attempts "
            f"({cause}). Try another --writer."
        )

    def _generate_tagged_spans(self, requests: Sequence[GenerationRequest]) -> list[str]:
        return self.generate_items(requests, lambda _, text: parse_tagged_spans(text))


def parse_tagged_spans(response: str) -> list[str]:
    """Return the sentences between <START> and <END>. A stop string may have removed the last <END>."""
    spans = (" ".join(span.split()).strip('"“”*: ') for span in _TAGGED_SPAN.findall(response))
    return [span + "." * span[-1].isalnum() for span in spans if len(span) >= _MIN_SPAN_LENGTH]


def build_reflection_requests(
    task: Task, prompt: Prompt, errors: Sequence[MisclassifiedExample], reason_count: int, use_prefill: bool
) -> list[GenerationRequest]:
    """Return one request for all reasons or, with ``use_prefill``, one single-sentence request per reason."""
    if not use_prefill:
        return [
            _build_request(
                _build_feedback_message(task, prompt, errors, reason_count), 100 * reason_count + 100
            )
        ]
    message = _build_feedback_message(task, prompt, errors, 1)
    return [_build_request(message, 50, f"{START_TAG}The prompt does not")] * reason_count


def build_rewrite_request(
    task: Task, prompt: Prompt, reasons: Sequence[str], use_prefill: bool
) -> GenerationRequest:
    """Request an instruction that answers ``reasons``, or a synonym if there are none. It holds no row."""
    values = {
        "labels": format_labels(task),
        "instruction": prompt.instruction,
        "reasons": "\n".join(f"- {reason}" for reason in reasons),
    }
    message = Message((fill_template(load_template("refine" if reasons else "synonym"), values),))
    if not use_prefill:
        return _build_request(message, 250)
    # Without a first word, a small writer only describes a prompt ("Create a prompt that...").
    return _build_request(
        message, 60, START_TAG + (task.instruction.split()[0].strip("<.?") if reasons else "")
    )


def format_labels(task: Task, relevant_indices: set[int] | None = None) -> str:
    """List the classes for the writer; only those at ``relevant_indices`` if there are too many."""
    entry_length = max(
        _LABEL_LIST_LENGTH // min(len(task.labels), _MAX_LISTED_LABELS), *map(len, build_answers(task))
    )
    glossary = [build_excerpt(entry, entry_length) for entry in build_glossary(task)]
    if len(glossary) <= _MAX_LISTED_LABELS:
        return "; ".join(glossary)
    return (
        "; ".join(glossary[index] for index in sorted(relevant_indices or range(_MAX_LISTED_LABELS)))
        + "; and others"
    )


def build_excerpt(cell: str, max_length: int = EXCERPT_LENGTH) -> str:
    """Return the start of ``cell`` on one line."""
    return " ".join(cell[:max_length].split())


def _build_request(message: Message, max_tokens: int, prefill: str = "") -> GenerationRequest:
    stop = _SENTENCE_STOPS if prefill else ()
    return GenerationRequest(
        message, 0, max_tokens, _TEMPERATURE, prefill, stop, required_substring=START_TAG
    )


def _build_feedback_message(
    task: Task, prompt: Prompt, errors: Sequence[MisclassifiedExample], reason_count: int
) -> Message:
    class_indices = {index for error in errors for index in (error.class_index, error.predicted_class_index)}
    values = {
        "labels": format_labels(task, class_indices),
        "instruction": prompt.instruction,
        "reasons": "one reason" if reason_count == 1 else f"{reason_count} reasons",
    }
    prefix, suffix = (fill_template(part, values) for part in load_template("feedback").split("{mistakes}"))
    answers, segments = build_answers(task), []
    for error in errors:
        for heading, cell in zip(build_field_headings(task.fields), error.row, strict=True):
            segments += [prefix + heading, build_excerpt(cell)]
            prefix = "\n"
        true_answer, predicted_answer = answers[error.class_index], answers[error.predicted_class_index]
        prefix = f"\nRight label: {true_answer}\nWrong answer given: {predicted_answer}\n\n"
    return Message((*segments, prefix.rstrip() + suffix))


def _normalize_instruction(instruction: str) -> str:
    return "".join(re.findall(r"\w+", instruction.casefold()))
