"""The paper's method: each prompt casts a vote, stabilized by bilateral bagging and weighted by SAMME."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from prefer.boosting.context import (
    ESTIMATE_FOLD_COUNT,
    Candidate,
    CandidatePrompt,
    MisclassifiedExample,
    TrainingContext,
    TrainingResult,
    check_budget,
    check_initial_statuses,
    sample_misclassified,
)
from prefer.boosting.exits import compute_calls_per_row
from prefer.boosting.prompts import build_backward_prompt
from prefer.boosting.reflection import Reflection, Reflector
from prefer.classifier.decision import DecisionRule, compute_softmax
from prefer.classifier.ensemble import Stage
from prefer.classifier.features import PromptVote, merge_statuses
from prefer.classifier.record import Round
from prefer.core.results import Floats, Status
from prefer.core.task import Prompt, is_empty

_FALLBACK_WEIGHT = 0.01  # of the instruction when no prompt beats chance, which keeps probabilities near even
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class _WeakLearner:
    extractor: PromptVote
    weight: float
    votes: np.ndarray


class PaperMethod:
    """Rows that fail on the user's instruction are excluded. A later failure is an error, never a vote."""

    def __init__(self, context: TrainingContext, initial_prompt: Prompt) -> None:
        self._context, self._training_set = context, context.training_set
        self._initial_prompt = self.current_prompt = initial_prompt
        rows = self._training_set.rows
        self._statuses = [Status.EMPTY if is_empty(row) else Status.OK for row in rows]
        self._row_weights: Floats = np.array([not is_empty(row) for row in rows], dtype=float)
        self._current_votes = self._initial_votes = np.full(len(rows), -1)
        self._learners: list[_WeakLearner] = []
        self._calls_per_vote = 1.0

    def fit_initial_prompt(self) -> list[Round]:
        """Collect the instruction's votes, and weigh it under equal row weights."""
        self._initial_votes, self._statuses = self._collect_votes(0, self._initial_prompt)
        check_initial_statuses(self._context, self._context.scorer_spec.name, self._statuses)
        self._row_weights = (self._initial_votes >= 0) * self._training_set.row_weights
        return [
            self._add_learner(0, CandidatePrompt(self._initial_prompt), self._initial_votes, self._statuses)
        ]

    def sample_errors(self) -> list[MisclassifiedExample] | None:
        """Draw the latest prompt's errors by their SAMME weight."""
        return (
            sample_misclassified(
                self._training_set,
                self._training_set.labels,
                self._current_votes,
                self._row_weights,
                self._context.rng,
            )
            or None
        )

    def refine_candidates(self, reflector: Reflector, reflection: Reflection) -> list[Candidate]:
        """Request one rewrite of the latest prompt."""
        return [reflector.rewrite_prompt(self.current_prompt, reflection)]

    def evaluate_candidates(self, round_index: int, candidates: Iterable[Candidate]) -> list[Round]:
        """Collect the rewrite's votes, and apply one SAMME step."""
        (candidate,) = candidates
        assert isinstance(candidate, CandidatePrompt)
        if candidate.rejection_reason:
            return [candidate.record_rejection(round_index)]
        votes, statuses = self._collect_votes(round_index, candidate.prompt)
        check_budget(statuses)
        return [self._add_learner(round_index, candidate, votes, statuses)]

    def build_result(self) -> TrainingResult:
        """Return one voting stage per accepted prompt."""
        fallback = _WeakLearner(
            self._build_extractor(self._initial_prompt), _FALLBACK_WEIGHT, self._initial_votes
        )
        learners, identity = self._learners or [fallback], np.eye(self._training_set.class_count)
        weights = [learner.weight for learner in learners]
        stages = tuple(
            Stage(
                learner.extractor,
                learner.weight * identity,
                np.zeros(len(identity)),
                exit_margin=sum(weights[index + 1 :]) + _TOLERANCE,  # the later votes cannot change the label
            )
            for index, learner in enumerate(learners)
        )
        votes = np.array([learner.votes for learner in learners])
        stage_logits = np.cumsum(np.reshape(weights, (-1, 1, 1)) * identity[votes], axis=0)
        calls = compute_calls_per_row(
            stages, list(stage_logits), DecisionRule(self._training_set.task.labels)
        )
        notes = (
            () if self._learners else ("No prompt beat chance, so the classifier is your instruction alone.",)
        )
        return TrainingResult(
            stages,
            None,
            weights,
            self._cross_validate(votes),
            self._statuses,
            self._calls_per_vote * calls,
            notes,
        )

    def _add_learner(
        self, round_index: int, candidate: CandidatePrompt, votes: np.ndarray, statuses: list[Status]
    ) -> Round:
        self.current_prompt, self._current_votes = candidate.prompt, votes
        error, weight, self._row_weights = apply_samme_step(
            votes, self._training_set.targets, self._row_weights
        )
        if not weight:
            return candidate.record_rejection(round_index, "no better than chance", error)
        self._statuses = list(map(merge_statuses, self._statuses, statuses, strict=True))
        self._learners.append(_WeakLearner(self._build_extractor(candidate.prompt), weight, votes))
        return Round(round_index, candidate.prompt.instruction, True, error, weight, candidate.reflection)

    def _build_extractor(self, prompt: Prompt) -> PromptVote:
        config, spec = self._context.config, self._context.scorer_spec
        if config.bagging == "bilateral":
            return PromptVote(spec, prompt, build_backward_prompt(prompt), config.confidence_threshold)
        return PromptVote(spec, prompt, sample_count=config.sample_count if config.bagging == "voting" else 1)

    def _collect_votes(self, round_index: int, prompt: Prompt) -> tuple[np.ndarray, list[Status]]:
        training_set, models = self._training_set, self._context.models
        indices = np.flatnonzero(self._row_weights).tolist()
        models.progress.start_activity(
            f"Round {round_index}: scoring", round(len(indices) * self._calls_per_vote)
        )
        rows = [training_set.rows[index] for index in indices]
        features = self._build_extractor(prompt).extract_features(training_set.task.fields, rows, models)
        self._calls_per_vote = len(features.calls) / len(indices)
        votes, statuses = np.full(len(training_set.rows), -1), list(self._statuses)
        votes[indices] = np.where(features.is_answered, features.values.argmax(axis=1), -1)
        for index, status in zip(indices, features.statuses, strict=True):
            statuses[index] = status
        return votes, statuses

    def _cross_validate(self, votes: np.ndarray) -> Floats:
        """Return each row's probabilities under prompt weights that were fitted without its fold."""
        training_set = self._training_set
        logits, folds = np.zeros(training_set.targets.shape), training_set.assign_folds(ESTIMATE_FOLD_COUNT)
        for fold in np.unique(folds):
            row_weights = training_set.row_weights * (folds != fold) * (self._initial_votes >= 0)
            for index, prompt_votes in enumerate(votes):
                _, weight, row_weights = apply_samme_step(prompt_votes, training_set.targets, row_weights)
                one_hot_votes = prompt_votes[folds == fold, None] == np.arange(training_set.class_count)
                logits[folds == fold] += (weight or _FALLBACK_WEIGHT * (index == 0)) * one_hot_votes
        return compute_softmax(logits)


def apply_samme_step(
    votes: np.ndarray, targets: np.ndarray, row_weights: Floats
) -> tuple[float, float, Floats]:
    """Apply Eq. 4-6 of the paper to one prompt's ``votes``.

    A prompt gets weight 0 unless it beats chance in both weighted error and weighted mean recall. Recall
    excludes a prompt that gives every row the majority label. A prompt with no errors counts as missing half
    a row, which keeps its weight finite.

    Returns
    -------
    error, weight : float
    row_weights : ndarray
        Raised on the misclassified rows.
    """
    if not row_weights.any():
        return 0.0, 0.0, row_weights
    class_count, is_wrong = targets.shape[1], votes != targets.argmax(axis=1)
    error = float(np.average(is_wrong, weights=row_weights))
    class_weights = row_weights @ targets
    recalls = ((row_weights * ~is_wrong) @ targets)[class_weights > 0] / class_weights[class_weights > 0]
    is_constant = len(recalls) > 1 and recalls.sum() <= 1 + _TOLERANCE
    if error >= 1 - 1 / class_count - _TOLERANCE or is_constant:
        return error, 0.0, row_weights
    finite_error = error or 0.5 / (len(votes) + 1)
    weight = math.log((1 - finite_error) / finite_error) + math.log(class_count - 1)
    raised_weights = row_weights * np.exp(weight * is_wrong)
    return error, weight, raised_weights / raised_weights.sum()
