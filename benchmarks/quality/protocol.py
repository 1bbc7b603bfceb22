"""The protocol: which rows of a dataset a cell trains on and is tested on."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

from prefer.core.errors import InputError
from prefer.core.task import Row, Task

UNSEEN_DATASETS = ("complaints", "requirement_types", "claim_strength", "reddit_stress", "github_issues")
DRAWS = (0, 1, 2)
LABEL_COUNT = 50
TEST_ROW_COUNT = 200
MAX_FIELD_LENGTH = 500
LONG_DOCUMENT_DATASETS = ("nda_clauses", "github_issues_full")  # the second is a copy of github_issues
RESERVED_ROW_COUNT = LABEL_COUNT * len(DRAWS)
UNLABELED_ROW_COUNT = 300

type Target = int | list[int]
"""A class index, or a list of them in a multi-label dataset."""
type Example = tuple[Row, Target]


@dataclass(frozen=True)
class Problem:
    """Everything that a method may learn from. It holds no test row."""

    task: Task
    rows: list[Row]
    targets: list[Target]
    unlabeled_rows: list[Row]
    provided_examples: list[Example]
    is_multi_label: bool = False

    @property
    def class_count(self) -> int:
        """The number of classes, including those that the draw lacks."""
        return len(self.task.labels)


def load_draw(
    directory: Path,
    draw: int,
    label_count: int = LABEL_COUNT,
    split: str = "test",
    test_row_count: int = TEST_ROW_COUNT,
) -> tuple[Problem, list[Row], list[Target]]:
    """Return a draw's problem, the test rows and their targets.

    The test rows are sorted by class, so a stored cell reveals only the class counts of a dataset.
    ``split="dev"`` uses only the rows of train.csv that no standard draw trains on.
    """
    try:
        metadata = json.loads((directory / "task.json").read_text(encoding="utf-8"))
        labels = tuple(metadata["labels"])
        is_ordinal, is_multi_label = metadata.get("ordinal", False), metadata.get("multi_label", False)
        task = Task(
            metadata["instruction"], tuple(metadata["inputs"]), labels, ("",) * len(labels), is_ordinal
        )
        pool = read_examples(directory / "train.csv", task, is_multi_label)
        if split == "test":
            test_examples = read_examples(directory / "test.csv", task, is_multi_label)
        else:
            boundary = max(2 * RESERVED_ROW_COUNT, len(pool) - TEST_ROW_COUNT)
            pool, test_examples = pool[RESERVED_ROW_COUNT:boundary], pool[boundary:]
        # synthetic.csv was written from the rows of draw 0, so it would leak labels into any other draw.
        has_examples = (draw, split) == (0, "test") and (directory / "synthetic.csv").exists()
        provided = read_examples(directory / "synthetic.csv", task, is_multi_label) if has_examples else []
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot read the dataset in {directory}: {error!r}. It needs task.json (instruction, inputs, "
            "labels), and train.csv and test.csv with those inputs and a column named label."
        ) from None
    if len(pool) < label_count * (draw + 1) or not test_examples:
        raise InputError(
            f"Draw {draw} of {directory.name} needs {label_count * (draw + 1)} training rows and a test row, "
            f"got {len(pool)} and {len(test_examples)}. Use fewer draws or labels."
        )
    rows, targets = map(list, zip(*pool[label_count * draw : label_count * (draw + 1)], strict=True))
    unlabeled_rows = [row for row, _ in pool[RESERVED_ROW_COUNT:][:UNLABELED_ROW_COUNT] if row not in rows]
    test_examples = sorted(test_examples[:test_row_count], key=lambda example: example[1])
    problem = Problem(task, rows, targets, unlabeled_rows, provided, is_multi_label)
    return problem, [row for row, _ in test_examples], [target for _, target in test_examples]


def read_examples(path: Path, task: Task, is_multi_label: bool = False) -> list[Example]:
    """Read a table of the dataset, with its fields truncated as the protocol requires."""
    max_length = None if path.parent.name in LONG_DOCUMENT_DATASETS else MAX_FIELD_LENGTH
    names = [str(label) for label in task.labels]

    def parse_target(text: str) -> Target:
        if is_multi_label:
            return sorted(names.index(name) for name in text.split("|") if name)
        return names.index(text)

    with path.open(encoding="utf-8", newline="") as file:
        return [
            (tuple(record[field][:max_length] for field in task.fields), parse_target(record["label"]))
            for record in csv.DictReader(file)
        ]
