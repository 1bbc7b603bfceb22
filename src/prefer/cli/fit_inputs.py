"""The files and flags of ``prefer fit``, read into a training set."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from prefer import tables
from prefer.boosting import TrainingSet, build_training_set
from prefer.boosting.example_selection import add_provided_examples
from prefer.boosting.prompts import build_answers
from prefer.boosting.training_set import add_coder_labels
from prefer.classifier.ensemble import Classifier
from prefer.cli import options
from prefer.cli.options import flag_option, path_option
from prefer.core.errors import InputError
from prefer.core.formatting import format_count, quote_value, quote_values
from prefer.core.labels import LabelEncoder
from prefer.core.task import Label
from prefer.tables.synthetic import read_synthetic_examples

_LABEL_COLUMNS_SETTING = "label_columns"


@dataclass(frozen=True)
class InputFlags:
    """The arguments of ``prefer fit`` that describe its data."""

    train: tuple[Path, ...]
    instruction: str | None
    text: tuple[str, ...]
    label: tuple[str, ...]
    sheet: str | None
    encoding: str | None
    classes_path: Path | None
    added_classes: tuple[str, ...]
    is_ordinal: bool | None
    is_multi_label: bool
    unlabeled: Path | None
    synthetic: Path | None

    @property
    def paths(self) -> list[Path]:
        """Every file that is read."""
        return [*self.train, *filter(None, [self.classes_path, self.unlabeled, self.synthetic])]


input_options = options.combine_options(
    click.argument("train", nargs=-1, type=options.PATH),
    click.option("--task", "instruction", metavar="TEXT", help="What to decide, in one sentence."),
    options.label_option,
    options.read_options,
    path_option("--labels", "classes_path", help="The classes, one 'name: description' per line."),
    click.option(
        "--add-class", "added_classes", metavar="TEXT", multiple=True, help="Add a 'name: description' class."
    ),
    click.option("--ordinal/--no-ordinal", "is_ordinal", default=None, help="The --labels form a scale."),
    flag_option("--multi-label", "is_multi_label", help="Any number of labels per row."),
    path_option("--unlabeled", help="Also learn from these unlabelled rows."),
    path_option("--synthetic", help="Also learn from model-written examples: a table or a chat response."),
    options.collect_options("inputs", InputFlags),
)


def read_inputs(flags: InputFlags, previous: Classifier | None) -> tuple[TrainingSet, tables.Examples]:
    """Return the training set, and its labelled rows with the notes on every file."""
    flags = _inherit_flags(flags, previous) if previous else flags
    _validate_flags(flags, previous)
    descriptions = _collect_classes(flags, previous)
    fields = previous.task.fields if previous and not flags.text else None
    read_flags: dict[str, Any] = {"text": flags.text, "sheet": flags.sheet, "encoding": flags.encoding}
    examples = tables.Examples(fields or (), [], [], [], (), [])
    if flags.train:
        examples = tables.read_examples(
            flags.train,
            label=flags.label,
            fields=fields,
            default_label=get_label_columns(previous) if previous else None,
            classes=list(descriptions) or None,
            multi_label=flags.is_multi_label,
            **read_flags,
        )
    if previous:
        _check_labels_declared(examples, descriptions)
    unlabeled = tables.UnlabeledRows(examples.fields or flags.text or ("text",), [], [], [])
    if flags.unlabeled:
        unlabeled = tables.read_rows(
            flags.unlabeled, fields=examples.fields, optional_selectors=bool(flags.train), **read_flags
        )
    training_set = build_training_set(
        flags.instruction or "",
        unlabeled.fields,
        examples.rows,
        examples.labels,
        descriptions,
        unlabeled.rows,
        label_column=next(iter(examples.label_columns), ""),
        is_ordinal=bool(flags.is_ordinal),
        is_multi_label=flags.is_multi_label,
    )
    training_set = add_coder_labels(training_set, examples.coder_labels)
    notes = [*examples.notes, *unlabeled.notes]
    if flags.synthetic:
        training_set, synthetic_notes = _add_synthetic_file(training_set, flags.synthetic, examples, flags)
        notes += synthetic_notes
    elif previous and any(x.example_counts and not x.round_index for x in previous.record.rounds):
        notes.append("The --from classifier does not store its --synthetic examples. Pass the file again.")
    return training_set, replace(examples, notes=notes)


def get_label_columns(classifier: Classifier) -> list[str]:
    """Return the label columns of the file that ``classifier`` was fitted on."""
    record = classifier.record
    try:
        return [str(name) for name in json.loads(str(record.settings[_LABEL_COLUMNS_SETTING]))]
    except KeyError, ValueError, TypeError:
        return [record.label_column] if record.label_column else []


def record_label_columns(classifier: Classifier, label_columns: Sequence[str]) -> Classifier:
    """Return ``classifier`` with several ``label_columns`` recorded. ``label_column`` has only the first."""
    if len(label_columns) < 2:
        return classifier
    settings = classifier.record.settings | {_LABEL_COLUMNS_SETTING: json.dumps(label_columns)}
    return replace(classifier, record=replace(classifier.record, settings=settings))


def _inherit_flags(flags: InputFlags, previous: Classifier) -> InputFlags:
    task = previous.task
    return replace(
        flags,
        instruction=task.instruction if flags.instruction is None else flags.instruction,
        is_ordinal=task.is_ordinal if flags.is_ordinal is None else flags.is_ordinal,
        is_multi_label=flags.is_multi_label or task.is_multi_label,
    )


def _validate_flags(flags: InputFlags, previous: Classifier | None) -> None:
    if flags.instruction is None:
        raise InputError('--task is missing. Pass one sentence, such as "Which team?", or --from CLASSIFIER.')
    has_no_labels = previous is not None and not any(previous.record.label_counts)
    if not (flags.train or flags.classes_path or has_no_labels):
        raise InputError(
            "TRAIN is missing. Pass a file of labelled rows or, with no labels yet, list the classes in "
            "--labels FILE."
        )
    if flags.is_ordinal and not flags.classes_path and not (previous and previous.task.is_ordinal):
        raise InputError("--ordinal needs the order of the classes. List them in order in --labels FILE.")


def _collect_classes(flags: InputFlags, previous: Classifier | None) -> dict[Any, str]:
    """Return each declared class with its description, from --labels or else --from, plus --add-class."""
    descriptions: dict[Any, str] = {}
    if flags.classes_path:
        descriptions.update(tables.read_classes(flags.classes_path, flags.encoding))
    elif previous:
        descriptions.update(zip(previous.task.labels, previous.task.descriptions, strict=True))
    for line in flags.added_classes:
        name, description = tables.parse_class_line(line)
        if not descriptions or not name:
            raise InputError(f"--add-class needs 'name: description' and --from or --labels, got {line!r}.")
        encoder = LabelEncoder(descriptions)
        if (index := encoder.find_index(name)) is not None:
            descriptions[encoder.classes[index]] = description or descriptions[encoder.classes[index]]
        else:
            is_integer = name.removeprefix("-").isdecimal() and type(encoder.classes[0]) is int
            descriptions[int(name) if is_integer else name] = description
    return descriptions


def _check_labels_declared(examples: tables.Examples, descriptions: Mapping[Label, str]) -> None:
    for labels, location in zip(examples.labels, examples.row_locations, strict=True):
        for label in labels if isinstance(labels, tuple) else [labels]:
            if label not in descriptions:
                raise InputError(
                    f"{location} has the label {quote_value(label)}, which is not one of the classes "
                    f"({quote_values(descriptions, 20)}). Correct it if it is a typo, or pass "
                    '--add-class "name: description".'
                )


def _add_synthetic_file(
    training_set: TrainingSet, path: Path, examples: tables.Examples, flags: InputFlags
) -> tuple[TrainingSet, list[str]]:
    """``--encoding`` describes the training files. A pasted response rarely shares a legacy encoding."""
    task, encoding = training_set.task, None if flags.train else flags.encoding
    synthetic = read_synthetic_examples(
        path, task, answers=build_answers(task), label_columns=examples.label_columns, encoding=encoding
    )
    training_set = add_provided_examples(training_set, synthetic.rows, synthetic.labels, synthetic.reasons)
    example_count = len(training_set.synthetic_examples)
    notes = [f"{path.name}: {format_count(example_count, 'synthetic example')}.", *synthetic.notes]
    if copy_count := len(synthetic.rows) - example_count:
        copies = f"{format_count(copy_count, 'row')} of {path.name}"
        notes.append(f"Left out {copies}: each copies a training row or an earlier example.")
    return training_set, notes
