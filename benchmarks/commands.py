"""Every command and its Python call, at two sizes: python -m benchmarks.commands DATA

The models are small, so that the product's own time and memory show.
"""

import random
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from benchmarks.markdown import format_table
from benchmarks.processes import measure_module
from benchmarks.quality.methods import MINILM, MULTILINGUAL_MINILM
from benchmarks.quality.protocol import Example, Problem, load_draw, read_examples
from benchmarks.workload import EXISTING_DIRECTORY
from prefer import PreferClassifier, PreferWarning
from prefer.counting import count
from prefer.distill import distill
from prefer.report import render_report
from prefer.review import review, write_sample_sheet
from prefer.tables import write_table

SIZE_FACTORS = (1, 10)
_STUDENT_ROW_COUNT, _DISTILLED_ROW_COUNT, _CHECKED_ROW_COUNT = 5000, 200, 200

type Step = tuple[str, int, Sequence[object], Callable[[], object]]
"""A command's name, its row count, its arguments and its Python call."""


@dataclass(frozen=True)
class Scenario:
    """A kind of input, and the row counts of the smaller size."""

    dataset: str
    model: str
    label_count: int
    row_count: int


SCENARIOS = {
    "77-classes": Scenario("banking77", MINILM, 500, 200),
    "multi-label": Scenario("banking_intents", MINILM, 50, 100),
    "german": Scenario("german_offense", MULTILINGUAL_MINILM, 20, 30),
    "long": Scenario("nda_clauses", MINILM, 4, 2),
}


def expand_examples(examples: Sequence[Example], row_count: int) -> list[Example]:
    """Return ``row_count`` examples. Each beyond the given ones joins halves of two with the same target."""
    rng, words_by_target = random.Random(0), defaultdict(list)
    for row, target in examples:
        words_by_target[str(target)].append(row[0].split())
    expanded = list(examples[:row_count])
    for _, target in rng.choices(examples, k=row_count - len(expanded)):
        first, second = rng.choices(words_by_target[str(target)], k=2)
        expanded.append(((" ".join(first[: len(first) // 2 + 1] + second[len(second) // 2 :]),), target))
    return expanded


def write_examples(path: Path, problem: Problem, examples: Sequence[Example]) -> tuple[list[str], list[Any]]:
    """Write a table, and return its texts and labels."""
    texts, classes = [row[0] for row, _ in examples], problem.task.labels
    if problem.is_multi_label:
        labels = [[classes[index] for index in target] for _, target in examples]
        cells = list(map("|".join, labels))
    else:
        labels = cells = [classes[target] for _, target in examples]
    write_table(path, ["text", "label"], list(zip(texts, cells, strict=True)))
    return texts, labels


def build_steps(scenario: Scenario, data_directory: Path, factor: int) -> Iterator[Step]:
    """Yield each step once the earlier ones have run. Files go to the working directory."""
    directory = data_directory / scenario.dataset
    problem, _, _ = load_draw(directory, 0)

    def write_rows(name: str, source: str, row_count: int) -> tuple[list[str], list[Any]]:
        examples = read_examples(directory / source, problem.task, problem.is_multi_label)
        return write_examples(Path(name), problem, expand_examples(examples, row_count))

    instruction, is_multi_label = problem.task.instruction, problem.is_multi_label
    teacher = PreferClassifier(
        task=instruction, model=scenario.model, n_rounds=0, multi_label=is_multi_label, verbose=False
    )
    texts, labels = write_rows("train.csv", "train.csv", factor * scenario.label_count)
    flags = [
        "--task",
        instruction,
        "--model",
        scenario.model,
        "--rounds",
        0,
        *["--multi-label"] * is_multi_label,
    ]
    yield "fit", len(texts), ["train.csv", *flags, "-o", "teacher.prefer"], lambda: teacher.fit(texts, labels)
    texts, _ = write_rows("new.csv", "test.csv", factor * scenario.row_count)
    yield (
        "predict",
        len(texts),
        ["teacher.prefer", "new.csv", "-o", "new-out.csv"],
        lambda: teacher.classify(texts),
    )
    if scenario is SCENARIOS["77-classes"]:
        yield "explain", 1, ["teacher.prefer", texts[0]], lambda: teacher.explain(texts[:1])
        texts, _ = write_rows("pool.csv", "train.csv", factor * _DISTILLED_ROW_COUNT)
        flags = ["teacher.prefer", "pool.csv", "--embedder", "none", "-o", "student.prefer"]
        yield "distill", len(texts), flags, lambda: distill(teacher, texts, embedder="none")
        texts, labels = write_rows("all.csv", "test.csv", factor * _STUDENT_ROW_COUNT)
        write_rows("checked.csv", "test.csv", _CHECKED_ROW_COUNT)
        yield from build_student_steps(texts, labels)


def build_student_steps(texts: list[str], labels: list[Any]) -> Iterator[Step]:
    """Yield the commands that read a whole file, with the n-gram student as their classifier."""
    student, paths = PreferClassifier.load("student.prefer", verbose=False), ("student.prefer", "all.csv")
    checked = texts[:_CHECKED_ROW_COUNT], labels[:_CHECKED_ROW_COUNT]

    def render_page() -> str:
        return render_report(student.classifier_, student.evaluate(texts, labels), student.rows_of(texts))

    steps = {
        "predict": ([*paths, "-o", "all-out.csv"], lambda: student.classify(texts)),
        "evaluate": (paths, lambda: student.evaluate(texts, labels)),
        "report": ([*paths, "-o", "report.html"], render_page),
        "count": ([*paths, "--checked", "checked.csv"], lambda: count(student, texts, checked)),
        "review": ([*paths, "-o", "review.csv"], lambda: review(student, texts)),
        "sample": (["all.csv", "-o", "sample.csv"], lambda: write_sample_sheet("all.csv", "sample-2.csv")),
    }
    for command, (arguments, function) in steps.items():
        yield command, len(texts), arguments, function


@click.command(context_settings={"show_default": True})
@click.argument("data_directory", type=EXISTING_DIRECTORY)
@click.option(
    "--scenario", "names", type=click.Choice(list(SCENARIOS)), multiple=True, default=list(SCENARIOS)
)
def main(data_directory: Path, names: Sequence[str]) -> None:
    """Print CPU seconds and peak memory. The Python calls share one process, which keeps models loaded."""
    warnings.simplefilter("ignore", PreferWarning)
    data_directory, cells = data_directory.absolute(), defaultdict(list)
    for name in names:
        for factor in SIZE_FACTORS:
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                steps = build_steps(SCENARIOS[name], data_directory, factor)
                for index, (command, row_count, arguments, function) in enumerate(steps):
                    whole = measure_module("prefer", command, *arguments)
                    start_time = time.process_time()
                    function()
                    seconds = whole.cpu_seconds, time.process_time() - start_time
                    figures = f"{row_count:,}", *(f"{x:.1f}" for x in seconds), f"{whole.peak_megabytes:,.0f}"
                    cells[name, index, command].append(figures)
                    click.echo((name, command, *figures), err=True)
    table = [
        [name, f"`{command}`", *map(" / ".join, zip(*figures, strict=True))]
        for (name, _, command), figures in cells.items()
    ]
    click.echo(format_table(["Input", "Command", "Rows", "Command, s", "Python, s", "Peak MB"], table))


if __name__ == "__main__":
    main()
