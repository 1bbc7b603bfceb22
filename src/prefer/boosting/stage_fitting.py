"""Fitting the calibrated method's stages to features that are already extracted. It calls no model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from prefer.boosting.base_learners import BaseLearner, build_zero_shot_learners, fit_ridge_learner
from prefer.boosting.context import ESTIMATE_FOLD_COUNT
from prefer.boosting.ridge import RidgeProblem, fit_ridge
from prefer.boosting.stacking import Stacker, build_rule, fit_stacker
from prefer.boosting.training_set import TrainingSet
from prefer.classifier.ensemble import Stage
from prefer.classifier.features import PromptScores, TextEmbedding
from prefer.classifier.name_overlap import NameOverlap
from prefer.core.results import Floats

# Prior means of the stacker's coefficients, chosen on development rows: the zero-shot coefficient, and a
# factor on the readout's. A readout of a few log-probabilities adds little to their zero-shot reading.
_HIDDEN_STATE_PRIORS, _LOGPROB_PRIORS, _EMBEDDING_PRIORS = (0.7, 0.8), (1.0, 0.2), (0.3, 1.0)
_LATER_PROMPT_PRIOR_FACTORS = (0.2, 0.65)  # on the mean and deviation: it mostly repeats the first prompt
_WEIGHT_PRIOR_AFTER_EMBEDDING, _WEIGHT_PRIOR_AFTER_PROMPT = 0.4, 0.9
_NO_LABELS_PRIOR_FACTOR = 0.5  # nothing corrects the priors then, and at full size they were overconfident
_MAX_NESTED_ROW_COUNT = 500  # beyond this, selecting a few hyperparameters no longer biases the estimate


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """One extractor's features for the real, synthetic and unlabelled rows.

    ``class_matrix`` maps the leading features to zero-shot class scores. ``synthetic`` is empty unless the
    stage ``uses_examples``. An embedding has the features of some unrelated texts as its ``background``.
    """

    extractor: PromptScores | TextEmbedding | NameOverlap
    class_matrix: Floats
    real: Floats
    synthetic: Floats
    unlabeled: Floats
    uses_examples: bool
    background: Floats | None = None

    @property
    def reference(self) -> Floats:
        """The available rows that most resemble the rows to predict."""
        return next((matrix for matrix in (self.real, self.unlabeled) if len(matrix)), self.synthetic)

    def select_rows(self, real_mask: np.ndarray, synthetic_mask: np.ndarray) -> FeatureSet:
        """Return a copy with a subset of the labelled rows."""
        synthetic = self.synthetic[synthetic_mask] if self.uses_examples else self.synthetic
        return replace(self, real=self.real[real_mask], synthetic=synthetic)


@dataclass(frozen=True, eq=False)
class FittedStage:
    """A stacker over one feature set, and the weight of its synthetic rows."""

    stacker: Stacker
    synthetic_weight: float


def fit_stages(feature_sets: Sequence[FeatureSet], training_set: TrainingSet) -> list[FittedStage]:
    """Stack ``feature_sets`` in order: any embedding, any name overlap, the initial prompt, later prompts."""
    stages: list[FittedStage] = []
    for index, feature_set in enumerate(feature_sets):
        learners, previous_weight = _fit_learners(feature_set, training_set), 1.0
        if not training_set.rows and not training_set.task.is_multi_label:
            learners = [learner.scale_prior(_NO_LABELS_PRIOR_FACTOR) for learner in learners]
        if index and feature_sets[index - 1].extractor.prompt:
            learners = [learner.scale_prior(*_LATER_PROMPT_PRIOR_FACTORS) for learner in learners]
            previous_weight = _WEIGHT_PRIOR_AFTER_PROMPT
        elif index and feature_set.extractor.model_spec:
            previous_weight = _WEIGHT_PRIOR_AFTER_EMBEDDING
        previous_logits = stages[-1].stacker.logits if stages else None
        stacker = fit_stacker(learners, training_set, previous_logits, previous_weight)
        stages.append(FittedStage(stacker, learners[-1].synthetic_weight))
    return stages


def compute_stage_logits(stages: Sequence[FittedStage], features: Sequence[Floats]) -> Floats:
    """Return the logits (stages, rows, classes), given one matrix of ``features`` per feature set."""
    stage_logits: list[Floats] = []
    for stage, matrix in zip(stages, features, strict=True):
        own_logits = matrix @ stage.stacker.weights + stage.stacker.bias
        stage_logits.append(
            own_logits + (stage.stacker.previous_logit_weight * stage_logits[-1] if stage_logits else 0)
        )
    return np.array(stage_logits)


def cross_validate_stages(
    feature_sets: Sequence[FeatureSet], training_set: TrainingSet, stages: Sequence[FittedStage]
) -> tuple[Floats, Floats]:
    """Refit without each fold and the examples written from it, and return the logits of what was left out.

    Both results have the shape (stages, rows, classes). The first is for the real rows. The second is for the
    examples, and has no rows unless every stage reads them.
    """
    folds, examples = training_set.assign_folds(ESTIMATE_FOLD_COUNT), training_set.synthetic_examples
    logits = np.array([stage.stacker.logits for stage in stages])
    if len(folds) > _MAX_NESTED_ROW_COUNT or not folds.any():
        return logits, logits[:, :0]
    example_logits = np.full((len(stages), len(examples), training_set.class_count), np.nan)
    decision_bias = build_rule(training_set).bias
    for fold in np.unique(folds):
        is_held_out = folds == fold
        held_out_groups = set(training_set.groups[is_held_out].tolist())
        is_kept = np.array(
            [held_out_groups.isdisjoint(entry.source_groups) for entry in examples], dtype=bool
        )
        subset = training_set.select_rows(np.flatnonzero(~is_held_out))
        subset = replace(subset, synthetic_examples=list(compress(examples, is_kept)))
        fold_stages = fit_stages([entry.select_rows(~is_held_out, is_kept) for entry in feature_sets], subset)
        shift = build_rule(subset).bias - decision_bias
        matrices = [entry.real[is_held_out] for entry in feature_sets]
        logits[:, is_held_out] = compute_stage_logits(fold_stages, matrices) + shift
        if all(entry.uses_examples for entry in feature_sets):
            matrices = [entry.synthetic[~is_kept] for entry in feature_sets]
            example_logits[:, ~is_kept] = compute_stage_logits(fold_stages, matrices) + shift
    return logits, example_logits[:, ~np.isnan(example_logits[0, :, 0])]


def build_stage(feature_set: FeatureSet, stacker: Stacker) -> Stage:
    """Return the saved form. Hidden-state weights become a projection, which keeps cached results small."""
    extractor, weights = feature_set.extractor, stacker.weights
    if isinstance(extractor, PromptScores) and extractor.return_hidden_state:
        score_weights, projection = np.split(weights, [len(extractor.prompt.answers)])
        extractor = replace(
            extractor, hidden_state_projection=projection.astype(np.float32), return_hidden_state=False
        )
        weights = np.vstack([score_weights, np.eye(weights.shape[1])])
    return Stage(extractor, weights, stacker.bias, stacker.previous_logit_weight)


def _fit_learners(feature_set: FeatureSet, training_set: TrainingSet) -> list[BaseLearner]:
    """Return the zero-shot learners, then the readout."""
    real, synthetic, class_matrix = feature_set.real, feature_set.synthetic, feature_set.class_matrix
    is_prompt = bool(feature_set.extractor.prompt)
    score_count, feature_count = len(class_matrix), real.shape[1]
    offset = score_count if score_count < feature_count else 0
    zero_shot_prior, readout_factor = (
        _HIDDEN_STATE_PRIORS if offset else _LOGPROB_PRIORS if is_prompt else _EMBEDDING_PRIORS
    )
    reference = feature_set.reference
    zero_shot = build_zero_shot_learners(
        real[:, :score_count], reference[:, :score_count], class_matrix, training_set, zero_shot_prior
    )
    learners = [learner.pad_weights(0, feature_count) for learner in zero_shot]
    if not len(real) + len(synthetic) or isinstance(feature_set.extractor, NameOverlap):
        return learners
    readout = fit_ridge_learner(real[:, offset:], synthetic[:, offset:], training_set, standardize=is_prompt)
    learners.append(readout.pad_weights(offset, feature_count).scale_prior(readout_factor))
    if feature_set.uses_examples and len(feature_set.unlabeled):
        learners[-1] = _center_learner(learners[-1], reference)
        learners[-1] = _apply_self_training(learners, feature_set, training_set, offset)
    return learners


def _center_learner(learner: BaseLearner, reference: Floats) -> BaseLearner:
    return replace(learner, bias=-reference.mean(axis=0) @ learner.weights)


def _apply_self_training(
    learners: Sequence[BaseLearner], feature_set: FeatureSet, training_set: TrainingSet, offset: int
) -> BaseLearner:
    """Average the readout with one that is also trained on pseudo-labels of the unlabelled rows.

    The out-of-fold logits stay unchanged, because the second readout has seen every label.
    """
    readout, teacher = learners[-1], fit_stacker(learners, training_set)
    unlabeled, rule = feature_set.unlabeled, build_rule(training_set)
    decisions = rule.decide_labels(rule.compute_probabilities(unlabeled @ teacher.weights + teacher.bias))
    pseudo_targets = decisions if rule.is_multi_label else np.eye(training_set.class_count)[decisions]
    targets = np.vstack([training_set.targets, pseudo_targets]).astype(float)
    problem = RidgeProblem(
        np.vstack([feature_set.real, unlabeled])[:, offset:], targets, np.ones(len(targets)), len(targets)
    )
    student = fit_ridge(problem, standardize=bool(feature_set.extractor.prompt))
    weights = np.pad(student.weights, [(offset, 0), (0, 0)])
    if len(unlabeled) > 1:
        weights *= (unlabeled @ readout.weights).std(axis=0).mean() / (
            (unlabeled @ weights).std(axis=0).mean() + 1e-9
        )
    return _center_learner(replace(readout, weights=(readout.weights + weights) / 2), feature_set.reference)
