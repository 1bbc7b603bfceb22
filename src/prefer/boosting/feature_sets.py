"""Extracting the calibrated method's training features, with the extractors that prediction uses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prefer.boosting.context import TrainingContext, check_budget
from prefer.boosting.prompts import build_answers, build_glossary, load_background_rows
from prefer.boosting.stage_fitting import FeatureSet
from prefer.boosting.strategy import has_hidden_states
from prefer.classifier.chunking import Chunking
from prefer.classifier.features import Features, PromptScores, TextEmbedding
from prefer.classifier.name_overlap import NameOverlap
from prefer.core.results import Floats, Status
from prefer.core.task import Prompt, Row
from prefer.models.types import ModelSpec


def extract_prompt_features(
    context: TrainingContext, prompt: Prompt, rows: Sequence[Row], chunking: Chunking | None
) -> tuple[FeatureSet, list[Status]]:
    """Score ``rows`` with ``prompt``, with hidden states where the scorer returns them."""
    spec, task = context.scorer_spec, context.training_set.task
    uses_examples = has_hidden_states(context.models, spec)
    extractor = PromptScores(spec, prompt, return_hidden_state=uses_examples, chunking=chunking)
    probe_rows = rows or [(task.instruction,) * len(task.fields)]  # the width takes at least one result
    features = extractor.extract_features(task.fields, probe_rows, context.models)
    values, statuses = _fill_failed_rows(features)[: len(rows)], features.statuses[: len(rows)]
    check_budget(features.statuses[len(rows) :])
    class_matrix = np.eye(len(prompt.answers)) * (-1 if prompt.backward else 1)
    return FeatureSet(extractor, class_matrix, values, values[:0], values[:0], uses_examples), statuses


def extract_embedding_features(
    context: TrainingContext, spec: ModelSpec, rows: Sequence[Row], chunking: Chunking
) -> tuple[FeatureSet, list[Status]]:
    """Embed ``rows``, the classes' names and descriptions for zero-shot scores, and the background."""
    task, models = context.training_set.task, context.models
    instruction = "" if chunking.splits_passages else task.instruction  # a selector embeds them with none
    extractor = TextEmbedding(spec, 0, instruction, chunking=chunking)
    texts = [*rows, *((entry,) for entry in build_glossary(task)), *load_background_rows()]
    models.progress.start_activity("Round 0: embedding", len(texts))
    features = extractor.extract_features(task.fields, texts, models)
    check_budget(features.statuses)
    end = len(rows) + len(task.labels)
    values, class_vectors, background = np.split(_fill_failed_rows(features), [len(rows), end])
    extractor = replace(extractor, dimension=values.shape[1])
    feature_set = FeatureSet(
        extractor,
        class_vectors.T,
        values,
        values[:0],
        values[:0],
        True,
        background[features.is_answered[end:]],
    )
    return feature_set, features.statuses[: len(rows)]


def extract_name_features(context: TrainingContext, rows: Sequence[Row]) -> FeatureSet:
    """Find the classes' names in ``rows``. With no row, the examples give the scale of these features."""
    task = context.training_set.task
    extractor = NameOverlap(build_answers(task))
    values = extractor.extract_features(task.fields, rows, context.models).values
    return FeatureSet(extractor, np.eye(len(task.labels)), values, values[:0], values[:0], not rows)


def extract_extra_features(
    context: TrainingContext, feature_sets: Sequence[FeatureSet], rows: Sequence[Row]
) -> tuple[list[Floats], np.ndarray]:
    """Return each feature set's features for the ``rows`` that every model answered, and a mask of those."""
    matrices, is_answered = [], np.ones(len(rows), dtype=bool)
    for feature_set in feature_sets:
        features = feature_set.extractor.extract_features(
            context.training_set.task.fields, rows, context.models
        )
        check_budget(features.statuses)
        is_answered &= features.is_answered
        matrices.append(features.values)
    if not is_answered.any():
        return [feature_set.real[:0] for feature_set in feature_sets], is_answered
    return [matrix[is_answered] for matrix in matrices], is_answered


def _fill_failed_rows(features: Features) -> Floats:
    """Give a failed row the mean features, so that it does not influence the fit."""
    values, is_answered = features.values, features.is_answered
    if is_answered.any():
        values[~is_answered] = values[is_answered].mean(axis=0)
    return values
