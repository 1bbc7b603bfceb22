"""A feature extractor that finds the classes' names in a row. It calls no model and stores no row's words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from prefer.classifier.features import FeatureExtractor, Features
from prefer.classifier.ngrams import MAX_BUCKETS, hash_ngrams
from prefer.core.results import Status
from prefer.core.task import Row
from prefer.models import Models


@dataclass(frozen=True, eq=False)
class NameOverlap(FeatureExtractor):
    """For each of ``names``, the fraction of its word and character n-grams that the row contains.

    One vector for a whole row blurs its several topics, while a name that occurs in it marks one of them.
    """

    kind = "names"
    names: tuple[str, ...]
    model_spec = None
    prompt = None

    @property
    def feature_count(self) -> int:
        return len(self.names)

    @property
    def display_name(self) -> str:
        return "(class names in the text)"

    def extract_features(self, fields: tuple[str, ...], rows: Sequence[Row], models: Models) -> Features:
        row_ngrams = hash_ngrams([("\n".join(row),) for row in rows], MAX_BUCKETS).sign()
        fractions = (row_ngrams @ _build_name_matrix(self.names)).toarray()
        return Features(fractions.astype(float), [Status.OK] * len(rows))


@lru_cache(maxsize=2)
def _build_name_matrix(names: tuple[str, ...]) -> Any:
    """Return a sparse matrix (buckets, names) whose columns sum to 1. It is too large to pickle."""
    ngrams = hash_ngrams([(name,) for name in names], MAX_BUCKETS).sign()
    return ngrams.multiply(1 / np.maximum(ngrams.sum(axis=1), 1)[:, None]).T.tocsr()
