"""Early exit: the margin beyond which the later stages are unlikely to change a row's label."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prefer.classifier.decision import DecisionRule
from prefer.classifier.ensemble import Stage
from prefer.core.results import Floats

# In standard deviations of the change that the later stages make to a margin. docs/speed.md has what
# looser values cost.
_PROMPT_STD_MULTIPLIER, _EMBEDDING_STD_MULTIPLIER = 1.7, 1.0
_MIN_EMBEDDING_EXIT_ROW_COUNT = 40  # on fewer rows, a useless embedding can look certain by chance
_MAX_ACCURACY_LOSS = 0.005  # in expectation, on the rows that the margins are fitted to


def fit_exit_margins(stages: Sequence[Stage], stage_logits: Floats, rule: DecisionRule) -> tuple[Stage, ...]:
    """Set the exit margin of every stage but the last, from held-out logits (stages, rows, classes)."""
    fitted_stages, final_logits = [], stage_logits[-1]
    for stage, logits in zip(stages[:-1], stage_logits, strict=False):
        multiplier = _PROMPT_STD_MULTIPLIER if stage.extractor.prompt else _EMBEDDING_STD_MULTIPLIER
        margin = max(
            multiplier * _compute_margin_std(logits, final_logits, rule),
            _find_highest_costly_margin(logits, final_logits, rule),
        )
        is_reliable = stage.extractor.prompt or len(logits) >= _MIN_EMBEDDING_EXIT_ROW_COUNT
        fitted_stages.append(replace(stage, exit_margin=margin if is_reliable else None))
    return (*fitted_stages, stages[-1])


def compute_calls_per_row(
    stages: Sequence[Stage], stage_logits: Sequence[Floats], rule: DecisionRule
) -> float:
    """Return the mean number of prompt stages that the rows behind ``stage_logits`` reach."""
    is_active, call_count = np.ones(len(stage_logits[0]), dtype=bool), 0.0
    for stage, logits in zip(stages, stage_logits, strict=True):
        call_count += bool(stage.extractor.prompt) * (float(is_active.mean()) if is_active.size else 1.0)
        if stage.exit_margin is not None:
            is_active &= rule.compute_margins(logits) <= stage.exit_margin
    return call_count


def _compute_margin_std(logits: Floats, final_logits: Floats, rule: DecisionRule) -> float:
    """Return the downside deviation of the final margin from its regression on the present one."""
    scores, final_scores, margins = logits + rule.bias, final_logits + rule.bias, rule.compute_margins(logits)
    is_leader = np.eye(scores.shape[1], dtype=bool)[scores.argmax(axis=1)]
    final_margins = final_scores[is_leader] - np.where(is_leader, -np.inf, final_scores).max(axis=1)
    slope = max(margins @ final_margins / (margins @ margins + 1e-9), 1e-3)
    shortfalls = np.minimum(final_margins - slope * margins, 0)
    return float(np.sqrt(2 * np.mean(shortfalls**2)) / slope)


def _find_highest_costly_margin(logits: Floats, final_logits: Floats, rule: DecisionRule) -> float:
    """Return the highest margin at which exiting would lose more than `_MAX_ACCURACY_LOSS`."""
    probabilities, margins = (
        rule.compute_probabilities(final_logits + rule.bias),
        rule.compute_margins(logits),
    )
    decisions = (logits + rule.bias).argmax(axis=1)
    regrets = probabilities.max(axis=1) - probabilities[np.arange(len(logits)), decisions]
    order = np.argsort(-margins)
    return float(
        margins[order][np.cumsum(regrets[order]) > _MAX_ACCURACY_LOSS * len(logits)].max(initial=0.0)
    )
