"""Chance-corrected agreement between coders, and between the classifier and each coder.

Ratings are class indices. ``scale_size`` is the number of classes of an ordinal task, and None for a nominal
one. An index at or above it is a label outside the scale, which the ordinal statistics treat as missing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from prefer.evaluation.json_result import JsonResult

MISSING_INDEX = -2  # distinct from -1, a failed prediction, which counts as a disagreement


@dataclass(frozen=True)
class PairAgreement(JsonResult):
    """The agreement of two raters on the rows that both labelled. An undefined statistic is None.

    ``other_coder`` is None where the other rater is the classifier.
    """

    coder: str
    other_coder: str | None
    row_count: int
    observed: float
    kappa: float | None
    weighted_kappa: float | None
    alpha: float | None
    json_keys = ("coder", "other_coder", "rows", "observed", "kappa", "weighted_kappa", "alpha")


@dataclass(frozen=True)
class Agreement(JsonResult):
    """Krippendorff's alpha among all coders, and the agreement of each pair of raters with a common row."""

    coder_alpha: float | None
    coder_pairs: tuple[PairAgreement, ...]
    model_pairs: tuple[PairAgreement, ...]
    json_keys = ("coder_alpha", "coder_pairs", "model_pairs")


def compute_agreement(
    coder_indices: Mapping[str, np.ndarray], predicted_indices: np.ndarray, scale_size: int | None
) -> Agreement:
    """Compare the coders with one another and with ``predicted_indices``."""

    def compare_pair(coder: str, other_coder: str | None) -> PairAgreement | None:
        other_indices = predicted_indices if other_coder is None else coder_indices[other_coder]
        ratings = np.array([coder_indices[coder], other_indices])
        first, second = ratings[:, (ratings != MISSING_INDEX).all(axis=0)]
        if not len(first):
            return None
        observed, kappa = float(np.mean(first == second)), compute_kappa(first, second)
        weighted_kappa = compute_kappa(first, second, scale_size) if scale_size else None
        ranked = _impute_failed_ranks(first, second, scale_size) if scale_size else second
        alpha = compute_alpha(np.array([first, ranked]), scale_size)
        return PairAgreement(coder, other_coder, len(first), observed, kappa, weighted_kappa, alpha)

    coder_pairs = (compare_pair(*coders) for coders in combinations(coder_indices, 2))
    model_pairs = (compare_pair(coder, None) for coder in coder_indices)
    coder_alpha = compute_alpha(np.array(list(coder_indices.values())), scale_size)
    return Agreement(coder_alpha, tuple(filter(None, coder_pairs)), tuple(filter(None, model_pairs)))


def _impute_failed_ranks(ranks: np.ndarray, predicted_indices: np.ndarray, scale_size: int) -> np.ndarray:
    """Replace each failed prediction with the end of the scale that is farthest from its rank."""
    return np.where(predicted_indices == -1, (2 * ranks < scale_size) * (scale_size - 1), predicted_indices)


def compute_kappa(first: np.ndarray, second: np.ndarray, scale_size: int | None = None) -> float | None:
    """Return Cohen's kappa, with quadratic weights on an ordinal scale, or None where it is undefined."""
    from sklearn.metrics import cohen_kappa_score

    if scale_size:
        is_on_scale = (first < scale_size) & (second < scale_size)
        first, second = first[is_on_scale], _impute_failed_ranks(first, second, scale_size)[is_on_scale]
    if len(np.union1d(first, second)) < 2:
        return None
    if scale_size:  # `labels` keeps the distance across a class that no row has
        return float(cohen_kappa_score(first, second, labels=np.arange(scale_size), weights="quadratic"))
    return float(cohen_kappa_score(first, second))


def compute_alpha(ratings: np.ndarray, scale_size: int | None = None) -> float | None:
    """Return Krippendorff's alpha of ``ratings`` (raters by rows), or None where it is undefined."""
    from nltk.metrics import AnnotationTask, binary_distance, interval_distance
    from scipy.stats import rankdata

    is_rated = (ratings != MISSING_INDEX) & (ratings < (scale_size or np.inf))
    raters, rows = np.nonzero(is_rated & (is_rated.sum(axis=0) > 1))
    values = ratings[raters, rows]
    if len(np.unique(values)) < 2:
        return None
    # The ordinal distance of two values equals the squared difference of their mean ranks.
    triples = zip(raters.tolist(), rows.tolist(), rankdata(values).tolist(), strict=True)
    return float(AnnotationTask(triples, interval_distance if scale_size else binary_distance).alpha())
