"""Round 0 of the calibrated method: the features of the real and unlabelled rows under each model."""

from dataclasses import dataclass, field, replace

import numpy as np

from prefer.boosting.context import TrainingContext, check_initial_statuses
from prefer.boosting.feature_sets import (
    extract_embedding_features,
    extract_extra_features,
    extract_name_features,
    extract_prompt_features,
)
from prefer.boosting.long_rows import build_pooling, has_long_rows, try_passage_selection
from prefer.boosting.prompts import build_glossary
from prefer.boosting.stage_fitting import FeatureSet
from prefer.boosting.strategy import choose_embedder
from prefer.classifier.chunking import Chunking
from prefer.classifier.features import merge_statuses
from prefer.core.results import Status
from prefer.core.task import Prompt, Row, is_empty
from prefer.models.types import ModelSpec

MAX_UNLABELED_COUNT = 300
_MAX_FAILED_FRACTION = 0.1  # of the rows, beyond which the default embedder would cost labels


@dataclass(eq=False)
class InitialFeatures:
    """The feature sets, in stage order, of the rows at ``row_indices``. ``statuses`` covers every row."""

    statuses: list[Status]
    row_indices: np.ndarray
    feature_sets: list[FeatureSet] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def record_statuses(self, statuses: list[Status]) -> None:
        """Merge in one model's ``statuses`` for the rows at ``row_indices``."""
        for index, status in zip(self.row_indices.tolist(), statuses, strict=True):
            self.statuses[index] = merge_statuses(self.statuses[index], status)


def extract_initial_features(context: TrainingContext, prompt: Prompt) -> InitialFeatures:
    """Run the embedder, then the scorer. A row that either fails on is excluded."""
    training_set, config, models = context.training_set, context.config, context.models
    statuses = [Status.EMPTY if is_empty(row) else Status.OK for row in training_set.rows]
    initial = InitialFeatures(statuses, np.flatnonzero([not status.failed for status in statuses]))
    if name := choose_embedder(config, models):
        spec = models.resolve_embedder_spec(name, config.model)
        _add_embedding(context, initial, spec, is_optional=config.embedder == "auto")
    if is_embedder := models.is_embedding_model(config.model.name):
        _add_embedding(context, initial, context.scorer_spec, is_optional=False)
    if training_set.task.is_multi_label:  # with one label per row, it added nothing to the scorer
        initial.feature_sets.append(extract_name_features(context, _get_rows(context, initial)))
    if not is_embedder:
        _add_prompt(context, initial, prompt)
    if training_set.unlabeled_rows:
        _add_unlabeled_rows(context, initial)
    return initial


def _get_rows(context: TrainingContext, initial: InitialFeatures) -> list[Row]:
    return [context.training_set.rows[index] for index in initial.row_indices.tolist()]


def _append_feature_set(
    context: TrainingContext,
    initial: InitialFeatures,
    model_name: str,
    feature_set: FeatureSet,
    statuses: list[Status],
) -> None:
    initial.record_statuses(statuses)
    check_initial_statuses(context, model_name, initial.statuses)
    is_answered = np.array([not status.failed for status in statuses], dtype=bool)
    initial.row_indices = initial.row_indices[is_answered]
    initial.feature_sets = [
        replace(entry, real=entry.real[is_answered]) for entry in (*initial.feature_sets, feature_set)
    ]


def _add_embedding(
    context: TrainingContext, initial: InitialFeatures, spec: ModelSpec, is_optional: bool
) -> None:
    rows, pooling = _get_rows(context, initial), build_pooling(spec, context.training_set.task)
    feature_set, statuses = extract_embedding_features(context, spec, rows, pooling)
    if is_optional and sum(status.failed for status in statuses) > _MAX_FAILED_FRACTION * len(rows):
        initial.notes.append(f"The default embedder {spec.name} cannot read these rows, and was not used.")
    else:
        _append_feature_set(context, initial, spec.name, feature_set, statuses)


def _add_prompt(context: TrainingContext, initial: InitialFeatures, prompt: Prompt) -> None:
    task, rows = context.training_set.task, _get_rows(context, initial)
    pooling, selected = build_pooling(context.scorer_spec, task, prompt), None
    if has_long_rows(pooling, rows):
        if initial.feature_sets and (selector := initial.feature_sets[0].extractor.model_spec):
            subset = replace(context, training_set=context.training_set.select_rows(initial.row_indices))
            selected = try_passage_selection(subset, prompt, pooling, selector)
            if selected and not context.models.get_capabilities(selector.name).is_remote:
                _embed_passages(context, initial, selector, replace(pooling, splits_passages=True))
        reading = "their passages nearest the task" if selected else "the average of their chunks"
        initial.notes.append(f"Rows over about {pooling.max_tokens:,} tokens are classified by {reading}.")
    if any(task.descriptions) and not prompt.context and build_glossary(task) != list(prompt.answers):
        initial.notes.append(
            "The class definitions do not fit the scorer's input; only the other models read them."
        )
    if not selected:
        chunk_count = sum(len(pooling.split_row(row)) for row in rows)
        context.models.progress.start_activity("Round 0: scoring", chunk_count)
    feature_set, statuses = selected or extract_prompt_features(context, prompt, rows, pooling)
    _append_feature_set(context, initial, context.scorer_spec.name, feature_set, statuses)


def _embed_passages(
    context: TrainingContext, initial: InitialFeatures, spec: ModelSpec, chunking: Chunking
) -> None:
    """Make the first stage average the passages that selection embeds, so that prediction reads them once."""
    feature_set, statuses = extract_embedding_features(context, spec, _get_rows(context, initial), chunking)
    if not any(status.failed for status in statuses):
        initial.feature_sets[0] = feature_set


def _add_unlabeled_rows(context: TrainingContext, initial: InitialFeatures) -> None:
    """They serve self-training and, where there is no labelled row, the centering of zero-shot scores."""
    all_rows, feature_sets = context.training_set.unlabeled_rows, initial.feature_sets
    indices = [
        index for index, entry in enumerate(feature_sets) if entry.uses_examples or not len(entry.real)
    ]
    if not indices:
        initial.notes.append("The unlabelled rows were not used: that takes a local model or an embedder.")
        return
    pool = [row for row in dict.fromkeys(all_rows) if not is_empty(row)]
    rows = [pool[index] for index in context.rng.permutation(len(pool))[:MAX_UNLABELED_COUNT]]
    context.models.progress.start_activity("Round 0: reading the unlabelled rows", len(rows) * len(indices))
    matrices, is_answered = extract_extra_features(context, [feature_sets[index] for index in indices], rows)
    for index, matrix in zip(indices, matrices, strict=True):
        feature_sets[index] = replace(feature_sets[index], unlabeled=matrix)
    initial.notes.append(
        f"It also learned from {is_answered.sum():,} of the {len(all_rows):,} unlabelled rows."
    )
