"""Assembly of the report page."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from prefer.classifier.ensemble import Classifier
from prefer.core.errors import InputError
from prefer.core.results import Usage
from prefer.core.task import Row
from prefer.evaluation.evaluation import Evaluation
from prefer.evaluation.metrics import get_score_names
from prefer.report import charts
from prefer.report.example_rounds import build_example_rounds
from prefer.report.rendering import build_stage_views, render_template
from prefer.report.summary import build_summary
from prefer.tables.synthetic import SyntheticExamples

# These limits keep the page small enough to send by email and to render quickly.
MAX_ERROR_COUNT = 2000
MAX_CELL_LENGTH = 2000
MAX_MATRIX_CLASS_COUNT = 100


def render_report(
    classifier: Classifier,
    evaluation: Evaluation | None = None,
    rows: Sequence[Row] = (),
    *,
    row_locations: Sequence[str] = (),
    usage: Usage | None = None,
    target_accuracy: float = 0.9,
    synthetic: SyntheticExamples | None = None,
) -> str:
    """Render a self-contained HTML report.

    Parameters
    ----------
    classifier : Classifier
    evaluation : Evaluation, optional
        Without it, the page shows the fit's estimate.
    rows : sequence of tuple of str
        The rows of ``evaluation``. The page quotes the misclassified ones.
    row_locations : sequence of str, optional
        Each row's location in its file.
    usage : Usage, optional
        The usage of predicting ``rows`` with an empty cache, from which the cost is computed.
    target_accuracy : float, default=0.9
        The target of the confidence threshold.
    synthetic : SyntheticExamples, optional
        From ``prefer.tables.synthetic.read_synthetic_examples``. The page quotes a few from each round.

    Returns
    -------
    str
    """
    if evaluation and len(rows) != evaluation.row_count:
        raise InputError(
            f"rows has {len(rows):,} items and evaluation has {evaluation.row_count:,} rows. "
            "Pass the rows that were evaluated."
        )
    script = (files(__package__) / "templates" / "filter.js").read_text(encoding="utf-8")
    accuracy_name = get_score_names(classifier.task.is_multi_label)["accuracy"]
    variables: dict[str, Any] = {}
    if evaluation:
        threshold = evaluation.threshold(target_accuracy)
        stage_names = [stage.name for stage in build_stage_views(classifier)]
        variables = {
            "threshold": threshold,
            "has_early_exit": any(stage.exit_margin is not None for stage in classifier.stages),
            "stage_chart": charts.build_stage_chart(stage_names, evaluation),
            "calibration_chart": charts.build_calibration_chart(evaluation),
            "coverage_chart": charts.build_coverage_chart(evaluation, threshold),
            "errors": _rank_errors(evaluation)[:MAX_ERROR_COUNT],
            "rows": rows,
            "row_locations": row_locations,
            "max_matrix_class_count": MAX_MATRIX_CLASS_COUNT,
        }
    return render_template(
        "page.html",
        classifier,
        summary=build_summary(classifier, evaluation, usage),
        evaluation=evaluation,
        round_chart=charts.build_round_chart(classifier.record, accuracy_name),
        example_rounds=build_example_rounds(classifier, synthetic),
        max_cell_length=MAX_CELL_LENGTH,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **variables,
    )


def _rank_errors(evaluation: Evaluation) -> list[int]:
    """Return the indices of the errors by descending confidence, with failed rows last."""
    indices = np.flatnonzero(~evaluation.is_correct)
    return indices[np.argsort(-evaluation.predictions.confidences[indices], kind="stable")].tolist()
