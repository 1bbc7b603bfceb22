"""The scikit-learn estimator."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from prefer.boosting import FitConfig, fit_classifier
from prefer.boosting.example_writing import build_export_message
from prefer.boosting.fit import validate_inherited_models
from prefer.classifier.ensemble import Classifier
from prefer.classifier.explanation import Explanation, explain_row
from prefer.classifier.predictor import Predictions, Predictor
from prefer.classifier.serialization import load_classifier, save_classifier
from prefer.core.atomic_write import check_output_path
from prefer.core.progress import Progress
from prefer.core.results import Floats, Usage
from prefer.core.task import Label, Row
from prefer.estimator.diagnostics import StderrNotes, emit_warning, warn_about_fit, warn_about_predictions
from prefer.estimator.parameters import build_fit_config, build_runtime_config, read_saved_params
from prefer.estimator.targets import (
    argsort_classes,
    build_class_array,
    convert_coder_labels,
    convert_task_labels,
)
from prefer.estimator.training_data import convert_training_data
from prefer.evaluation.evaluation import Evaluation, evaluate
from prefer.forecast.fit import estimate_fit_cost
from prefer.forecast.ranges import Forecast
from prefer.models import Models
from prefer.models.config import AUTO_MODEL, ModelConfig, RuntimeConfig
from prefer.report.card import render_card
from prefer.tables.dataframes import convert_rows
from prefer.tables.synthetic import build_synthetic_records

_MATRIX_SETTING = "indicator_matrix"  # in record.settings, so that a loaded estimator predicts the same form


@dataclass(eq=False, repr=False)
class PreferClassifier(ClassifierMixin, BaseEstimator):
    """A few-shot text classifier that learns by reflecting on its errors (PREFER; Zhang et al., AAAI 2024).

    In every method, ``X`` is an array-like of str, or a dataframe whose columns are matched by name.

    Parameters
    ----------
    task : str
        One sentence that states what to decide about each row.
    labels : list or dict, optional
        Every class, or a mapping from each class to its description. A class needs no training row. If ``y``
        holds integers that are not these classes, they index the sorted classes, which is how
        ``cross_val_predict`` and meta-estimators encode ``y``.
    ordinal : bool, default=False
        Whether the classes form a scale in the order of ``labels``. ``classes_`` remains sorted.
    multi_label : bool, default=False
        Whether a row has any number of labels. It is implied if ``y`` is an indicator matrix, or holds lists
        that are not all of length 1.
    model : str, default="auto"
        The model that scores rows: a Hugging Face id, a directory, ``openai:NAME``, ``ollama:NAME`` or
        ``anthropic:NAME``. ``"auto"`` is flan-t5-large for English rows, else multilingual-e5-large-instruct.
    writer : str, optional
        The model that reflects on errors and writes examples or prompts. The default is ``model`` if that is
        remote, else a local chat model.
    embedder : str, default="auto"
        A sentence-embedding model, ``"none"``, or ``"auto"`` for a small one if ``model`` is local. A
        remote ``model`` learns from synthetic examples only through an embedder.
    multilingual : bool, default=False
        Whether to also label rows in other languages than those of the training rows.
    method : {"calibrated", "paper"}, default="calibrated"
        Calibrated stacking, or the paper's algorithm.
    n_rounds : int, default=3
        The maximum number of reflection rounds. With 0, no writer is needed.
    random_state : int, RandomState or None, default=0
        The seed for sampling rows and for the writer.
    n_demonstrations : int, default=0
        The number of training rows to show in each prompt. They are saved with the classifier.
    feedback : bool, default=True
        Whether the writer reflects on errors. If False, it sees none, and prompts are synonym rewrites.
    bagging : {"bilateral", "none", "voting"}, default="bilateral"
        How a prompt's answer is stabilized. ``"voting"`` requires ``method="paper"``.
    gate : float, default=0.8
        The confidence below which the paper's method also sends the backward prompt.
    n_samples : int, default=3
        The number of answers in a majority vote.
    n_reasons : int, default=2
        The number of reasons in each reflection.
    scoring : {"auto", "logprobs", "stated"}, default="auto"
        Whether confidences are log-probabilities or numbers that the model states.
    precision : {"auto", "float32", "bfloat16", "int8"}, default="auto"
        The numeric precision of a local scorer.
    max_input_tokens : int, optional
        The input limit of one call. Longer rows are split into chunks. The default depends on the model.
    early_exit : bool, default=True
        Whether to skip the remaining prompts once they are unlikely to change a row's label.
    device : {"auto", "cpu", "cuda", "mps"}, default="auto"
        The device that runs local models.
    base_url, writer_base_url, embedder_base_url : str, optional
        The URL of a remote model, writer or embedder.
    api_key_env, writer_api_key_env, embedder_api_key_env : str, optional
        The environment variable that holds each one's API key.
    price, writer_price : (float, float), optional
        The price in USD per million input and output tokens.
    embedder_price : float, optional
        The price in USD per million input tokens.
    max_concurrency : int, optional
        The maximum number of concurrent requests.
    timeout : float, default=120
        The timeout of one request, in seconds.
    max_cost : float, optional
        The maximum cost in USD of each method call.
    max_calls : int, optional
        The maximum number of model requests in each method call.
    cache : bool, default=True
        Whether to cache responses on disk, so that none is paid for twice.
    verbose : bool, default=True
        Whether to print notes, such as the size of a download, on standard error.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted classes, or their indices if ``y`` held indices. Multi-label classes keep the order of
        ``labels`` or of the indicator matrix.
    n_features_in_ : int
        The number of text fields in a row.
    prompts_ : list of str
        The instruction of each accepted prompt.
    weights_ : ndarray of shape (n_prompts,)
        The weight of each accepted prompt.
    reflections_ : list of list of str
        The reasons that led to each accepted prompt.
    synthetic_examples_ : list of dict
        The synthetic examples that the fit learned from: each field, ``label``, ``origin``, ``round`` and
        ``reason``. ``save`` omits them, because a writer can copy a training row.
    record_ : FitRecord
        The rounds, stop reason, out-of-fold scores, majority-class baseline, failures and suspect labels.
    usage_ : Usage
        The calls, tokens and cost of the latest fit or prediction.
    classifier_ : Classifier
        The fitted stages, as plain data.
    distilled_ : DistillationResult
        The agreement with the teacher. Only a student from ``prefer.distill.distill`` has it.

    Examples
    --------
    >>> classifier = PreferClassifier(task="Which team should handle this ticket?")  # doctest: +SKIP
    >>> classifier.fit(texts, labels).predict(["I was charged twice."])  # doctest: +SKIP
    array(['billing'], dtype=object)
    """

    task: str = ""
    _: KW_ONLY
    labels: Sequence[Label] | Mapping[Label, str] | None = None
    ordinal: bool = False
    multi_label: bool = False
    model: str = AUTO_MODEL
    writer: str | None = FitConfig.writer
    embedder: str = FitConfig.embedder
    multilingual: bool = FitConfig.multilingual
    method: str = FitConfig.method
    n_rounds: int = FitConfig.round_count
    random_state: Any = FitConfig.seed
    n_demonstrations: int = FitConfig.demonstration_count
    feedback: bool = FitConfig.feedback
    bagging: str = FitConfig.bagging
    gate: float = FitConfig.confidence_threshold
    n_samples: int = FitConfig.sample_count
    n_reasons: int = FitConfig.reason_count
    scoring: str = ModelConfig.scoring
    precision: str = ModelConfig.precision
    max_input_tokens: int | None = ModelConfig.max_input_tokens
    early_exit: bool = True
    device: str = RuntimeConfig.device
    base_url: str | None = None
    api_key_env: str | None = None
    price: tuple[float, float] | None = None
    writer_base_url: str | None = None
    writer_api_key_env: str | None = None
    writer_price: tuple[float, float] | None = None
    embedder_base_url: str | None = None
    embedder_api_key_env: str | None = None
    embedder_price: float | None = None
    max_concurrency: int | None = None
    timeout: float = RuntimeConfig.timeout
    max_cost: float | None = None
    max_calls: int | None = None
    cache: bool = RuntimeConfig.cache
    verbose: bool = True
    distilled_: Any = field(init=False)

    def fit(self, X: Any = None, y: Any = None, unlabeled: Any = None, synthetic: Any = None) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array-like of str, or dataframe, optional
            The training rows. Every column of a dataframe is an input field. Without ``X`` and ``y``, the
            classifier learns from ``labels`` and synthetic examples, and has no estimate of its quality.
        y : array-like of shape (n_samples,) or (n_samples, n_classes), optional
            The labels (strings, numbers or booleans), a list of labels for each row, or an indicator matrix.
        unlabeled : array-like of str, or dataframe, optional
            Rows with no label, from the same distribution as ``X``.
        synthetic : tuple of (X, y), optional
            Model-written examples. They are trained on but never scored.

        Returns
        -------
        self
        """
        training_set, targets = convert_training_data(self, X, y, unlabeled, synthetic)
        config = build_fit_config(self)
        with self.open_models() as models:
            if previous := getattr(self, "classifier_", None):
                validate_inherited_models(previous, config, models)
            result = fit_classifier(training_set, config, models)
        classifier, record = result.classifier, result.classifier.record
        if targets.is_matrix:
            record = replace(record, settings=record.settings | {_MATRIX_SETTING: True})
        self._set_fitted_state(replace(classifier, record=record), models.usage, targets.is_encoded)
        self.synthetic_examples_ = build_synthetic_records(classifier.task, result.synthetic_examples)
        warn_about_fit(self.record_)
        return self

    def forecast(
        self, X: Any = None, y: Any = None, unlabeled: Any = None, synthetic: Any = None
    ) -> Forecast:
        """Validate the arguments of ``fit``, and estimate its calls, tokens, cost and time with no call."""
        training_set, _ = convert_training_data(self, X, y, unlabeled, synthetic)
        config = build_fit_config(self)
        with self.open_models() as models:
            return estimate_fit_cost(training_set, config, models)

    def export_request(self, X: Any = None, y: Any = None) -> str:
        """Return a message that asks a chat assistant for synthetic examples. It holds rows of ``X``."""
        return build_export_message(convert_training_data(self, X, y)[0])

    def classify(self, X: Any, min_confidence: float = 0.0) -> Predictions:
        """Return each row's label, probabilities and status.

        Parameters
        ----------
        X : array-like of str, or dataframe
        min_confidence : float, default=0
            A row below this confidence gets no label and the status ``"unsure"``.

        Returns
        -------
        Predictions
            ``labels``, ``confidences``, ``statuses``, ``probabilities`` in the order of its ``classes``, and
            ``failed``, which maps the index of each failed row to its status.
        """
        rows = self.rows_of(X)
        with self.open_predictor() as predictor:
            return predictor.predict(rows).apply_min_confidence(min_confidence)

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's label.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            Elements of ``classes_``, lists of them or an indicator matrix, as ``y`` was. A failed row is
            None, or NaN in a matrix, with a ``PreferWarning``.
        """
        return self._build_label_array(self._classify_with_warnings(X))

    def predict_proba(self, X: Any) -> Floats:
        """Predict each row's class probabilities.

        ``predict`` can differ from their argmax, because its decision rule corrects for class imbalance.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities in the order of ``classes_``. A failed row is NaN, with a ``PreferWarning``.
        """
        return self._classify_with_warnings(X).probabilities[:, self._class_order]

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the labels after each prompt. The last array equals ``predict(X)``."""
        return map(self._build_label_array, self._predict_stages(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """Yield the probabilities after each prompt. The last array equals ``predict_proba(X)``."""
        return (predictions.probabilities[:, self._class_order] for predictions in self._predict_stages(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy (of whole label sets, if multi-label), counting a failed row as wrong.

        Parameters
        ----------
        X, y
            The test rows and their labels, as for ``fit``.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.
        """
        true_labels = self._convert_test_labels(y, len(self.rows_of(X)))
        label_pairs = zip(self._classify_with_warnings(X).labels, true_labels, strict=True)
        is_correct = [
            set(predicted) == set(true) if isinstance(predicted, list) else predicted == true
            for predicted, true in label_pairs
        ]
        return float(np.average(is_correct, weights=sample_weight))

    def evaluate(
        self, X: Any, y: Any, *, coder_labels: Any = None, against: PreferClassifier | None = None
    ) -> Evaluation:
        """Evaluate the classifier, counting a failed row as wrong.

        Parameters
        ----------
        X, y
            The test rows and their labels, as for ``fit``.
        coder_labels : mapping or dataframe, optional
            For each coder, one label or missing value per row, to measure agreement.
        against : PreferClassifier, optional
            Another fitted classifier to compare with on the same rows.

        Returns
        -------
        Evaluation
            Scores with 95% intervals, calibration, per-class metrics and the confusion matrix.
        """
        rows = self.rows_of(X)
        true_labels = self._convert_test_labels(y, len(rows))
        coders = None if coder_labels is None else convert_coder_labels(coder_labels)
        other = None
        if against is not None:
            check_is_fitted(against)
            other = against.classifier_
        with self.open_predictor() as predictor:
            classifier, models = predictor.classifier, predictor.models
            return evaluate(classifier, rows, true_labels, models, coder_labels=coders, against=other)

    def explain(self, X: Any) -> list[Explanation]:
        """Return, for each row, the contribution of every stage and the exact messages sent."""
        rows = self.rows_of(X)
        with self.open_predictor() as predictor:
            return [explain_row(predictor, row) for row in rows]

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the fitted classifier to one file.

        A fit that was cut short never replaces a complete classifier: it is written to
        ``STEM.incomplete.EXT``, with a ``PreferWarning``.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        overwrite : bool, default=False
            Whether to replace a file that is read-only or is not an intact classifier.
        """
        check_is_fitted(self)
        target = check_output_path(Path(path), kind="classifier", overwrite=overwrite)
        with target.select_destination(is_complete=self.record_.termination_status == "done") as destination:
            save_classifier(self.classifier_, destination)
        if destination != target.path:
            emit_warning(f"The fit was cut short, so {path} was kept. The classifier is in {destination}.")

    @classmethod
    def load(cls, path: str | os.PathLike[str], **params: Any) -> Self:
        """Return a fitted estimator, with the task, classes and settings of the saved fit as parameters.

        Parameters
        ----------
        path : str or path-like
            A file from ``save`` or ``prefer fit``.
        **params
            Constructor parameters that a file never sets, such as ``base_url``, or that override the file's.
        """
        return cls.from_classifier(load_classifier(Path(path)), **params)

    @classmethod
    def from_classifier(cls, classifier: Classifier, **params: Any) -> Self:
        """Wrap ``classifier`` in a fitted estimator, as ``load`` does."""
        estimator = cls(**params)  # a subclass's constructor need not accept the saved parameters
        for name, value in read_saved_params(classifier).items():
            if name not in params:
                setattr(estimator, name, value)
        estimator._set_fitted_state(classifier, Usage(), is_encoded=False)
        return estimator

    def rows_of(self, X: Any) -> list[Row]:
        """Convert ``X`` to the rows that the fitted classifier reads: one string for each input field."""
        check_is_fitted(self)
        return convert_rows(X, self.classifier_.task.fields)[1]

    def open_models(self) -> Models:
        """Return a context manager with this estimator's connection, budget and cache parameters."""
        return Models(build_runtime_config(self), StderrNotes() if self.verbose else Progress())

    @contextmanager
    def open_predictor(self) -> Generator[Predictor]:
        """Yield a predictor for the fitted classifier, and record its usage in ``usage_``."""
        check_is_fitted(self)
        with self.open_models() as models:
            yield Predictor(self.classifier_, models, early_exit=self.early_exit)
            self.usage_ = models.usage

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_label = True
        return tags

    def _html_repr(self) -> str:
        return render_card(self.classifier_) if hasattr(self, "classifier_") else super()._html_repr()

    def _set_fitted_state(self, classifier: Classifier, usage: Usage, is_encoded: bool) -> None:
        classes, rounds = classifier.task.labels, classifier.accepted_rounds
        self.classifier_, self.record_, self.usage_ = classifier, classifier.record, usage
        self.__dict__.pop("distilled_", None)  # a refitted student is no longer a student
        self.synthetic_examples_ = []
        indices = np.arange(len(classes))
        self._class_order = indices.tolist() if classifier.task.is_multi_label else argsort_classes(classes)
        self.classes_ = indices if is_encoded else build_class_array(classes)[self._class_order]
        self.n_features_in_ = len(classifier.task.fields)
        self.prompts_ = [accepted.instruction for accepted in rounds]
        self.weights_ = np.array([accepted.weight for accepted in rounds])
        self.reflections_ = [list(accepted.reflection) for accepted in rounds]

    def _classify_with_warnings(self, X: Any) -> Predictions:
        rows = self.rows_of(X)
        with self.open_predictor() as predictor:
            predictions = predictor.predict(rows)
        warn_about_predictions(predictions, predictor.models.get_last_failure_detail())
        return predictions

    def _predict_stages(self, X: Any) -> list[Predictions]:
        rows = self.rows_of(X)
        with self.open_predictor() as predictor:
            *intermediate, final = predictor.predict_stages(rows)
        warn_about_predictions(final, predictor.models.get_last_failure_detail())
        has_prompt = [stage.extractor.prompt is not None for stage in self.classifier_.stages]
        return [*compress(intermediate, has_prompt), final]

    def _build_label_array(self, predictions: Predictions) -> np.ndarray:
        """Return the predictions in the form of ``y``, with None or NaN for a row that has none."""
        if self.record_.settings.get(_MATRIX_SETTING):
            matrix, has_label = predictions.indicators.astype(int), predictions.has_label
            return matrix if has_label.all() else np.where(has_label[:, None], matrix, np.nan)
        if self.classifier_.task.is_multi_label:
            return np.fromiter(predictions.labels, dtype=object)
        indices = predictions.indices
        labels = self.classes_[np.argsort(self._class_order)[indices]]
        if (indices < 0).any():
            labels = labels.astype(object)
            labels[indices < 0] = None
        return labels

    def _convert_test_labels(self, y: Any, row_count: int) -> list[Any]:
        """Return ``y`` as the classifier's own labels, decoding class indices."""
        task = self.classifier_.task
        sorted_classes = [task.labels[index] for index in self._class_order]
        class_names = dict(zip(self.classes_.tolist(), sorted_classes, strict=True))
        return [class_names.get(label, label) for label in convert_task_labels(y, row_count, task)]
