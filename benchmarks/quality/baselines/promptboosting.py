"""PromptBoosting (Hou et al. 2023): a masked language model, ten cloze templates and boosted verbalizers."""

from collections.abc import Sequence
from functools import cache
from itertools import batched

import numpy as np
import torch
from transformers import AutoTokenizer, RobertaForMaskedLM

from benchmarks.quality.baselines.verbalizers import fit_verbalizers
from benchmarks.quality.encoding import enable_mixed_precision
from benchmarks.quality.interface import FittedMethod, MethodContext
from benchmarks.quality.protocol import Problem
from prefer.core.results import Floats
from prefer.core.task import Row, fill_template

_BATCH_SIZE = 16
_MAX_INSTRUCTION_TOKENS, _MAX_ROW_TOKENS = 80, 400  # with a template, within RoBERTa's 512
_SINGLE_FIELD_TEMPLATES = (
    "{first} It was {mask}.",
    "{first} This is {mask}.",
    "{mask}: {first}",
    "{first} That is a {mask}.",
    "Category: {mask}. {first}",
    '"{first}" This is about {mask}.',
    "{first} How {mask}!",
    "{first} The answer is {mask}.",
    "{instruction} {first} Answer: {mask}.",
    "{first} {instruction} It is {mask}.",
)
_MULTI_FIELD_TEMPLATES = (
    "{first}? {mask}, {rest}",
    "{first} {mask}, {rest}",
    "{first} {mask} {rest}",
    "{first} {mask}, in fact, {rest}",
    "{first} {mask}, I think {rest}",
    "{first} It is {mask} that {rest}",
    "{first} Question: {rest} Answer: {mask}.",
    "{mask}: {first} {rest}",
    "{instruction} {first} {rest} Answer: {mask}.",
    "{first} {rest} {instruction} It is {mask}.",
)


class _MaskedModel:
    """RoBERTa, split before its output matrix so that a row is stored as one hidden state."""

    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self._model = RobertaForMaskedLM.from_pretrained(name).eval().requires_grad_(False)

    def compute_states(self, texts: list[str]) -> Floats:
        head, order, states = self._model.lm_head, np.argsort([len(text) for text in texts]), []
        for indices in batched(order, _BATCH_SIZE, strict=False):
            batch = self.tokenizer([texts[index] for index in indices], padding=True, return_tensors="pt")
            with enable_mixed_precision():
                hidden_states = self._model.roberta(**batch).last_hidden_state
            mask_states = hidden_states[batch["input_ids"] == self.tokenizer.mask_token_id].float()
            states.append(head.layer_norm(torch.nn.functional.gelu(head.dense(mask_states))))
        return torch.cat(states).numpy()[order.argsort()]

    def compute_logits(self, states: Floats, tokens: np.ndarray | slice = slice(None)) -> Floats:
        decoder = self._model.lm_head.decoder
        return states @ decoder.weight.numpy()[tokens].T + decoder.bias.numpy()[tokens]

    def truncate_text(self, text: str, max_tokens: int) -> str:
        """Return the first ``max_tokens`` tokens of ``text``, without any mask token."""
        text = text.replace(self.tokenizer.mask_token, "")
        spans = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        return text if len(spans) <= max_tokens else text[: spans[max_tokens][0]]


_load_model = cache(_MaskedModel)


def fit_promptboosting(problem: Problem, context: MethodContext, encoder: str) -> FittedMethod:
    """Boost verbalizers over the templates."""
    model, field_count = _load_model(encoder), len(problem.task.fields)
    templates = _SINGLE_FIELD_TEMPLATES if field_count == 1 else _MULTI_FIELD_TEMPLATES
    instruction = model.truncate_text(problem.task.instruction, _MAX_INSTRUCTION_TOKENS)

    def fill_cloze(template: str, row: Row) -> str:
        first, *rest = (model.truncate_text(text, _MAX_ROW_TOKENS // field_count) for text in row)
        values = {"instruction": instruction, "first": first, "rest": " ".join(rest)}
        return fill_template(template, values | {"mask": model.tokenizer.mask_token})

    def compute_states(rows: Sequence[Row]) -> Floats:
        clozes = ([fill_cloze(template, row) for row in rows] for template in templates)
        return np.array([model.compute_states(texts) for texts in clozes])

    probabilities = torch.from_numpy(model.compute_logits(compute_states(problem.rows))).softmax(dim=-1)
    learners = fit_verbalizers(
        probabilities.numpy(), np.array(problem.targets), problem.class_count, context.seed
    )

    def compute_probabilities(rows: Sequence[Row]) -> Floats:
        states, votes = compute_states(rows), np.full((len(rows), problem.class_count), 1e-9)
        for learner in learners:
            votes += learner.compute_votes(
                model.compute_logits(states[learner.template_index], learner.tokens)
            )
        return votes / votes.sum(axis=1, keepdims=True)

    return FittedMethod.from_probabilities(compute_probabilities, learner_count=len(learners))
