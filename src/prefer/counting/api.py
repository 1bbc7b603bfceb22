"""The Python function that counts the classes of rows in memory."""

import os
import warnings
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefer.core.errors import InputError, PreferWarning
from prefer.core.results import Status
from prefer.counting.checked import CheckedRow, CheckedSample, read_checked_sample
from prefer.counting.counter import BLANK_GROUP, DEFAULT_MARGIN, count_rows
from prefer.counting.results import Counts
from prefer.counting.tally import InputRow
from prefer.tables.dataframes import convert_label_sets, convert_labels, convert_rows

if TYPE_CHECKING:
    from prefer.estimator import PreferClassifier


def count(
    classifier: "PreferClassifier",  # noqa: UP037 (inspect.signature would evaluate a bare name)
    X: Any,
    checked: Any = None,
    by: Any = None,
    *,
    margin: float = DEFAULT_MARGIN,
    min_confidence: float = 0.0,
) -> Counts:
    """Count each class in ``X``, correcting for the classifier's errors if some rows were checked.

    Parameters
    ----------
    classifier : PreferClassifier
        A fitted classifier.
    X : array-like of str, or dataframe
        The rows to count.
    checked : path-like or (X_checked, y_checked), optional
        A uniform random sample of ``X`` with its true labels, such as a sheet from ``prefer sample``.
        Without it, the counts are uncorrected and have no intervals.
    by : str or array-like of shape (n_samples,), optional
        The name of a column of ``X``, or each row's group.
    margin : float, default=0.05
        The half-width of a share's interval that ``required_checked_count`` is computed for.
    min_confidence : float, default=0
        Rows below this confidence are unsure, and in no raw count.

    Returns
    -------
    Counts
    """
    if not isinstance(margin, Real) or not 0 < margin < 1:
        raise InputError(f"margin must be a fraction between 0 and 1, such as 0.05, got {margin!r}.")
    rows = classifier.rows_of(X)
    groups = [""] * len(rows) if by is None else _convert_groups(X, by, len(rows))
    sample = _convert_checked(classifier, checked)
    # A sheet's source_row counts a header, so it matches where X is a whole file with one header row.
    input_rows = (InputRow(number, *pair) for number, pair in enumerate(zip(rows, groups, strict=True), 2))
    with classifier.open_predictor() as predictor:
        counts = count_rows(predictor, input_rows, sample, margin=margin, min_confidence=min_confidence)

        if any(Status(status).failed for status in counts.statuses):
            warnings.warn(" ".join(counts.notes), PreferWarning, stacklevel=2)
        elif counts.notes:
            predictor.models.progress.print_note(" ".join(counts.notes))
    return counts


def _convert_groups(X: Any, by: Any, row_count: int) -> list[str]:
    if isinstance(by, str) and by not in getattr(X, "column_names", getattr(X, "columns", ())):
        raise InputError(f"by must name a column of X or hold each row's group, got {by!r}.")
    try:
        cells = convert_rows(X if isinstance(by, str) else by, (by if isinstance(by, str) else "by",))[1]
    except InputError:
        cells = []
    if len(cells) != row_count:
        raise InputError(f"by must hold one value for each of the {row_count:,} rows of X.")
    return [cell.strip() or BLANK_GROUP for (cell,) in cells]


def _convert_checked(classifier: PreferClassifier, checked: Any) -> CheckedSample:
    task = classifier.classifier_.task
    if checked is None:
        return CheckedSample()
    if isinstance(checked, str | os.PathLike):
        return read_checked_sample(Path(checked), task)
    if not isinstance(checked, tuple) or len(checked) != 2:
        raise InputError(f"checked must be a path or a tuple (X, y), got a {type(checked).__name__}.")
    if not (rows := classifier.rows_of(checked[0])):
        raise InputError("checked has no rows. Pass a labelled random sample of X, or None.")
    if task.is_multi_label:
        label_sets = convert_label_sets(checked[1], len(rows), task.labels)[0]
    else:
        label_sets = [(label,) for label in convert_labels(checked[1], len(rows))]
    pairs = enumerate(zip(rows, label_sets, strict=True))
    return CheckedSample([CheckedRow(row, labels, f"index {index}") for index, (row, labels) in pairs])
