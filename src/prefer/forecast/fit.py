"""The cost of a fit, estimated without a call or any model weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prefer.boosting import FitConfig, TrainingSet
from prefer.boosting.context import ERRORS_PER_REFLECTION, MisclassifiedExample
from prefer.boosting.example_planning import plan_examples
from prefer.boosting.example_writing import MAX_EXAMPLE_SURPLUS, build_example_requests
from prefer.boosting.fit import prepare_prompt, validate_fit
from prefer.boosting.initial_features import MAX_UNLABELED_COUNT
from prefer.boosting.long_rows import build_pooling
from prefer.boosting.model_selection import resolve_models
from prefer.boosting.prompts import build_backward_prompt, build_glossary, load_background_rows
from prefer.boosting.reflection import (
    MAX_ATTEMPTS,
    Reflection,
    build_reflection_requests,
    build_rewrite_request,
)
from prefer.boosting.strategy import Strategy, choose_embedder, choose_strategy, has_hidden_states
from prefer.classifier.features import PromptScores
from prefer.core.task import Prompt, Row, is_empty
from prefer.forecast.ranges import Forecast
from prefer.forecast.requests import (
    forecast_embeddings,
    forecast_generations,
    forecast_probe,
    forecast_scores,
    list_candidate_specs,
)
from prefer.models import Models
from prefer.models.types import GenerationRequest, ModelSpec

_PLACEHOLDER_SENTENCE = " ".join(["This sentence stands in for what the writer has yet to write."] * 3)


def estimate_fit_cost(training_set: TrainingSet, config: FitConfig, models: Models) -> Forecast:
    """Validate a fit as `fit_classifier` does, and estimate its calls, tokens, cost and time.

    Parameters
    ----------
    training_set : TrainingSet
    config : FitConfig
    models : Models

    Returns
    -------
    Forecast
        The low end is a fit whose first prompt makes no error. The high end runs every round in full.
    """
    config = resolve_models(training_set, config, models)
    validate_fit(training_set, config, models, requires_key=False)
    planner = _FitPlanner(training_set, config, models)
    total = forecast_probe(models, config.model) + planner.estimate_round_zero()
    return total + planner.estimate_later_rounds() if config.round_count else total


class _FitPlanner:
    def __init__(self, training_set: TrainingSet, config: FitConfig, models: Models) -> None:
        self._config, self._models, self._task = config, models, training_set.task
        self._is_embedder = models.is_embedding_model(config.model.name)
        self._spec = (
            ModelSpec(config.model.name)
            if self._is_embedder
            else list_candidate_specs(models, config.model)[-1]
        )
        self._prompt, indices = prepare_prompt(training_set, config, models, self._spec)
        self._training_set = training_set.select_rows(indices)
        self._rows = [row for row in self._training_set.rows if not is_empty(row)]
        self._is_paper = config.method == "paper"
        self._has_hidden_states = not self._is_paper and has_hidden_states(models, self._spec)

    def estimate_round_zero(self) -> Forecast:
        glossary = [(entry,) for entry in build_glossary(self._task)]
        total = self._estimate_prompt(self._prompt, is_exact=True) + self._estimate_embeddings(
            [*self._rows, *glossary, *load_background_rows()]
        )
        unlabeled_rows = self._training_set.unlabeled_rows[:MAX_UNLABELED_COUNT]
        total += self._estimate_examples(unlabeled_rows)
        if not self._rows:
            extra_rows = [
                glossary[0] * len(self._task.fields),
                *(() if self._has_hidden_states else unlabeled_rows),
            ]
            total += self._estimate_scores(self._prompt, extra_rows)
        return total + self._estimate_examples(
            [example.row for example in self._training_set.synthetic_examples]
        )

    def estimate_later_rounds(self) -> Forecast:
        config, task, models = self._config, self._task, self._models
        strategy = Strategy(False, config.round_count, False)
        if not self._is_paper:
            strategy = choose_strategy(config, models, self._spec)
        use_prefill = models.get_capabilities(config.writer_name).supports_prefill
        rewritten = replace(self._prompt, instruction=f"{task.instruction} {_PLACEHOLDER_SENTENCE}")
        longest_rows = sorted(self._rows, key=lambda row: sum(map(len, row)))[-ERRORS_PER_REFLECTION:]
        errors = [MisclassifiedExample(row, -1, 0, 1) for row in longest_rows] * config.feedback
        reflection = Reflection(1, errors, (_PLACEHOLDER_SENTENCE,) * config.reason_count)
        requests = build_reflection_requests(
            task, rewritten, errors, config.reason_count, use_prefill
        ) * bool(errors)
        total = Forecast()
        if strategy.writes_examples:
            targets = plan_examples(self._training_set, errors, np.random.default_rng(0))
            requests += build_example_requests(self._training_set, targets, reflection, use_prefill).requests
            example_count = sum(target.example_count for target in targets) * (
                1 if use_prefill else MAX_EXAMPLE_SURPLUS
            )
            rows = [
                (f"{index} {_PLACEHOLDER_SENTENCE}",) * len(task.fields) for index in range(example_count)
            ]
            total += self._estimate_examples(rows).scale_by(0, config.round_count)
        total += self._estimate_writing(requests, config.round_count)
        if strategy.rewrite_round_count:
            rewrite_request = build_rewrite_request(task, rewritten, reflection.reasons, use_prefill)
            total += self._estimate_writing([rewrite_request], strategy.rewrite_round_count)
            total += self._estimate_prompt(rewritten).scale_by(0, strategy.rewrite_round_count)
        if strategy.tries_backward_prompt:
            total += self._estimate_scores(build_backward_prompt(self._prompt), self._rows).scale_by(0, 1)
        return total

    def _estimate_writing(self, requests: Sequence[GenerationRequest], round_count: int) -> Forecast:
        """The high end includes the retries of one round."""
        forecast = forecast_generations(self._models, self._config.writer_name, self._config.model, requests)
        return forecast.scale_by(0, round_count + MAX_ATTEMPTS - 1)

    def _estimate_prompt(self, prompt: Prompt, is_exact: bool = False) -> Forecast:
        """One pass over the training rows, with the paper's bagging."""
        config, forecast = self._config, self._estimate_scores(prompt, self._rows, is_exact)
        if self._is_paper and config.bagging == "bilateral":
            return forecast + self._estimate_scores(build_backward_prompt(prompt), self._rows).scale_by(0, 1)
        if config.bagging == "voting" and self._spec.scoring == "stated":
            return forecast + self._estimate_scores(prompt, self._rows).scale_by(0, config.sample_count - 1)
        return forecast

    def _estimate_examples(self, rows: Sequence[Row]) -> Forecast:
        return self._estimate_embeddings(rows) + self._estimate_scores(
            self._prompt, rows if self._has_hidden_states else ()
        )

    def _estimate_scores(self, prompt: Prompt, rows: Sequence[Row], is_exact: bool = False) -> Forecast:
        """Long rows count as pooled. Selection takes two calls a row, one of which pooling reuses."""
        if not rows or self._is_embedder:
            return Forecast()
        pooling = None if self._is_paper else build_pooling(self._spec, self._task, prompt)
        extractor = PromptScores(self._spec, prompt, None, self._has_hidden_states, chunking=pooling)
        requests = [request for row in rows for request in extractor.build_requests(self._task.fields, row)]
        forecast = forecast_scores(self._models, self._config.model, requests, is_exact=is_exact)
        fraction = len(rows) / len(requests)
        may_select = fraction < 1 and choose_embedder(self._config, self._models)
        return forecast.scale_by(fraction, 1 + fraction) if may_select else forecast

    def _estimate_embeddings(self, rows: Sequence[Row]) -> Forecast:
        if not rows:
            return Forecast()
        models, scorer, texts = self._models, self._config.model, ["\n".join(row) for row in rows]
        names = filter(
            None, (choose_embedder(self._config, models), scorer.name if self._is_embedder else None)
        )
        forecasts = (
            forecast_embeddings(models, name, texts, scorer, self._task.instruction) for name in names
        )
        return sum(forecasts, Forecast())
