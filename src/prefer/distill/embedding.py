"""The sentence embedding that a student uses beside its n-grams."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prefer.boosting.long_rows import build_pooling
from prefer.classifier.ensemble import Classifier, Stage
from prefer.classifier.features import Features, TextEmbedding
from prefer.core.errors import InputError, ModelError
from prefer.core.task import Row
from prefer.models import Models
from prefer.models.config import ModelConfig

_MAX_FAILED_FRACTION = 0.1


def select_embedding_stage(teacher: Classifier, embedder: object, models: Models) -> Stage | None:
    """Return a stage for ``embedder``. The teacher's own stage keeps its language and novelty checks.

    "auto" selects the teacher's embedder if it runs in this process and is not the teacher's only model, so
    it adds no dependency, host or cost, and the student is faster than the teacher.
    """
    if not isinstance(embedder, str) or not embedder:
        raise InputError(f"embedder must be 'auto', 'none' or a model name, got {embedder!r}.")
    for stage in teacher.stages:
        if isinstance(stage.extractor, TextEmbedding):
            name = stage.extractor.model_spec.name
            is_default = len(teacher.model_specs) > 1 and not models.get_capabilities(name).is_remote
            if embedder == name or (embedder == "auto" and is_default):
                return replace(stage, previous_logit_weight=1.0, exit_margin=None)
    if embedder in ("auto", "none"):
        return None
    scorer, task = ModelConfig(teacher.model_specs[-1].name), teacher.task
    models.validate_model(embedder, "embedder", scorer=scorer)
    spec = models.resolve_embedder_spec(embedder, scorer)
    extractor = TextEmbedding(spec, 0, task.instruction, chunking=build_pooling(spec, task))
    return Stage(extractor, np.zeros(0), np.zeros(0))


def embed_rows(
    stage: Stage, fields: tuple[str, ...], rows: Sequence[Row], models: Models
) -> tuple[Stage, Features]:
    """Return ``stage`` with the embedder's dimension, and its features of ``rows``."""
    extractor = stage.extractor
    assert isinstance(extractor, TextEmbedding)
    models.progress.start_activity("Embedding", len(rows))
    features = extractor.extract_features(fields, rows, models)
    if (failed_count := np.count_nonzero(~features.is_answered)) > _MAX_FAILED_FRACTION * len(rows):
        detail = "The budget ended." if models.budget_ended else models.get_last_failure_detail()
        raise ModelError(
            f"The embedder {extractor.model_spec.name} failed on {failed_count:,} of {len(rows):,} rows. "
            f"{detail} Run it again, or pass another --embedder, or none. Cached responses are free."
        )
    return replace(stage, extractor=replace(extractor, dimension=features.values.shape[1])), features
