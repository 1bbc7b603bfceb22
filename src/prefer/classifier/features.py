"""Feature extractors: a prompt's scores or vote, a sentence embedding, or hashed n-grams."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from prefer.classifier.chunking import MIN_CHUNK_LENGTH, Chunking, split_cells
from prefer.classifier.decision import compute_softmax
from prefer.classifier.ngrams import MAX_BUCKETS, hash_ngrams, remap_columns
from prefer.core.results import Floats, Status
from prefer.core.task import Prompt, Row
from prefer.models import Models
from prefer.models.types import Embedding, Failure, ModelSpec, ScoreRequest, Scores

ScorerCall = tuple[ScoreRequest, Scores | Failure]


@dataclass(frozen=True)
class Features:
    """A dense or sparse matrix with one row per input row (zeros where it failed), and each row's status.

    ``calls`` holds the scorer requests and results behind them.
    """

    values: Any
    statuses: list[Status]
    calls: Sequence[ScorerCall] = ()

    @property
    def is_answered(self) -> np.ndarray:
        """A mask of the rows that did not fail."""
        return np.array([not status.failed for status in self.statuses], dtype=bool)


class FeatureExtractor(ABC):
    """The source of a stage's features, in training and in prediction.

    Attributes
    ----------
    kind : str
        The extractor's name in the saved format.
    model_spec : ModelSpec or None
        The model that it calls.
    prompt : Prompt or None
        The prompt that it sends to a scorer.
    """

    kind: ClassVar[str]

    if TYPE_CHECKING:  # at run time, a property would become the default of a subclass's field

        @property
        def model_spec(self) -> ModelSpec | None: ...

        @property
        def prompt(self) -> Prompt | None: ...

    @property
    @abstractmethod
    def feature_count(self) -> int:
        """The number of columns that `extract_features` returns."""

    @property
    def display_name(self) -> str:
        """The name of the stage in explanations."""
        return self.prompt.title if self.prompt else self.kind

    @abstractmethod
    def extract_features(self, fields: tuple[str, ...], rows: Sequence[Row], models: Models) -> Features:
        """Compute the features of ``rows``, whose cells are named by ``fields``."""

    def build_requests(self, fields: tuple[str, ...], row: Row) -> list[ScoreRequest]:
        """Return every request that `extract_features` may send to a scorer for ``row``."""
        return []

    def split_row(self, row: Row, models: Models | None = None) -> list[Row]:
        """Return the inputs that ``row`` is read as: itself, or its chunks if it is long."""
        return [row]

    def validate_structure(self) -> None:
        """Raise `ValueError` if a loaded extractor cannot run."""
        _validate_prompt(self.prompt)


@dataclass(frozen=True, eq=False)
class ChunkedExtractor(FeatureExtractor):
    """An extractor that averages its features over chunks. Without ``chunking``, it truncates."""

    chunking: Chunking | None = field(default=None, kw_only=True)

    def split_row(self, row: Row, models: Models | None = None) -> list[Row]:
        return self.chunking.split_row(row, models) if self.chunking else [row]

    def extract_features(self, fields: tuple[str, ...], rows: Sequence[Row], models: Models) -> Features:
        return self._pool_chunks(fields, [self.split_row(row, models) for row in rows], models)

    @abstractmethod
    def _extract_chunks(self, fields: tuple[str, ...], chunks: Sequence[Row], models: Models) -> Features: ...

    def _pool_chunks(self, fields: tuple[str, ...], chunk_lists: list[list[Row]], models: Models) -> Features:
        """Average each row's chunks by length. An unreadable chunk only marks the row as shortened."""
        chunks = [chunk for chunk_list in chunk_lists for chunk in chunk_list]
        features = self._extract_chunks(fields, chunks, models)
        lengths = np.array([sum(map(len, chunk)) + 1 for chunk in chunks])
        is_overflowing = np.array([status is Status.SHORTENED for status in features.statuses], dtype=bool)
        if self.chunking and (
            indices := np.flatnonzero(is_overflowing & (lengths > MIN_CHUNK_LENGTH * len(fields))).tolist()
        ):
            parts = self._pool_chunks(
                fields, [split_cells(chunks[k], int(lengths[k]) * 2 // 3) for k in indices], models
            )
            for index, values, status in zip(indices, parts.values, parts.statuses, strict=True):
                features.values[index], features.statuses[index] = 0 if status.failed else values, status
        if len(chunks) == len(chunk_lists):
            return features
        offsets = np.cumsum([0, *map(len, chunk_lists)])
        weights = (lengths * features.is_answered + 1e-12)[:, None]
        values = np.add.reduceat(weights * features.values, offsets[:-1]) / np.add.reduceat(
            weights, offsets[:-1]
        )
        statuses = [
            _merge_chunk_statuses(features.statuses[start:end]) for start, end in pairwise(offsets.tolist())
        ]
        return Features(values, statuses, features.calls)


@dataclass(frozen=True, eq=False)
class PromptScores(ChunkedExtractor):
    """A prompt's centered log-probabilities, followed by a projection of the scorer's hidden state.

    Training sets ``return_hidden_state`` to receive the whole hidden state instead.
    """

    kind = "scores"
    model_spec: ModelSpec
    prompt: Prompt
    hidden_state_projection: Floats | None = None
    return_hidden_state: bool = False

    @property
    def feature_count(self) -> int:
        projection = self.hidden_state_projection
        return len(self.prompt.answers) + (0 if projection is None else projection.shape[-1])

    def build_requests(self, fields: tuple[str, ...], row: Row) -> list[ScoreRequest]:
        return self._build_chunk_requests(fields, self.split_row(row))

    def _build_chunk_requests(self, fields: tuple[str, ...], chunks: Sequence[Row]) -> list[ScoreRequest]:
        return_hidden_state = self.return_hidden_state or self.hidden_state_projection is not None
        return [build_score_request(self.prompt, fields, chunk, return_hidden_state) for chunk in chunks]

    def _extract_chunks(self, fields: tuple[str, ...], chunks: Sequence[Row], models: Models) -> Features:
        requests = self._build_chunk_requests(fields, chunks)
        results = models.get_scorer(self.model_spec).score_requests(requests, self.hidden_state_projection)
        features = stack_features(results, _build_score_features, self.feature_count)
        return replace(features, calls=list(zip(requests, results, strict=True)))

    def validate_structure(self) -> None:
        super().validate_structure()
        if self.hidden_state_projection is not None and self.hidden_state_projection.ndim != 2:
            raise ValueError(f"readout has shape {self.hidden_state_projection.shape}, expected a matrix")


@dataclass(frozen=True, eq=False)
class PromptVote(FeatureExtractor):
    """The paper's weak learner: one vote, one-hot encoded.

    With a ``backward_prompt``, rows whose best confidence is below ``confidence_threshold`` get bilateral
    bagging. With ``sample_count`` above 1, the vote is the majority of that many sampled answers.
    """

    kind = "vote"
    model_spec: ModelSpec
    prompt: Prompt
    backward_prompt: Prompt | None = None
    confidence_threshold: float = 0.0
    sample_count: int = 1

    @property
    def feature_count(self) -> int:
        return len(self.prompt.answers)

    def build_requests(self, fields: tuple[str, ...], row: Row) -> list[ScoreRequest]:
        forward = build_score_request(self.prompt, fields, row)
        if self.sample_count > 1 and self.model_spec.scoring == "stated":
            return [replace(forward, seed=seed) for seed in range(self.sample_count)]
        return [forward] + (
            [build_score_request(self.backward_prompt, fields, row)] if self.backward_prompt else []
        )

    def extract_features(self, fields: tuple[str, ...], rows: Sequence[Row], models: Models) -> Features:
        requests = [self.build_requests(fields, row) for row in rows]
        if self.sample_count > 1:
            support = self._count_sampled_votes(rows, requests, models)
        else:
            support = self._compute_bilateral_scores(requests, models)
        votes = np.eye(self.feature_count)[support.values.argmax(axis=1)] * support.is_answered[:, None]
        return replace(support, values=votes)

    def validate_structure(self) -> None:
        super().validate_structure()
        _validate_prompt(self.backward_prompt)

    def _score_confidences(self, requests: Sequence[ScoreRequest], models: Models) -> Features:
        results = models.get_scorer(self.model_spec).score_requests(requests)
        features = stack_features(results, lambda scores: np.exp(scores.logprobs), self.feature_count)
        return replace(features, calls=list(zip(requests, results, strict=True)))

    def _compute_bilateral_scores(self, requests: list[list[ScoreRequest]], models: Models) -> Features:
        forward = self._score_confidences([row_requests[0] for row_requests in requests], models)
        if self.backward_prompt is None:
            return forward
        is_uncertain = forward.is_answered & (forward.values.max(axis=1) < self.confidence_threshold)
        indices = np.flatnonzero(is_uncertain).tolist()
        backward = self._score_confidences([requests[index][1] for index in indices], models)
        forward.values[indices] = combine_bilateral_scores(forward.values[indices], backward.values)
        for index, status in zip(indices, backward.statuses, strict=True):
            forward.statuses[index] = merge_statuses(forward.statuses[index], status)
        return replace(forward, calls=[*forward.calls, *backward.calls])

    def _count_sampled_votes(
        self, rows: Sequence[Row], requests: list[list[ScoreRequest]], models: Models
    ) -> Features:
        counts, statuses = np.zeros((len(rows), self.feature_count)), [Status.OK] * len(rows)
        calls: list[ScorerCall] = []
        for sample_requests in zip(*requests, strict=True):
            sample = self._score_confidences(sample_requests, models)
            calls += sample.calls
            statuses = list(map(merge_statuses, statuses, sample.statuses, strict=True))
            for index in np.flatnonzero(sample.is_answered).tolist():
                counts[index] += self._sample_votes(sample.values[index], rows[index])
        return Features(counts, statuses, calls)

    def _sample_votes(self, confidences: Floats, row: Row) -> Floats:
        """A stated response is one sample. Log-probabilities are the distribution of all samples."""
        probabilities = confidences / confidences.sum()
        if self.model_spec.scoring == "stated":
            votes = np.eye(self.feature_count)[probabilities.argmax()]
        else:
            seed = "".join((self.prompt.instruction, *row)).encode(errors="replace")
            votes = (
                np.random.default_rng(list(seed)).multinomial(self.sample_count, probabilities).astype(float)
            )
        return votes + probabilities / (
            self.sample_count + 1
        )  # under one vote in all, so it only breaks ties


@dataclass(frozen=True)  # compared by value, so that stages with equal extractors can share their features
class TextEmbedding(ChunkedExtractor):
    """A sentence embedding of the row. An instruction-tuned embedder also receives ``instruction``."""

    kind = "embedding"
    model_spec: ModelSpec
    dimension: int
    instruction: str = ""
    prompt = None

    @property
    def feature_count(self) -> int:
        return self.dimension

    @property
    def display_name(self) -> str:
        return "(sentence embedding)"

    def extract_features(self, fields: tuple[str, ...], rows: Sequence[Row], models: Models) -> Features:
        features = super().extract_features(fields, rows, models)
        norms = np.linalg.norm(features.values, axis=1, keepdims=True)  # pooling shortens a unit vector
        return (
            replace(features, values=features.values / np.maximum(norms, 1e-12))
            if self.chunking
            else features
        )

    def _extract_chunks(self, fields: tuple[str, ...], chunks: Sequence[Row], models: Models) -> Features:
        texts = ["\n".join(chunk) for chunk in chunks]
        results = models.get_embedder(self.model_spec).embed_texts(texts, self.instruction)
        return stack_features(results, lambda embedding: embedding.vector, self.dimension)


@dataclass(frozen=True, eq=False)
class HashedNgrams(FeatureExtractor):
    """A row's hashed n-grams, as a sparse matrix. It calls no model and stores no words.

    ``active_buckets`` lists the buckets that have weights, if only some do. A row with almost none of them
    gets no features, and is ``unreadable`` if the stage ``is_standalone``.
    """

    kind = "ngrams"
    bucket_count: int
    active_buckets: Floats | None = None
    is_standalone: bool = True
    model_spec = None
    prompt = None

    @property
    def feature_count(self) -> int:
        return self.bucket_count if self.active_buckets is None else len(self.active_buckets)

    @property
    def display_name(self) -> str:
        return "(hashed n-grams)"

    def extract_features(self, fields: tuple[str, ...], rows: Sequence[Row], models: Models) -> Features:
        matrix = hash_ngrams(rows, self.bucket_count)
        if self.active_buckets is None:
            return Features(matrix, [Status.OK] * len(rows))
        matrix = self.select_active_buckets(matrix)
        statuses = (Status.UNREADABLE if self.is_standalone else Status.OK, Status.OK)
        return Features(
            matrix, [statuses[has_features] for has_features in (np.diff(matrix.indptr) > 0).tolist()]
        )

    def select_active_buckets(self, matrix: Any) -> Any:
        """Keep the columns of ``active_buckets`` from the output of `hash_ngrams`."""
        return remap_columns(matrix, _build_column_map(self), self.feature_count)

    def validate_structure(self) -> None:
        if not 0 < self.bucket_count <= MAX_BUCKETS:
            raise ValueError(f"buckets is {self.bucket_count}, expected 1 to {MAX_BUCKETS}")
        buckets = self.active_buckets
        if buckets is not None and not (
            buckets.ndim == 1 and np.all((buckets >= 0) & (buckets < self.bucket_count))
        ):
            raise ValueError(f"known must list bucket indices below {self.bucket_count}")


@lru_cache(maxsize=2)
def _build_column_map(extractor: HashedNgrams) -> np.ndarray:
    """Each bucket's column, or -1. It takes 16 MB, so it is kept out of the extractor, which is pickled."""
    columns = np.full(extractor.bucket_count, -1, np.int32)
    buckets: Any = extractor.active_buckets
    columns[buckets.astype(int)] = np.arange(extractor.feature_count)
    return columns


def build_score_request(
    prompt: Prompt, fields: tuple[str, ...], row: Row, return_hidden_state: bool = False
) -> ScoreRequest:
    """Return the request that scores the answers of ``prompt`` for ``row``."""
    return ScoreRequest(
        prompt.build_message(fields, row), prompt.answers, prompt.backward, return_hidden_state
    )


def combine_bilateral_scores(forward: Floats, backward: Floats) -> Floats:
    """Apply Eq. 3 of the paper: the confidence that an answer is correct, less that it is ruled out."""
    return compute_softmax(forward - backward)


def merge_statuses(first: Status, second: Status) -> Status:
    """Return a row's status after two steps: the first failure, or else the last status other than ok."""
    return first if first.failed or second is Status.OK else second


def stack_features[Result: (Scores, Embedding)](
    results: Sequence[Result | Failure], build_vector: Callable[[Result], Floats], default_width: int
) -> Features:
    """Stack the vector of each result. The matrix has ``default_width`` columns if every result failed."""
    vectors, statuses = {}, []
    for index, result in enumerate(results):
        if isinstance(result, Failure):
            statuses.append(result.status)
        else:
            vectors[index] = build_vector(result)
            statuses.append(Status.SHORTENED if result.shortened else Status.OK)
    values = np.zeros((len(results), next(map(len, vectors.values()), default_width)))
    for index, vector in vectors.items():
        values[index] = vector
    return Features(values, statuses)


def _merge_chunk_statuses(statuses: Sequence[Status]) -> Status:
    if any(not status.failed for status in statuses):
        statuses = [Status.SHORTENED if status is Status.UNREADABLE else status for status in statuses]
    return reduce(merge_statuses, statuses)


def _build_score_features(scores: Scores) -> Floats:
    centered = scores.logprobs - scores.logprobs.mean()
    return centered if scores.hidden_state is None else np.append(centered, scores.hidden_state)


def _validate_prompt(prompt: Prompt | None) -> None:
    if prompt and ("{row}" not in prompt.template or len(prompt.answers) < 2):
        raise ValueError("a prompt needs {row} in its template and at least two answers")
