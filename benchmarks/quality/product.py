"""The product's two methods, with any of their parameters."""

from collections.abc import Sequence
from typing import Any

from benchmarks.quality.interface import FittedMethod, MethodContext
from benchmarks.quality.protocol import Problem, Target
from prefer.boosting import FitConfig, TrainingSet, build_training_set, fit_classifier
from prefer.boosting.example_selection import add_provided_examples
from prefer.classifier.predictor import Predictor
from prefer.classifier.schema import encode_value
from prefer.core.errors import InputError
from prefer.core.results import Floats
from prefer.core.task import Row
from prefer.models.config import DEFAULT_WRITER


def fit_product(
    problem: Problem,
    context: MethodContext,
    use_labels: bool = True,
    use_unlabeled_rows: bool = False,
    use_provided_examples: bool = False,
    **parameters: Any,
) -> FittedMethod:
    """Fit once. ``parameters`` are fields of `FitConfig`."""
    training_set = build_problem_set(problem, use_labels, use_unlabeled_rows, use_provided_examples)
    writer = None if context.writer == DEFAULT_WRITER else context.writer  # a named one is never skipped
    config = FitConfig(model=context.scorer, writer=writer, seed=context.seed, **parameters)
    result = fit_classifier(training_set, config, context.models)
    classifier, record = result.classifier, result.classifier.record

    def predict(rows: Sequence[Row]) -> tuple[list[Target], Floats]:
        predictions = Predictor(classifier, context.models).predict(rows)
        find_index = problem.task.labels.index  # the classifier may order its classes differently
        if problem.is_multi_label:
            targets = [sorted(map(find_index, labels or ())) for labels in predictions.labels]
        else:
            targets = [-1 if label is None else find_index(label) for label in predictions.labels]
        return targets, predictions.confidences

    details = {
        "stages": [stage.extractor.kind for stage in classifier.stages],
        "models": [spec.name for spec in classifier.model_specs],
        "example_count": len(result.synthetic_examples),
        "rounds": [encode_value(round_) for round_ in record.rounds],
        "termination_status": record.termination_status,
    }
    return FittedMethod(predict, record.macro_f1.value if record.macro_f1 else None, details)


def build_problem_set(
    problem: Problem,
    use_labels: bool = True,
    use_unlabeled_rows: bool = False,
    use_provided_examples: bool = False,
) -> TrainingSet:
    """Return the training set that the product receives for ``problem``."""
    task = problem.task

    def decode_target(target: Target) -> Any:
        return (
            task.labels[target] if isinstance(target, int) else tuple(task.labels[index] for index in target)
        )

    # Without labels, the draw's own rows are the unlabelled rows, so both fits see the same texts.
    unlabeled_rows = problem.unlabeled_rows if use_labels else problem.rows
    training_set = build_training_set(
        task.instruction,
        task.fields,
        problem.rows if use_labels else [],
        list(map(decode_target, problem.targets)) if use_labels else [],
        dict.fromkeys(task.labels, ""),
        unlabeled_rows if use_unlabeled_rows else (),
        is_ordinal=task.is_ordinal,
        is_multi_label=problem.is_multi_label,
    )
    if not use_provided_examples:
        return training_set
    if not problem.provided_examples:
        raise InputError("This method needs the dataset's synthetic.csv, which is valid only for draw 0.")
    rows, targets = zip(*problem.provided_examples, strict=True)
    return add_provided_examples(training_set, rows, list(map(decode_target, targets)))
