"""The mapping between the estimator's flat parameters and the configuration objects."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from prefer.boosting import FitConfig
from prefer.classifier.ensemble import Classifier
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.tables.dataframes import convert_label

# Constructor parameter -> field.
_MODEL_CONFIG_FIELDS = {
    "model": "name",
    "scoring": "scoring",
    "precision": "precision",
    "max_input_tokens": "max_input_tokens",
}
_FIT_CONFIG_FIELDS = {
    "writer": "writer",
    "embedder": "embedder",
    "multilingual": "multilingual",
    "method": "method",
    "n_rounds": "round_count",
    "random_state": "seed",
    "n_demonstrations": "demonstration_count",
    "feedback": "feedback",
    "bagging": "bagging",
    "gate": "confidence_threshold",
    "n_samples": "sample_count",
    "n_reasons": "reason_count",
}


def build_fit_config(estimator: Any) -> FitConfig:
    """Validate the training parameters. A ``random_state`` that is not an integer draws the seed."""
    values = _read_params(estimator, _FIT_CONFIG_FIELDS)
    if not isinstance(values["seed"], int):
        values["seed"] = int(check_random_state(values["seed"]).randint(np.iinfo(np.int32).max))
    return FitConfig(model=ModelConfig(**_read_params(estimator, _MODEL_CONFIG_FIELDS)), **values)


def build_runtime_config(estimator: Any) -> RuntimeConfig:
    """Validate the connection parameters, which are named like the fields of ``RuntimeConfig``."""
    return RuntimeConfig(**{field.name: getattr(estimator, field.name) for field in fields(RuntimeConfig)})


def read_saved_params(classifier: Classifier) -> dict[str, Any]:
    """Return the parameters that ``classifier`` was fitted with."""
    task, config = classifier.task, FitConfig.from_classifier(classifier)
    if config.has_separate_writer_server:  # a saved file never decides where a refit sends rows
        config = replace(config, writer=None)
    return {
        "task": task.instruction,
        "labels": dict(zip(task.labels, task.descriptions, strict=True)),
        "ordinal": task.is_ordinal,
        "multi_label": task.is_multi_label,
        **{name: getattr(config.model, field) for name, field in _MODEL_CONFIG_FIELDS.items()},
        **{name: getattr(config, field) for name, field in _FIT_CONFIG_FIELDS.items()},
    }


def _read_params(estimator: Any, field_names: Mapping[str, str]) -> dict[str, Any]:
    """Paths and NumPy scalars, such as those of a parameter grid, become built-in types."""
    values = {field: convert_label(getattr(estimator, name)) for name, field in field_names.items()}
    return {
        field: os.fspath(value) if isinstance(value, os.PathLike) else value
        for field, value in values.items()
    }
