"""``prefer evaluate``"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from prefer.cli import console, options
from prefer.cli.console import format_interval, open_runtime, print_json, print_line, print_notes, print_table
from prefer.core.formatting import format_count, format_counts
from prefer.models.config import RuntimeConfig

if TYPE_CHECKING:
    from prefer.classifier.ensemble import Classifier
    from prefer.evaluation.agreement import Agreement
    from prefer.evaluation.comparison import Comparison
    from prefer.evaluation.evaluation import Evaluation
    from prefer.models import Models
    from prefer.tables import Examples

# These limits keep the output within a terminal's width and height.
_MAX_MATRIX_CLASS_COUNT = 12
_MAX_MATRIX_HEADER_LENGTH = 50
_MAX_CONFUSION_COUNT = 10
_MAX_PAIR_COUNT = 15


@click.command()
@options.classifier_argument
@click.argument("test", type=options.PATH)
@options.label_option
@options.read_options
@click.option(
    "--target-accuracy", type=options.FRACTION, metavar="A", help="Find the --min-confidence for A (0 to 1)."
)
@options.path_option("--against", metavar="OTHER", help="Compare with another classifier.")
@options.json_option
@options.connection_options
def command(
    classifier_path: Path,
    test: Path,
    target_accuracy: float | None,
    against: Path | None,
    as_json: bool,
    connection: RuntimeConfig,
    **read_flags: Any,
) -> None:
    """Score a classifier on held-out labelled rows.

    A failed row counts as wrong. Repeat --label for several coders, or for one column per label.

    \b
    Examples:
      prefer evaluate tickets.prefer test.csv
      prefer evaluate tickets.prefer test.xlsx --label team --target-accuracy 0.9
      prefer evaluate new.prefer test.csv --against old.prefer
    """
    from prefer.classifier.serialization import load_classifier

    classifier, other = load_classifier(classifier_path), load_classifier(against) if against else None
    with open_runtime(connection) as models:
        _, evaluation = evaluate_file(classifier, test, read_flags, models, other)
        if as_json:
            print_json(build_evaluation_json(evaluation, target_accuracy), usage=models.usage)
        else:
            print_evaluation(evaluation)
            if target_accuracy:
                print_line(f"\n{evaluation.threshold(target_accuracy).describe()}", bold=True)
    exit_if_rows_failed(evaluation)


def evaluate_file(
    classifier: Classifier,
    path: Path,
    read_flags: dict[str, Any],
    models: Models,
    other: Classifier | None = None,
) -> tuple[Examples, Evaluation]:
    """Read labelled rows with the fields and classes of ``classifier``, and evaluate it on them."""
    from prefer.cli.fit_inputs import get_label_columns
    from prefer.evaluation import evaluate
    from prefer.tables import read_examples

    task = classifier.task
    examples = read_examples(
        path,
        fields=task.fields,
        classes=task.labels,
        multi_label=task.is_multi_label,
        default_label=get_label_columns(classifier),
        **read_flags,
    )
    print_notes(*examples.notes)
    rows, labels, coder_labels = examples.rows, examples.labels, examples.coder_labels
    return examples, evaluate(classifier, rows, labels, models, coder_labels=coder_labels, against=other)


def exit_if_rows_failed(evaluation: Evaluation) -> None:
    """Exit with code 3 if a row got no label from either classifier."""
    if evaluation.predictions.failed or (evaluation.comparison and evaluation.comparison.other_failed_count):
        raise SystemExit(console.FAILED_ROWS_EXIT_CODE)


def build_evaluation_json(evaluation: Evaluation, target_accuracy: float | None = None) -> dict[str, Any]:
    """Return the ``--json`` object, without ``usage``."""
    threshold = evaluation.threshold(target_accuracy).to_json() if target_accuracy else None
    return evaluation.to_json() | {"threshold": threshold}


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the scores, the tables and the notes."""
    baseline, names = evaluation.baseline, evaluation.score_names
    print_line(f"On {format_count(evaluation.row_count, 'test row')}", bold=True)
    for key, name in names.items():
        print_line(f"{name:<19}{format_interval(getattr(evaluation, key))}")
    scores = [f"{name[0].lower()}{name[1:]} {getattr(baseline, key):.2f}" for key, name in names.items()]
    kind = "Constant" if evaluation.is_multi_label else "Majority"
    print_line(f"{kind} baseline  {', '.join(scores)} ({baseline.format_summary()})")
    if evaluation.weighted_kappa is not None:
        print_line(f"Weighted kappa     {evaluation.weighted_kappa:.2f} (quadratic)")
    gap = f"the mean gap between confidence and {names['accuracy'].lower()}"
    print_line(f"Calibration error  {evaluation.ece:.2f} ({gap})\n")
    _print_class_scores(evaluation)
    _print_confusion_matrix(evaluation)
    if evaluation.agreement:
        _print_agreement(evaluation.agreement)
    if evaluation.comparison:
        _print_comparison(evaluation.comparison, names)
    for note in evaluation.notes:
        print_line(f"\n{note}")


def _format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}"


def _print_class_scores(evaluation: Evaluation) -> None:
    columns = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
    if evaluation.is_multi_label:
        columns["ece"] = "Calibration error"
    rows = []
    for score in evaluation.classes:
        cells = [_format_score(getattr(score, key)) for key in columns]
        rows.append([score.label, f"{score.row_count:,}", *cells, format_counts(score.failures) or 0])
    print_table(["Class", "Rows", *columns.values(), "Failed"], rows, range(1, len(columns) + 3))


def _print_confusion_matrix(evaluation: Evaluation) -> None:
    if evaluation.confusion is None or len(evaluation.classes) > _MAX_MATRIX_CLASS_COUNT:
        if confusions := evaluation.find_top_confusions(_MAX_CONFUSION_COUNT):
            hint = "" if evaluation.is_multi_label else " (--json and prefer report give the whole matrix)"
            print_line(f"\nMost frequent confusions{hint}", bold=True)
            print_table(["True", "Predicted", "Rows"], confusions, [2])
        return
    headers = names = [str(score.label) for score in evaluation.classes]
    if len("   ".join(names)) > _MAX_MATRIX_HEADER_LENGTH:
        headers = [str(number) for number in range(1, len(names) + 1)]
        names = [f"{number} {name}" for number, name in zip(headers, names, strict=True)]
    if evaluation.predictions.failed:
        headers = [*headers, "no label"]
    matrix = evaluation.confusion[:, : len(headers)].tolist()
    rows = [[name, *counts] for name, counts in zip(names, matrix, strict=True)]
    print_line("\nConfusion matrix", bold=True)
    print_table(["True \\ predicted", *headers], rows, range(1, len(headers) + 1))


def _print_agreement(agreement: Agreement) -> None:
    pairs = [*agreement.coder_pairs[:_MAX_PAIR_COUNT], *agreement.model_pairs[:_MAX_PAIR_COUNT]]
    headers = ["Coder", "Against", "Rows", "Same label", "Kappa", "Alpha"]
    if any(pair.weighted_kappa is not None for pair in pairs):
        headers.append("Weighted kappa")
    rows = []
    for pair in pairs:
        other_coder = "(the classifier)" if pair.other_coder is None else pair.other_coder
        scores = map(_format_score, (pair.observed, pair.kappa, pair.alpha, pair.weighted_kappa))
        rows.append([pair.coder, other_coder, f"{pair.row_count:,}", *scores][: len(headers)])
    print_line("\nAgreement (Cohen's kappa and Krippendorff's alpha)", bold=True)
    print_table(headers, rows, range(2, len(headers)))
    if omitted_count := len(agreement.coder_pairs) + len(agreement.model_pairs) - len(pairs):
        print_line(f"--json has {format_count(omitted_count, 'more pair')}.")
    print_line(f"Alpha among all coders: {_format_score(agreement.coder_alpha)}")


def _print_comparison(comparison: Comparison, score_names: dict[str, str]) -> None:
    row_count = format_count(comparison.row_count, "row")
    print_line(f"\nThis classifier minus the other, on {row_count} that neither trained on", bold=True)
    for key, name in score_names.items():
        if difference := getattr(comparison, key):
            interval = f"95% interval {difference.low:+.3f} to {difference.high:+.3f}"
            print_line(f"{name:<19}{difference.value:+.3f} ({interval})")
    print_line(comparison.format_summary())
