"""The default method: a stacked readout of model features, refined with synthetic examples and prompts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from prefer.boosting.context import (
    Candidate,
    CandidatePrompt,
    ExampleBatch,
    MisclassifiedExample,
    TrainingContext,
    TrainingResult,
    check_budget,
    sample_misclassified,
)
from prefer.boosting.example_planning import has_sparse_class, plan_examples
from prefer.boosting.example_selection import select_new_examples
from prefer.boosting.example_writing import build_example_requests
from prefer.boosting.exits import compute_calls_per_row, fit_exit_margins
from prefer.boosting.feature_sets import (
    extract_extra_features,
    extract_prompt_features,
)
from prefer.boosting.initial_features import InitialFeatures, extract_initial_features
from prefer.boosting.prompts import build_backward_prompt
from prefer.boosting.reflection import Reflection, Reflector
from prefer.boosting.stacking import build_rule, compute_loss_reduction, compute_stage_weights
from prefer.boosting.stage_fitting import (
    FeatureSet,
    FittedStage,
    build_stage,
    compute_stage_logits,
    cross_validate_stages,
    fit_stages,
)
from prefer.boosting.strategy import choose_strategy
from prefer.boosting.training_set import SyntheticExample, build_indicators
from prefer.classifier.features import PromptScores
from prefer.classifier.novelty import fit_novelty_detector
from prefer.classifier.record import Round
from prefer.core.formatting import format_count
from prefer.core.task import Prompt

_MIN_PROMPT_LOSS_REDUCTION = 1.0  # in summed log-loss, to repay one more call per row
_MAX_PROMPT_FAILED_FRACTION = 0.1


class CalibratedMethod:
    """Rows that fail on the user's instruction are excluded from training and count as errors."""

    def __init__(self, context: TrainingContext, initial_prompt: Prompt) -> None:
        self._context, self.current_prompt = context, initial_prompt
        self._training_set = context.training_set
        self._strategy = choose_strategy(context.config, context.models, context.scorer_spec)
        self._initial = InitialFeatures([], np.zeros(0, dtype=int))
        self._feature_sets: list[FeatureSet] = []
        self._stages: list[FittedStage] = []
        self._batches: list[ExampleBatch] = []
        self._reflected_groups: set[int] = set()

    def fit_initial_prompt(self) -> list[Round]:
        """Fit the stages to the real rows, then to any examples that the user provided."""
        self._initial = initial = extract_initial_features(self._context, self.current_prompt)
        self._feature_sets = initial.feature_sets
        self._training_set = replace(
            self._training_set.select_rows(initial.row_indices), synthetic_examples=()
        )
        self._stages = fit_stages(self._feature_sets, self._training_set)
        rounds = [Round(0, self.current_prompt.instruction, True, self._compute_error(self._stages))]
        if examples := self._context.training_set.synthetic_examples:
            rounds.append(self._add_examples(0, ExampleBatch(examples)))
        return rounds

    def sample_errors(self) -> list[MisclassifiedExample] | None:
        """Draw out-of-fold errors in proportion to their log-loss, which is the boosting weight."""
        stacker, training_set = self._stages[-1].stacker, self._training_set
        scores = stacker.logits + build_rule(training_set).bias
        # The weakest true label and the strongest false one stand for a multi-label row.
        labels = np.where(training_set.targets, scores, np.inf).argmin(axis=1)
        predicted = np.where(training_set.targets, -np.inf, scores).argmax(axis=1)
        weights = stacker.losses * self._find_errors(self._stages) * training_set.targets.any(axis=1)
        errors = sample_misclassified(training_set, labels, predicted, weights, self._context.rng)
        self._reflected_groups.update(error.group for error in errors)
        needs_examples = self._strategy.writes_examples and has_sparse_class(training_set)
        return errors if errors or needs_examples else None

    def refine_candidates(self, reflector: Reflector, reflection: Reflection) -> Iterator[Candidate]:
        """Request examples and prompts lazily, so that a failed rewrite does not lose the examples."""
        if self._strategy.writes_examples:
            self._context.models.progress.start_activity(f"Round {reflection.round_index}: writing examples")
            targets = plan_examples(self._training_set, reflection.errors, self._context.rng)
            plan = build_example_requests(self._training_set, targets, reflection, reflector.supports_prefill)
            examples = select_new_examples(
                self._training_set, reflector.generate_items(plan.requests, plan.parse_response)
            )
            yield ExampleBatch(examples, reflection.errors, reflection.reasons, reflection.redacted_reasons)
        if self._training_set.rows and reflection.round_index <= self._strategy.rewrite_round_count:
            yield reflector.rewrite_prompt(self.current_prompt, reflection)
        if reflection.round_index == 1 and self._strategy.tries_backward_prompt:
            yield CandidatePrompt(build_backward_prompt(self.current_prompt))

    def evaluate_candidates(self, round_index: int, candidates: Iterable[Candidate]) -> Iterator[Round]:
        """Yield each candidate's round as it finishes, so that a later failure does not lose it."""
        for candidate in candidates:
            if isinstance(candidate, ExampleBatch):
                yield self._add_examples(round_index, candidate)
            else:
                yield self._try_prompt(round_index, candidate)

    def build_result(self) -> TrainingResult:
        """Add exit margins and the novelty detector to the stages, and cross-validate them."""
        training_set, rule = self._training_set, build_rule(self._training_set)
        stackers = [stage.stacker for stage in self._stages]
        stage_logits = [stacker.logits for stacker in stackers]
        stages = tuple(map(build_stage, self._feature_sets, stackers, strict=True))
        logits, example_logits = cross_validate_stages(self._feature_sets, training_set, self._stages)
        if training_set.rows and not rule.is_multi_label:
            # An exit needs only agreement with the last stage, so rows without a true label are evidence too.
            evidence = [logits, example_logits]
            if all(map(len, unlabeled := [entry.unlabeled for entry in self._feature_sets])):
                evidence.append(compute_stage_logits(self._stages, unlabeled))
            stages = fit_exit_margins(stages, np.hstack(evidence), rule)
        if (first := self._feature_sets[0]).background is not None:
            indices = np.unique(training_set.groups, return_index=True)[1]
            targets = np.pad(training_set.targets[indices], [(0, len(first.unlabeled)), (0, 0)])
            embeddings = np.vstack([first.real[indices], first.unlabeled])
            detector = fit_novelty_detector(embeddings, targets, first.background)
            stages = (replace(stages[0], novelty_detector=detector), *stages[1:])
        probabilities = np.zeros(self._context.training_set.targets.shape)
        probabilities[self._initial.row_indices] = rule.compute_probabilities(logits[-1])
        weights = zip(compute_stage_weights(stackers), stages, strict=True)
        return TrainingResult(
            stages,
            np.asarray(rule.bias),
            [weight for weight, stage in weights if stage.extractor.prompt],
            probabilities,
            self._initial.statuses,
            compute_calls_per_row(stages, stage_logits, rule),
            tuple(self._initial.notes),
            self._batches,
        )

    def _add_examples(self, round_index: int, batch: ExampleBatch) -> Round:
        """Fifty rows are too few to accept or reject a batch, so they only move its weight."""
        examples = self._extract_example_features(round_index, batch.examples)
        self._batches.append(replace(batch, examples=examples))
        self._stages = fit_stages(self._feature_sets, self._training_set)
        targets = build_indicators(
            [example.class_indices for example in examples], self._training_set.class_count
        )
        return Round(
            round_index,
            f"{format_count(len(examples), 'example')}{'' if round_index else ' provided'}",
            bool(examples),
            self._compute_error(self._stages),
            max(stage.synthetic_weight for stage in self._stages),
            batch.redacted_reasons,
            "" if examples else "every example was a copy or could not be read",
            tuple(targets.sum(axis=0).tolist()),
            tuple(dict.fromkeys((error.class_index, error.predicted_class_index) for error in batch.errors)),
        )

    def _extract_example_features(
        self, round_index: int, examples: Sequence[SyntheticExample]
    ) -> list[SyntheticExample]:
        """Only a readout of a hidden state or an embedding learns from examples, so only those see them."""
        indices = [index for index, entry in enumerate(self._feature_sets) if entry.uses_examples]
        self._context.models.progress.start_activity(
            f"Round {round_index}: reading the examples", len(examples) * len(indices)
        )
        rows = [example.row for example in examples]
        matrices, is_answered = extract_extra_features(
            self._context, [self._feature_sets[index] for index in indices], rows
        )
        for index, matrix in zip(indices, matrices, strict=True):
            entry = self._feature_sets[index]
            self._feature_sets[index] = replace(entry, synthetic=np.vstack([entry.synthetic, matrix]))
        answered = [examples[index] for index in np.flatnonzero(is_answered).tolist()] if indices else []
        all_examples = [*self._training_set.synthetic_examples, *answered]
        self._training_set = replace(self._training_set, synthetic_examples=all_examples)
        return answered

    def _try_prompt(self, round_index: int, candidate: CandidatePrompt) -> Round:
        """Accept a prompt if it lowers the loss overall, and on the rows that the writer did not see."""
        if candidate.rejection_reason:
            return candidate.record_rejection(round_index)
        context, training_set = self._context, self._training_set
        context.models.progress.start_activity(f"Round {round_index}: scoring", len(training_set.rows))
        chunking = cast(PromptScores, self._feature_sets[-1].extractor).chunking
        feature_set, statuses = extract_prompt_features(
            context, candidate.prompt, training_set.rows, chunking
        )
        check_budget(statuses)
        if np.mean([status.failed for status in statuses]) > _MAX_PROMPT_FAILED_FRACTION:
            return candidate.record_rejection(round_index, "the model failed on too many rows")
        feature_set = replace(feature_set, uses_examples=False)
        stages = fit_stages([*self._feature_sets, feature_set], training_set)
        reduction = compute_loss_reduction(stages[-1].stacker, self._stages[-1].stacker.logits, training_set)
        is_unseen = ~np.isin(training_set.groups, list(self._reflected_groups))
        if (
            reduction[is_unseen].sum() <= _MIN_PROMPT_LOSS_REDUCTION
            or reduction.sum() <= _MIN_PROMPT_LOSS_REDUCTION
        ):
            return candidate.record_rejection(
                round_index, "did not lower the loss", self._compute_error(stages)
            )
        self._feature_sets.append(feature_set)
        self._stages = stages
        self._initial.record_statuses(statuses)
        return Round(
            round_index, candidate.prompt.title, True, self._compute_error(stages), 0.0, candidate.reflection
        )

    def _find_errors(self, stages: Sequence[FittedStage]) -> np.ndarray:
        training_set, rule = self._training_set, build_rule(self._training_set)
        decisions = rule.decide_labels(rule.compute_probabilities(stages[-1].stacker.logits))
        return (
            (decisions != training_set.targets).any(axis=1)
            if rule.is_multi_label
            else decisions != training_set.labels
        )

    def _compute_error(self, stages: Sequence[FittedStage]) -> float | None:
        row_weights = self._training_set.row_weights
        return float(np.average(self._find_errors(stages), weights=row_weights)) if row_weights.size else None
