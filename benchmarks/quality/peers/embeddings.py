"""Logistic regression on frozen sentence embeddings."""

from functools import cache

from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from benchmarks.quality.encoding import (
    enable_mixed_precision,
    encode_targets,
    join_fields,
    wrap_predict_proba,
)
from benchmarks.quality.interface import FittedMethod, MethodContext
from benchmarks.quality.protocol import Problem
from prefer.core.results import Floats

_PENALTY = 0.1  # on a few unit vectors, scikit-learn's default of 1 underfits
_load_encoder = cache(SentenceTransformer)


def fit_embeddings(problem: Problem, context: MethodContext, encoder: str) -> FittedMethod:
    """Fit one multinomial regression, or one regression per label for a multi-label dataset."""

    def embed_texts(texts: list[str]) -> Floats:
        with enable_mixed_precision():
            return _load_encoder(encoder, device="cpu").encode(
                texts, batch_size=16, normalize_embeddings=True
            )

    head = LogisticRegression(alpha=_PENALTY, class_weight="balanced", max_iter=1000)
    if problem.is_multi_label:
        head = OneVsRestClassifier(head)
    head.fit(embed_texts(join_fields(problem.rows)), encode_targets(problem))
    return wrap_predict_proba(problem, lambda texts: head.predict_proba(embed_texts(texts)))
