"""``prefer demo``"""

from pathlib import Path
from typing import Any

import click

from prefer import tables
from prefer.boosting import FitConfig, build_training_set, fit_classifier
from prefer.classifier.explanation import explain_row
from prefer.classifier.predictor import Predictor
from prefer.cli import fit_options, options
from prefer.cli.console import open_runtime, print_json, print_line, print_notes
from prefer.cli.demo_files import EXAMPLE_DIRECTORY, write_example_files
from prefer.cli.evaluate import build_evaluation_json, print_evaluation
from prefer.cli.explain import build_classifier_json, print_classifier, print_explanation
from prefer.cli.fit import save_to_target
from prefer.cli.fit_output import format_label_counts, print_fit
from prefer.core.atomic_write import check_output_path
from prefer.core.results import Usage
from prefer.evaluation.evaluation import evaluate
from prefer.models.config import RuntimeConfig

TASK = "Which team should handle this support ticket?"
_EXPLAINED_TICKET = "I have not been able to log in since I changed phones."
_DATA_NOTE = "The tickets are synthetic and model-labelled."


@click.command()
@options.output_options("CLASSIFIER", "Also save the classifier.")
@fit_options.model_options
@options.path_option("--examples", metavar="DIRECTORY", help="Only write the tutorial's files.")
@options.json_option
@options.writer_options
@options.connection_options
def command(
    output: Path | None,
    overwrite: bool,
    examples: Path | None,
    as_json: bool,
    connection: RuntimeConfig,
    **config_flags: Any,
) -> None:
    """Fit, evaluate and explain a classifier of synthetic, model-labelled support tickets.

    \b
    Examples:
      prefer demo
      prefer demo --examples .
      prefer demo --model google/flan-t5-base --rounds 0 -o tickets.prefer
    """
    if examples:
        _write_examples(examples, overwrite, as_json)
        return
    target = check_output_path(output, kind="classifier", overwrite=overwrite) if output else None
    config = fit_options.build_fit_config(config_flags, FitConfig())
    train, test = (tables.read_examples([EXAMPLE_DIRECTORY / name]) for name in ("train.csv", "test.csv"))
    training_set = build_training_set(
        TASK, train.fields, train.rows, train.labels, label_column=train.label_columns[0]
    )
    with open_runtime(connection) as models:
        print_notes(f'The task is "{TASK}" {_DATA_NOTE}', format_label_counts(training_set))
        fit_result = fit_classifier(training_set, config, models)
        classifier = fit_result.classifier
        if target:
            print_notes(f"Saved {save_to_target(classifier, target)}.")
        evaluation = evaluate(classifier, test.rows, test.labels, models)
        explanation = explain_row(Predictor(classifier, models), (_EXPLAINED_TICKET,))
        if as_json:
            print_json(
                build_classifier_json(classifier), build_evaluation_json(evaluation), usage=models.usage
            )
            return
        print_line("\n1. prefer fit", bold=True)
        print_fit(fit_result, train.row_locations, training_set, max_batch_count=config.round_count)
        print_line("\n2. prefer evaluate\n", bold=True)
        print_evaluation(evaluation)
        print_line("\n3. prefer explain\n", bold=True)
        print_classifier(classifier)
        print_line()
        print_explanation(classifier, explanation, messages=False)
        print_line('Next, fit your own rows: prefer fit train.csv --task "What to decide" -o mine.prefer')


def _write_examples(output_directory: Path, overwrite: bool, as_json: bool) -> None:
    file_names = list(map(str, write_example_files(output_directory, overwrite)))
    if as_json:
        print_json(rows=0, files=file_names, usage=Usage())
    else:
        print_line(f"Wrote {', '.join(file_names)}. {_DATA_NOTE}")
