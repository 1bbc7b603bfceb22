"""``prefer fit``"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from prefer import tables
from prefer.boosting import FitConfig, FitResult, TrainingSet, fit_classifier
from prefer.boosting.example_writing import build_export_message
from prefer.boosting.fit import validate_inherited_models
from prefer.classifier.ensemble import Classifier
from prefer.classifier.serialization import load_classifier, save_classifier
from prefer.cli import options
from prefer.cli.console import open_runtime, print_json, print_line, print_lines, print_notes
from prefer.cli.explain import build_classifier_json
from prefer.cli.fit_inputs import InputFlags, input_options, read_inputs, record_label_columns
from prefer.cli.fit_options import build_fit_config, config_options
from prefer.cli.fit_output import build_input_json, build_record_json, format_label_counts, print_fit
from prefer.cli.forecast import build_forecast_json, print_forecast
from prefer.core.atomic_write import OutputTarget, check_output_path, write_atomically
from prefer.core.errors import InputError
from prefer.core.formatting import format_count
from prefer.core.results import Usage
from prefer.forecast.fit import estimate_fit_cost
from prefer.models import Models
from prefer.models.config import DEFAULT_EMBEDDER, RuntimeConfig, is_remote_model
from prefer.tables.synthetic import build_synthetic_records, get_synthetic_columns
from prefer.tables.writer import get_output_format

_EMBEDDER_HINT = (
    "A served model learns from synthetic examples only through an embedder. To use them, add "
    f"--embedder {DEFAULT_EMBEDDER} (local), or --embedder openai:NAME or ollama:NAME."
)
_WRITER_FAILURE_EXIT_CODE = 3


@click.command()
@input_options
@options.output_options("CLASSIFIER")
@options.path_option(
    "--from",
    "previous_path",
    metavar="CLASSIFIER",
    help="Reuse its task and settings, unless flags override.",
)
@options.path_option("--save-synthetic", "synthetic_output", help="Write the synthetic examples and reasons.")
@options.path_option(
    "--export-request", "request_output", help="Only write a chat prompt, with training rows, for examples."
)
@config_options
@options.seed_option
@options.dry_run_option
@options.json_option
@options.writer_options
@options.connection_options
def command(
    inputs: InputFlags,
    output: Path | None,
    overwrite: bool,
    previous_path: Path | None,
    synthetic_output: Path | None,
    request_output: Path | None,
    dry_run: bool,
    as_json: bool,
    connection: RuntimeConfig,
    **flags: Any,
) -> None:
    """Learn a classifier from one sentence and about fifty labelled rows, or from --labels alone.

    A model's NAME is a Hugging Face id, a directory, openai:NAME, ollama:NAME or anthropic:NAME.

    \b
    Examples:
      prefer fit train.csv --task "Which team should handle this ticket?" -o tickets.prefer
      prefer fit tickets.xlsx --text Message --label Team --task "Which team?" --dry-run
      prefer fit train.csv sheet.xlsx --from tickets.prefer -o tickets.prefer
      prefer fit --task "Which team?" --labels teams.txt -o tickets.prefer
      prefer fit train.csv --task "Which team?" --export-request request.txt
    """
    if request_output and (dry_run or synthetic_output):
        raise InputError("--export-request fits nothing. Omit --dry-run and --save-synthetic.")
    if not (output or dry_run or request_output):
        raise InputError("-o is missing. Pass the file to write, as in -o tickets.prefer, or add --dry-run.")
    if output and synthetic_output and output.resolve() == synthetic_output.resolve():
        raise InputError(f"-o and --save-synthetic both name {output}. Choose another name for one.")

    def check_output(path: Path | None, kind: str) -> OutputTarget | None:
        return check_output_path(path, inputs.paths, kind=kind, overwrite=overwrite) if path else None

    request_target, target = check_output(request_output, "request"), check_output(output, "classifier")
    synthetic_target = check_output(synthetic_output, "synthetic")
    previous = load_classifier(previous_path) if previous_path else None
    config = build_fit_config(flags, FitConfig.from_classifier(previous) if previous else FitConfig())
    if synthetic_output:
        _validate_synthetic_output(synthetic_output, config, inputs)
    training_set, examples = read_inputs(inputs, previous)
    notes = [*examples.notes, format_label_counts(training_set)]
    if _needs_embedder(config) and config.embedder == "auto" and config.round_count and not inputs.synthetic:
        notes.append(_EMBEDDER_HINT)
    input_json = build_input_json(training_set, notes)
    print_lines(*notes, as_notes=as_json or not dry_run)
    if request_target:
        request_path = _export_request(training_set, request_target)
        if as_json:
            print_json(input_json, output=str(request_path), usage=Usage())
        print_lines(*_describe_request(training_set, request_path), as_notes=as_json)
        return

    with open_runtime(connection) as models:
        if previous:
            validate_inherited_models(previous, config, models, requires_key=not dry_run)
            _validate_inherited_writer(config, models, has_writer_flag=bool(flags["writer"]))
        if target is None or dry_run:
            forecast = estimate_fit_cost(training_set, config, models)
            if as_json:
                print_json(input_json, build_forecast_json(forecast), prompts=[])
            else:
                print_forecast(forecast)
            return
        result = fit_classifier(training_set, config, models)
        classifier = record_label_columns(result.classifier, examples.label_columns)
        destination = save_to_target(classifier, target)
        synthetic_path = _save_synthetic_examples(result, synthetic_target) if synthetic_target else None
        example_count = len(result.synthetic_examples)
        if as_json:
            print_json(
                input_json,
                build_classifier_json(classifier),
                build_record_json(classifier, examples.row_locations),
                synthetic_examples=example_count,
                synthetic_output=synthetic_path and str(synthetic_path),
                output=str(destination),
                usage=models.usage,
            )
        else:
            print_fit(result, examples.row_locations, training_set)
            unchanged_note = "" if destination == output else f" {output} is unchanged."
            print_line(f"\nSaved {destination}.{unchanged_note}")
            if synthetic_path:
                print_line(f"Saved {format_count(example_count, 'synthetic example')} to {synthetic_path}.")
            if training_set.rows:
                print_line("Next, check it with prefer evaluate, or label a file with prefer predict.")
    if classifier.record.termination_status == "writer":
        print_notes(f"Error: {classifier.record.stop_reason}")
        sys.exit(_WRITER_FAILURE_EXIT_CODE)


def save_to_target(classifier: Classifier, target: OutputTarget) -> Path:
    """Save ``classifier`` and return its path. A fit that was cut short never replaces a complete one."""
    with target.select_destination(is_complete=classifier.record.termination_status == "done") as destination:
        save_classifier(classifier, destination)
    return destination


def _needs_embedder(config: FitConfig) -> bool:
    return config.method != "paper" and is_remote_model(config.model.name) and not config.embedder_name


def _validate_synthetic_output(path: Path, config: FitConfig, inputs: InputFlags) -> None:
    get_output_format(path)
    if _needs_embedder(config):
        raise InputError(f"--save-synthetic would have nothing to write. {_EMBEDDER_HINT}")
    if config.method == "paper" or not (config.round_count or inputs.synthetic):
        raise InputError(
            f"--save-synthetic would have nothing to write with --method {config.method} and --rounds "
            f"{config.round_count}. Only rounds of the default method write examples."
        )


def _save_synthetic_examples(result: FitResult, target: OutputTarget) -> Path:
    task, record = result.classifier.task, result.classifier.record
    records = build_synthetic_records(task, result.synthetic_examples)
    with target.select_destination(is_complete=bool(records) and record.termination_status == "done") as path:
        tables.write_table(path, get_synthetic_columns(task), records, kind="synthetic")
    return path


def _export_request(training_set: TrainingSet, target: OutputTarget) -> Path:
    with target.select_destination() as path, write_atomically(path, kind="request") as temporary_path:
        temporary_path.write_text(build_export_message(training_set), encoding="utf-8", errors="replace")
    return path


def _describe_request(training_set: TrainingSet, path: Path) -> Iterator[str]:
    yield f"Wrote {path}. No model was called, and no classifier was fitted."
    if training_set.rows:
        yield "The message holds training rows. Paste it only into a service that may see them."
    yield (
        "Paste it into a chat assistant, save the response as response.txt, and run this command again with "
        "these flags instead of --export-request:\n  --synthetic response.txt --rounds 0 -o CLASSIFIER"
    )


def _validate_inherited_writer(config: FitConfig, models: Models, has_writer_flag: bool) -> None:
    """Refuse to send rows to a writer's server that only the saved file selects."""
    writer, is_confirmed = config.writer_name, has_writer_flag or models.config.writer_base_url
    if config.round_count and config.has_separate_writer_server and not is_confirmed:
        raise InputError(
            f"--from selects the remote writer {writer}, and a saved file never decides where rows are sent. "
            f"Pass --writer {writer} or --writer-base-url URL."
        )
