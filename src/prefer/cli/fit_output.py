"""The text and JSON output of ``prefer fit``."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from prefer.boosting import FitResult, TrainingSet
from prefer.boosting.context import ExampleBatch
from prefer.classifier.ensemble import Classifier
from prefer.classifier.record import FitRecord, Round
from prefer.cli.console import format_interval, print_line, print_lines, print_table
from prefer.core.formatting import format_count, format_counts, format_list, quote_values
from prefer.core.task import Label, Row

_MAX_LISTED_CLASSES = 12
_SHOWN_EXAMPLE_COUNT = 3
_EXCERPT_LENGTH = 200
_NO_LABELS_ADVICE = (
    "To measure it, label a sheet from prefer sample INPUT -n 50 -o SHEET, and run prefer evaluate "
    "CLASSIFIER SHEET."
)


def format_label_counts(training_set: TrainingSet) -> str:
    """Format the number of rows in each class, largest first."""
    counts = _count_labels(training_set)
    if not training_set.rows:
        return f"No labelled rows, and {len(counts)} classes: {format_list(counts, _MAX_LISTED_CLASSES)}."
    entries = [f"{label} ({count:,})" for label, count in counts.most_common()]
    listed = format_list(entries, _MAX_LISTED_CLASSES)
    return f"{format_count(len(training_set.rows), 'row')} in {len(counts)} classes: {listed}."


def print_fit(
    result: FitResult, row_locations: Sequence[str], training_set: TrainingSet, max_batch_count: int = 1
) -> None:
    """Print the first batches of examples, the rounds, the estimate, the failures and the suspect labels."""
    classifier = result.classifier
    record, classes = classifier.record, classifier.task.labels
    written_batches = [batch for batch in result.batches if batch.examples and batch.examples[0].round_index]
    for batch in written_batches[:max_batch_count]:
        _print_batch(classifier, batch)
    print_line()
    error_header = "Weighted error" if record.method == "paper" else "Leave-one-out error"
    table_rows = [_format_round(classifier, entry) for entry in record.rounds]
    print_table(["Round", "Candidate", error_header, "Weight", "Outcome"], table_rows, (0, 2, 3))
    print_embedding_weight(classifier)
    print_line(f"\nStopped: {record.stop_reason}")
    _print_estimate(classifier)
    print_lines(*record.notes, *_format_failures(classifier))
    if not training_set.rows:
        print_line(_NO_LABELS_ADVICE)
    if record.suspects:
        print_line("\nThese labels may be wrong:")
    for suspect in record.suspects:
        label = classes[training_set.labels[suspect.row_index]]
        prediction = f"{classes[suspect.predicted_class_index]} ({suspect.confidence:.2f})"
        print_line(f"  {row_locations[suspect.row_index]}: labelled {label}, predicted {prediction}")


def print_embedding_weight(classifier: Classifier) -> None:
    """Print the sentence embedding's fraction of the weight, if the classifier has one."""
    if classifier.accepted_rounds and any(stage.extractor.kind == "embedding" for stage in classifier.stages):
        weight = 1 - sum(accepted.weight for accepted in classifier.accepted_rounds)
        print_line(f"\nA sentence embedding of the row has the remaining {weight:.2f} of the weight.")


def build_input_json(training_set: TrainingSet, notes: Sequence[str]) -> dict[str, Any]:
    """Return the ``--json`` keys that describe the training files."""
    return {
        "rows": len(training_set.rows),
        "label_counts": _count_labels(training_set),
        "fields": training_set.task.fields,
        "label_column": training_set.label_column,
        "notes": notes,
    }


def build_record_json(classifier: Classifier, row_locations: Sequence[str]) -> dict[str, Any]:
    """Return the ``--json`` keys that describe the fit."""
    record, classes = classifier.record, classifier.task.labels
    metric_names = _find_metrics_at_baseline(record)
    return {
        "rounds": record.rounds,
        "stop_reason": record.stop_reason,
        "ending": record.termination_status,
        "estimate": {"macro_f1": record.macro_f1, "accuracy": record.accuracy}
        | ({"micro_f1": record.micro_f1} if classifier.task.is_multi_label else {}),
        "baseline": {"macro_f1": record.baseline_macro_f1, "accuracy": record.baseline_accuracy},
        "beats_baseline": None if metric_names is None else not metric_names,
        "uncovered_classes": _find_uncovered_classes(classifier),
        "failures": {label: counts for label, counts in zip(classes, record.failures, strict=True) if counts},
        "shortened": record.shortened,
        "suspects": [
            {
                "place": row_locations[suspect.row_index],
                "likely": classes[suspect.predicted_class_index],
                "confidence": suspect.confidence,
            }
            for suspect in record.suspects
        ],
    }


def _count_labels(training_set: TrainingSet) -> Counter[Label]:
    counts = training_set.targets.sum(axis=0).tolist()
    return Counter(dict(zip(training_set.task.labels, counts, strict=True)))


def _print_batch(classifier: Classifier, batch: ExampleBatch) -> None:
    """Print one error, the writer's reasons, the examples closest to that error, and the change in error."""
    classes, rounds = classifier.task.labels, classifier.record.rounds
    round_index, examples = batch.examples[0].round_index, list(batch.examples)
    print_line(f"\nRound {round_index}", bold=True)
    for error in batch.errors[:1]:
        print_line(f"  Mistake: {_format_excerpt(error.row)}")
        label, predicted = classes[error.class_index], classes[error.predicted_class_index]
        if classifier.task.is_multi_label:
            print_line(f"           weakest true label {label}, strongest false label {predicted}")
        else:
            print_line(f"           labelled {label}, predicted {predicted}")
        examples.sort(
            key=lambda x: (error.class_index not in x.class_indices, error.group not in x.source_groups)
        )
    for reason in batch.reasons:
        print_line(f"  Reason:  {' '.join(reason.split())}")
    for example in examples[:_SHOWN_EXAMPLE_COUNT]:
        labels = "; ".join(str(classes[index]) for index in example.class_indices) or "none"
        print_line(f"  Example: [{labels}] {_format_excerpt(example.row)}")
    errors = [(x.round_index, x.error) for x in rounds if x.is_accepted and x.error is not None]
    before = [error for index, error in errors if index < round_index]
    after = [error for index, error in errors if index == round_index]
    if before and after:
        print_line(f"  Leave-one-out error: {before[-1]:.2f} before, {after[-1]:.2f} after")


def _format_excerpt(row: Row) -> str:
    text = " ".join(" | ".join(row).split())
    return text if len(text) <= _EXCERPT_LENGTH else f"{text[:_EXCERPT_LENGTH]}..."


def _format_round(classifier: Classifier, entry: Round) -> list[object]:
    candidate = entry.instruction
    if any(entry.example_counts):
        counts = Counter(dict(zip(classifier.task.labels, entry.example_counts, strict=True)))
        candidate += f": {format_list(f'{count} {label}' for label, count in (+counts).most_common())}"
    outcome = "kept" if entry.is_accepted else "dropped"
    if entry.is_accepted and entry.example_counts:  # a training weight, not a fraction of the stages' weight
        outcome += f" at training weight {entry.weight:.2f}"
    if entry.note:
        outcome += f": {entry.note}"
    error = "" if entry.error is None else f"{entry.error:.2f}"
    has_weight = entry.is_accepted and classifier.prompt_extractors and not entry.example_counts
    return [entry.round_index, candidate, error, f"{entry.weight:.2f}" if has_weight else "", outcome]


def _print_estimate(classifier: Classifier) -> None:
    record = classifier.record
    if record.macro_f1 is None or record.accuracy is None:
        return
    if record.micro_f1:
        print_line(f"Out-of-fold micro-F1: {format_interval(record.micro_f1)}", bold=True)
    print_line(f"Out-of-fold macro-F1: {format_interval(record.macro_f1)}", bold=True)
    accuracy_name = "exact-match accuracy" if classifier.task.is_multi_label else "accuracy"
    print_line(f"Out-of-fold {accuracy_name}: {format_interval(record.accuracy)}")
    if (metric_names := _find_metrics_at_baseline(record)) is not None:
        scores = f"macro-F1 {record.baseline_macro_f1:.2f}, accuracy {record.baseline_accuracy:.2f}"
        print_line(f"Majority-class baseline: {scores}")
        if metric_names:
            names = " or ".join(metric_names)
            print_line(f"The classifier does not beat the majority-class baseline on {names}.", bold=True)
    if uncovered_classes := _find_uncovered_classes(classifier):
        names = quote_values(uncovered_classes, _MAX_LISTED_CLASSES)
        print_line(f"The estimate does not cover the classes with no training row: {names}.")


def _find_metrics_at_baseline(record: FitRecord) -> list[str] | None:
    """Return the metrics whose estimate does not exceed the baseline, or None if there is no estimate."""
    metric_names = []
    for name, estimate, baseline in (
        ("macro-F1", record.macro_f1, record.baseline_macro_f1),
        ("accuracy", record.accuracy, record.baseline_accuracy),
    ):
        if estimate is None or baseline is None:
            return None
        if estimate.value <= baseline:
            metric_names.append(name)
    return metric_names


def _find_uncovered_classes(classifier: Classifier) -> list[Label]:
    counts = zip(classifier.task.labels, classifier.record.label_counts, strict=True)
    return [label for label, row_count in counts if row_count == 0]


def _format_failures(classifier: Classifier) -> Iterator[str]:
    record = classifier.record
    if record.shortened:
        yield f"Truncated {format_count(record.shortened, 'training row')} to the model's input limit."
    classes = classifier.task.labels
    for label, row_count, counts in zip(classes, record.label_counts, record.failures, strict=False):
        if counts:
            failed_rows = f"{sum(counts.values())} of {row_count} rows"
            yield f"Class {label}: {failed_rows} failed and count as wrong ({format_counts(counts)})."
