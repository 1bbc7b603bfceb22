"""The one predictor, which runs a classifier's stages for every command and for the estimator."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from prefer.classifier.decision import DecisionRule
from prefer.classifier.ensemble import Classifier, Stage
from prefer.classifier.features import FeatureExtractor, Features, ScorerCall, TextEmbedding, merge_statuses
from prefer.classifier.novelty import LOGIT_SHRINKAGE
from prefer.core.formatting import format_count
from prefer.core.language import detect_unexpected_language
from prefer.core.results import Floats, Status
from prefer.core.task import Label, Row, is_empty
from prefer.models import Models

MODEL_FREE_BATCH_SIZE = 4096  # enough rows to amortize the Python overhead of a student


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """The result for each row.

    Attributes
    ----------
    rule : DecisionRule
    probabilities : ndarray of shape (row_count, class_count)
        Calibrated probabilities, NaN where the row failed.
    statuses : list of Status
    depths : ndarray of shape (row_count,)
        The number of stages that each row went through.
    """

    rule: DecisionRule
    probabilities: Floats
    statuses: list[Status]
    depths: np.ndarray

    def __len__(self) -> int:
        return len(self.statuses)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in Counter(self.statuses).most_common())
        return f"<Predictions of {format_count(len(self), 'row')}: {counts or 'none'}>"

    @property
    def classes(self) -> tuple[Label, ...]:
        """The label of each column of ``probabilities``."""
        return self.rule.classes

    @property
    def has_label(self) -> np.ndarray:
        """A mask of the rows that neither failed nor are ``unsure``."""
        labelled_statuses = {status for status in Status if status.has_label}
        return np.fromiter(map(labelled_statuses.__contains__, self.statuses), bool, len(self))

    @property
    def indices(self) -> np.ndarray:
        """Each row's class index, or -1 where it has no label. For a single-label classifier only."""
        return np.where(self.has_label, self.rule.decide_labels(self.probabilities), -1)

    @property
    def indicators(self) -> np.ndarray:
        """A boolean matrix of the classes assigned to each row, all false where it has no label."""
        if self.rule.is_multi_label:
            return self.rule.decide_labels(self.probabilities) & self.has_label[:, None]
        return self.indices[:, None] == np.arange(len(self.classes))

    @property
    def labels(self) -> list[Any]:
        """Each row's label (a list of them for a multi-label classifier), or None where it has none."""
        if self.rule.is_multi_label:
            rows = zip(self.indicators.tolist(), self.has_label.tolist(), strict=True)
            return [list(compress(self.classes, mask)) if has_label else None for mask, has_label in rows]
        choices = (*self.classes, None)
        return [choices[index] for index in self.indices.tolist()]

    @property
    def confidences(self) -> Floats:
        """The probability that each row's label is correct, NaN where the row failed."""
        return self.rule.compute_confidences(self.probabilities)

    @property
    def expected_scores(self) -> Floats | None:
        """For an ordinal task, the mean of the labels if they are numbers, or else of their ranks from 1."""
        if not self.rule.is_ordinal:
            return None
        try:
            scale = np.array(self.classes, dtype=float)
        except ValueError:
            scale = np.arange(1.0, len(self.classes) + 1)
        return self.probabilities @ scale

    @property
    def failed(self) -> dict[int, Status]:
        """The status of each failed row, by row index."""
        return {index: status for index, status in enumerate(self.statuses) if status.failed}

    def apply_min_confidence(self, min_confidence: float) -> Predictions:
        """Return a copy in which rows below ``min_confidence`` are ``unsure``."""
        rows = zip((self.confidences < min_confidence).tolist(), self.statuses, strict=True)
        return replace(self, statuses=[Status.UNSURE if is_low else status for is_low, status in rows])

    def to_frame(self) -> Any:
        """Return a pandas data frame with the columns that ``prefer predict --proba`` writes."""
        import pandas as pd

        columns: dict[str, Any] = {
            "prediction": pd.Series(self.labels, dtype=object),
            "confidence": self.confidences,
            "prediction_status": [status.value for status in self.statuses],
        }
        if (scores := self.expected_scores) is not None:
            columns["expected_score"] = scores
        names = (f"probability_{label}" for label in self.classes)
        return pd.DataFrame(columns | dict(zip(names, self.probabilities.T, strict=True)))


class Predictor:
    """A classifier bound to the models that it calls.

    Parameters
    ----------
    classifier : Classifier
    models : Models
    early_exit : bool, default=True
        Whether a row may skip the later stages once its margin is large enough.
    requires_key : bool, default=True
        False for a dry run, which makes no call.

    Raises
    ------
    PreferError
        If a model of the classifier cannot be used, such as for a missing key.
    """

    def __init__(
        self, classifier: Classifier, models: Models, early_exit: bool = True, requires_key: bool = True
    ) -> None:
        self.classifier = classifier if early_exit else classifier.disable_early_exit()
        self.models = models
        for stage in classifier.stages:
            if spec := stage.extractor.model_spec:
                models.validate_model(
                    spec, "scorer" if stage.extractor.prompt else "embedder", requires_key=requires_key
                )

    @property
    def batch_size(self) -> int:
        """The number of rows to pass to `predict` at a time when streaming."""
        capabilities = (self.models.get_capabilities(spec.name) for spec in self.classifier.model_specs)
        return max((entry.preferred_batch_size for entry in capabilities), default=MODEL_FREE_BATCH_SIZE)

    def start_progress(self, activity: str, row_count: int | None) -> None:
        """Report the following `predict` calls as one activity of ``row_count`` rows."""
        extractors = {stage.extractor for stage in self.classifier.stages}
        embedding_count = sum(bool(entry.model_spec and not entry.prompt) for entry in extractors)
        requests_per_row = embedding_count + (self.classifier.record.calls_per_row or 0.0)
        self.models.progress.start_rows(activity, row_count, requests_per_row or 1.0)

    def predict(self, rows: Sequence[Row]) -> Predictions:
        """Return the predictions after the last stage."""
        self.models.progress.start_batch(len(rows))
        predictions = deque(self.predict_stages(rows), maxlen=1)[0]
        self.models.progress.end_batch()
        return predictions

    def predict_stages(self, rows: Sequence[Row]) -> Iterator[Predictions]:
        """Yield the predictions after each stage."""
        return (predictions for predictions, _ in self.trace_stages(rows))

    def trace_stages(self, rows: Sequence[Row]) -> Iterator[tuple[Predictions, Sequence[ScorerCall]]]:
        """Yield the predictions after each stage, with its scorer calls. Identical rows are computed once."""
        task, rule = self.classifier.task, self.classifier.decision_rule
        unique_indices: dict[Row, int] = {}
        inverse = [unique_indices.setdefault(row, len(unique_indices)) for row in rows]
        unique_rows = list(unique_indices)
        state = _BatchState(unique_rows, len(task.labels))
        for stage in self.classifier.stages:
            calls: Sequence[ScorerCall] = ()
            if stage.languages:
                state.reject_other_languages(unique_rows, stage.languages)
            if state.active_indices.size:
                features = state.get_shared_features(stage.extractor)
                if features is None:
                    active_rows = [unique_rows[index] for index in state.active_indices.tolist()]
                    features = stage.extractor.extract_features(task.fields, active_rows, self.models)
                state.apply_stage(stage, features, rule)
                calls = features.calls
            yield state.build_predictions(rule, inverse), calls


class _BatchState:
    """The logits and statuses of distinct rows as they pass through the stages."""

    def __init__(self, rows: Sequence[Row], class_count: int) -> None:
        self._statuses = [Status.EMPTY if is_empty(row) else Status.OK for row in rows]
        self._is_failed = np.array([status is Status.EMPTY for status in self._statuses], dtype=bool)
        self._is_unfamiliar = np.zeros(len(rows), dtype=bool)
        self._logits, self._depths = np.zeros((len(rows), class_count)), np.zeros(len(rows), dtype=int)
        self._embeddings: dict[FeatureExtractor, tuple[np.ndarray, Features]] = {}
        self.active_indices = np.flatnonzero(~self._is_failed)

    def get_shared_features(self, extractor: FeatureExtractor) -> Features | None:
        """Return the active rows' embeddings if an earlier stage, such as a student's, computed them."""
        if extractor not in self._embeddings:
            return None
        indices, features = self._embeddings[extractor]
        offsets = np.searchsorted(indices, self.active_indices)
        return Features(features.values[offsets], [features.statuses[offset] for offset in offsets.tolist()])

    def reject_other_languages(self, rows: Sequence[Row], languages: Sequence[str]) -> None:
        for index in self.active_indices.tolist():
            if detect_unexpected_language(rows[index], languages):
                self._statuses[index], self._is_failed[index] = Status.UNREADABLE, True
        self.active_indices = self.active_indices[~self._is_failed[self.active_indices]]

    def apply_stage(self, stage: Stage, features: Features, rule: DecisionRule) -> None:
        indices = self.active_indices
        if isinstance(stage.extractor, TextEmbedding):
            self._embeddings[stage.extractor] = indices, features
        self._logits[indices] = stage.previous_logit_weight * self._logits[indices] + stage.compute_logits(
            features.values
        )
        self._depths[indices] += 1
        for index, status in zip(indices.tolist(), features.statuses, strict=True):
            if status is not Status.OK:
                self._statuses[index] = merge_statuses(self._statuses[index], status)
                self._is_failed[index] = status.failed
        if stage.novelty_detector:
            self._is_unfamiliar[indices] = stage.novelty_detector.flag_rows(features.values)
        indices = indices[~self._is_failed[indices]]
        if stage.exit_margin is not None:
            indices = indices[rule.compute_margins(self._logits[indices]) <= stage.exit_margin]
        self.active_indices = indices

    def build_predictions(self, rule: DecisionRule, inverse: list[int]) -> Predictions:
        logits, statuses = self._logits.copy(), list(self._statuses)
        for index in np.flatnonzero(self._is_unfamiliar & ~self._is_failed).tolist():
            logits[index] = rule.scale_margins(logits[index], LOGIT_SHRINKAGE)
            statuses[index] = merge_statuses(Status.UNFAMILIAR, statuses[index])
        probabilities = np.where(self._is_failed[:, None], np.nan, rule.compute_probabilities(logits))
        return Predictions(
            rule, probabilities[inverse], [statuses[index] for index in inverse], self._depths[inverse]
        )
