"""A whole fit: validate, resolve the models, run the loop and build the record."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from prefer.boosting.calibrated import CalibratedMethod
from prefer.boosting.config import FitConfig
from prefer.boosting.context import (
    BUDGET_REMEDY,
    BudgetExhaustedError,
    ExampleBatch,
    TrainingContext,
    TrainingResult,
)
from prefer.boosting.estimate import add_estimate
from prefer.boosting.loop import History, Method, run_boosting
from prefer.boosting.model_selection import resolve_models, restrict_languages
from prefer.boosting.paper import PaperMethod
from prefer.boosting.prompts import build_initial_prompt
from prefer.boosting.reflection import Reflector
from prefer.boosting.strategy import choose_embedder
from prefer.boosting.training_set import SyntheticExample, TrainingSet
from prefer.classifier.ensemble import Classifier
from prefer.classifier.novelty import EXPECTED_UNFAMILIAR_RATE
from prefer.classifier.record import FitRecord, Round
from prefer.core.errors import InputError, ModelError
from prefer.core.fingerprint import compute_fingerprint
from prefer.core.results import Status
from prefer.core.task import Prompt
from prefer.models import Models
from prefer.models.config import DEFAULT_EMBEDDER, is_remote_model
from prefer.models.types import ModelSpec, Role

_NO_ESTIMATE_NOTE = "No labelled row was available, so its quality is unknown until it is checked."


@dataclass(frozen=True, eq=False)
class FitResult:
    """A classifier, and each round's synthetic examples, which it learned from but does not store."""

    classifier: Classifier
    batches: Sequence[ExampleBatch]

    @property
    def synthetic_examples(self) -> list[SyntheticExample]:
        """The examples of all rounds."""
        return [example for batch in self.batches for example in batch.examples]


def fit_classifier(training_set: TrainingSet, config: FitConfig, models: Models) -> FitResult:
    """Fit a classifier.

    Parameters
    ----------
    training_set : TrainingSet
    config : FitConfig
    models : Models

    Returns
    -------
    FitResult

    Raises
    ------
    PreferError
        If the inputs conflict, or if round 0 cannot finish. A later failure is recorded instead.
    """
    config = resolve_models(training_set, config, models)
    validate_fit(training_set, config, models)
    models.progress.start_activity(f"Preparing {config.model.name}")
    initial_usage, is_embedder = models.usage, models.is_embedding_model(config.model.name)
    scorer_spec = (
        models.resolve_embedder_spec(config.model.name)
        if is_embedder
        else models.resolve_model_spec(config.model)
    )
    prompt, indices = prepare_prompt(training_set, config, models, scorer_spec)
    rng = np.random.default_rng(config.seed)
    context = TrainingContext(training_set.select_rows(indices), config, models, scorer_spec, rng)
    method: Method = (PaperMethod if config.method == "paper" else CalibratedMethod)(context, prompt)
    try:
        history = run_boosting(method, Reflector(context), config.round_count)
    except BudgetExhaustedError:
        raise ModelError(f"The budget ended the fit after 0 rounds, {BUDGET_REMEDY}") from None
    result = method.build_result()
    record = _build_record(training_set, indices, config, history, result)
    record = replace(record, usage=models.usage - initial_usage)
    stages = restrict_languages(result.stages, training_set)
    return FitResult(Classifier(training_set.task, stages, record, result.decision_bias), result.batches)


def validate_fit(
    training_set: TrainingSet, config: FitConfig, models: Models, requires_key: bool = True
) -> None:
    """Raise `PreferError` for what can be rejected without a call. A dry run does not ``requires_key``."""
    models.validate_model(config.model.name, requires_key=requires_key)
    conflicts = {
        "unlabeled rows": training_set.unlabeled_rows,
        "synthetic examples": training_set.synthetic_examples,
        "a multi-label task": training_set.task.is_multi_label,
        "a training set with no labelled row": not training_set.rows,
        "an embedding model as the scorer": models.is_embedding_model(config.model.name),
    }
    if config.method == "paper" and (conflict := next(compress(conflicts, conflicts.values()), None)):
        raise InputError(f"method='paper' cannot use {conflict}. Use the default method.")
    if config.round_count:
        models.validate_model(config.writer_name, "writer", scorer=config.model, requires_key=requires_key)
    if embedder_name := choose_embedder(config, models):
        models.validate_model(embedder_name, "embedder", scorer=config.model, requires_key=requires_key)
    elif (
        training_set.synthetic_examples
        and not models.get_capabilities(config.model.name).returns_hidden_states
    ):
        raise InputError(
            f"{config.model.name} returns no hidden state, so synthetic examples need an embedder. Add one, "
            f"such as --embedder {DEFAULT_EMBEDDER} or --embedder ollama:nomic-embed-text."
        )


def validate_inherited_models(
    previous: Classifier, config: FitConfig, models: Models, requires_key: bool = True
) -> None:
    """Refuse a scorer or embedder on a host that only ``previous`` selects, as prediction does."""
    saved, specs = FitConfig.from_classifier(previous), {spec.name: spec for spec in previous.model_specs}
    roles: dict[Role, tuple[str, str]] = {
        "scorer": (config.model.name, saved.model.name),
        "embedder": (config.embedder, saved.embedder),
    }
    for role, (name, saved_name) in roles.items():
        if not is_remote_model(name):
            continue
        if name in specs:
            models.validate_model(specs[name], requires_key=requires_key)
        elif name == saved_name:  # a student names its teacher's models, but not their addresses
            endpoint = models.get_endpoint(name, role, config.model)
            if endpoint and endpoint.is_hosted and not endpoint.is_user_specified:
                raise InputError(
                    f"The saved classifier selects the {role} {name}, but never the host "
                    f"that receives your rows. Pass {endpoint.describe_url_flag('URL')}."
                )


def prepare_prompt(
    training_set: TrainingSet, config: FitConfig, models: Models, scorer_spec: ModelSpec
) -> tuple[Prompt, np.ndarray]:
    """Return the initial prompt for the scorer, and the indices of the rows to train on."""
    is_remote = models.get_capabilities(scorer_spec.name).is_remote
    return build_initial_prompt(
        training_set, config.demonstration_count, scorer_spec.max_input_tokens, is_remote
    )


def _build_record(
    training_set: TrainingSet,
    indices: np.ndarray,
    config: FitConfig,
    history: History,
    result: TrainingResult,
) -> FitRecord:
    """``result`` covers the rows at ``indices``."""
    failures = [Counter[str]() for _ in training_set.task.labels]
    for index, status in zip(indices, result.statuses, strict=True):
        for class_index in np.flatnonzero(training_set.targets[index] & status.failed):
            failures[class_index][status.value] += 1
    has_detector = any(stage.novelty_detector for stage in result.stages)
    record = FitRecord(
        method=config.method,
        label_counts=tuple(training_set.targets.sum(axis=0).tolist()),
        rounds=_assign_prompt_weights(history.rounds, result.prompt_weights),
        stop_reason=history.stop_reason,
        termination_status=history.termination_status,
        failures=tuple(map(dict, failures)),
        shortened=result.statuses.count(Status.SHORTENED),
        fingerprints=tuple(sorted(set(map(compute_fingerprint, training_set.rows)))),
        writer=config.writer_name if config.round_count else "",
        seed=config.seed,
        calls_per_row=result.calls_per_row,
        notes=result.notes if indices.size else (*result.notes, _NO_ESTIMATE_NOTE),
        unfamiliar_rate=EXPECTED_UNFAMILIAR_RATE if has_detector else None,
        label_column=training_set.label_column,
        settings=config.to_settings(),
    )
    return add_estimate(record, training_set, indices, result) if indices.size else record


def _assign_prompt_weights(rounds: list[Round], weights: list[float]) -> tuple[Round, ...]:
    """The user's instruction counts as accepted if no prompt was."""
    if not any(round_.is_accepted for round_ in rounds):
        rounds = [replace(rounds[0], is_accepted=True), *rounds[1:]]
    remaining_weights = iter(weights)
    return tuple(
        replace(round_, weight=next(remaining_weights, 0.0))
        if round_.is_accepted and not round_.example_counts
        else round_
        for round_ in rounds
    )
