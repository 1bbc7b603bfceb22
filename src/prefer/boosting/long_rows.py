"""Choosing how the calibrated method reads rows that exceed a model's input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from prefer.boosting.context import TrainingContext, check_budget
from prefer.boosting.feature_sets import extract_prompt_features
from prefer.boosting.stage_fitting import FeatureSet, fit_stages
from prefer.classifier.chunking import Chunking
from prefer.classifier.features import PromptScores
from prefer.core.results import Status
from prefer.core.task import Prompt, Row, Task
from prefer.models.tokens import estimate_max_tokens
from prefer.models.types import ModelSpec

_MIN_LONG_ROW_FRACTION = 0.2  # below this, too few rows differ to compare pooling with selection
_MIN_SELECTION_LOSS_REDUCTION = 1.0  # in summed log-loss; pooling wins a near tie, as it scores every word
_MIN_CHUNK_TOKENS = 16


def build_pooling(spec: ModelSpec, task: Task, prompt: Prompt | None = None) -> Chunking:
    """Size chunks to the input that ``prompt`` leaves. One that overflows the estimate is split again."""
    fixed_text = prompt.build_message(task.fields, ("",) * len(task.fields)).text if prompt else ""
    fixed_tokens = estimate_max_tokens(fixed_text + spec.answer_format)
    return Chunking(max(spec.max_input_tokens - fixed_tokens, _MIN_CHUNK_TOKENS))


def try_passage_selection(
    context: TrainingContext, prompt: Prompt, pooling: Chunking, selector: ModelSpec
) -> tuple[FeatureSet, list[Status]] | None:
    """Return the features of selected passages, if they predict the labels better than first chunks do.

    A label that spreads over a row shows in any chunk. Trying pooling itself would cost a call per chunk.
    """
    training_set, models = replace(context.training_set, synthetic_examples=()), context.models
    query = " ".join(filter(None, [training_set.task.instruction, *training_set.task.descriptions]))
    selection = replace(pooling, selector=selector, query=query)

    def score_excerpts(chunking: Chunking, name: str) -> tuple[FeatureSet, list[Status], float]:
        models.progress.start_activity(f"Round 0: selecting {name}")
        rows = [chunking.split_row(row, models)[0] for row in training_set.rows]
        models.progress.start_activity(f"Round 0: scoring {name}", len(rows))
        feature_set, statuses = extract_prompt_features(context, prompt, rows, pooling)
        check_budget(statuses)
        return feature_set, statuses, float(fit_stages([feature_set], training_set)[0].stacker.losses.sum())

    *_, baseline_loss = score_excerpts(pooling, "first chunks")
    feature_set, statuses, loss = score_excerpts(selection, "passages")
    if baseline_loss - loss <= _MIN_SELECTION_LOSS_REDUCTION:
        return None
    extractor = replace(cast(PromptScores, feature_set.extractor), chunking=selection)
    return replace(feature_set, extractor=extractor), statuses


def has_long_rows(pooling: Chunking, rows: Sequence[Row]) -> bool:
    """Return whether enough ``rows`` exceed one chunk for the choice of reading to matter."""
    return sum(map(pooling.is_long, rows)) > _MIN_LONG_ROW_FRACTION * len(rows)
