"""The flags that set a ``FitConfig``. Their choices and defaults come from the dataclass fields."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Literal, get_args, get_origin, get_type_hints

import click
from click.core import ParameterSource

from prefer.boosting import FitConfig
from prefer.cli.options import Decorator, combine_options, count_option
from prefer.models.config import ModelConfig

_MODEL_FIELDS = {field.name for field in fields(ModelConfig)}
_MIN_INPUT_TOKENS = 32  # below this, a prompt's fixed text leaves no tokens for the row


def _build_option(flag: str, field: str, help_text: str, metavar: str | None = None) -> Decorator:
    config = FitConfig().model if field in _MODEL_FIELDS else FitConfig()
    annotation = get_type_hints(type(config))[field]
    choices = click.Choice(get_args(annotation)) if get_origin(annotation) is Literal else None
    default = getattr(config, field)  # without choices, click infers the type from it
    return click.option(flag, field, type=choices, default=default, metavar=metavar, help=help_text)


model_options = combine_options(
    _build_option("--model", "name", "Scores rows. auto selects by language.", "NAME"),
    _build_option("--writer", "writer", "Writes examples and prompts.", "NAME"),
    _build_option("--rounds", "round_count", "Maximum reflection rounds.", "N"),
)
config_options = combine_options(  # every field but ``seed``, which other commands share
    model_options,
    _build_option("--embedder", "embedder", "A sentence-embedding model, or none.", "NAME"),
    _build_option("--multilingual/--no-multilingual", "multilingual", "Also label rows in other languages."),
    _build_option("--method", "method", "The training algorithm."),
    _build_option("--demonstrations", "demonstration_count", "Rows shown in prompts, and saved.", "N"),
    _build_option("--feedback/--no-feedback", "feedback", "Reflect on errors."),
    _build_option("--bagging", "bagging", "Stabilizes a prompt's answer."),
    _build_option("--gate", "confidence_threshold", "Paper: ask backward below this confidence.", "P"),
    _build_option("--samples", "sample_count", "Paper: answers per majority vote.", "N"),
    _build_option("--reasons", "reason_count", "Reasons per reflection.", "N"),
    _build_option("--scoring", "scoring", "The source of confidences."),
    _build_option("--precision", "precision", "For a local scorer."),
    count_option("--max-input-tokens", type=click.IntRange(_MIN_INPUT_TOKENS), help="Split longer rows."),
)


def build_fit_config(flags: Mapping[str, Any], base: FitConfig) -> FitConfig:
    """Return ``base`` with the flags that were passed explicitly applied to it."""
    get_source = click.get_current_context().get_parameter_source
    values = {name: flags[name] for name in flags if get_source(name) != ParameterSource.DEFAULT}
    model_values = {name: values.pop(name) for name in _MODEL_FIELDS & values.keys()}
    model = base.model
    if model_values.get("name", model.name) != model.name:
        model = ModelConfig(model_values["name"])  # the other settings are specific to a model
    return replace(base, model=replace(model, **model_values), **values)
