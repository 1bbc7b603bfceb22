"""The students and the cascade beside their teacher and model2vec: python -m benchmarks.student DATA"""

import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.markdown import format_table
from benchmarks.quality import protocol
from benchmarks.quality.runtime import BenchmarkModels
from benchmarks.workload import EXISTING_DIRECTORY, Workload
from prefer.boosting import FitConfig, build_training_set, fit_classifier
from prefer.boosting.example_selection import add_provided_examples
from prefer.classifier.predictor import Predictions, Predictor
from prefer.core.task import Row
from prefer.distill.distillation import LabeledRows, distill_classifier
from prefer.models import Models
from prefer.models.config import DEFAULT_MODEL, ModelConfig, RuntimeConfig

_PASS_COUNTER = itertools.count()
_MIN_TIMED_SECONDS = 1.0
_WARMUP_ROW_COUNT, _TIMED_TEACHER_ROW_COUNT = 2, 18
_VARIANTS: dict[str, dict[str, Any]] = {
    "Student": {},
    "N-gram student": {"embedder": "none"},
    "Cascade": {"cascade": True},
}


def measure_students(
    directory: Path, model: str, models: Models, uncached_models: Models, row_count: int, peer: str
) -> dict[str, float]:
    """Fit on draw 0 and synthetic.csv, distill on the next ``row_count`` rows, and return figures by name."""
    workload = Workload.load(directory)
    task, test, training = workload.task, workload.test, (workload.training.rows, workload.training.labels)
    pool = [row for row, _ in protocol.read_examples(directory / "train.csv", task)[protocol.LABEL_COUNT :]]
    example_rows, targets = zip(*protocol.read_examples(directory / "synthetic.csv", task), strict=True)
    pool, synthetic = pool[:row_count], (example_rows, [task.labels[target] for target in targets])
    training_set = build_training_set(
        task.instruction, task.fields, *training, dict.fromkeys(task.labels, ""), is_ordinal=task.is_ordinal
    )
    config = FitConfig(ModelConfig(model), round_count=0)
    teacher = Predictor(
        fit_classifier(add_provided_examples(training_set, *synthetic), config, models).classifier, models
    )
    results = {
        name: distill_classifier(teacher, pool, training, synthetic, limit=row_count, **options)
        for name, options in _VARIANTS.items()
    }
    predictors = {"Teacher": teacher} | {
        name: Predictor(results[name].classifier, models) for name in results
    }
    predictions = {name: predictor.predict(test.rows) for name, predictor in predictors.items()}
    calls = {name: _compute_calls_per_row(predictors[name], predictions[name]) for name in predictors}
    scores = {name: test.compute_macro_f1(entry.labels) for name, entry in predictions.items()}
    seconds = _measure_predictors(predictors, calls, test.rows, uncached_models)
    if peer != "none":
        predict_labels = _fit_model2vec(peer, (pool, teacher.predict(pool).labels), training, synthetic)
        scores["model2vec"] = test.compute_macro_f1(predict_labels(test.rows))
        seconds["model2vec"] = _measure_row_seconds(predict_labels, test.rows, _MIN_TIMED_SECONDS)
    agreement, calls_saved = results["Student"].agreement, results["Cascade"].calls_saved
    return {
        **{f"{name} macro-F1": score for name, score in scores.items()},
        "Rows that the teacher labelled": agreement.row_count,
        "Agreement, estimated": agreement.accuracy.value,
        "Agreement, on test rows": np.mean(predictions["Teacher"].indices == predictions["Student"].indices),
        "Teacher calls per row": calls["Teacher"],
        "Calls saved, estimated": calls_saved.value if calls_saved else 0.0,
        "Calls saved, on test rows": 1 - calls["Cascade"] / calls["Teacher"],
        **{f"{name} rows per CPU second": 1 / value for name, value in seconds.items()},
    }


def _compute_calls_per_row(predictor: Predictor, predictions: Predictions) -> float:
    has_prompt = [stage.extractor.prompt is not None for stage in predictor.classifier.stages]
    return float(np.cumsum([0, *has_prompt])[predictions.depths].mean())


def _measure_predictors(
    predictors: dict[str, Predictor], calls: dict[str, float], rows: list[Row], models: Models
) -> dict[str, float]:
    """Return CPU seconds per row. The teacher and the cascade cost one embedding plus their mean calls.

    A call is timed on a few rows that span the lengths, which are too few to show the rate of early exits.
    """
    seconds = {}
    for name in ("Student", "N-gram student"):
        predict = Predictor(predictors[name].classifier, models).predict
        seconds[name] = _measure_row_seconds(predict, rows, _MIN_TIMED_SECONDS)
    parts = np.array_split(np.argsort([len("".join(row)) for row in rows]), _TIMED_TEACHER_ROW_COUNT)
    teacher = Predictor(predictors["Teacher"].classifier, models, early_exit=False)
    full_seconds = _measure_row_seconds(teacher.predict, [rows[part[len(part) // 2]] for part in parts], 0)
    call_seconds = full_seconds - seconds["Student"]
    return {
        name: seconds["Student"] + calls[name] * call_seconds for name in ("Teacher", "Cascade")
    } | seconds


def _measure_row_seconds(
    predict: Callable[[Sequence[Row]], object], rows: Sequence[Row], min_seconds: float
) -> float:
    def pad_rows() -> list[Row]:
        """Trailing spaces change no token, but keep the embedder from reusing an earlier pass."""
        padding = " " * next(_PASS_COUNTER)
        return [(*row[:-1], row[-1] + padding) for row in rows]

    predict(pad_rows()[:_WARMUP_ROW_COUNT])
    start_time, row_count = time.process_time(), 0
    while not row_count or time.process_time() - start_time < min_seconds:
        predict(pad_rows())
        row_count += len(rows)
    return (time.process_time() - start_time) / row_count


def _fit_model2vec(name: str, *sources: LabeledRows) -> Callable[[Sequence[Row]], list[Any]]:
    """Train with its own trainer and defaults, on the student's rows and labels."""
    from model2vec.train import StaticModelForClassification

    from benchmarks.quality.encoding import join_fields

    pairs = [
        pair
        for rows, labels in sources
        for pair in zip(join_fields(rows), labels, strict=True)
        if pair[1] is not None
    ]
    model = StaticModelForClassification.from_pretrained(name)
    pipeline = model.fit(*map(list, zip(*pairs, strict=True)), device="cpu").to_pipeline()
    return lambda rows: pipeline.predict(join_fields(rows)).tolist()


@click.command(context_settings={"show_default": True})
@click.argument("data_directory", type=EXISTING_DIRECTORY)
@click.option("--datasets", default="complaints,requirement_types,claim_strength,reddit_stress")
@click.option("--model", default=DEFAULT_MODEL)
@click.option("--row-count", type=click.IntRange(min=10), default=270, help="Unlabelled rows to distill on.")
@click.option("--peer", default="minishlab/potion-base-32M", help="A model2vec model, or none.")
def main(data_directory: Path, datasets: str, model: str, row_count: int, peer: str) -> None:
    """Print a table of the figures by dataset."""
    with BenchmarkModels() as models, Models(RuntimeConfig(cache=False)) as uncached_models:
        results = {
            name: measure_students(data_directory / name, model, models, uncached_models, row_count, peer)
            for name in datasets.split(",")
        }
    table = []
    for measure in next(iter(results.values())):
        values = [figures[measure] for figures in results.values()]
        table.append([measure, *(f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values)])
    click.echo(format_table(["Measure", *results], table))


if __name__ == "__main__":
    main()
