"""A scikit-learn scorer that accepts failed rows."""

from itertools import chain, compress
from typing import Any

import numpy as np

from prefer.core.labels import UNKNOWN_INDEX
from prefer.evaluation.metrics import compute_macro_f1
from prefer.evaluation.multi_label_metrics import compute_f1_scores, impute_failed_predictions
from prefer.tables.dataframes import convert_label, convert_label_sets, convert_labels, is_multi_label


def score_macro_f1(estimator: Any, X: Any, y: Any) -> float:
    """Return the macro-F1 of ``estimator``, counting a failed row as wrong.

    Pass the function itself as ``scoring``. It equals ``"f1_macro"`` when no row fails, and always equals
    ``PreferClassifier.evaluate(X, y).macro_f1.value``.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier or pipeline whose ``predict`` returns None or NaN for a failed row.
    X : array-like or dataframe
        The rows to classify.
    y : array-like
        The true labels, label lists or indicator matrix.

    Returns
    -------
    float
        The macro-F1, from 0 to 1.
    """
    predictions = estimator.predict(X)
    if is_multi_label(y) or any(isinstance(labels, list) for labels in predictions):
        return _score_label_sets(predictions, y, list(map(convert_label, estimator.classes_)))
    predicted_labels = [convert_label(label) for label in predictions]
    true_labels = convert_labels(y, len(predicted_labels))
    classes = [label for label in dict.fromkeys(true_labels + predicted_labels) if label is not None]
    indices: dict[Any, int] = {None: UNKNOWN_INDEX, **{label: index for index, label in enumerate(classes)}}
    true_indices = [indices[label] for label in true_labels]
    return compute_macro_f1(true_indices, [indices[label] for label in predicted_labels], len(classes))


def _score_label_sets(predictions: np.ndarray, y: Any, classes: list[Any]) -> float:
    true_sets, _ = convert_label_sets(y, len(predictions), classes)
    predicted_sets = list(predictions)
    if predictions.ndim == 2:
        predicted_sets = [
            None if np.isnan(row).any() else list(compress(classes, row)) for row in predictions
        ]
    classes = list(dict.fromkeys(chain(classes, *true_sets)))
    true_indicators, predicted_indicators = (
        np.array([[label in (labels or ()) for label in classes] for labels in label_sets])
        for label_sets in (true_sets, predicted_sets)
    )
    has_prediction = np.array([labels is not None for labels in predicted_sets])
    imputed = impute_failed_predictions(true_indicators, predicted_indicators, has_prediction)
    return compute_f1_scores(true_indicators, imputed)[1]
