"""SetFit (Tunstall et al. 2022), with the defaults of its ``TrainingArguments``."""

from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

from benchmarks.quality.encoding import (
    enable_mixed_precision,
    encode_targets,
    join_fields,
    wrap_predict_proba,
)
from benchmarks.quality.interface import FittedMethod, MethodContext
from benchmarks.quality.protocol import Problem

_LENGTH_GROUP_COUNT = 3


def fit_setfit(problem: Problem, context: MethodContext, encoder: str) -> FittedMethod:
    """Fine-tune the encoder and fit its head, one-vs-rest for a multi-label dataset."""
    strategy = "one-vs-rest" if problem.is_multi_label else None
    model = SetFitModel.from_pretrained(encoder, multi_target_strategy=strategy)
    model.model_body.forward = partial(forward_by_length, model.model_body.forward)
    dataset = Dataset.from_dict({"text": join_fields(problem.rows), "label": encode_targets(problem)})
    with TemporaryDirectory() as output_directory:
        arguments = TrainingArguments(
            output_directory, seed=context.seed, report_to="none", save_strategy="no", show_progress_bar=False
        )
        Trainer(model=model, args=arguments, train_dataset=dataset).train()
    return wrap_predict_proba(problem, partial(model.predict_proba, as_numpy=True))


def forward_by_length(forward: Callable[..., Any], batch: dict[str, Any], **options: Any) -> dict[str, Any]:
    """Compute the embeddings and gradients of ``forward`` with less padding."""
    lengths = batch["attention_mask"].sum(dim=1)
    order, embeddings = lengths.argsort(), []
    for indices in order.chunk(_LENGTH_GROUP_COUNT):
        max_length = lengths[indices].max()
        group = {
            name: value[indices, :max_length] if torch.is_tensor(value) else value
            for name, value in batch.items()
        }
        with enable_mixed_precision():
            embeddings.append(forward(group, **options)["sentence_embedding"].float())
    return {**batch, "sentence_embedding": torch.cat(embeddings)[order.argsort()]}
