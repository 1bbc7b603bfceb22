"""``prefer explain``"""

import textwrap
from itertools import batched
from pathlib import Path
from typing import Any

import click

from prefer.classifier.ensemble import Classifier
from prefer.classifier.explanation import Exchange, Explanation, StageContribution, explain_row
from prefer.classifier.predictor import Predictor
from prefer.classifier.schema import encode_value
from prefer.classifier.serialization import load_classifier
from prefer.cli import console, options
from prefer.cli.console import open_runtime, print_json, print_line, print_lines, print_notes, print_table
from prefer.cli.fit_output import print_embedding_weight
from prefer.core.errors import InputError
from prefer.core.formatting import format_count, format_list
from prefer.core.task import Row, Task, format_row
from prefer.evaluation.override import find_override
from prefer.models.config import RuntimeConfig
from prefer.report.example_rounds import ExampleRound, build_example_rounds, format_label
from prefer.report.rendering import format_training_rows
from prefer.tables.synthetic import SyntheticExamples, read_synthetic_examples

# These limits keep a long row within a screen. --json has everything.
_MAX_ANSWER_COUNT = 5
_MAX_EXCHANGE_COUNT = 2
_MAX_ROW_LENGTH = 400
_MAX_MESSAGE_LENGTH = 2000


@click.command()
@options.classifier_argument
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
@options.synthetic_option
@options.json_option
@options.connection_options
def command(
    classifier_path: Path,
    texts: tuple[str, ...],
    synthetic_path: Path | None,
    as_json: bool,
    connection: RuntimeConfig,
) -> None:
    """Show a classifier's prompts, and the mistakes and examples of each round.

    With one TEXT per input field, show each stage's contribution and exact messages.

    \b
    Examples:
      prefer explain tickets.prefer --synthetic examples.csv
      prefer explain tickets.prefer "I was charged twice."
    """
    classifier = load_classifier(classifier_path)
    rows = _group_texts(classifier.task.fields, texts)
    synthetic = read_synthetic_option(synthetic_path, classifier)
    with open_runtime(connection) as models:
        explanations = [explain_row(Predictor(classifier, models), row) for row in rows]
        if as_json:
            items = [_build_explanation_json(classifier, explanation) for explanation in explanations]
            results = {"rows": len(rows), "explanations": items, "usage": models.usage}
            print_json(
                build_classifier_json(classifier), results, rounds=_build_rounds_json(classifier, synthetic)
            )
        elif rows:
            for explanation in explanations:
                print_explanation(classifier, explanation)
        else:
            print_classifier(classifier, synthetic)
        failed_count = sum(explanation.status.failed for explanation in explanations)
        if failed_count == len(rows) and (detail := models.get_last_failure_detail()):
            print_notes(f"The server's last message: {detail}")
    if failed_count:
        raise SystemExit(console.FAILED_ROWS_EXIT_CODE)


def read_synthetic_option(path: Path | None, classifier: Classifier) -> SyntheticExamples | None:
    """Read the file of ``--synthetic``, if one is named, and print the reader's notes."""
    if path is None:
        return None
    synthetic = read_synthetic_examples(path, classifier.task)
    print_notes(*synthetic.notes)
    if not any(view.examples for view in build_example_rounds(classifier, synthetic)):
        raise InputError(
            f"--synthetic {path} has no example from a round of this classifier. "
            "Pass the file that its fit wrote with --save-synthetic."
        )
    return synthetic


def _group_texts(fields: tuple[str, ...], texts: tuple[str, ...]) -> list[Row]:
    if len(texts) % len(fields):
        raise InputError(
            f"This classifier reads {len(fields)} fields ({', '.join(fields)}), and got "
            f"{format_count(len(texts), 'text')}. Pass one TEXT for each field, in that order."
        )
    return list(batched(texts, len(fields), strict=True))


def build_classifier_json(classifier: Classifier) -> dict[str, Any]:
    """Return the ``--json`` keys that describe ``classifier``."""
    rounds = classifier.accepted_rounds
    return {
        "task": classifier.task.instruction,
        "fields": classifier.task.fields,
        "labels": classifier.task.labels,
        "method": classifier.record.method,
        "models": encode_value(classifier.model_specs),
        "stages": [stage.extractor.display_name for stage in classifier.stages],
        "prompts": [round_.instruction for round_ in rounds],
        "weights": [round_.weight for round_ in rounds],
        "reflections": [round_.reflection for round_ in rounds],
    }


def _build_rounds_json(classifier: Classifier, synthetic: SyntheticExamples | None) -> list[dict[str, Any]]:
    """Extend the rounds of ``fit --json`` with class names and examples."""
    views = {view.round: view for view in build_example_rounds(classifier, synthetic)}
    items = []
    for round_ in classifier.record.rounds:
        view = views.get(round_, ExampleRound(round_, [], {}, None, []))
        details = {
            "mistakes": [{"true": true, "predicted": predicted} for true, predicted in view.mistakes],
            "label_counts": {str(label): count for label, count in view.class_counts.items()},
            "examples": [
                {"row": item.row, "label": item.label, "reason": item.reason} for item in view.examples
            ],
        }
        items.append(encode_value(round_) | details)
    return items


def _build_explanation_json(classifier: Classifier, explanation: Explanation) -> dict[str, Any]:
    override = find_override(classifier, explanation)
    return explanation.to_json() | {"override": override.to_json() if override else None}


def print_classifier(classifier: Classifier, synthetic: SyntheticExamples | None = None) -> None:
    """Print the task, the models, each prompt and each round of examples."""
    task, record = classifier.task, classifier.record
    print_line(task.instruction, bold=True)
    print_line(f"Reads:   {', '.join(task.fields)}")
    kind = " (multi-label)" if task.is_multi_label else ""
    print_line(f"Labels:  {', '.join(map(str, task.labels))}{kind}")
    print_line(f"Method:  {record.method}, from {format_training_rows(classifier)}")
    scorer_specs = [extractor.model_spec for extractor in classifier.prompt_extractors]
    for spec in classifier.model_specs:
        role = spec.scoring if spec in scorer_specs else "embedder"
        settings = [spec.revision[:8], spec.precision] if spec.precision else [role]
        print_line(f"Model:   {spec.name} ({', '.join(settings)})")
    print_line(f"Stages:  {', '.join(stage.extractor.kind for stage in classifier.stages)}")
    print_lines(*record.notes)
    for number, round_ in enumerate(classifier.accepted_rounds, start=1):
        origin = f"round {round_.round_index}" if round_.round_index else "your instruction"
        print_line(f"\nPrompt {number} ({origin}), weight {round_.weight:.2f}", bold=True)
        print_line(f"  {round_.instruction}")
        for reason in round_.reflection:
            print_line(f"  Reflection: {reason}")
    for view in build_example_rounds(classifier, synthetic):
        _print_example_round(view)
    if classifier.prompt_extractors:
        print_embedding_weight(classifier)


def _print_example_round(view: ExampleRound) -> None:
    round_ = view.round
    print_line(f"\nRound {round_.round_index}: {round_.instruction}, weight {round_.weight:.2f}", bold=True)
    if view.mistakes:
        print_line(f"  Mistakes: {'; '.join(view.describe_mistakes())}")
    for reason in round_.reflection:
        print_line(f"  Reason:   {reason}")
    print_line(f"  Classes:  {view.describe_counts()}")
    for example in view.examples:
        text = _truncate_text(" | ".join(" ".join(cell.split()) for cell in example.row), _MAX_ROW_LENGTH)
        print_line(f"  Example:  [{format_label(example.label)}] {text}")
        if example.reason:
            print_line(f"            Written for: {example.reason}")
    if score := view.describe_score():
        print_line(f"  After it: {score}")


def _truncate_text(text: str, max_length: int) -> str:
    """Replace the middle of a long ``text`` with the number of characters omitted."""
    if len(text) <= max_length:
        return text
    half_length = max_length // 2
    omitted_count = len(text) - 2 * half_length
    return f"{text[:half_length]} [{omitted_count:,} characters not shown] {text[-half_length:]}"


def print_explanation(classifier: Classifier, explanation: Explanation, messages: bool = True) -> None:
    """Print the prediction and each stage's contribution, and with ``messages`` the calls that were made."""
    row = tuple(_truncate_text(cell, _MAX_ROW_LENGTH) for cell in explanation.row)
    print_line(format_row(classifier.task.fields, row), bold=True)
    if explanation.confidence is None:
        print_line(f"No label: {explanation.status}")
    else:
        label = format_label(explanation.prediction)
        print_line(f"Label: {label} at {explanation.confidence:.2f} ({explanation.status})")
    if explanation.passage:
        print_line("The passage that decided:", bold=True)
        _print_quotation(explanation.passage)
    if override := find_override(classifier, explanation):
        print_line(override.format_summary())
    print_line()
    rows = [_format_contribution(classifier.task, item) for item in explanation.contributions]
    print_table(["Stage", "This stage alone", "Most probable so far"], rows)
    for contribution in explanation.contributions if messages else ():
        for exchange in contribution.exchanges[:_MAX_EXCHANGE_COUNT]:
            _print_exchange(exchange)
        if omitted_count := len(contribution.exchanges[_MAX_EXCHANGE_COUNT:]):
            print_line(f"\n--json has {format_count(omitted_count, 'more message')} of this stage.")
    print_line()


def _format_contribution(task: Task, contribution: StageContribution) -> list[str]:
    if not contribution.probabilities:
        return [contribution.stage, "no answer", ""]
    ranked = sorted(zip(task.labels, contribution.probabilities, strict=True), key=lambda item: -item[1])
    top_labels = [f"{label} {probability:.2f}" for label, probability in ranked]
    leaders = format_list(top_labels) if task.is_multi_label else top_labels[0]
    own_prediction = f"{format_label(contribution.predicted_label)} {contribution.confidence:.2f}"
    return [contribution.stage, own_prediction, leaders if contribution.is_before_exit else "not needed"]


def _print_quotation(text: str) -> None:
    print_line(textwrap.indent(_truncate_text(text, _MAX_MESSAGE_LENGTH), "  | ", lambda line: True))


def _print_exchange(exchange: Exchange) -> None:
    top_answers = sorted(exchange.confidences.items(), key=lambda item: -item[1])[:_MAX_ANSWER_COUNT]
    response = ", ".join(f"{answer} {confidence:.2f}" for answer, confidence in top_answers)
    print_line("\nSent:", bold=True)
    _print_quotation(exchange.message)
    print_line(f"Response: {response or 'none'}")
